#include "support/Json.h"

namespace tkc {
namespace {

namespace json = llvm::json;

/// The parser recurses, and could overflow the stack.
bool nestsTooDeeply(llvm::StringRef text) {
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
  return depth > kDeepest;
}

/// `getAsInteger` takes 2^63 for the largest integer, and converting it is undefined. An infinity
/// could not be written back.
bool holdsTooLarge(const json::Value &value) {
  if (const json::Array *array = value.getAsArray()) return llvm::any_of(*array, holdsTooLarge);
  if (const json::Object *object = value.getAsObject())
    return llvm::any_of(*object, [](const auto &field) { return holdsTooLarge(field.second); });
  const double number = value.getAsNumber().value_or(0);
  return number == 0x1p63 || std::isinf(number);
}

} // namespace

llvm::Expected<json::Value> parseJson(llvm::StringRef text) {
  if (nestsTooDeeply(text)) return llvm::createStringError("it nests too deeply");
  llvm::Expected<json::Value> value = json::parse(text);
  if (value && holdsTooLarge(*value)) return llvm::createStringError("a number is too large");
  return value;
}

} // namespace tkc
