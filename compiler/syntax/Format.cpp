#include "syntax/Format.h"

#include "syntax/Lexer.h"
#include "syntax/Parse.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

namespace tkc::syntax {
namespace {

using enum TokenKind;

constexpr size_t kBlockIndent = 2, kContinuationIndent = 4, kLeastCommentGap = 2;

llvm::StringRef textOf(const SourceFile &source, Range range) {
  return source.text().substr(range.begin, range.end - range.begin);
}

class Formatter {
public:
  explicit Formatter(const SourceFile &source) : source_(source), text_(source.text()) {
    const size_t firstBreak = text_.find_first_of("\r\n");
    lineEnding_ = text_.substr(firstBreak).starts_with("\r\n") ? "\r\n" : "\n";
  }

  std::string run(const Tokens &lexed) {
    llvm::ArrayRef<Range> comments = lexed.comments;
    for (const Token &token : lexed.tokens) {
      if (token.kind == Newline) {
        startsStatement_ = true;
        continue;
      }
      for (; !comments.empty() && (token.kind == End || comments[0].begin < token.range.begin);
           comments = comments.drop_front())
        putComment(comments[0], token.kind);
      if (token.kind != End) putToken(token);
    }
    return out_.empty() ? out_ : out_ + lineEnding_;
  }

private:
  struct Bracket {
    TokenKind kind;
    size_t indent; ///< Of the line that it opens on.
    /// Where its first item stands on that line, before and after formatting.
    std::optional<std::pair<size_t, size_t>> firstItem;
  };

  size_t column() const { return out_.size() - lineStart_; }
  size_t oldColumn(uint32_t offset) const {
    return offset - source_.lineStart(source_.lineOf(offset));
  }
  int breaksBefore(uint32_t offset) const { return source_.lineOf(offset) - source_.lineOf(end_); }

  /// Of a line that starts at `offset`, with `next` or with a comment above it.
  size_t indentFor(TokenKind next, uint32_t offset, bool isComment) const {
    if (!brackets_.empty()) {
      const Bracket &open = brackets_.back();
      if (!isComment && closesBracket(next)) return open.indent;
      if (open.firstItem && open.firstItem->first == oldColumn(offset))
        return open.firstItem->second;
      return open.indent + kContinuationIndent;
    }
    if (next == RightBrace && !isComment) return (blocks_ - 1) * kBlockIndent;
    const bool continues = !startsStatement_ && next != LeftBrace && next != RightBrace &&
                           next != End && (next != Else || previous_ != RightBrace);
    return blocks_ * kBlockIndent + (continues ? kContinuationIndent : 0);
  }

  /// An empty line stays, but not two, nor one just inside a block.
  void startLine(uint32_t offset, size_t indent, bool closesBlock) {
    if (!out_.empty()) {
      out_ += lineEnding_;
      if (breaksBefore(offset) > 1 && !opensBlock_ && !closesBlock) out_ += lineEnding_;
    }
    lineStart_ = out_.size();
    out_.append(indent_ = indent, ' ');
    opensBlock_ = false;
  }

  void putComment(Range range, TokenKind next) {
    if (out_.empty() || breaksBefore(range.begin) > 0) {
      startLine(range.begin, indentFor(next, range.begin, true), false);
    } else {
      // A wider gap lines it up with others.
      out_.append(std::max<size_t>(range.begin - end_, kLeastCommentGap), ' ');
    }
    out_ += textOf(source_, range).rtrim();
    end_ = range.end;
  }

  bool inAngles() const { return !brackets_.empty() && brackets_.back().kind == Less; }
  bool closesBracket(TokenKind kind) const {
    return kind == RightParen || kind == RightBracket || (kind == Greater && inAngles());
  }
  bool opensBracket(TokenKind kind) const {
    return kind == LeftParen || kind == LeftBracket || (kind == Less && beforePrevious_ == Kernel);
  }

  bool wantsSpace(TokenKind kind) const {
    if (kind == Dot) return previous_ == Number; // `1 .f()` is not `1.f()`.
    if (closesBracket(kind) || kind == Comma || kind == Semicolon) return false;
    if (kind == Colon) return previous_ == Comma;
    if (afterSign_) return kind == previous_ && kind != Tilde; // Not to read as C's `--`.
    if (afterOpener_ || previous_ == Dot) return false;
    if (previous_ == Colon) return brackets_.empty() || brackets_.back().kind != LeftBracket;
    if (opensBracket(kind)) return !afterOperand_;
    return previous_ != LeftBrace || kind != RightBrace;
  }

  void putToken(const Token &token) {
    const TokenKind kind = token.kind;
    const uint32_t begin = token.range.begin;
    if (token.startsLine) {
      startLine(begin, indentFor(kind, begin, false), kind == RightBrace);
    } else {
      if (wantsSpace(kind)) out_ += ' ';
      if (afterOpener_) brackets_.back().firstItem = {oldColumn(begin), column()};
    }
    out_ += textOf(source_, token.range);
    end_ = token.range.end;

    const bool closes = closesBracket(kind);
    afterOpener_ = opensBracket(kind);
    if (afterOpener_) brackets_.push_back({kind, indent_});
    if (closes) indent_ = std::min(indent_, brackets_.pop_back_val().indent);
    blocks_ += (kind == LeftBrace) - (kind == RightBrace);
    afterSign_ =
        (kind == Minus || kind == Plus || kind == Tilde) && (!afterOperand_ || startsStatement_);
    afterOperand_ = closes || llvm::is_contained({Name, Number, String, True, False, None}, kind);
    opensBlock_ = kind == LeftBrace;
    startsStatement_ = kind == LeftBrace || kind == Semicolon;
    beforePrevious_ = std::exchange(previous_, kind);
  }

  const SourceFile &source_;
  llvm::StringRef text_;
  std::string lineEnding_, out_;
  uint32_t end_ = 0; ///< In the source, of what was put last.
  size_t lineStart_ = 0, indent_ = 0, blocks_ = 0;
  llvm::SmallVector<Bracket> brackets_;
  TokenKind previous_ = End, beforePrevious_ = End;
  bool startsStatement_ = true, opensBlock_ = false;
  bool afterOperand_ = false, afterOpener_ = false, afterSign_ = false;
};

} // namespace

std::optional<std::string> format(const SourceFile &source, Diagnostics &diagnostics) {
  Diagnostics errors;
  parse(source, errors);
  for (const Diagnostic &error : errors.all()) diagnostics.add(error);
  if (errors.hasErrors()) return std::nullopt;
  const Tokens before = lex(source, errors);
  const SourceFile formatted(source.path(), Formatter(source).run(before));

  // The result replaces someone's work, so it is checked every time.
  const Tokens after = lex(formatted, errors);
  const auto sameText = [&](Range old, Range now) {
    return textOf(source, old).rtrim() == textOf(formatted, now).rtrim();
  };
  if (errors.hasErrors() || !llvm::equal(before.comments, after.comments, sameText) ||
      !llvm::equal(before.tokens, after.tokens, [&](const Token &old, const Token &now) {
        return old.kind == now.kind && sameText(old.range, now.range);
      }))
    internalError("formatting would change the tokens of " + source.path());
  return std::string(formatted.text());
}

} // namespace tkc::syntax
