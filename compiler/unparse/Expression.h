// The text of an expression, with what its neighbours need to know of it.
#pragma once

#include "support/Shape.h"
#include "syntax/Token.h"

#include "llvm/ADT/StringSet.h"

#include <optional>

namespace tkc::unparse {

struct Expression {
  std::string text;
  /// The language broadcasts by itself, so this may be smaller than the shape of the IR's value.
  Shape shape;
  /// That of its outermost operator, if it has one.
  std::optional<syntax::Precedence> precedence;
  /// A constant, which takes the type of what it meets.
  bool isLiteral = false;
  /// Its parts, if its outermost operator is binary.
  std::string left, op, right;

  /// As it may stand before `.` or `[`.
  std::string base() const { return precedence ? "(" + text + ")" : text; }
};

/// `left op right`, with the parentheses that it needs. Its shape is left open.
Expression infix(const Expression &left, syntax::TokenKind op, const Expression &right);
Expression prefix(std::string_view op, const Expression &operand);

/// `target = value`, or `target += rest` and the like where that means the same.
std::string assignment(const std::string &target, const Expression &value);

std::string tuple(llvm::ArrayRef<std::string> elements);
std::string tuple(llvm::ArrayRef<int64_t> elements);
std::string stringLiteral(std::string_view text);

/// Adds the words of `text` that may be names of values.
void addNames(std::string_view text, llvm::StringSet<> &names);
bool mentions(std::string_view text, std::string_view name);

} // namespace tkc::unparse
