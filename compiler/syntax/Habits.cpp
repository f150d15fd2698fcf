// Syntax from Python, Triton and C, each with its .tk spelling.
#include "syntax/Encoding.h"
#include "syntax/Parser.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::syntax {

using enum TokenKind;

bool Parser::explainToken() {
  const Token token = peek();
  const std::string_view written = text(token);
  const bool followsName = position_ > 0 && tokens_[position_ - 1].kind == Name;
  const std::string_view target = followsName ? text(tokens_[position_ - 1]) : "x";
  switch (token.kind) {
  case Stray: {
    Diagnostic stray = explainStrayCharacter(file_.locate(token.range));
    error(token.range, stray.id, stray.text).help(stray.fix);
    return true;
  }
  case OpenString:
    error(token.range, "unclosed-string", "this string does not end on its line")
        .help(fmt::format("close it with `{}`", written.front()));
    return true;
  case Increment:
    error(token.range, "foreign-operator", fmt::format("there is no `{}`", written))
        .help(fmt::format("write `{} {}= 1`", target, written.front()));
    return true;
  case OtherAssign:
    error(token.range, "foreign-operator",
          fmt::format("there is no `{}`; the updates are `+=`, `-=`, `*=` and `/=`", written))
        .help(fmt::format("write `{0} = {0} {1} ...`", target,
                          written.substr(0, written.size() - 1)));
    return true;
  case String:
    if (target != "f") return false;
    error(token.range, "foreign-syntax", "there are no f-strings")
        .help("give `print` the values as arguments: `print(\"x is\", x)`");
    return true;
  case For:
    if (token.startsLine || position_ == 0 || tokens_[position_ - 1].kind == Newline) return false;
    error(token.range, "foreign-syntax", "there are no comprehensions")
        .help("compute on whole tiles, or unroll a loop with `const for`");
    return true;
  default: return false;
  }
}

/// `x = y // add one` reads as a division, and goes wrong only a word or two later.
bool Parser::explainTrailingComment() {
  const bool inProse =
      at(Name) || at(OpenString) || at(Stray) || at(Number) || isKeyword(peek().kind);
  if (!inProse || peek().startsLine) return false;
  for (size_t i = position_; i-- > 0;) {
    const Token &token = tokens_[i];
    if (token.kind == SlashSlash) {
      error(token.range, "foreign-comment", "`//` is floor division, not a comment")
          .help("start a comment with `#`");
      return true;
    }
    const bool word = token.kind == Name || token.kind == Number || isKeyword(token.kind);
    if (!word || token.startsLine) break;
  }
  return false;
}

void Parser::explainMissingExpression() {
  if (at(LeftBracket)) {
    error(peek().range, "foreign-syntax", "there are no lists").help("write a tuple: `(a, b)`");
  } else if (at(Dot) && peek(1).kind == Dot) {
    error({peek().range.begin, peek(2).range.end}, "foreign-syntax", "there is no `...`")
        .help("write `:` for each axis; missing trailing indices are `:` already");
  } else if (at(Dot) && peek().startsLine) {
    error(peek().range, "syntax", "a line cannot start with `.`")
        .help("put the whole expression in parentheses to spread it over lines");
  } else if (binaryPrecedence(peek().kind) != Precedence::None && position_ > 0 &&
             tokens_[position_ - 1].kind == Newline) {
    error(peek().range, "syntax", fmt::format("a line cannot start with `{}`", text(peek())))
        .help("to continue the line before, put the operator at its end");
  } else if (at(Star) || at(Ampersand)) {
    expected("an expression")
        .help("there are no pointers and no unpacking: index a tensor or a tuple, as in `x[i]`");
  } else if (llvm::is_contained({Temp, Grid, Tune, Var, In, Kernel, Fn}, peek().kind) &&
             !peek().startsLine) {
    expected("an expression").note(fmt::format("`{}` is a reserved word", text(peek())));
  } else {
    expected("an expression");
  }
}

/// Two words in a row start no statement, so the first is meant as a keyword or a type.
bool Parser::explainForeignStatement() {
  const Token first = peek();
  const std::string_view word = text(first);
  if ((at(Plus) || at(Minus)) && peek(1).kind == first.kind && peek(2).kind == Name) {
    error({first.range.begin, peek(1).range.end}, "foreign-operator",
          fmt::format("there is no `{0}{0}`", word))
        .help(fmt::format("write `{} {}= 1`", text(peek(2)), word));
    return true;
  }
  if (at(Name) && peek(1).kind == Colon && peek(2).kind != Newline) {
    error(peek(1).range, "foreign-syntax",
          "a new name needs `let` or `var`, and takes its type from its value")
        .help(fmt::format("write `let {} = ...`", word));
    return true;
  }
  if (!at(Name) || peek(1).kind != Name) return false;

  const std::string_view name = text(peek(1));
  if (word == "def") {
    error(first.range, "foreign-syntax", "functions are declared with `fn`, at the top level");
  } else if (word == "elif") {
    error(first.range, "foreign-syntax", "there is no `elif`").help("write `else if`");
  } else if (const std::string guess =
                 didYouMean(word, {"let", "var", "const", "tune", "temp", "view", "grid", "for",
                                   "while", "require", "assert", "return"});
             !guess.empty()) {
    error(first.range, "syntax", fmt::format("`{}` starts no statement", word)).help(guess);
  } else if (peek(2).kind == Equal || peek(2).kind == Semicolon) {
    error(first.range, "foreign-syntax",
          "a declaration starts with `let` or `var`, not with a type")
        .help(fmt::format("write `let {0} = ...`, or `var {0} = ...` if it changes", name));
  } else {
    return false;
  }
  return true;
}

bool Parser::explainForeignDeclaration() {
  const Range where = peek().range;
  constexpr const char *kKernelForm = "`kernel name(x: f32[N]) -> (y: f32[N]) { ... }`";
  if (at(At) && peek(1).kind == Name) {
    error(where, "foreign-syntax", "there are no decorators")
        .help(fmt::format("declare a kernel as {}, with a `grid` for its launch", kKernelForm));
  } else if (atWord("def")) {
    error(where, "foreign-syntax", "there is no `def`")
        .help(fmt::format("write `fn name(x) {{ ... }}` for a function, or {}", kKernelForm));
  } else if (atWord("from")) {
    error(where, "foreign-syntax", "there is no `from ... import`")
        .help("`import \"other.tk\"` brings in all of a file's functions and constants");
  } else if (llvm::is_contained({"__global__", "__device__", "void", "template", "extern"},
                                text(peek()))) {
    error(where, "foreign-syntax", "this is CUDA C++, not .tk")
        .help(fmt::format("declare a kernel as {}", kKernelForm));
  } else if (at(Let) || at(Var) || (at(Name) && peek(1).kind == Equal)) {
    const Token &name = peek(at(Name) ? 0 : 1);
    error(where, "misplaced-statement", "a name at the top level is a constant")
        .help(fmt::format("write `const {} = ...`", name.kind == Name ? text(name) : "NAME"));
  } else {
    return false;
  }
  return true;
}

} // namespace tkc::syntax
