#include "support/JsonLine.h"

#include "llvm/Support/JSON.h"

#include <fmt/core.h>

namespace tkc {
namespace {

std::string quote(llvm::StringRef text) {
  std::string quoted;
  llvm::raw_string_ostream(quoted)
      << llvm::json::Value(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text));
  return quoted;
}

} // namespace

JsonLine &JsonLine::add(llvm::StringRef name, llvm::StringRef text) {
  return addRaw(name, quote(text));
}

JsonLine &JsonLine::addFixed(llvm::StringRef name, double number, int decimals) {
  return addRaw(name, std::isfinite(number) ? fmt::format("{:.{}f}", number, decimals) : "null");
}

JsonLine &JsonLine::addRaw(llvm::StringRef name, llvm::StringRef json) {
  fields_ += (fields_.empty() ? "" : ", ") + quote(name) + ": " + json.str();
  return *this;
}

} // namespace tkc
