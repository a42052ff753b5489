# The part of hook.cmake for bindings.

if("python" IN_LIST ORTBUILD_BINDINGS)
  list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}/python")
endif()

# CMake sets this by the version of the Mac that it runs on, and without it refuses to link to the runtime.
if(ORTBUILD_BINDINGS AND APPLE)
  set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG "-Wl,-rpath,")
endif()

# Upstream's own rules copy the Python package together, in the folder onnxruntime.
function(ortbuild_python)
  # It has the whole runtime in it, and upstream strips it like the library.
  set_property(TARGET onnxruntime_pybind11_state PROPERTY LINK_FLAGS_MINSIZEREL)
  set_property(TARGET onnxruntime_pybind11_state PROPERTY LINK_FLAGS_RELEASE)
  if(NOT WIN32)
    set_property(TARGET onnxruntime_pybind11_state PROPERTY LINKER_LANGUAGE CXX)
  endif()
  set(target onnxruntime_pybind11_state PARENT_SCOPE)
endfunction()

# Upstream's rules run Gradle, which downloads, for what is one call of javac.
function(ortbuild_java)
  cmake_path(GET CMAKE_SOURCE_DIR PARENT_PATH root)
  set(main "${root}/java/src/main")
  set(out "${CMAKE_BINARY_DIR}/java")
  set(flavor jvm)
  if(ANDROID_ABI)
    set(flavor android)
  endif()
  file(GLOB_RECURSE classes RELATIVE "${main}" "${main}/java/*.java" "${main}/${flavor}/*.java")
  file(GLOB natives "${main}/native/*.c")
  if(NOT classes OR NOT natives)
    message(FATAL_ERROR "This source has no Java binding in java/src/main.")
  endif()
  list(JOIN classes "\n" lines)
  file(WRITE "${out}/sources.txt" "${lines}\n")
  add_custom_command(OUTPUT "${out}/compiled" WORKING_DIRECTORY "${main}" VERBATIM
    COMMAND "${ORTBUILD_JAVAC}" --release 8 -nowarn -encoding UTF-8 -d "${out}/classes" -h "${out}/headers"
      "@${out}/sources.txt"
    COMMAND "${CMAKE_COMMAND}" -E touch "${out}/compiled")
  add_custom_target(onnxruntime4j DEPENDS "${out}/compiled")
  if(NOT ANDROID_ABI)
    configure_file("${ORTBUILD_JDK}/include/jni.h" "${out}/headers/jni.h" COPYONLY)
    configure_file("${CMAKE_CURRENT_FUNCTION_LIST_DIR}/jni_md.h" "${out}/headers/jni_md.h" COPYONLY)
  endif()

  onnxruntime_add_shared_library_module(onnxruntime4j_jni ${natives})
  add_dependencies(onnxruntime4j_jni onnxruntime4j)
  onnxruntime_add_include_to_target(onnxruntime4j_jni onnxruntime_session)
  target_include_directories(onnxruntime4j_jni PRIVATE
    "${root}/include" "${root}/orttraining/orttraining/training_api/include" "${out}/headers")
  target_link_libraries(onnxruntime4j_jni PRIVATE onnxruntime)
  set_target_properties(onnxruntime4j_jni PROPERTIES
    C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX "${CMAKE_SHARED_LIBRARY_SUFFIX}")
  set(target onnxruntime4j_jni PARENT_SCOPE)
endfunction()

function(ortbuild_bindings)
  set(files "")
  foreach(name IN LISTS ORTBUILD_BINDINGS)
    cmake_language(CALL ortbuild_${name})
    string(APPEND files "$<TARGET_FILE:${target}>\n")
    if(WIN32)
      ortbuild_name_dll(${target})
    endif()
  endforeach()
  ortbuild_write(bindings "${files}")
endfunction()
