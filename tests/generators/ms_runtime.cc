// Runs a .ms file on the runtime inside MindSpore Lite's converter library. See ms_cases.py.
// Usage: ms_runtime MODEL INPUTS FOLDER. It prints the first input's name, then each output's
// type and shape, and writes output N for all the inputs to FOLDER/N.
#include <fstream>
#include <iostream>

#include "include/api/context.h"
#include "include/api/model.h"

// This build shares packed weights between models, and fails to find those that it has dequantised.
// Giving each layer memory of its own avoids that, and changes no arithmetic.
namespace mindspore::lite {
struct PackWeightManager {
  void *MallocData(size_t size);
  void *GetPackData(const void *, size_t size, bool *is_packed);
};
void *PackWeightManager::GetPackData(const void *, size_t size, bool *is_packed) {
  *is_packed = false;
  return MallocData(size);
}
}  // namespace mindspore::lite

int main(int, char **argv) {
  auto context = std::make_shared<mindspore::Context>();
  context->SetThreadNum(1);
  context->MutableDeviceInfo().push_back(std::make_shared<mindspore::CPUDeviceInfo>());
  mindspore::Model model;
  std::ifstream file(argv[1], std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(file), {});
  if (!model.Build(bytes.data(), bytes.size(), mindspore::kMindIR_Lite, context).IsOk()) return 1;
  auto inputs = model.GetInputs();
  std::vector<mindspore::MSTensor> outputs;
  std::ifstream source(argv[2], std::ios::binary);
  while (source.read(static_cast<char *>(inputs[0].MutableData()), inputs[0].DataSize())) {
    if (!model.Predict(inputs, &outputs).IsOk()) return 1;
    for (size_t n = 0; n < outputs.size(); n++) {
      std::ofstream(argv[3] + ("/" + std::to_string(n)), std::ios::binary | std::ios::app)
          .write(static_cast<char *>(outputs[n].MutableData()), outputs[n].DataSize());
    }
  }
  std::cout << inputs[0].Name() << "\n";
  for (auto &output : outputs) {
    std::cout << static_cast<int>(output.DataType());
    for (auto size : output.Shape()) std::cout << " " << size;
    std::cout << "\n";
  }
}
