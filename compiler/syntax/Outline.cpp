#include "syntax/Outline.h"

#include "support/ElementType.h"
#include "syntax/Encoding.h"
#include "syntax/Lexer.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

namespace tkc::syntax {

using Kind = Symbol::Kind;

Outline::Outline(const File &file) : file_(file) {
  findUses(*file.source);
  const Range everywhere{0, UINT32_MAX};
  for (const BindStmt *constant : file.constants)
    for (const Identifier &name : constant->names)
      declare(Kind::Constant, name, constant->range, everywhere);
  for (const FunctionDecl &function : file.functions)
    declare(Kind::Function, function.name,
            {function.range.begin, function.value ? function.range.end : function.body.range.begin},
            everywhere);
  for (const KernelDecl &kernel : file.kernels)
    declare(Kind::Kernel, kernel.name, {kernel.range.begin, kernel.body.range.begin}, {});
  for (Symbol &symbol : symbols_) symbol.topLevel = true;

  for (const FunctionDecl &function : file.functions) {
    declareParameters(function.parameters, Kind::Parameter, function.range);
    declareWithin(function.body);
    notOnHost_.push_back(function.range);
  }
  for (const KernelDecl &kernel : file.kernels) {
    declareParameters(kernel.constants, Kind::Constant, kernel.range);
    declareParameters(kernel.parameters, Kind::Parameter, kernel.range);
    declareParameters(kernel.results, Kind::Parameter, kernel.range);
    declareWithin(kernel.body);
  }
}

void Outline::findUses(const SourceFile &source) {
  using enum TokenKind;
  Diagnostics ignored;
  if (!checkEncoding(source, ignored)) return;
  const std::vector<Token> tokens = lex(source, ignored).tokens;
  int depth = 0;
  bool inHints = false, inSignature = false;
  for (const auto [index, token] : llvm::enumerate(tokens)) {
    const TokenKind kind = token.kind;
    depth +=
        (kind == LeftParen || kind == LeftBracket) - (kind == RightParen || kind == RightBracket);
    inHints |= kind == With;
    inSignature = (inSignature && (depth > 0 || kind != Equal)) || kind == Fn || kind == Kernel;
    if (llvm::is_contained({Newline, Semicolon, LeftBrace, RightBrace}, kind)) {
      depth = 0;
      inHints = inSignature = false;
    }
    if (kind != Name) continue;
    const TokenKind before = index > 0 ? tokens[index - 1].kind : End,
                    after = tokens[index + 1].kind;
    NameUse &use = uses_.emplace_back(Identifier{file_.text(token.range), token.range});
    if (before == Dot)
      use.role = after == LeftParen ? NameUse::Role::Method : NameUse::Role::Label;
    else if (after == Equal && before != Colon && (inHints || depth > (inSignature ? 1 : 0)))
      use.role = NameUse::Role::Label;
  }
}

void Outline::declare(Kind kind, Identifier name, Range declaration, Range scope) {
  symbols_.push_back({kind, name, declaration, scope});
}

void Outline::declareParameters(llvm::ArrayRef<Parameter> parameters, Kind kind, Range owner) {
  for (const Parameter &parameter : parameters) {
    const Range type = parameter.type.range;
    const Range whole{parameter.name.range.begin, parameter.initial ? parameter.initial->range.end
                                                  : parameter.type.element
                                                      ? type.end
                                                      : parameter.name.range.end};
    declare(kind, parameter.name, whole, {whole.begin, owner.end});
    // A new name in a type is bound by the argument.
    for (const NameUse *use = useAt(type.begin);
         parameter.type.element && use && use != uses().end() && use->name.range.end <= type.end;
         ++use) {
      const Range range = use->name.range;
      const Symbol *known = resolve(*use);
      if ((!known || known->kind == Kind::Function) && !isCalled(*use) &&
          use->role == NameUse::Role::Value && !parseElementType(use->name.text) &&
          !((parameter.type.blocked || parameter.type.across) && range.end == type.end))
        declare(Kind::Parameter, use->name, whole, {range.begin, owner.end});
    }
  }
}

void Outline::declareWithin(const Block &block) {
  const auto declareLoop = [&](const Iteration &loop, const Block &body) {
    const uint32_t end = loop.range->range.end;
    declare(Kind::Variable, loop.variable, {loop.variable.range.begin, end}, {end, body.range.end});
  };
  for (const Stmt *statement : block.statements) {
    const auto declareLocals = [&](Kind kind, llvm::ArrayRef<Identifier> names) {
      for (const Identifier &name : names)
        declare(kind, name, statement->range, {statement->range.end, block.range.end});
    };
    if (const auto *bind = statement->as<BindStmt>()) {
      declareLocals(bind->first.kind == TokenKind::Const ? Kind::Constant : Kind::Variable,
                    bind->names);
    } else if (const auto *tune = statement->as<TuneStmt>()) {
      declareLocals(Kind::Constant, tune->names);
    } else if (const auto *temp = statement->as<TempStmt>()) {
      declareLocals(Kind::Variable, temp->name);
    } else if (const auto *view = statement->as<ViewStmt>()) {
      declareLocals(Kind::Variable, view->name);
    } else if (const auto *grid = statement->as<GridStmt>()) {
      for (const Iteration &iteration : grid->iterations) declareLoop(iteration, grid->body);
      declareWithin(grid->body);
      notOnHost_.push_back(grid->range);
    } else if (const auto *counted = statement->as<ForStmt>()) {
      declareLoop(counted->iteration, counted->body);
      declareWithin(counted->body);
    } else if (const auto *loop = statement->as<WhileStmt>()) {
      declareWithin(loop->body);
    } else if (const auto *choice = statement->as<IfStmt>()) {
      for (const IfStmt::Branch &branch : choice->branches) declareWithin(branch.body);
    }
  }
}

const NameUse *Outline::useAt(uint32_t offset) const {
  const auto use = llvm::partition_point(
      uses_, [&](const NameUse &each) { return each.name.range.end < offset; });
  return use != uses_.end() && use->name.range.begin <= offset ? &*use : nullptr;
}

bool Outline::isCalled(const NameUse &use) const {
  return llvm::StringRef(file_.source->text()).substr(use.name.range.end).ltrim().starts_with("(");
}

bool Outline::mayCallKernel(const NameUse &use) const {
  const uint32_t at = use.name.range.begin;
  return use.role == NameUse::Role::Value && isCalled(use) &&
         llvm::none_of(notOnHost_,
                       [&](Range range) { return range.begin <= at && at < range.end; });
}

const Symbol *Outline::resolve(const NameUse &use) const {
  if (use.role == NameUse::Role::Label) return nullptr;
  const uint32_t at = use.name.range.begin;
  const Symbol *found = nullptr;
  for (const Symbol &symbol : symbols_) {
    if (symbol.name.text != use.name.text) continue;
    if (symbol.name.range.begin == at) return &symbol;
    // A method passes over what is not a function, which a variable seldom is.
    const bool callable = use.role != NameUse::Role::Method || symbol.kind != Kind::Variable;
    if (callable && symbol.scope.begin <= at && at < symbol.scope.end) found = &symbol;
    if (!found && symbol.kind == Kind::Kernel && mayCallKernel(use)) found = &symbol;
  }
  return found;
}

} // namespace tkc::syntax
