#include "syntax/Parser.h"
#include "syntax/Suggest.h"

#include <fmt/format.h>

namespace tkc::syntax {

using enum TokenKind;

void Parser::parseFile() {
  while (!at(End)) {
    if (accept(Newline) || accept(Semicolon)) continue;
    suspectBrace_.reset();
    const size_t start = position_;
    if (parseDeclaration()) continue;
    // Go on at the next thing that is surely a declaration, as what lies between may be a body.
    if (position_ == start) take();
    while (!at(End) && !atDeclaration()) {
      const bool atMargin = peek().startsLine && indentAt(peek().range.begin) == 0;
      if (atMargin && (at(Const) || at(Let) || at(Var) || atWord("def") || atWord("from"))) break;
      if (at(LeftBrace) && position_ > start + 1 && isKeyword(tokens_[start].kind))
        recover();
      else
        take();
    }
  }
}

bool Parser::parseDeclaration() {
  switch (peek().kind) {
  case Import: return parseImport() && expectStatementEnd();
  case Fn: return parseFunction();
  case Kernel: return parseKernel();
  case Const: {
    const BindStmt *constant = parseBind();
    if (constant) file_.constants.push_back(constant);
    return constant && expectStatementEnd();
  }
  case RightBrace: error(peek().range, "unbalanced-brace", "this `}` closes nothing"); return false;
  default:
    if (explainForeignDeclaration()) return false;
    expected("`kernel`, `fn`, `const` or `import`")
        .help(isKeyword(peek().kind)
                  ? "statements belong in a kernel or a function; is there a `}` too many above?"
                  : didYouMean(text(peek()), {"kernel", "fn", "const", "import"}));
    return false;
  }
}

bool Parser::parseImport() {
  const uint32_t begin = take().range.begin;
  if (at(Name)) {
    error(peek().range, "foreign-syntax", "`import` takes the name of a .tk file, in quotes")
        .help("write `import \"other.tk\"`; the built-in functions need no import");
    return false;
  }
  if (!at(String)) {
    expected("a file name in quotes");
    return false;
  }
  const StringExpr *path = parseString();
  if (path) file_.imports.push_back({rangeFrom(begin), path});
  return path != nullptr;
}

bool Parser::parseFunction() {
  const uint32_t begin = take().range.begin;
  const std::optional<Identifier> name = expectName("a function's name");
  if (!name) return false;
  if (at(Less)) {
    error(peek().range, "syntax", "a function has no `<>`")
        .help("pass constants as ordinary arguments; new names in a parameter's type are bound by "
              "its argument");
    return false;
  }
  const auto parameters = parseParameters("after the function's name");
  if (!parameters) return false;
  for (const Parameter &parameter : *parameters)
    if (parameter.inout)
      error(parameter.name.range, "syntax", "only a kernel's parameters are `inout`")
          .help("remove it: a function may write to any tensor that its caller may");
  if (at(Arrow)) {
    error(peek().range, "foreign-syntax", "a function declares no result type")
        .help("remove it: the result is whatever `return` gives");
    return false;
  }
  FunctionDecl function{{}, *name, *parameters};
  if (accept(Equal)) {
    function.value = parseTupleOrExpression();
    if (!function.value || !expectStatementEnd()) return false;
  } else if (!parseBlock(function.body, begin)) {
    return false;
  }
  function.range = rangeFrom(begin);
  file_.functions.push_back(function);
  return true;
}

bool Parser::parseKernel() {
  const uint32_t begin = take().range.begin;
  const std::optional<Identifier> name = expectName("a kernel's name");
  if (!name) return false;
  KernelDecl kernel{{}, *name};
  if (at(Less) && !parseKernelConstants(kernel)) return false;
  const auto parameters = parseParameters("before the kernel's parameters");
  if (!parameters) return false;
  kernel.parameters = *parameters;
  if (accept(Arrow)) {
    skipNewlines();
    if (!at(LeftParen)) {
      expected("`(` after `->`")
          .help("results have names, and stand in parentheses: `-> (y: f32[N])`");
      return false;
    }
    const auto results = parseParameters("after `->`");
    if (!results) return false;
    kernel.results = *results;
  }
  if (!parseBlock(kernel.body, begin)) return false;
  kernel.range = rangeFrom(begin);
  file_.kernels.push_back(kernel);
  return true;
}

bool Parser::parseKernelConstants(KernelDecl &kernel) {
  take();
  llvm::SmallVector<Parameter, 4> constants;
  while (!at(Greater)) {
    const std::optional<Identifier> name = expectName("a constant's name");
    if (!name) return false;
    Parameter &constant = constants.emplace_back(Parameter{*name});
    if (at(Colon) || at(Name)) {
      error(peek().range, "foreign-syntax", "a constant in `<>` has no type")
          .help("write the name alone, as in `<F, D, CAUSAL = False>`");
      return false;
    }
    if (accept(Equal)) {
      inAngles_ = true;
      constant.initial = parseExpression();
      inAngles_ = false;
      if (!constant.initial) return false;
    }
    skipNewlines();
    if (!accept(Comma)) break;
  }
  const bool compares = at(Greater) ? peek(1).kind == Number || peek(1).kind == Name
                                    : binaryPrecedence(peek().kind) == Precedence::Comparison;
  if (compares && !constants.empty() && constants.back().initial) {
    error(peek().range, "syntax", "a comparison in a `<>` default needs parentheses")
        .help(fmt::format("write `{} = ({} {} ...)`", constants.back().name.text,
                          file_.text(constants.back().initial->range), text(peek())));
    return false;
  }
  kernel.constants = keep(constants);
  return expect(Greater, "after the kernel's constants");
}

std::optional<llvm::ArrayRef<Parameter>> Parser::parseParameters(std::string_view context) {
  const Token opener = peek();
  if (!expect(LeftParen, context)) return std::nullopt;
  llvm::SmallVector<Parameter, 8> parameters;
  const bool parsed = parseList(opener, [&] {
    Parameter &parameter = parameters.emplace_back();
    parameter.inout = accept(Inout);
    if (at(Const) || (at(Name) && (peek(1).kind == Name || peek(1).kind == Star))) {
      error(peek().range, "foreign-syntax", "a parameter's type follows its name")
          .help("write `x: f32[N]` for a tensor, `inout x: f32[N]` if it is written, or `n: i32` "
                "for a scalar");
      return false;
    }
    const std::optional<Identifier> name = expectName("a parameter's name");
    if (!name) return false;
    parameter.name = *name;
    if (at(LeftBracket)) {
      expected("`:` after the name").help("write a name and then its type: `x: f32[N]`");
      return false;
    }
    if (accept(Colon) && !parseType(parameter.type)) return false;
    if (!accept(Equal)) return true;
    parameter.initial = parseExpression();
    return parameter.initial != nullptr;
  });
  if (!parsed) return std::nullopt;
  return keep(parameters);
}

bool Parser::parseType(TypeSpec &type) {
  if (!at(Name)) {
    expected("a type, such as `f32` or `f32[M, N]`")
        .help(at(Inout) ? "`inout` stands before the name: `inout x: f32[N]`" : "");
    return false;
  }
  const Expr *whole = parsePostfix();
  if (!whole) return false;
  const auto *indexed = whole->as<IndexExpr>();
  type.element = indexed ? indexed->base : whole;
  if (indexed) type.extents = indexed->indices;
  for (const Expr *extent : type.extents) {
    if (!extent->as<SliceExpr>()) continue;
    error(extent->range, "syntax", "an extent is a number or a name, not a slice")
        .help("for an extent that may be anything, write a new name, such as `N`");
    return false;
  }
  type.blocked = atWord("blocked");
  type.across = atWord("across");
  if (type.blocked || type.across) take();
  type.range = rangeFrom(whole->range.begin);
  return true;
}

} // namespace tkc::syntax
