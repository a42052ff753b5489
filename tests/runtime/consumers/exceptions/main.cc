// Fails to open a model, then runs one with XNNPACK on an input of ones. Standard input has its bytes as numbers.
#include <onnxruntime_cxx_api.h>

#include <iostream>
#include <iterator>

int main() {
  Ort::ThreadingOptions threads;
  threads.SetGlobalIntraOpNumThreads(1).SetGlobalInterOpNumThreads(1);
  Ort::Env env(threads, ORT_LOGGING_LEVEL_FATAL, "app");
  Ort::SessionOptions options;
  options.DisablePerSessionThreads().AppendExecutionProvider("XNNPACK", {{"intra_op_num_threads", "2"}});
  try {
    Ort::Session(env, "no model", 8, options);
  } catch (const Ort::Exception& error) {
    std::cout << error.what() << "\n";
  }
  for (const auto& provider : Ort::GetAvailableProviders()) std::cout << provider << " ";
  std::cout << "\n";

  const std::vector<unsigned char> model(std::istream_iterator<int>(std::cin), {});
  Ort::Session session(env, model.data(), model.size(), options);
  Ort::AllocatorWithDefaultOptions allocator;
  const auto shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  auto input = Ort::Value::CreateTensor<float>(allocator, shape.data(), shape.size());
  std::fill_n(input.GetTensorMutableData<float>(), input.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0f);
  const auto inputName = session.GetInputNameAllocated(0, allocator), outputName = session.GetOutputNameAllocated(0, allocator);
  const char *inputs[] = {inputName.get()}, *outputs[] = {outputName.get()};
  const auto output = std::move(session.Run({}, inputs, &input, 1, outputs, 1)[0]);
  const float* values = output.GetTensorData<float>();
  for (size_t at = 0; at < output.GetTensorTypeAndShapeInfo().GetElementCount(); ++at) std::cout << values[at] << " ";
  std::cout << std::endl;
}
