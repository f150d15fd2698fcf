#include "syntax/Parse.h"

#include "syntax/Encoding.h"
#include "syntax/Parser.h"

#include <algorithm>

namespace tkc::syntax {
namespace {

/// Whether `parseTokens` read the file without an error. Errors are reported in source order.
bool run(File &file, Diagnostics &diagnostics, llvm::function_ref<void(Parser &)> parseTokens) {
  if (!checkEncoding(*file.source, diagnostics)) return false;
  Diagnostics lexical;
  Tokens lexed = lex(*file.source, lexical);
  file.comments = std::move(lexed.comments);
  Parser parser(file, std::move(lexed.tokens));
  parseTokens(parser);

  std::deque<Diagnostic> errors = parser.takeErrors();
  for (const Diagnostic &error : lexical.all()) {
    const auto later = std::ranges::find_if(errors, [&](const Diagnostic &other) {
      return !other.location.known() || other.location.offset >= error.location.offset;
    });
    errors.insert(later, error);
  }
  for (const Diagnostic &error : errors) diagnostics.add(error);
  return errors.empty();
}

} // namespace

std::unique_ptr<File> parse(const SourceFile &source, Diagnostics &diagnostics) {
  auto file = std::make_unique<File>();
  file->source = &source;
  run(*file, diagnostics, [](Parser &parser) { parser.parseFile(); });
  return file;
}

const Expr *parseExpression(File &file, Diagnostics &diagnostics) {
  const Expr *expr = nullptr;
  const bool clean =
      run(file, diagnostics, [&](Parser &parser) { expr = parser.parseWholeExpression(); });
  return clean ? expr : nullptr;
}

} // namespace tkc::syntax
