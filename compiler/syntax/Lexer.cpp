#include "syntax/Lexer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/ConvertUTF.h"

#include <fmt/format.h>

namespace tkc::syntax {
namespace {

using enum TokenKind;

bool isNameCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }
bool isLineBreak(char c) { return c == '\n' || c == '\r'; }

TokenKind keywordOrName(llvm::StringRef word) {
  return llvm::StringSwitch<TokenKind>(word)
#define TK_TOKEN(...)
#define TK_KEYWORD(Name, text) .Case(text, Name)
#include "syntax/Tokens.def"
      .Default(Name);
}

bool endsOperand(TokenKind kind) {
  return llvm::is_contained({Name, Number, String, RightParen, RightBracket, True, False, None},
                            kind);
}

/// These never stand inside brackets, so a line that starts with one shows that a bracket was left
/// open, and stops it from swallowing the rest of the file.
bool onlyStartsStatement(TokenKind kind) {
  return llvm::is_contained({Assert, Break, Const, Continue, Fn, For, Grid, Import, Kernel, Let,
                             Require, Return, Temp, Tune, Var, While},
                            kind);
}

bool continuesOnNextLine(TokenKind kind) {
  return binaryPrecedence(kind) != Precedence::None || isAssignment(kind) || kind == Comma;
}

bool continuesPreviousLine(TokenKind kind) {
  return llvm::is_contained({Arrow, LeftBrace, Else, With}, kind);
}

class Lexer {
public:
  Lexer(const SourceFile &source, Diagnostics &diagnostics)
      : source_(source), text_(source.text()), diagnostics_(diagnostics) {}

  Tokens run() {
    for (skipSpace(); position_ < text_.size(); skipSpace()) {
      const uint32_t begin = position_;
      add(scan(), begin);
    }
    const uint32_t end = result_.tokens.empty() ? 0 : result_.tokens.back().range.end;
    result_.tokens.push_back({End, true, {end, end}});
    return std::move(result_);
  }

private:
  char peek(size_t ahead = 0) const {
    return position_ + ahead < text_.size() ? text_[position_ + ahead] : '\0';
  }
  llvm::StringRef rest() const { return text_.substr(position_); }
  TokenKind previous() const { return result_.tokens.empty() ? End : result_.tokens.back().kind; }
  bool followsOperand() const { return endsOperand(previous()) && (!brokeLine_ || depth_ > 0); }

  void skipLine() {
    while (position_ < text_.size() && !isLineBreak(peek())) ++position_;
  }
  void skipPast(llvm::StringRef closer, size_t from) {
    const size_t found = text_.find(closer, position_ + from);
    position_ = found == llvm::StringRef::npos ? text_.size() : found + closer.size();
  }

  /// One message for each habit is enough.
  void reportHabit(llvm::StringRef written, const char *id, std::string text, std::string help) {
    if (llvm::is_contained(reportedHabits_, written)) return;
    reportedHabits_.push_back(written);
    diagnostics_
        .error({&source_, position_, static_cast<uint32_t>(written.size())}, id, std::move(text))
        .help(std::move(help));
  }

  void skipSpace() {
    while (position_ < text_.size()) {
      const char c = peek();
      if (llvm::isSpace(c)) {
        brokeLine_ |= isLineBreak(c);
        ++position_;
      } else if (c == '#') {
        const uint32_t begin = position_;
        skipLine();
        result_.comments.push_back({begin, position_});
      } else if (!skipForeignSpace()) {
        return;
      }
    }
  }

