// The headers of .npy and .safetensors files. TensorFile.h is the interface for everyone else.
#pragma once

#include "support/TensorFile.h"

#include <map>

namespace tkc {

/// Neither format has 4-bit integers, so files hold them a byte each.
inline ElementType widenedToByte(ElementType integer) {
  return isSigned(integer) ? ElementType::I8 : ElementType::U8;
}

/// Checks that `array.bytes` holds exactly what its type and shape need.
llvm::Error checkLength(const StoredArray &array);

constexpr llvm::StringLiteral kNpyMagic = "\x93NUMPY";

llvm::Expected<StoredArray> parseNpy(llvm::StringRef contents);
/// The type in which an .npy file holds `element`.
ElementType npyElement(ElementType element);
/// What comes before the dense elements, for a type that `npyElement` gives.
std::string npyHeader(ElementType element, const Shape &shape);

/// A .safetensors file, with each tensor left as the file describes it.
struct Safetensors {
  struct Entry {
    std::string dtype;
    Shape shape;
    llvm::StringRef bytes;
  };
  std::map<std::string, Entry> entries;
  std::map<std::string, std::string> metadata;
  /// Whether these two hold all that the parsed file did, so that writing them loses nothing.
  bool complete = true;

  /// Whether `contents` starts as such a file does.
  static bool recognise(llvm::StringRef contents);
  static llvm::Expected<Safetensors> parse(llvm::StringRef contents);
  /// The type in which such a file holds `element`.
  static ElementType storedElement(ElementType element);

  llvm::Expected<StoredArray> find(const std::string &name) const;
  /// Borrows `tensor`, which is dense and of a type that `storedElement` gives.
  void put(const std::string &name, const HostTensor &tensor);
  void write(llvm::raw_ostream &out) const;
};

} // namespace tkc
