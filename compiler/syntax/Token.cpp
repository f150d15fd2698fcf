#include "syntax/Token.h"

namespace tkc::syntax {

using enum TokenKind;

std::string_view spelling(TokenKind kind) {
  static constexpr std::string_view kSpellings[] = {
#define TK_TOKEN(Name, text) text,
#include "syntax/Tokens.def"
  };
  return kSpellings[static_cast<size_t>(kind)];
}

bool isAssignment(TokenKind kind) {
  return kind == Equal || kind == PlusEqual || kind == MinusEqual || kind == StarEqual ||
         kind == SlashEqual;
}

Precedence binaryPrecedence(TokenKind kind) {
  switch (kind) {
  case Or: return Precedence::Or;
  case And: return Precedence::And;
  case Less:
  case LessEqual:
  case Greater:
  case GreaterEqual:
  case EqualEqual:
  case NotEqual:
  case Is: return Precedence::Comparison;
  case Bar: return Precedence::BitOr;
  case Caret: return Precedence::BitXor;
  case Ampersand: return Precedence::BitAnd;
  case LessLess:
  case GreaterGreater: return Precedence::Shift;
  case Plus:
  case Minus: return Precedence::Sum;
  case Star:
  case Slash:
  case SlashSlash:
  case Percent:
  case At: return Precedence::Product;
  case StarStar: return Precedence::Power;
  default: return Precedence::None;
  }
}

} // namespace tkc::syntax
