# A small project with the shape of ONNX Runtime's. It tests ortbuild, and is evidence for no platform.
cmake_minimum_required(VERSION 3.28)
project(onnxruntime C CXX ASM)
include(CMakeDependentOption)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
cmake_dependent_option(TINY_FAST "Silently off without TINY_ALLOW_FAST" OFF "TINY_ALLOW_FAST" OFF)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH root)
if(onnxruntime_ENABLE_LTO)
  include(CheckIPOSupported)
  check_ipo_supported(RESULT onnxruntime_ENABLE_LTO)
  set(CMAKE_INTERPROCEDURAL_OPTIMIZATION ${onnxruntime_ENABLE_LTO})
endif()
if(onnxruntime_USE_XNNPACK)
  add_compile_definitions(USE_XNNPACK=1)
endif()

file(GLOB kernels "${root}/onnxruntime/core/kernels/*.cc" "${root}/onnxruntime/core/kernels/*.S")
add_library(onnxruntime_providers STATIC ${kernels})
target_include_directories(onnxruntime_providers PUBLIC "${root}/onnxruntime")

add_library(onnxruntime SHARED "${root}/onnxruntime/core/framework/api.cc")
target_link_libraries(onnxruntime PRIVATE onnxruntime_providers)
target_link_options(onnxruntime PRIVATE "LINKER:--version-script=${root}/cmake/exports.lds" "LINKER:--no-undefined")
set_target_properties(onnxruntime PROPERTIES
  VERSION 1.21.0
  SOVERSION 1
  PUBLIC_HEADER "${root}/include/onnxruntime/core/session/onnxruntime_c_api.h")
