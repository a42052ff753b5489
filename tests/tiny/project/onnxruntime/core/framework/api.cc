#include <stdexcept>

#include "core/common/common.h"

extern "C" int tiny_table;

#define KERNEL(name) int name();
#include "core/kernels/list.inc"
#undef KERNEL

extern "C" const char* OrtGetApiBase() {
  static std::string answers;
  try {
    throw std::runtime_error(Where());
  } catch (const std::runtime_error&) {
    answers = "table=" + std::to_string(tiny_table) + ";";
  }
#define KERNEL(name) answers += #name "=" + std::to_string(name()) + ";";
#include "core/kernels/list.inc"
  return answers.c_str();
}
