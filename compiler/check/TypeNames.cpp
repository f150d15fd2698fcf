#include "check/TypeNames.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"
#include "llvm/ADT/StringSet.h"

namespace tkc::check {
namespace {

using namespace syntax;
using NameTest = llvm::function_ref<bool(std::string_view)>;

llvm::SmallVector<const Expr *, 4> childrenOf(const Expr &expr) {
  switch (expr.kind) {
  case ExprKind::Tuple: return llvm::to_vector<4>(expr.to<TupleExpr>().elements);
  case ExprKind::Unary: return {expr.to<UnaryExpr>().operand};
  case ExprKind::Binary: return {expr.to<BinaryExpr>().left, expr.to<BinaryExpr>().right};
  case ExprKind::IsNone: return {expr.to<IsNoneExpr>().operand};
  case ExprKind::Member: return {expr.to<MemberExpr>().base};
  case ExprKind::View: return {expr.to<ViewExpr>().window};
  case ExprKind::Conditional: {
    const auto &conditional = expr.to<ConditionalExpr>();
    return {conditional.ifTrue, conditional.condition, conditional.ifFalse};
  }
  case ExprKind::Slice: {
    const auto &slice = expr.to<SliceExpr>();
    return {slice.low, slice.high, slice.step};
  }
  case ExprKind::Index: {
    llvm::SmallVector<const Expr *, 4> children = {expr.to<IndexExpr>().base};
    llvm::append_range(children, expr.to<IndexExpr>().indices);
    return children;
  }
  case ExprKind::Call: {
    const auto &call = expr.to<CallExpr>();
    llvm::SmallVector<const Expr *, 4> children = {call.callee->as<NameExpr>() ? nullptr
                                                                               : call.callee};
    for (const NamedExpr &argument : call.arguments) children.push_back(argument.value);
    return children;
  }
  default: return {};
  }
}

/// Visits `expr` and its parts in source order, but not the parts of one for which `visit` is
/// false.
void forEachPart(const Expr &expr, llvm::function_ref<bool(const Expr &)> visit) {
  llvm::SmallVector<const Expr *, 8> pending = {&expr};
  while (!pending.empty()) {
    const Expr *next = pending.pop_back_val();
    if (!next || !visit(*next)) continue;
    const auto children = childrenOf(*next);
    pending.append(children.rbegin(), children.rend());
  }
}

bool mentions(const Expr &expr, NameTest test) {
  bool found = false;
  forEachName(expr, [&](const Identifier &name) { found |= test(name.text); });
  return found;
}

/// Records what one element type or extent does with new names.
void record(TypeNames &names, const Expr &expr, size_t parameter, int axis, NameTest isUnknown) {
  // An extent that is a name and no more cannot mean a type.
  const bool isBareExtent = axis != TypeNames::Use::kElement && expr.as<NameExpr>();
  const auto isNew = [&](std::string_view name) {
    const std::optional<ElementType> type = parseElementType(name);
    return isUnknown(name) && (!type || (isBareExtent && isHalfByte(*type)));
  };
  forEachName(expr, [&](const Identifier &name) {
    if (isNew(name.text)) names.mentions.insert({name.text, name});
  });
  const auto use = [&](const Expr &side, const Expr *offset, bool subtracts) {
    const auto *name = side.as<NameExpr>();
    if (name && isNew(name->name.text) && (!offset || !mentions(*offset, isNew)))
      names.uses.push_back({name->name, parameter, axis, offset, subtracts});
  };
  use(expr, nullptr, false);
  const auto *sum = expr.as<BinaryExpr>();
  if (!sum || axis == TypeNames::Use::kElement) return;
  if (sum->op.kind == TokenKind::Plus || sum->op.kind == TokenKind::Minus)
    use(*sum->left, sum->right, sum->op.kind == TokenKind::Minus);
  if (sum->op.kind == TokenKind::Plus) use(*sum->right, sum->left, false);
}

void recordType(TypeNames &names, const TypeSpec &type, size_t parameter, NameTest isNew) {
  if (type.element) record(names, *type.element, parameter, TypeNames::Use::kElement, isNew);
  for (auto [axis, extent] : llvm::enumerate(type.extents))
    record(names, *extent, parameter, static_cast<int>(axis), isNew);
}

void putBareUsesFirst(TypeNames &names) {
  names.sortUses([](const TypeNames::Use &) { return 0; });
}

bool isFileConstant(const Module &module, std::string_view name) {
  const Declaration *declaration = module.find(name);
  return declaration && declaration->constant;
}

/// Visits the statements of a kernel's body that are in no grid.
void forEachOnHost(const Block &block, llvm::function_ref<void(const Stmt &)> visit) {
  for (const Stmt *statement : block.statements) {
    visit(*statement);
    if (const auto *loop = statement->as<ForStmt>()) forEachOnHost(loop->body, visit);
    if (const auto *branching = statement->as<IfStmt>())
      for (const IfStmt::Branch &branch : branching->branches) forEachOnHost(branch.body, visit);
  }
}

/// The names of a kernel's `tune` lines, and of those of the kernels that it may call.
class TunedNames {
public:
  TunedNames(const Module &module, const KernelDecl &kernel) : top_(kernel) {
    addKernel({&module, &kernel});
  }

