#pragma once

#include <string>

// Paths reach the library in both of the ways that they do in ONNX Runtime.
inline const char* Caller(const char* file = __builtin_FILE()) { return file; }
inline std::string Where() { return std::string(Caller()) + __FILE__; }

inline int Pick(long) { return 1; }
