#include "syntax/Parser.h"

#include "syntax/Limits.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

namespace tkc::syntax {

using enum TokenKind;

bool Parser::Nesting::deepen() {
  if (++parser_.depth_ <= kMaxNesting) return true;
  parser_
      .error(parser_.peek().range, "nesting-too-deep",
             fmt::format("this is nested more than {} deep, which is the limit", kMaxNesting))
      .help("name the inner parts with `let`");
  parser_.stop();
  return false;
}

bool Parser::atStatementEnd() const {
  return llvm::is_contained({Newline, Semicolon, RightBrace, End}, peek().kind);
}

bool Parser::atDeclaration() const {
  return peek().startsLine && llvm::is_contained({Fn, Kernel, Import}, peek().kind);
}

Token Parser::take() {
  const Token token = peek();
  if (token.kind != End) ++position_;
  if (token.kind != Newline) takenEnd_ = token.range.end;
  return token;
}

bool Parser::accept(TokenKind kind) {
  if (!at(kind)) return false;
  take();
  return true;
}

bool Parser::expect(TokenKind kind, std::string_view context) {
  if (accept(kind)) return true;
  expected(fmt::format("`{}` {}", spelling(kind), context));
  return false;
}

std::optional<Identifier> Parser::expectName(std::string_view what) {
  if (at(Name)) {
    const Token token = take();
    return Identifier{text(token), token.range};
  }
  // In `let = 1` the name is missing; in `let view = 1` it is reserved.
  const bool usedAsName =
      llvm::is_contained({Equal, Colon, Comma, In, LeftParen, RightParen, Greater}, peek(1).kind);
  if (isKeyword(peek().kind) && usedAsName)
    error(peek().range, "reserved-word",
          fmt::format("`{}` is a reserved word, so it cannot be {}", text(peek()), what))
        .help(fmt::format("choose another name, such as `{}_`", text(peek())));
  else
    expected(what);
  return std::nullopt;
}

void Parser::skipNewlines() {
  while (at(Newline)) take();
}

uint32_t Parser::indentAt(uint32_t offset) const {
  const SourceFile &source = *file_.source;
  const uint32_t start = source.lineStart(source.lineOf(offset));
  // The cap keeps the cost linear when many blocks share one deeply indented line.
  constexpr size_t kDeepestIndent = 4 * kMaxNesting;
  const std::string_view line = source.text().substr(start, kDeepestIndent);
  return std::min(line.find_first_not_of(" \t"), line.size());
}

bool Parser::parseList(const Token &opener, llvm::function_ref<bool()> parseItem) {
  const bool outer = std::exchange(inAngles_, false);
  bool parsed = true;
  while (!at(RightParen) && !at(RightBracket) && !at(LeftBrace) && !atStatementEnd()) {
    parsed = parseItem();
    if (!parsed || !accept(Comma)) break;
  }
  inAngles_ = outer;
  return parsed && expectCloser(opener);
}

bool Parser::expectCloser(const Token &opener) {
  const TokenKind closer = opener.kind == LeftParen ? RightParen : RightBracket;
  if (accept(closer)) return true;
  const bool leftOpen = atStatementEnd() || at(LeftBrace) || at(RightParen) || at(RightBracket);
  Diagnostic &error = expected(fmt::format("{}`{}`", leftOpen ? "" : "`,` or ", spelling(closer)));
  if (leftOpen || peek().startsLine)
    error.note(file_.locate(opener.range), fmt::format("to close this `{}`", text(opener)));
  return false;
}

Diagnostic &Parser::error(Range where, std::string id, std::string what) {
  if (!stopped_ && errors_.size() == kMaxErrors) {
    errors_.push_back({Severity::Note,
                       {},
                       "too-many-errors",
                       fmt::format("stopped after {} errors", kMaxErrors)});
    stop();
  }
  if (stopped_) return discarded_;
  return errors_.emplace_back(
      Diagnostic{Severity::Error, file_.locate(where), std::move(id), std::move(what)});
}

Diagnostic &Parser::expected(std::string_view what) {
  if (explainTrailingComment() || explainToken()) return discarded_;
  constexpr size_t kLongestQuote = 40;
  const Token &found = peek();
  const bool described = at(End) || at(Newline) || text(found).size() > kLongestQuote;
  // What is missing belongs at the end of the line before.
  const Range where = found.startsLine && position_ > 0 && tokens_[position_ - 1].kind != Newline
                          ? Range{takenEnd_, takenEnd_}
                          : found.range;
  return error(where, "syntax",
               fmt::format("expected {}, found {}", what,
                           described ? std::string(spelling(found.kind))
                                     : fmt::format("`{}`", text(found))));
}

void Parser::recover() {
  inAngles_ = false;
  const uint32_t begin = peek().range.begin;
  while (!at(Newline) && !at(RightBrace) && !at(End)) {
    // A block is read for the sake of its own errors.
    Block ignored;
    if (at(LeftBrace) && peek(1).kind == Newline) {
      parseBlock(ignored, begin);
    } else if (at(LeftBrace)) {
      for (int open = 0; !at(End) && !atDeclaration();) {
        open += static_cast<int>(at(LeftBrace)) - static_cast<int>(at(RightBrace));
        take();
        if (open == 0) break;
      }
    } else {
      take();
    }
  }
}

void Parser::stop() {
  stopped_ = true;
  position_ = tokens_.size() - 1;
}

} // namespace tkc::syntax