  std::vector<std::string> names;

private:
  void addKernel(FoundKernel kernel) {
    if (!visited_.insert(kernel.declaration).second) return;
    forEachOnHost(kernel.declaration->body, [&](const Stmt &statement) {
      if (const auto *tune = statement.as<TuneStmt>())
        for (const Identifier &name : tune->names) {
          std::string full = kernel.declaration == &top_
                                 ? std::string(name.text)
                                 : tunedNameOfCallee(*kernel.declaration, name.text);
          if (seen_.insert(full).second) names.push_back(std::move(full));
        }
      if (const auto *bind = statement.as<BindStmt>()) addCallees(*kernel.module, *bind->value);
      if (const auto *call = statement.as<ExprStmt>()) addCallees(*kernel.module, *call->value);
    });
  }

  void addCallees(const Module &module, const Expr &expr) {
    forEachPart(expr, [&](const Expr &part) {
      const auto *call = part.as<CallExpr>();
      const auto *callee = call ? call->callee->as<NameExpr>() : nullptr;
      if (callee && !module.find(callee->name.text))
        for (const FoundKernel found : findKernels(module, callee->name.text)) addKernel(found);
      return true;
    });
  }

  const KernelDecl &top_;
  llvm::SmallPtrSet<const KernelDecl *, 4> visited_;
  llvm::StringSet<> seen_;
};

} // namespace

void TypeNames::sortUses(llvm::function_ref<size_t(const Use &)> priority) {
  std::ranges::sort(uses, {}, [&](const Use &use) {
    return std::tuple(priority(use), use.offset != nullptr, use.name.range.begin);
  });
}

void forEachName(const Expr &expr, llvm::function_ref<void(const Identifier &)> visit) {
  forEachPart(expr, [&](const Expr &part) {
    if (const auto *name = part.as<NameExpr>()) visit(name->name);
    return true;
  });
}

bool indexesAny(const Expr &expr, NameTest wanted) {
  bool found = false;
  forEachPart(expr, [&](const Expr &part) {
    const auto *indexed = part.as<IndexExpr>();
    const auto *base = indexed ? indexed->base->as<NameExpr>() : nullptr;
    found |= base && wanted(base->name.text);
    return !part.as<ViewExpr>();
  });
  return found;
}

llvm::SmallVector<FoundKernel, 1> findKernels(const Module &module, std::string_view name) {
  llvm::SmallVector<FoundKernel, 1> found;
  const auto search = [&](const Module *in) {
    for (const KernelDecl &kernel : in->file->kernels)
      if (kernel.name.text == name) found.push_back({in, &kernel});
  };
  search(&module);
  if (found.empty()) llvm::for_each(module.imports, search);
  return found;
}

std::string tunedNameOfCallee(const KernelDecl &kernel, std::string_view name) {
  return std::string(kernel.name.text) + "_" + std::string(name);
}

TypeNames findTypeNames(const Module &module, llvm::ArrayRef<Parameter> parameters,
                        llvm::ArrayRef<Parameter> known) {
  llvm::StringSet<> earlier;
  for (const Parameter &constant : known) earlier.insert(constant.name.text);
  const auto isNew = [&](std::string_view name) {
    return !earlier.contains(name) && !isFileConstant(module, name);
  };
  TypeNames names;
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    recordType(names, parameter.type, index, isNew);
    earlier.insert(parameter.name.text);
  }
  putBareUsesFirst(names);
  return names;
}

