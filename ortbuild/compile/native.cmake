# The part of hook.cmake for native libraries.

include("${CMAKE_CURRENT_LIST_DIR}/bindings.cmake")

# Sources that ask for @available call into compiler-rt, which only Xcode's clang has for Apple's systems.
if(ORTBUILD_AVAILABILITY)
  configure_file("${CMAKE_CURRENT_LIST_DIR}/availability.c" ortbuild-availability.c COPYONLY)
endif()

# Upstream asks the compiler for its default target, which for a cross clang is the host. It then links no cpuinfo.
if(LINUX AND CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  set(ARM64 TRUE)
endif()

# A library names its PDB by its absolute path, unless it is given another.
function(ortbuild_name_dll target)
  set_target_properties(${target} PROPERTIES PREFIX "" IMPORT_PREFIX "" IMPORT_SUFFIX .lib)
  set(pdb "$<TARGET_FILE_BASE_NAME:${target}>.pdb")
  if(MSVC)
    target_link_options(${target} PRIVATE "/PDBALTPATH:${pdb}")
  else()
    target_link_options(${target} PRIVATE "LINKER:--pdb=${pdb},-Xlink=-pdbaltpath:${pdb},-Xlink=-pdbsourcepath:/build")
  endif()
endfunction()

# Nothing links to a plugin, so it has one name.
function(ortbuild_plugin target)
  if(NOT TARGET ${target})
    message(FATAL_ERROR "This source has no target ${target}, so it cannot build that provider as a plugin.")
  endif()
  set_property(TARGET ${target} PROPERTY VERSION)
  set_property(TARGET ${target} PROPERTY SOVERSION)
  if(WIN32)
    ortbuild_name_dll(${target})
  else()
    set_property(TARGET ${target} PROPERTY LINKER_LANGUAGE CXX)
  endif()
  ortbuild_write(library "$<TARGET_FILE:${target}>\n$<TARGET_FILE_NAME:${target}>")
endfunction()

function(ortbuild_define_earlier_versions)
  if(NOT SYMBOL_FILE)
    message(FATAL_ERROR "This source names no version script in SYMBOL_FILE, so it cannot have earlier-versions.")
  endif()
  set(script ortbuild-earlier-versions.ld)
  add_custom_command(TARGET onnxruntime PRE_LINK VERBATIM
    COMMAND "${CMAKE_COMMAND}" "-DSYMBOLS=${SYMBOL_FILE}" "-DVERSIONS=${ORTBUILD_EARLIER_VERSIONS}" "-DOUTPUT=${script}"
      -P "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/earlier_versions.cmake")
  target_link_options(onnxruntime PRIVATE "LINKER:${script}")
endfunction()

function(ortbuild_product)
  if(ORTBUILD_PLUGIN)
    ortbuild_plugin(${ORTBUILD_PLUGIN})
    return()
  endif()
  ortbuild_write(headers "$<JOIN:$<TARGET_PROPERTY:onnxruntime,PUBLIC_HEADER>,\n>")
  set(files "")
  foreach(target IN LISTS ORTBUILD_LIBRARIES)
    list(APPEND files "$<TARGET_FILE:${target}>")
  endforeach()
  list(JOIN files "\n" files)
  ortbuild_write(providers "${files}")
  ortbuild_bindings()
  if(ORTBUILD_EARLIER_VERSIONS)
    ortbuild_define_earlier_versions()
  endif()

  if(TARGET onnxruntime_providers_cuda AND NOT WIN32)
    # The C++ compiler has the sysroot and the linker. A reduced build learns from the link what to compile.
    set_property(TARGET onnxruntime_providers_cuda PROPERTY LINKER_LANGUAGE CXX)
    target_link_options(onnxruntime_providers_cuda PRIVATE "LINKER:-z,defs")
    target_link_libraries(onnxruntime_providers_cuda PRIVATE onnxruntime_providers_shared)
    if(CMAKE_MODULE_LINKER_FLAGS MATCHES "-fuse-ld=lld")
      target_link_options(onnxruntime_providers_cuda PRIVATE "LINKER:--error-limit=0")
    endif()
  endif()

  if(TARGET onnxruntime_providers_tensorrt AND NOT WIN32)
    set_property(TARGET onnxruntime_providers_tensorrt PROPERTY LINKER_LANGUAGE CXX)
  endif()

  # With the old ABI, as in Intel's wheels before 2026, a string is freed unless it is at the one address for
  # empty ones. Our copies of the C++ runtime must share that with the system's.
  if(OpenVINO_GLIBCXX_USE_CXX11_ABI STREQUAL "0")
    ortbuild_write(empty-string "GLIBCXX_3.4 { global: _ZNSs4_Rep20_S_empty_rep_storageE; _ZNSbIwSt11char_traitsIwESaIwEE4_Rep20_S_empty_rep_storageE; };\n")
    foreach(target onnxruntime onnxruntime_providers_openvino)
      target_link_options(${target} PRIVATE "LINKER:--version-script=ortbuild-empty-string.txt")
    endforeach()
  endif()

  # Upstream strips Android's and minimal libraries as it links them, which would leave no symbols to keep.
  set_property(TARGET onnxruntime PROPERTY LINK_FLAGS_MINSIZEREL)
  set_property(TARGET onnxruntime PROPERTY LINK_FLAGS_RELEASE)
  if(ORTBUILD_UNVERSIONED_SONAME OR IOS)
    set_property(TARGET onnxruntime PROPERTY VERSION)
    set_property(TARGET onnxruntime PROPERTY SOVERSION)
  endif()
  if(ORTBUILD_AVAILABILITY)
    add_library(ortbuild_availability STATIC "${CMAKE_BINARY_DIR}/ortbuild-availability.c")
    target_link_libraries(onnxruntime PRIVATE ortbuild_availability)
  endif()
  if(APPLE)
    set_target_properties(onnxruntime PROPERTIES BUILD_WITH_INSTALL_NAME_DIR ON INSTALL_NAME_DIR @rpath)
  endif()
  if(IOS)
    set_target_properties(onnxruntime PROPERTIES
      PREFIX "" SUFFIX ""
      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_BINARY_DIR}/onnxruntime.framework"
      INSTALL_NAME_DIR @rpath/onnxruntime.framework)
  endif()
  if(NOT WIN32)
    ortbuild_write(library "$<TARGET_FILE:onnxruntime>\n$<TARGET_SONAME_FILE_NAME:onnxruntime>")
    return()
  endif()

  ortbuild_write(library "$<TARGET_FILE:onnxruntime>\n$<TARGET_LINKER_FILE:onnxruntime>")
  foreach(target IN ITEMS onnxruntime LISTS ORTBUILD_LIBRARIES)
    ortbuild_name_dll(${target})
  endforeach()
endfunction()
