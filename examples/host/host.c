// Loads ONNX Runtime as an application does: by path, at run time, and for the API that it was compiled against.
//
//   cc host.c -I RUNTIME/include/onnxruntime -ldl -o host
//   ./host [--add-on PLUGIN] MODEL LIBRARY...
//
// The libraries are tried in order. The model takes one float vector, here 1, 2 and 3, and gives one.
// A library for a newer processor crashes where it should fail to load, so pass only those that
// `ortbuild install` or `ortbuild manifest resolve` chose on this machine.
// The model runs on the plugin's best device. If anything is wrong with that, it says why and uses the CPU.
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#if defined(__linux__) && !defined(__GLIBC__) && !defined(__ANDROID__)
#error "The Linux builds need glibc, and do not load with musl, as on Alpine."
#endif

// A host that uses nothing newer can ask for less than its headers offer, and so take older runtimes.
#ifndef HOST_API_VERSION
#define HOST_API_VERSION ORT_API_VERSION
#endif

static const OrtApiBase* base;
static const OrtApi* ort;

static void check(OrtStatus* status) {
  if (!status) return;
  fprintf(stderr, "error: %s\n", ort->GetErrorMessage(status));
  exit(1);
}

static const OrtApi* load(const char* path) {
  // RTLD_LOCAL keeps it apart from any other copy in the process.
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  const OrtApiBase* (*get_base)(void) = NULL;
  if (library) *(void**)&get_base = dlsym(library, "OrtGetApiBase");
  const OrtApi* api = get_base ? (base = get_base())->GetApi(HOST_API_VERSION) : NULL;
  if (api) return api;
  fprintf(stderr, "passing over %s: %s\n", path, get_base ? "its API is too old" : dlerror());
  if (library) dlclose(library);
  return NULL;
}

static int pass_over(const char* plugin, const char* why) {
  fprintf(stderr, "using the CPU, and not %s: %s\n", plugin, why);
  return 0;
}

#if ORT_API_VERSION >= 22
static int succeeded(const char* plugin, OrtStatus* status) {
  if (!status) return 1;
  pass_over(plugin, ort->GetErrorMessage(status));
  ort->ReleaseStatus(status);
  return 0;
}

// A library that is cut short, or a broken driver, kills the process that loads it. So a child tries first.
// This must come before the runtime starts any thread.
static int can_register(const char* plugin) {
  if (!base->GetApi(22)) return pass_over(plugin, "the runtime is too old for plugins");
  int status = 0;
  pid_t child = fork();
  if (!child) {
    OrtEnv* env;
    _exit(!succeeded(plugin, ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "trial", &env)) ||
          !succeeded(plugin, ort->RegisterExecutionProviderLibrary(env, "add-on", plugin)));
  }
  if (child < 0 || waitpid(child, &status, 0) < 0) return pass_over(plugin, "no process can be started to try it");
  if (WIFSIGNALED(status)) return pass_over(plugin, "it crashes as it loads, so it may be damaged");
  return !WEXITSTATUS(status);
}

static int rank(const OrtEpDevice* device) {
  OrtHardwareDeviceType type = ort->HardwareDevice_Type(ort->EpDevice_Device(device));
  return type == OrtHardwareDeviceType_GPU ? 2 : type == OrtHardwareDeviceType_NPU;
}

static int open_on_plugin(OrtEnv* env, const char* plugin, const char* model, OrtSession** session) {
  const OrtEpDevice *const *devices, *best = NULL;
  size_t built_in, count;
  check(ort->GetEpDevices(env, &devices, &built_in));
  if (!succeeded(plugin, ort->RegisterExecutionProviderLibrary(env, "add-on", plugin))) return 0;
  // The plugin's devices come after the runtime's own.
  check(ort->GetEpDevices(env, &devices, &count));
  for (size_t at = built_in; at < count; at++) {
    if (!best || rank(devices[at]) > rank(best)) best = devices[at];
  }
  if (!best) return pass_over(plugin, "it finds no device");

  OrtSessionOptions* options;
  check(ort->CreateSessionOptions(&options));
  int opened = succeeded(plugin, ort->SessionOptionsAppendExecutionProvider_V2(options, env, &best, 1, NULL, NULL, 0)) &&
               succeeded(plugin, ort->CreateSession(env, model, options, session));
  ort->ReleaseSessionOptions(options);
  if (opened) fprintf(stderr, "using %s\n", ort->EpDevice_EpName(best));
  return opened;
}
#else
static int can_register(const char* plugin) { return pass_over(plugin, "this host's headers are older than 1.22"); }
#define open_on_plugin(...) 0
#endif

int main(int count, char** arguments) {
  const char* plugin = count > 2 && !strcmp(arguments[1], "--add-on") ? arguments[2] : NULL;
  if (plugin) count -= 2, arguments += 2;
  for (int at = 2; at < count && !ort; at++) ort = load(arguments[at]);
  if (!ort) {
    fprintf(stderr, "error: no runtime could be loaded. Usage: host [--add-on PLUGIN] MODEL LIBRARY...\n");
    return 1;
  }
  if (plugin && !can_register(plugin)) plugin = NULL;

  OrtEnv* env;
  OrtSessionOptions* options;
  OrtSession* session;
  OrtAllocator* allocator;
  check(ort->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "host", &env));
  check(ort->CreateSessionOptions(&options));
  if (!plugin || !open_on_plugin(env, plugin, arguments[1], &session)) {
    check(ort->CreateSession(env, arguments[1], options, &session));
  }
  check(ort->GetAllocatorWithDefaultOptions(&allocator));

  char *input_name, *output_name;
  check(ort->SessionGetInputName(session, 0, allocator, &input_name));
  check(ort->SessionGetOutputName(session, 0, allocator, &output_name));
  const int64_t length = 3;
  OrtValue *input, *output = NULL;
  float* values;
  check(ort->CreateTensorAsOrtValue(allocator, &length, 1, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, &input));
  check(ort->GetTensorMutableData(input, (void**)&values));
  for (int at = 0; at < length; at++) values[at] = (float)(at + 1);
  check(ort->Run(session, NULL, (const char* const*)&input_name, (const OrtValue* const*)&input, 1,
                 (const char* const*)&output_name, 1, &output));

  OrtTensorTypeAndShapeInfo* shape;
  size_t size;
  check(ort->GetTensorTypeAndShape(output, &shape));
  check(ort->GetTensorShapeElementCount(shape, &size));
  check(ort->GetTensorMutableData(output, (void**)&values));
  for (size_t at = 0; at < size; at++) printf("%g%c", values[at], at + 1 < size ? ' ' : '\n');

  ort->ReleaseTensorTypeAndShapeInfo(shape);
  ort->ReleaseValue(output);
  ort->ReleaseValue(input);
  allocator->Free(allocator, output_name);
  allocator->Free(allocator, input_name);
  ort->ReleaseSession(session);
  ort->ReleaseSessionOptions(options);
  ort->ReleaseEnv(env);
  return 0;
}
