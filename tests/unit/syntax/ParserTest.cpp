#include "syntax/Parse.h"

#include <gmock/gmock.h>

namespace tkc::syntax {
namespace {

using testing::ElementsAre;

/// With parentheses round every operator.
std::string bracket(const File &file, const Expr &expr) {
  const auto of = [&](const Expr *inner) { return bracket(file, *inner); };
  if (const auto *binary = expr.as<BinaryExpr>())
    return "(" + of(binary->left) + " " + std::string(spelling(binary->op.kind)) + " " +
           of(binary->right) + ")";
  if (const auto *unary = expr.as<UnaryExpr>())
    return "(" + std::string(spelling(unary->op.kind)) + " " + of(unary->operand) + ")";
  if (const auto *test = expr.as<IsNoneExpr>())
    return "(" + of(test->operand) + (test->negated ? " is not None)" : " is None)");
  if (const auto *choice = expr.as<ConditionalExpr>())
    return "(" + of(choice->ifTrue) + " if " + of(choice->condition) + " else " +
           of(choice->ifFalse) + ")";
  return std::string(file.text(expr.range));
}

class ParserTest : public testing::Test {
protected:
  const File &parseFile(std::string text) {
    file_ = parse(sources_.add("test.tk", std::move(text)), diagnostics_);
    EXPECT_FALSE(diagnostics_.hasErrors()) << render(diagnostics_.all().front());
    return *file_;
  }
  const Expr &value(const std::string &text) {
    return *parseFile("const X = " + text).constants.at(0)->value;
  }
  std::string grouped(const std::string &text) {
    const Expr &expr = value(text);
    return bracket(*file_, expr);
  }
  std::vector<std::string_view> statements(const std::string &body) {
    std::vector<std::string_view> texts;
    for (const Stmt *statement : parseFile("fn f() {" + body + "}").functions.at(0).body.statements)
      texts.push_back(file_->text(statement->range));
    return texts;
  }

private:
  Sources sources_;
  Diagnostics diagnostics_;
  std::unique_ptr<File> file_;
};

TEST_F(ParserTest, PrecedenceIsPythons) {
  EXPECT_EQ(grouped("a or b and not c == d"), "(a or (b and (not (c == d))))");
  EXPECT_EQ(grouped("a < b | c ^ d & e << f + g * h"),
            "(a < (b | (c ^ (d & (e << (f + (g * h)))))))");
  EXPECT_EQ(grouped("a - b - c @ d // e % f"), "((a - b) - (((c @ d) // e) % f))");
  EXPECT_EQ(grouped("-a ** -b ** c * d"), "((- (a ** (- (b ** c)))) * d)");
  EXPECT_EQ(grouped("a if b or c else d if e else f"), "(a if (b or c) else (d if e else f))");
  EXPECT_EQ(grouped("not a + b is not None"), "(not ((a + b) is not None))");
  EXPECT_EQ(grouped("~a.f(b)[c].T"), "(~ a.f(b)[c].T)");
  EXPECT_EQ(grouped("a--b"), "(a - (- b))");
}

TEST_F(ParserTest, LiteralsArePythons) {
  for (const auto &[text, expected] : {std::pair<const char *, uint64_t>{"0", 0},
                                       {"00", 0},
                                       {"1_000", 1000},
                                       {"0XfF", 255},
                                       {"0x_E", 14},
                                       {"0o17", 15},
                                       {"0b1_01", 5},
                                       {"18446744073709551615", UINT64_MAX}})
    EXPECT_EQ(value(text).to<IntegerExpr>().value, expected) << text;
  for (const auto &[text, expected] : {std::pair{"1.", 1.0},
                                       {".5", 0.5},
                                       {"1e3", 1e3},
                                       {"1.E-3", 1e-3},
                                       {"0_1.2_5e+1", 12.5},
                                       {"0.1", 0.1},
                                       {"1e-999", 0.0}})
    EXPECT_EQ(value(text).to<FloatExpr>().value, expected) << text;
  EXPECT_EQ(grouped("0xE+1"), "(0xE + 1)");
  EXPECT_EQ(value(R"('a"#\n\'\u00e9\x41\q')").to<StringExpr>().value, "a\"#\n'éA\\q");
}

TEST_F(ParserTest, ALineBreakEndsAStatementUnlessItContinues) {
  EXPECT_THAT(statements("a = 1; b = 2\n\n;c = 3"), ElementsAre("a = 1", "b = 2", "c = 3"));
  EXPECT_THAT(statements("a = b\n-c\n(d)"), ElementsAre("a = b", "-c", "(d)"));
  for (const std::string whole :
       {"a = f(1\n+ 2)[\n0\n]", "a = 1 + # why\n\n2", "a +=\n1", "a,\nb = 1,\n2", "a = b and\nc",
        "a = 1 if c\nelse 2", "a = 1\nwith bulk = True", "if a\n{\n}\nelse\n{ }", "a = (b\n// 2)"})
    EXPECT_THAT(statements(whole + "\n"), ElementsAre(whole));
}

TEST_F(ParserTest, WordsFromOtherLanguagesAreOrdinaryNames) {
  EXPECT_THAT(statements("if a { }\nelif = 1; def = lambda; let blocked = f"), testing::SizeIs(4));
}

TEST_F(ParserTest, KeepsCommentsAndExactRanges) {
  const File &file = parseFile("# first\r\nkernel k<D = (1 > 2)>(s: e8m0[M, 4] blocked,) {  # "
                               "second\r\n  let a = (b)\r\n} # last");
  std::vector<std::string_view> comments;
  for (const Range comment : file.comments) comments.push_back(file.text(comment));
  EXPECT_THAT(comments, ElementsAre("# first", "# second", "# last"));
  const KernelDecl &kernel = file.kernels.at(0);
  EXPECT_EQ(file.text(kernel.constants[0].initial->range), "(1 > 2)");
  EXPECT_EQ(file.text(kernel.parameters[0].type.range), "e8m0[M, 4] blocked");
  EXPECT_EQ(file.text(kernel.body.range), "{  # second\r\n  let a = (b)\r\n}");
  const Expr &name = *kernel.body.statements[0]->to<BindStmt>().value;
  EXPECT_EQ(file.text(name.range), "(b)");
  EXPECT_EQ(file.text(name.to<NameExpr>().name.range), "b");
}

} // namespace
} // namespace tkc::syntax
