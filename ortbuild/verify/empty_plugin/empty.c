// A plugin with no providers. A runtime must get through all of its loading code to register it.
#include <stddef.h>

#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

EXPORT void* CreateEpFactories(const char* name, const void* api, const void* logger, void** factories,
                               size_t room, size_t* count) {
  *count = 0;
  return NULL;
}

EXPORT void* ReleaseEpFactory(void* factory) { return NULL; }
