// Tokens, and the precedence of those that are operators.
#pragma once

#include <cstdint>
#include <string_view>

namespace tkc::syntax {

/// Byte offsets in a source file.
struct Range {
  uint32_t begin = 0, end = 0;
};

enum class TokenKind : uint8_t {
#define TK_TOKEN(Name, ...) Name,
#include "syntax/Tokens.def"
};

struct Token {
  TokenKind kind = TokenKind::End;
  bool startsLine = false;
  Range range;
};

/// A keyword or symbol as it is written, or a description of any other kind.
std::string_view spelling(TokenKind kind);

constexpr bool isKeyword(TokenKind kind) {
  return kind >= TokenKind::And && kind <= TokenKind::With;
}
bool isAssignment(TokenKind kind);

/// Python's, from the loosest.
enum class Precedence : uint8_t {
  None,
  Or,
  And,
  Not,
  Comparison,
  BitOr,
  BitXor,
  BitAnd,
  Shift,
  Sum,
  Product,
  Unary,
  Power,
};

/// `None` if `kind` is no binary operator.
Precedence binaryPrecedence(TokenKind kind);

} // namespace tkc::syntax
