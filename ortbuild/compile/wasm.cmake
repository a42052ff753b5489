# The part of hook.cmake for Emscripten.

# Upstream forces -flto. That makes each link a full compile, and ties a static library to one Emscripten.
if(NOT ORTBUILD_LTO)
  add_compile_options(-fno-lto)
  add_link_options(-fno-lto)
endif()

if(NOT ORTBUILD_PLAIN)
  # Each probe starts Emscripten several times over. Clang accepts any warning option, so those need none.
  include(CheckCompilerFlag)
  include(CheckCCompilerFlag)
  include(CheckCXXCompilerFlag)
  function(ortbuild_check_flag language flag result)
    if(flag MATCHES "^-W[^,]*$")
      set(${result} 1 CACHE INTERNAL "")
    else()
      check_compiler_flag(${language} "${flag}" ${result})
    endif()
  endfunction()
  function(check_c_compiler_flag flag result)
    ortbuild_check_flag(C "${flag}" ${result})
  endfunction()
  function(check_cxx_compiler_flag flag result)
    ortbuild_check_flag(CXX "${flag}" ${result})
  endfunction()

  # emar only passes its arguments on, and llvm-ar writes the index that emranlib would.
  foreach(language IN ITEMS C CXX)
    set(CMAKE_${language}_ARCHIVE_CREATE "\"${ORTBUILD_AR}\" qcD <TARGET> <OBJECTS>")
    set(CMAKE_${language}_ARCHIVE_FINISH "")
  endforeach()
endif()

# An exception that is caught only at the API skips every destructor on its way, and leaks a whole run's tensors.
# With these files catching too, only what a kernel itself holds is lost.
function(ortbuild_catch_around_kernels core)
  set(notes "")
  foreach(name IN ITEMS session/onnxruntime_c_api session/inference_session framework/sequential_executor)
    if(EXISTS "${core}/${name}.cc")
      set_source_files_properties("${core}/${name}.cc" PROPERTIES COMPILE_FLAGS "-s DISABLE_EXCEPTION_CATCHING=0")
    else()
      string(APPEND notes "The source has no core/${name}.cc, so an exception may leak more memory\n")
    endif()
  endforeach()
  file(APPEND "${CMAKE_BINARY_DIR}/ortbuild-notes.txt" "${notes}")
endfunction()

function(ortbuild_product)
  cmake_path(GET CMAKE_SOURCE_DIR PARENT_PATH root)
  string(REGEX MATCH "-fwasm-exceptions" native_exceptions "${CMAKE_CXX_FLAGS}")
  if(onnxruntime_ENABLE_WEBASSEMBLY_API_EXCEPTION_CATCHING)
    ortbuild_catch_around_kernels("${root}/onnxruntime/core")
  endif()

  if(NOT onnxruntime_BUILD_WEBASSEMBLY_STATIC_LIB)
    target_link_options(onnxruntime_webassembly PRIVATE --emit-symbol-map)
    # Upstream passes this as one word with a space in it, which emcc ignores. Nothing would be caught.
    if(onnxruntime_ENABLE_WEBASSEMBLY_API_EXCEPTION_CATCHING)
      target_link_options(onnxruntime_webassembly PRIVATE -sDISABLE_EXCEPTION_CATCHING=0)
    endif()
    if(native_exceptions)
      # Upstream sets this for JavaScript's exceptions, and emcc refuses it with the other kind.
      get_target_property(options onnxruntime_webassembly LINK_OPTIONS)
      list(FILTER options EXCLUDE REGEX "DISABLE_EXCEPTION_THROWING")
      set_property(TARGET onnxruntime_webassembly PROPERTY LINK_OPTIONS ${options})
    endif()
    ortbuild_write(headers "")
    ortbuild_write(library "$<TARGET_FILE_NAME:onnxruntime_webassembly>")
    return()
  endif()

  # Nothing else links the library, and only a link shows whether a symbol is missing.
  file(TOUCH "${CMAKE_BINARY_DIR}/ortbuild-link.cc")
  add_executable(ortbuild_link "${CMAKE_BINARY_DIR}/ortbuild-link.cc")
  target_link_libraries(ortbuild_link PRIVATE onnxruntime_webassembly)
  target_link_options(ortbuild_link PRIVATE -O1 --no-entry -sEXPORTED_FUNCTIONS=_OrtGetApiBase)
  if(NOT onnxruntime_DISABLE_EXCEPTIONS AND NOT native_exceptions)
    target_link_options(ortbuild_link PRIVATE -sDISABLE_EXCEPTION_CATCHING=0)
  endif()

  get_target_property(library onnxruntime_webassembly IMPORTED_LOCATION)
  cmake_path(GET library FILENAME library)
  file(GLOB headers "${root}/include/onnxruntime/core/session/onnxruntime_*.h")
  list(JOIN headers "\n" headers)
  ortbuild_write(headers "${headers}")
  ortbuild_write(library "${library}\n$<TARGET_FILE_NAME:ortbuild_link>")
endfunction()
