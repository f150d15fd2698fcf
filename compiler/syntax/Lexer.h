// Splits source text into tokens, and decides which line breaks end a statement.
#pragma once

#include "support/Diagnostics.h"
#include "syntax/Token.h"

namespace tkc::syntax {

struct Tokens {
  /// The last is `End`. Only a line break that ends a statement is a `Newline`.
  std::vector<Token> tokens;
  /// From each `#` to the end of its line.
  std::vector<Range> comments;
};

/// `source` has passed `checkEncoding`. Spellings from C that have an exact counterpart, such as
/// `&&`, are reported and then read as that counterpart.
Tokens lex(const SourceFile &source, Diagnostics &diagnostics);

} // namespace tkc::syntax
