# CMake includes this at the end of upstream's project() call.

# Eigen is only headers, but its own project takes a third of the configure time to probe the host for its
# tests. The first declaration of a dependency wins, and this one names a subfolder with no project in it.
if(FETCHCONTENT_SOURCE_DIR_EIGEN)
  include(FetchContent)
  # Later releases call it Eigen3.
  set(FETCHCONTENT_SOURCE_DIR_EIGEN3 "${FETCHCONTENT_SOURCE_DIR_EIGEN}" CACHE PATH "")
  foreach(name IN ITEMS eigen Eigen3)
    FetchContent_Declare(${name} SOURCE_DIR "${FETCHCONTENT_SOURCE_DIR_EIGEN}" SOURCE_SUBDIR no-project)
  endforeach()
  add_library(Eigen3::Eigen INTERFACE IMPORTED GLOBAL)
  set_target_properties(Eigen3::Eigen PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${FETCHCONTENT_SOURCE_DIR_EIGEN}"
    SYSTEM OFF)
endif()

# What upstream ended up with. A plain variable can hide a cache entry, so CMakeCache.txt alone would mislead.
function(ortbuild_report)
  set(lines "")
  foreach(name IN LISTS ORTBUILD_WATCHED)
    string(APPEND lines "${name}=${${name}}\n")
  endforeach()
  file(WRITE "${CMAKE_BINARY_DIR}/ortbuild-options.txt" "${lines}")
  file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/ortbuild-headers.txt"
    CONTENT "$<JOIN:$<TARGET_PROPERTY:onnxruntime,PUBLIC_HEADER>,\n>")
  file(GENERATE OUTPUT "${CMAKE_BINARY_DIR}/ortbuild-library.txt"
    CONTENT "$<TARGET_FILE_NAME:onnxruntime>\n$<TARGET_SONAME_FILE_NAME:onnxruntime>")
  if(ORTBUILD_UNVERSIONED_SONAME)
    set_property(TARGET onnxruntime PROPERTY VERSION)
    set_property(TARGET onnxruntime PROPERTY SOVERSION)
  endif()
endfunction()
cmake_language(DEFER CALL ortbuild_report)
