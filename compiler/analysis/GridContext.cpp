#include "analysis/GridContext.h"

#include "analysis/Ranges.h"

#include <fmt/format.h>

namespace tkc::passes {

llvm::SmallVector<Op *> GridContext::variables() const {
  llvm::SmallVector<Op *> found;
  for (const Block *block = &body();; block = &found.back()->body()) {
    Op *last = block->back()->previous();
    if (!last || !last->is(OpKind::Parallel)) return found;
    found.push_back(last);
  }
}

ir::TensorFacts GridContext::facts(const Value *tensor) const {
  if (kernel->reachesPeers(tensor) && tensor->type.rank() == 1) return {};
  ir::TensorFacts known{.unitAxis = tensor->type.rank() - 1,
                        .pitched = tensor->def()->has(Attr::Pitched)};
  if (const ir::Parameter *parameter = kernel->parameterOf(tensor))
    known = parameter->blocked ? ir::TensorFacts{} : parameter->facts;
  else
    known.aligned = Ranges().of(tensor->def()->operands().back()).divisor *
                        bitWidth(tensor->type.element) % 128 ==
                    0;
  known.pitched |= known.aligned;
  return known;
}

int GridContext::contiguousDim(const Op &op) const {
  const Access access = Access::of(op);
  const Shape &shape = ir::accessShape(op);
  const auto walks = [&](const ir::AxisIndex &axis) {
    return axis.dim >= 0 && shape[axis.dim] > 1;
  };
  const int unit = facts(access.tensor).unitAxis;
  if (unit >= 0 && walks(access.axes[unit])) return access.axes[unit].dim;
  if (!access.axes.back().gathers())
    for (const ir::AxisIndex &axis : llvm::reverse(access.axes))
      if (walks(axis)) return axis.dim;
  return lastLongDim(shape);
}

int lastLongDim(const Shape &shape) {
  int dim = static_cast<int>(shape.size()) - 1;
  while (dim > 0 && shape[dim] == 1) --dim;
  return dim;
}

void GridContext::refuse(const ir::Hint &hint, const std::string &why) const {
  const std::string text = fmt::format("`{}` is not followed: {}", ir::spelling(hint.kind), why);
  const bool said = llvm::any_of(diagnostics->all(), [&](const Diagnostic &earlier) {
    return earlier.text == text && earlier.location.offset == hint.location.offset;
  });
  if (!said)
    diagnostics->warning(hint.location, "hint-not-followed", text)
        .help("remove the hint to let the compiler choose");
}

Diagnostic &GridContext::remark(const Op &about, std::string id, std::string text) const {
  return diagnostics->remark(about.location, std::move(id), std::move(text));
}

void GridContext::explain(const Op &about, HintKind kind, std::string reason) {
  if (!about.hint(kind)) schedule.reasons[{ir::siteOf(about), kind}] = std::move(reason);
}

Op *ancestorIn(const Block &block, Op *op) {
  while (op && op->parent() != &block) op = op->parentOp();
  return op;
}

bool isWithin(const Op &op, const Block &block) {
  return op.parent() == &block || ancestorIn(block, op.parentOp());
}

Op *enclosingLoop(const Op &op) {
  for (Op *outer = op.parentOp(); outer && !outer->has(Attr::Items); outer = outer->parentOp())
    if (ir::isLoop(*outer)) return outer;
  return nullptr;
}

Op *userOf(const Value *value, OpKind kind) {
  return llvm::find_if(value->uses(), [&](ir::Use use) { return use.op->is(kind); })->op;
}

bool containsOp(const Block &block, OpKind kind) {
  return llvm::any_of(block, [&](const Op &op) { return ir::isOrHolds(op, kind); });
}

std::pair<Op *, Op *> extentIn(const Block &block, llvm::ArrayRef<Op *> ops) {
  llvm::SmallPtrSet<const Op *, 8> left;
  for (Op *op : ops)
    if (const Op *top = ancestorIn(block, op)) left.insert(top);
  Op *first = nullptr, *last = nullptr;
  for (Op *op = block.front(); !left.empty(); op = op->next())
    if (left.erase(op)) last = op, first = first ? first : op;
  return {first, last};
}

Value *iterationsRun(Op &loop) {
  if (!loop.has(Attr::Exits)) return loop.operand(0);
  Value *iteration = loop.body().argument(0), *none = Builder(&loop).number(iteration->type, 0);
  none->name = "done";
  const Carried done = Carried::add(loop, none);
  Builder end(loop.body().back());
  done.setNext(end.elementwise(OpKind::Add, {iteration, end.number(iteration->type, 1)}));
  return done.result();
}

Builder afterDefinition(const Value *value) {
  return value->def() ? Builder::after(value->def()) : Builder(value->block()->front());
}

Value *rankAlong(Builder &b, const Schedule &schedule, int64_t variable) {
  Value *rank = b.value(OpKind::CtaIndex, {}, Type::scalar(ElementType::I32));
  if (schedule.rankStep(variable) > 1)
    rank = b.elementwise(OpKind::FloorDiv, {rank, b.i32(schedule.rankStep(variable))});
  rank = b.elementwise(OpKind::Mod, {rank, b.i32(schedule.clusterAlong(variable))});
  rank->name = "rank";
  return rank;
}

Op *branchOn(Builder &builder, Value *condition) {
  Op *branch = builder.create(OpKind::If, condition);
  for (Block *block : branch->blocks()) Builder(*block, builder.location).yield();
  return branch;
}

std::optional<int64_t> hinted(const Op &op, HintKind kind) {
  const ir::Hint *hint = op.hint(kind);
  return hint && !hint->values.empty() ? std::optional(hint->values.front()) : std::nullopt;
}

int64_t tileBytes(const Type &type) { return type.elements() * ir::heldBits(type.element) / 8; }

std::string describe(const Value *value) {
  while (value->name.empty() && value->def() && !value->def()->operands().empty()) {
    if (value->definedBy(OpKind::Mma)) return "product";
    value = value->def()->operand(0);
  }
  return value->name.empty() ? "tile" : value->name;
}

} // namespace tkc::passes
