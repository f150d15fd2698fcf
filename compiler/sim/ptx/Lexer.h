// Splits PTX text into tokens.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tkc::sim::ptx {

struct Token {
  /// A `Word` keeps its dots (`ld.shared::cta.u32`, `%tid.x`); a `Directive` is one `.name`.
  /// An `Annotation` is the text of a `// tk.` comment.
  enum Kind : uint8_t { End, Word, Directive, Number, String, Punctuation, Annotation };

  Kind kind = End;
  llvm::StringRef text;
  int line = 0;
};

class Lexer {
public:
  explicit Lexer(llvm::StringRef text) : rest(text) {}
  Token next();

private:
  void skip(size_t length);
  Token take(Token::Kind kind, size_t length);

  llvm::StringRef rest;
  int line = 1;
};

} // namespace tkc::sim::ptx
