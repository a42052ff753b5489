// Data of known sizes in several components.
#include <stdlib.h>

namespace onnx { extern const char table[5000] = {1}; }
namespace re2 { char takes_no_file_space[90000]; }
namespace stranger { extern const char table[7000] = {2}; }
#ifdef GROWN
namespace absl { extern const char table[3000] = {3}; }
#endif

extern "C" {
// Two names for the same bytes, as identical code folding leaves them.
extern const char MlasTable[2000] = {4};
extern const char MlasFolded[2000] __attribute__((alias("MlasTable")));

void* entry(void* old) { return reallocarray(old, 2, 2); }
}
