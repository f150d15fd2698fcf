#include "check/Describe.h"

#include "llvm/ADT/StringExtras.h"

#include <fmt/format.h>

namespace tkc::check {
namespace {

constexpr size_t kLongestQuote = 48;

std::string shorten(std::string text) {
  if (text.size() <= kLongestQuote) return text;
  const auto boundary = [&](size_t at) {
    while ((static_cast<unsigned char>(text[at]) & 0xC0) == 0x80) --at;
    return at;
  };
  constexpr size_t kKept = (kLongestQuote / 2) - 3;
  return text.substr(0, boundary(kKept)) + " ... " + text.substr(boundary(text.size() - kKept));
}

std::string spellFloat(double number) {
  std::string text = fmt::format("{}", number);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text == "-nan" ? "nan" : text;
}

} // namespace

std::string sourceText(Location location) {
  if (!location.known()) return {};
  llvm::StringRef rest = location.file->text().substr(location.offset, location.length);
  std::string text;
  while (true) {
    const llvm::StringRef line = rest.take_until([](char c) { return c == '\n' || c == '\r'; });
    if (line.size() == rest.size()) return text + line.str();
    const llvm::StringRef code = line.split('#').first.rtrim();
    if (!code.empty()) text += code.str() + " ";
    rest = rest.drop_front(line.size()).ltrim();
  }
}

std::string brief(Location location) { return shorten(sourceText(location)); }

std::string asBase(Location location) {
  std::string text = brief(location);
  int depth = 0;
  for (const char c : text) {
    depth += static_cast<int>(c == '(' || c == '[') - static_cast<int>(c == ')' || c == ']');
    if (depth == 0 && !llvm::isAlnum(c) && !llvm::StringRef("_.)]").contains(c))
      return "(" + text + ")";
  }
  return text;
}

std::string spell(const Object &constant) {
  if (const auto *flag = constant.as<bool>()) return *flag ? "True" : "False";
  if (const auto *integer = constant.as<Integer>()) return fmt::format("{}", *integer);
  if (const auto *number = constant.as<double>()) return spellFloat(*number);
  if (const auto *text = constant.as<std::string_view>()) return fmt::format("\"{}\"", *text);
  if (const auto *type = constant.as<TypeName>()) return spellType(type->element, type->shape);
  if (const auto *function = constant.as<Function>()) return std::string(function->name());
  if (const Tuple *tuple = constant.tuple()) {
    std::string text;
    for (const Object &element : tuple->elements)
      text += (text.empty() ? "" : ", ") + spell(element);
    return fmt::format("({}{})", text, tuple->elements.size() == 1 ? "," : "");
  }
  if (constant.value() && !constant.value()->name.empty()) return constant.value()->name;
  return constant.is<None>() ? "None" : "?";
}

std::string spellShape(llvm::ArrayRef<int64_t> shape) {
  std::string text;
  for (const int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : ", ", extent);
  return "[" + text + "]";
}

std::string spellType(ElementType element, llvm::ArrayRef<int64_t> shape) {
  return std::string(name(element)) + (shape.empty() ? "" : spellShape(shape));
}

std::string spellType(const Tensor &tensor) {
  std::string text;
  for (const Tensor::Axis &axis : tensor.axes)
    text += (text.empty() ? "" : ", ") + spell(axis.extent);
  return fmt::format("{}[{}]", name(tensor.root->type.element), text);
}

std::string describe(const Object &object) {
  if (object.value())
    return fmt::format("a {} of type {}", object.isTile() ? "tile" : "run-time scalar",
                       spellType(object.element(), object.shape()));
  if (object.tensor()) return "a tensor of type " + spellType(*object.tensor());
  if (const auto *span = object.as<Span>())
    return fmt::format("a span of {}{}", span->size,
                       span->step > 1 ? fmt::format(" in steps of {}", span->step) : "");
  if (const Tuple *tuple = object.tuple())
    return tuple->constant ? "the tuple " + shorten(spell(object))
                           : fmt::format("a tuple of {}", tuple->elements.size());
  if (object.is<TypeName>()) return "the type " + spell(object);
  if (object.is<Function>()) return fmt::format("the function `{}`", spell(object));
  if (object.is<std::string_view>()) return "a string";
  return object.is<None>() ? "None" : "the constant " + spell(object);
}

std::string whatIs(const Operand &operand) {
  const std::string text = brief(operand);
  if (!operand.isConstant() || text != spell(operand))
    return fmt::format("`{}` is {}", text, describe(operand));
  std::string_view kind = "a string";
  if (operand.is<None>()) return "this is None";
  if (operand.is<bool>()) kind = "a bool";
  if (operand.is<Integer>()) kind = "an integer";
  if (operand.is<double>()) kind = "a float";
  if (operand.is<TypeName>()) kind = "a type";
  if (operand.is<Function>()) kind = "a function";
  if (operand.tuple()) kind = "a tuple";
  return fmt::format("`{}` is {}", text, kind);
}

std::string counted(size_t count, std::string_view one, std::string_view several) {
  return fmt::format("{} {}", count, count == 1 ? one : several);
}

} // namespace tkc::check
