get_filename_component(_top "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(GLOB _library "${_top}/lib/libonnxruntime.a" "${_top}/lib/libonnxruntime.so.1")
add_library(onnxruntime::onnxruntime UNKNOWN IMPORTED)
set_target_properties(onnxruntime::onnxruntime PROPERTIES
  IMPORTED_LOCATION "${_library}"
  INTERFACE_INCLUDE_DIRECTORIES "${_top}/include/onnxruntime"
  INTERFACE_LINK_LIBRARIES "${CMAKE_DL_LIBS}")
