// Damages the conformance programs at random. Whatever comes of it, the checker must either give an
// error with a place, or IR that verifies. TKC_MUTATIONS sets how many are tried for each program.
#include "Harness.h"
#include "ir/Verifier.h"
#include "syntax/Lexer.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

#include <gtest/gtest.h>

#include <random>

namespace tkc::check {
namespace {

using syntax::TokenKind;

constexpr std::string_view kOperands[] = {"0",
                                          "1",
                                          "-1",
                                          "3",
                                          "0.5",
                                          "(2 ** 31)",
                                          "(2 ** 63)",
                                          "inf",
                                          "True",
                                          "None",
                                          "()",
                                          "(1, 2)",
                                          "\"text\"",
                                          "sm_count",
                                          "u64(1)",
                                          "i64(2)",
                                          "u8(3)",
                                          "i8(1)",
                                          "bool(1)",
                                          "f16(1)",
                                          "e4m3(1)",
                                          "span(0, 2)",
                                          "span(i64(1), 16)",
                                          "arange(1)",
                                          "arange(16)",
                                          "f32",
                                          "tf32",
                                          "bool",
                                          "u8",
                                          "u64",
                                          "i64",
                                          "e2m1",
                                          "e8m0",
                                          "f32[1]",
                                          "sum",
                                          "amax",
                                          "any",
                                          "argmax",
                                          "cumsum",
                                          "max",
                                          "cdiv",
                                          "abs",
                                          "floor",
                                          "isnan",
                                          "load",
                                          "store",
                                          "atomic_max",
                                          "print",
                                          "scan",
                                          "concat",
                                          "scaled",
                                          "shared",
                                          "bitcast",
                                          "reshape",
                                          "rand",
                                          "tril",
                                          "gelu"};
constexpr std::string_view kOperators[] = {
    "+", "-", "*", "/", "//", "%",   "**", "@", "<<", ">>",
    "&", "|", "^", "<", "==", "and", "or", ",", ":",  "if sm_count > 1 else"};

class Mutator {
public:
  explicit Mutator(const std::string &text) : source_("", text) {
    Diagnostics none;
    tokens_ = syntax::lex(source_, none).tokens;
  }

  std::string next() {
    const syntax::Token token = tokens_[below(tokens_.size())];
    return std::string(source_.text())
        .replace(token.range.begin, token.range.end - token.range.begin, replacementFor(token));
  }

private:
  size_t below(size_t limit) { return random_() % limit; }
  std::string textOf(const syntax::Token &token) const {
    return std::string(
        source_.text().substr(token.range.begin, token.range.end - token.range.begin));
  }

  /// Mostly keeps the syntax, so that the checker sees the damage.
  std::string replacementFor(const syntax::Token &token) {
    if (below(8) == 0) return below(2) == 0 ? "" : textOf(tokens_[below(tokens_.size())]);
    if (syntax::binaryPrecedence(token.kind) != syntax::Precedence::None)
      return " " + std::string(kOperators[below(std::size(kOperators))]) + " ";
    if (token.kind != TokenKind::Name && token.kind != TokenKind::Number)
      return replacementFor(tokens_[below(tokens_.size())]);
    if (below(2) == 0) return std::string(kOperands[below(std::size(kOperands))]);
    while (true)
      if (const syntax::Token &other = tokens_[below(tokens_.size())];
          other.kind == TokenKind::Name)
        return textOf(other);
  }

  SourceFile source_;
  std::vector<syntax::Token> tokens_;
  std::mt19937 random_;
};

/// Values for the constants that have no default, going by how the signature uses them.
Request plausibleRequest(const Signature &kernel) {
  Request request{.firstChoiceOnly = true};
  for (const Signature::Constant &constant : kernel.constants)
    if (!constant.hasDefault) request.defines[constant.name] = "16";
  for (const Signature::Parameter &parameter : kernel.parameters) {
    if (request.defines.contains(parameter.element)) request.defines[parameter.element] = "bf16";
    request.arguments[parameter.name] = {};
  }
  return request;
}

std::vector<std::string> conformancePrograms() {
  std::vector<std::string> paths;
  std::error_code error;
  for (llvm::sys::fs::recursive_directory_iterator
           entry(TKC_SOURCE_DIR "/tests/conformance", error),
       end;
       entry != end && !error; entry.increment(error))
    if (entry->path().ends_with(".tk")) paths.push_back(entry->path());
  std::ranges::sort(paths);
  return paths;
}

TEST(Mutation, GivesAnErrorOrSoundIR) {
  int mutations = 150, accepted = 0, refused = 0;
  if (const char *setting = std::getenv("TKC_MUTATIONS"))
    ASSERT_TRUE(llvm::to_integer(setting, mutations));
  for (const std::string &path : conformancePrograms()) {
    Mutator mutator(readFile(path));
    for (int i = 0; i < mutations; ++i) {
      const std::string text = mutator.next();
      Harness harness(text, path);
      ASSERT_EQ(!harness.program, harness.diagnostics.hasErrors()) << text;
      for (const Signature &kernel :
           harness.program ? harness.program->kernels() : llvm::ArrayRef<Signature>()) {
        const Instances instances =
            harness.program->instantiate(kernel, plausibleRequest(kernel), harness.diagnostics);
        ASSERT_EQ(instances.kernels.empty(), instances.outcome != Outcome::Success) << text;
        ASSERT_TRUE(!instances.kernels.empty() || harness.diagnostics.hasErrors()) << text;
        for (const auto &instance : instances.kernels)
          if (const std::optional<ir::Violation> violation = ir::verify(*instance))
            FAIL() << violation->text << " in\n" << text;
      }
      for (const Diagnostic &diagnostic : harness.diagnostics.all())
        ASSERT_TRUE(diagnostic.location.known() || diagnostic.severity == Severity::Note)
            << render(diagnostic);
      ASSERT_EQ(harness.messages().empty(), harness.diagnostics.all().empty());
      ++(harness.diagnostics.hasErrors() ? refused : accepted);
    }
  }
  EXPECT_GT(accepted, mutations);
  EXPECT_GT(refused, mutations);
}

} // namespace
} // namespace tkc::check
