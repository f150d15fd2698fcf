// What LLVM's JSON library lacks: objects that keep their order.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace tkc {

/// An object on one line, with its fields in the order given.
class JsonLine {
public:
  template <typename Pairs> static JsonLine of(const Pairs &pairs) {
    JsonLine line;
    for (const auto &[name, value] : pairs) line.add(name, value);
    return line;
  }

  JsonLine &add(llvm::StringRef name, llvm::StringRef text);
  JsonLine &add(llvm::StringRef name, int64_t number) {
    return addRaw(name, std::to_string(number));
  }
  JsonLine &add(llvm::StringRef name, const JsonLine &object) { return addRaw(name, object.str()); }
  JsonLine &addFlag(llvm::StringRef name, bool flag) {
    return addRaw(name, flag ? "true" : "false");
  }
  /// A number that is not finite is null.
  JsonLine &addFixed(llvm::StringRef name, double number, int decimals);
  JsonLine &addRaw(llvm::StringRef name, llvm::StringRef json);

  std::string str() const { return "{" + fields_ + "}"; }

private:
  std::string fields_;
};

} // namespace tkc
