#include "driver/Json.h"

#include "llvm/Support/JSON.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

std::string quote(llvm::StringRef text) {
  std::string quoted;
  llvm::raw_string_ostream(quoted)
      << llvm::json::Value(llvm::json::isUTF8(text) ? text.str() : llvm::json::fixUTF8(text));
  return quoted;
}

} // namespace

std::optional<llvm::json::Value> parseJson(llvm::StringRef text) {
  constexpr int kDeepest = 128;
  int depth = 0;
  bool quoted = false;
  for (size_t i = 0; i < text.size() && depth <= kDeepest; ++i) {
    const char c = text[i];
    if (c == '"')
      quoted = !quoted;
    else if (quoted)
      i += c == '\\';
    else
      depth += (c == '[' || c == '{') - (c == ']' || c == '}');
  }
  if (depth > kDeepest) return std::nullopt;
  return llvm::expectedToOptional(llvm::json::parse(text));
}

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

} // namespace tkc::driver
