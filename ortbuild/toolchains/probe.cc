// Brings in the configuration headers of both the C and the C++ library.
#include <cstdlib>
