#include "unparse/Expression.h"

#include "llvm/ADT/StringExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::unparse {

using syntax::Precedence;

Expression infix(const Expression &left, syntax::TokenKind op, const Expression &right) {
  const Precedence own = syntax::binaryPrecedence(op);
  const bool groupsLeft = own != Precedence::Comparison && own != Precedence::Power;
  const bool bareLeft =
      !left.precedence || left.precedence > own || (groupsLeft && left.precedence == own);
  const bool bareRight = !right.precedence || right.precedence > own;
  return {.text = fmt::format("{} {} {}", bareLeft ? left.text : left.base(), spelling(op),
                              bareRight ? right.text : right.base()),
          .precedence = own,
          .left = left.text,
          .op = std::string(spelling(op)),
          .right = right.text};
}

Expression prefix(std::string_view op, const Expression &operand) {
  return {std::string(op) + operand.base(), operand.shape, Precedence::Unary};
}

std::string assignment(const std::string &target, const Expression &value) {
  if (value.left == target && llvm::is_contained({"+", "-", "*"}, value.op))
    return fmt::format("{} {}= {}", target, value.op, value.right);
  return fmt::format("{} = {}", target, value.text);
}

std::string tuple(llvm::ArrayRef<std::string> elements) {
  return fmt::format("({}{})", fmt::join(elements, ", "), elements.size() == 1 ? "," : "");
}

std::string tuple(llvm::ArrayRef<int64_t> elements) {
  return fmt::format("({}{})", fmt::join(elements, ", "), elements.size() == 1 ? "," : "");
}

std::string stringLiteral(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += llvm::isASCII(c) && !llvm::isPrint(c) ? fmt::format("\\x{:02x}", int{c})
                                                     : std::string(1, c);
  }
  return literal + '"';
}

void addNames(std::string_view text, llvm::StringSet<> &names) {
  const auto isWord = [](char c) { return llvm::isAlnum(c) || c == '_'; };
  for (size_t at = 0; at < text.size(); ++at) {
    const llvm::StringRef word = llvm::StringRef(text).drop_front(at).take_while(isWord);
    if (!word.empty() && (at == 0 || text[at - 1] != '.')) names.insert(word);
    at += word.size();
  }
}

bool mentions(std::string_view text, std::string_view name) {
  llvm::StringSet<> names;
  addNames(text, names);
  return names.contains(name);
}

} // namespace tkc::unparse
