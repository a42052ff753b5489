#define ORT_API_VERSION 21

// Only the name is ONNX Runtime's. It gives what each kernel answered, as "name=value;".
const char* OrtGetApiBase(void);
