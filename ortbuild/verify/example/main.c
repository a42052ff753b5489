#include <onnxruntime_c_api.h>
#include <stdio.h>

int main(void) {
  const OrtApi* api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (!api) {
    fprintf(stderr, "error: GetApi(%d) returned null\n", ORT_API_VERSION);
    return 1;
  }
  OrtEnv* env = NULL;
  OrtStatus* status = api->CreateEnv(ORT_LOGGING_LEVEL_ERROR, "consumer", &env);
  if (status) {
    fprintf(stderr, "error: %s\n", api->GetErrorMessage(status));
    return 1;
  }
  api->ReleaseEnv(env);
  printf("ORT_API_VERSION=%d\n", ORT_API_VERSION);
  return 0;
}
