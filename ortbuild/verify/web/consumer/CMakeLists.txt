cmake_minimum_required(VERSION 3.16)
project(consumer C)
# From here on, a failure is the package's and not the compiler's.
file(TOUCH "${CMAKE_BINARY_DIR}/compiler-works")

find_package(onnxruntime ${REQUIRED_VERSION} CONFIG REQUIRED PATHS "${PACKAGE}" NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
add_executable(consumer module.c)
set_target_properties(consumer PROPERTIES SUFFIX .mjs)
target_link_libraries(consumer PRIVATE onnxruntime::onnxruntime)

# Only what makes this a module for the loader. All that the library needs must come from its package.
target_link_options(consumer PRIVATE
  -O1
  --no-entry
  -sEXPORTED_FUNCTIONS=_malloc,_free
  -sEXPORTED_RUNTIME_METHODS=HEAPU8,UTF8ToString,getValue,stackSave,stackRestore
  "--pre-js=${CMAKE_SOURCE_DIR}/weights.js")
if(THREADS)
  # The runtime's pool, and XNNPACK's.
  target_link_options(consumer PRIVATE "-sPTHREAD_POOL_SIZE=2*Module.numThreads")
endif()
