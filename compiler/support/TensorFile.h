// Tensors in .npy and .safetensors files. Files hold logical elements. Every error names the file.
#pragma once

#include "support/HostTensor.h"

#include "llvm/ADT/StringRef.h"

namespace llvm {
class MemoryBuffer;
} // namespace llvm

namespace tkc {

/// An array as a file stores it.
struct StoredArray {
  ElementType element = ElementType::F32;
  bool float64 = false; ///< Then `element` is f32, the nearest type that the language has.
  bool bigEndian = false, columnMajor = false;
  Shape shape;
  llvm::StringRef bytes;
};

/// One tensor of a file whose header has been read and checked.
class TensorFile {
public:
  /// The contents tell the format. `name` picks the tensor of a .safetensors file.
  static llvm::Expected<TensorFile> open(const std::string &path, const std::string &name);

  /// What the file says a type parameter should be.
  ElementType element() const { return array_.element; }
  const Shape &shape() const { return array_.shape; }

  /// A dense tensor. Floats are rounded once. For an integer or bool `element`, the file must hold
  /// integers or bools that fit.
  llvm::Expected<HostTensor> read(ElementType element, bool blocked = false) const;

private:
  std::string path_;
  std::shared_ptr<llvm::MemoryBuffer> contents_;
  StoredArray array_;
};

struct TensorOutput {
  std::string path, name;
  HostTensor tensor;
};

/// Whether these could be written as far as paths, names and the files there tell, so that a long
/// run need not end in a failure. The tensors are not looked at.
llvm::Error checkTensorOutputs(llvm::ArrayRef<TensorOutput> outputs);

/// A path that ends in .safetensors takes any number of tensors, and keeps the others that it
/// already holds; any other path is one .npy array. Types that the format lacks become float32.
/// No file is replaced until all are complete, and none that is damaged or holds other data.
llvm::Error writeTensorFiles(llvm::ArrayRef<TensorOutput> outputs);

} // namespace tkc
