cmake_minimum_required(VERSION 3.16)
project(consumer C)
# From here on, a failure is the package's and not the compiler's.
file(TOUCH "${CMAKE_BINARY_DIR}/compiler-works")

find_package(onnxruntime ${REQUIRED_VERSION} CONFIG REQUIRED PATHS "${PACKAGE}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
add_executable(consumer main.c)
target_link_libraries(consumer PRIVATE onnxruntime::onnxruntime)