TypeNames findConstantUses(const Module &module, const KernelDecl &kernel) {
  llvm::StringSet<> constants;
  for (const Parameter &constant : kernel.constants) constants.insert(constant.name.text);
  // Anything but a constant of the file is unknown this early, so it cannot be an offset.
  const auto isUnknown = [&](std::string_view name) {
    return constants.contains(name) || !isFileConstant(module, name);
  };
  TypeNames names;
  for (auto [index, parameter] : llvm::enumerate(parametersAndResults(kernel)))
    recordType(names, parameter.type, index, isUnknown);
  putBareUsesFirst(names);
  return names;
}

std::vector<Parameter> parametersAndResults(const KernelDecl &kernel) {
  std::vector<Parameter> all = kernel.parameters.vec();
  llvm::append_range(all, kernel.results);
  return all;
}

std::vector<Parameter> namesKnownTo(const KernelDecl &kernel) {
  bool across = llvm::any_of(parametersAndResults(kernel),
                             [](const Parameter &parameter) { return parameter.type.across; });
  forEachOnHost(kernel.body, [&](const Stmt &statement) {
    if (const auto *temp = statement.as<TempStmt>()) across |= temp->type.across;
  });
  std::vector<Parameter> known = kernel.constants.vec();
  if (across) known.emplace_back().name.text = "ranks";
  return known;
}

Signature describeKernel(const Module &module, const KernelDecl &kernel) {
  using Direction = ir::Parameter::Direction;
  const File &file = *module.file;
  Signature signature{std::string(kernel.name.text), file.locate(kernel.name.range)};
  for (const Parameter &constant : kernel.constants)
    signature.constants.push_back({std::string(constant.name.text),
                                   file.locate(constant.name.range), constant.initial != nullptr});

  const std::vector<Parameter> parameters = parametersAndResults(kernel);
  for (auto [index, parameter] : llvm::enumerate(parameters)) {
    Signature::Parameter &described = signature.parameters.emplace_back(
        Signature::Parameter{std::string(parameter.name.text), file.locate(parameter.name.range)});
    described.across = parameter.type.across;
    if (parameter.inout) described.direction = Direction::InOut;
    if (index >= kernel.parameters.size()) described.direction = Direction::Result;
    if (parameter.type.element) described.element = file.text(parameter.type.element->range);
    for (const Expr *extent : parameter.type.extents)
      described.extents.emplace_back(file.text(extent->range));
    const auto *keyword = parameter.initial ? parameter.initial->as<KeywordExpr>() : nullptr;
    described.optional = keyword && keyword->keyword == TokenKind::None && described.isTensor() &&
                         described.direction != Direction::Result;
    described.hasDefault = parameter.initial && !described.optional;
  }
  llvm::StringSet<> seen;
  for (const TypeNames::Use &use : findTypeNames(module, parameters, namesKnownTo(kernel)).uses)
    if (use.axis != TypeNames::Use::kElement && seen.insert(use.name.text).second)
      signature.extents.emplace_back(use.name.text);
  signature.tuned = TunedNames(module, kernel).names;
  return signature;
}

} // namespace tkc::check