  bool skipForeignSpace() {
    if (rest().starts_with("//") && !followsOperand()) {
      reportHabit("//", "foreign-comment", "`//` is floor division, not a comment",
                  "start a comment with `#`");
      skipLine();
    } else if (rest().starts_with("/*")) {
      reportHabit("/*", "foreign-comment", "there are no `/* */` comments",
                  "start each line of a comment with `#`");
      skipPast("*/", 2);
    } else if (rest().starts_with(R"(""")") || rest().starts_with("'''")) {
      reportHabit(rest().take_front(3), "foreign-comment", "there are no triple-quoted strings",
                  "start each line of a comment with `#`");
      skipPast(rest().take_front(3), 3);
    } else if (peek() == '\\' && isLineBreak(peek(1))) {
      reportHabit("\\", "foreign-syntax", "`\\` does not continue a line",
                  "break the line after an operator or a comma, or inside parentheses");
      position_ = text_.size() - rest().drop_front().ltrim().size();
    } else {
      return false;
    }
    return true;
  }

  void add(TokenKind kind, uint32_t begin) {
    if (brokeLine_ && !result_.tokens.empty()) {
      const bool continues =
          depth_ > 0 || continuesOnNextLine(previous()) || continuesPreviousLine(kind);
      if (onlyStartsStatement(kind) || !continues) {
        const uint32_t end = result_.tokens.back().range.end;
        result_.tokens.push_back({Newline, false, {end, end}});
        depth_ = 0;
      }
    }
    result_.tokens.push_back({kind, brokeLine_, {begin, position_}});
    brokeLine_ = false;
    if (kind == LeftParen || kind == LeftBracket) ++depth_;
    if ((kind == RightParen || kind == RightBracket) && depth_ > 0) --depth_;
    if (kind == LeftBrace || kind == RightBrace) depth_ = 0;
  }

  TokenKind scan() {
    const char c = peek();
    if (llvm::isDigit(c) || (c == '.' && llvm::isDigit(peek(1)))) return scanNumber();
    if (c == '"' || c == '\'') return scanString();
    if (isNameCharacter(c)) {
      const llvm::StringRef word = rest().take_while(isNameCharacter);
      position_ += word.size();
      return keywordOrName(word);
    }
    if (const std::optional<TokenKind> kind = scanForeignOperator()) return *kind;
#define TK_TOKEN(...)
#define TK_SYMBOL(Name, text)                                                                      \
  if (take(text)) return Name;
#include "syntax/Tokens.def"
    position_ += llvm::getNumBytesForUTF8(c);
    return Stray;
  }

  bool take(llvm::StringRef symbol) {
    if (peek() != symbol.front() || !rest().starts_with(symbol)) return false;
    position_ += symbol.size();
    return true;
  }

  /// Takes trailing letters too, so that `1.0f` is one bad number.
  TokenKind scanNumber() {
    const bool hexadecimal = rest().starts_with_insensitive("0x");
    bool seenPoint = hexadecimal;
    for (;; ++position_) {
      const char c = peek();
      const bool signsExponent =
          (c == '+' || c == '-') && !hexadecimal && llvm::toLower(text_[position_ - 1]) == 'e';
      if (c == '.' && !seenPoint) {
        seenPoint = true;
      } else if (!isNameCharacter(c) && !signsExponent) {
        return Number;
      }
    }
  }

  TokenKind scanString() {
    const char quote = text_[position_++];
    for (; position_ < text_.size() && !isLineBreak(peek()); ++position_) {
      if (peek() == quote) {
        ++position_;
        return String;
      }
      if (peek() == '\\' && peek(1) != '\0' && !isLineBreak(peek(1))) ++position_;
    }
    return OpenString;
  }

  std::optional<TokenKind> scanForeignOperator() {
    struct Logical {
      llvm::StringRef written;
      TokenKind meant;
      std::string_view onTiles;
    };
    static constexpr Logical kLogical[] = {{"&&", And, "&"}, {"||", Or, "|"}, {"!", Not, "~"}};
    for (const auto &[written, meant, onTiles] : kLogical) {
      if (!rest().starts_with(written) || rest().starts_with("!=")) continue;
      reportHabit(written, "foreign-operator", fmt::format("there is no `{}`", written.str()),
                  fmt::format("write `{}`, or `{}` for tiles", spelling(meant), onTiles));
      position_ += written.size();
      return meant;
    }
    // `a--b` is a subtraction, as in Python.
    if ((rest().starts_with("++") || rest().starts_with("--")) && followsOperand()) {
      const llvm::StringRef after = rest().drop_front(2).ltrim(" \t");
      if (after.empty() || llvm::StringRef("\r\n;)]}#").contains(after.front())) {
        position_ += 2;
        return Increment;
      }
    }
    for (const llvm::StringRef symbol : {"//=", "**=", "<<=", ">>=", "%=", "&=", "|=", "^=", "@="})
      if (take(symbol)) return OtherAssign;
    return std::nullopt;
  }

  const SourceFile &source_;
  llvm::StringRef text_;
  Diagnostics &diagnostics_;
  Tokens result_;
  uint32_t position_ = 0;
  size_t depth_ = 0;      ///< Of `(` and `[`.
  bool brokeLine_ = true; ///< Since the last token.
  std::vector<llvm::StringRef> reportedHabits_;
};

} // namespace

Tokens lex(const SourceFile &source, Diagnostics &diagnostics) {
  return Lexer(source, diagnostics).run();
}

} // namespace tkc::syntax
