# What the tiny project needs in order to have bindings in the shape of ONNX Runtime's.

add_library(onnxruntime_session INTERFACE)
function(onnxruntime_add_shared_library_module target)
  add_library(${target} MODULE ${ARGN})
endfunction()
function(onnxruntime_add_include_to_target target)
endfunction()

if(onnxruntime_ENABLE_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
  add_library(onnxruntime_pybind11_state MODULE "${root}/onnxruntime/python/module.c")
  target_link_libraries(onnxruntime_pybind11_state PRIVATE Python::NumPy)
  set_target_properties(onnxruntime_pybind11_state PROPERTIES PREFIX "" SUFFIX .so)
  if(WIN32)
    set_target_properties(onnxruntime_pybind11_state PROPERTIES SUFFIX .pyd)
  endif()
  add_custom_command(TARGET onnxruntime_pybind11_state POST_BUILD
    COMMAND "${CMAKE_COMMAND}" -E copy_directory "${root}/onnxruntime/python/package" onnxruntime
    COMMAND "${CMAKE_COMMAND}" -E copy $<TARGET_FILE:onnxruntime> $<TARGET_FILE:onnxruntime_pybind11_state>
      onnxruntime/capi)
endif()
