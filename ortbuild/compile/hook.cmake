# CMake includes this at the end of upstream's project() call.

list(PREPEND CMAKE_MODULE_PATH "${ORTBUILD_MODULES}")
include(FetchContent)
file(WRITE "${CMAKE_BINARY_DIR}/ortbuild-notes.txt" "")

# Upstream asks about some thirty warnings, with a compile and a link for each, which is half of the time
# that is left. Clang names all the unknown ones in one run, and a probe whose answer is in the cache is skipped.
function(ortbuild_probe_warnings)
  set(probe "^ *check_cxx_compiler_flag\\((-W[a-z0-9-]+) ([A-Z0-9_]+)\\)\r?$")
  file(STRINGS "${CMAKE_SOURCE_DIR}/CMakeLists.txt" lines REGEX "${probe}")
  list(TRANSFORM lines REPLACE "${probe}" "\\1" OUTPUT_VARIABLE flags)
  list(TRANSFORM lines REPLACE "${probe}" "\\2" OUTPUT_VARIABLE names)
  if(NOT flags)
    return()
  endif()
  try_compile(compiled SOURCE_FROM_CONTENT probe.cc "int main() {}\n"
    COMPILE_DEFINITIONS ${flags} OUTPUT_VARIABLE output NO_CACHE)
  foreach(flag name IN ZIP_LISTS flags names)
    if(compiled AND output MATCHES "unknown warning option '${flag}'")
      set(${name} "" CACHE INTERNAL "")
    elseif(compiled)
      set(${name} 1 CACHE INTERNAL "")
    endif()
  endforeach()
endfunction()
if(CMAKE_CXX_COMPILER_ID MATCHES "Clang" AND NOT MSVC AND NOT ORTBUILD_PLAIN)
  ortbuild_probe_warnings()
endif()

foreach(option IN LISTS ORTBUILD_COMPILE_OPTIONS)
  add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${option}>")
  if(NOT MSVC)
    add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=${option}>")
  endif()
endforeach()

# Its package chooses the ABI of std::string for the folder that finds it, and the dependencies must agree.
if(onnxruntime_USE_OPENVINO)
  find_package(OpenVINO QUIET COMPONENTS Runtime)
endif()

function(ortbuild_write name text)
  file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/ortbuild-${name}.txt" CONTENT "${text}")
endfunction()

# ortbuild_product makes the last changes to upstream's target, and reports its headers and file names.
if(EMSCRIPTEN)
  include("${CMAKE_CURRENT_LIST_DIR}/wasm.cmake")
else()
  include("${CMAKE_CURRENT_LIST_DIR}/native.cmake")
endif()

# Each subfolder is one of the recipe's sets of custom operators, except the one that registers them all.
function(ortbuild_add_custom_ops)
  cmake_path(GET CMAKE_SOURCE_DIR PARENT_PATH root)
  foreach(name IN LISTS ORTBUILD_CUSTOM_OPS)
    set(folder "${ORTBUILD_CUSTOM_OPS_DIR}/${name}")
    set(target ortbuild_custom_ops_${name})
    file(GLOB_RECURSE sources "${folder}/*.c" "${folder}/*.cc" "${folder}/*.cpp" "${folder}/*.cxx")
    add_library(${target} OBJECT ${sources})
    target_include_directories(${target} PRIVATE "${folder}" "${root}/include/onnxruntime/core/session")
    set_source_files_properties(${sources} PROPERTIES COMPILE_FLAGS "${ORTBUILD_CUSTOM_FLAGS_${name}}")
    target_sources(onnxruntime_providers PRIVATE $<TARGET_OBJECTS:${target}>)
  endforeach()
endfunction()

# For a minimal build, upstream picks the option that drops unused code by the host's linker, not the target's.
function(ortbuild_fix_link_options)
  foreach(target IN ITEMS onnxruntime onnxruntime_webassembly)
    if(TARGET ${target})
      get_property(options TARGET ${target} PROPERTY LINK_OPTIONS)
      if(APPLE)
        list(TRANSFORM options REPLACE "^-Wl,--gc-sections$" "-Wl,-dead_strip")
      else()
        list(TRANSFORM options REPLACE "^-dead_strip$" "-Wl,--gc-sections")
        list(REMOVE_ITEM options "-Wl,")
      endif()
      set_property(TARGET ${target} PROPERTY LINK_OPTIONS ${options})
    endif()
  endforeach()
endfunction()

# The options' final values. A plain variable can hide a cache entry, so CMakeCache.txt alone would mislead.
function(ortbuild_report_options)
  set(lines "")
  foreach(name IN LISTS ORTBUILD_WATCHED)
    string(APPEND lines "${name}=${${name}}\n")
  endforeach()
  file(WRITE "${CMAKE_BINARY_DIR}/ortbuild-options.txt" "${lines}")
endfunction()

cmake_language(DEFER CALL ortbuild_add_custom_ops)
cmake_language(DEFER CALL ortbuild_fix_link_options)
cmake_language(DEFER CALL ortbuild_product)
cmake_language(DEFER CALL ortbuild_report_options)
