// .npy and .safetensors files, read as several types. Every error names the file.
#include "support/TensorFile.h"

#include "Fuzzer.h"

using namespace tkc;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string path = fuzz::pathHolding(fuzz::textOf(data, size));
  const auto refuse = [&](llvm::Error error) {
    const std::string message = toString(std::move(error));
    fuzz::expect(llvm::StringRef(message).contains(path), "an error lacks the path: " + message);
    return 0;
  };
  llvm::Expected<TensorFile> file = TensorFile::open(path, "x");
  if (!file) return refuse(file.takeError());
  using enum ElementType;
  for (const ElementType element : {file->element(), BF16, E2M1, I8, U64, Bool}) {
    llvm::Expected<HostTensor> tensor = file->read(element);
    if (!tensor)
      refuse(tensor.takeError());
    else
      fuzz::expect(tensor->shape() == file->shape(), "reading changes the shape");
  }
  return 0;
}
