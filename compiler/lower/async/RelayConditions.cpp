// Tells the loader and the issuer what they must follow but cannot compute, because it depends on a
// tile. For the loader, that is whether a loop goes on. The issuer also learns each scalar that is
// taken from a tile, if its branches, loops or MMAs need it.
//
//   for {exits} { load; work; yield %go }   =>   for {exits} { load; work; yield (relay %go) }
//
// On its own this makes the loader wait for each iteration's end; `load-ahead` gives it a lead.
//
// Needs: channels. Ensures: the loader and the issuer need no tile in registers.
#include "lower/async/RelayConditions.h"

#include "analysis/Origins.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/LoadAhead.h"

namespace tkc::passes {
namespace {

void tellLoader(const GridContext &grid) {
  llvm::SetVector<Op *> steering;
  ir::walk(grid.item(), [&](const Op &op) {
    if (!op.is(OpKind::Acquire) || !ir::isMarked(op, Role::Loader)) return;
    for (Op *outer = op.parentOp(); !outer->is(OpKind::Parallel) && steering.insert(outer);)
      outer = outer->parentOp();
  });
  const Origins origins(grid);
  // The issuer runs the same loops, on the same conditions.
  const ir::RoleSet told =
      grid.schedule.tensorMemory ? ir::RoleSet(Role::Loader) | Role::Issuer : Role::Loader;
  Value *buffer = nullptr;
  const auto send = [&](Op &user, size_t index) {
    Value *condition = user.operand(index);
    if (!(origins.of(condition) & Origins::kData)) return;
    // The math role cannot overtake the loader, so it never has to wait for a slot of this ring.
    if (!buffer) buffer = declareRelay(grid, "running", Role::Math, told, kMaxSpeculation + 1);
    Builder b(&user);
    Value *number = relay(b, buffer, b.cast(condition, ElementType::I32));
    user.setOperand(index, b.elementwise(OpKind::Ne, {number, b.i32(0)}));
  };
  for (Op *op : steering) {
    if (op->is(OpKind::If)) send(*op, 0);
    if (!op->has(Attr::Exits)) continue;
    send(*op, Carried::running(*op).position());
    send(*op->body().back(), 0);
  }
}

/// The `extract`s that the issuer's work depends on.
std::vector<Op *> extractsForIssuer(const GridContext &grid) {
  const auto isWork = [](const Op &op) {
    return ir::isMarked(op, Role::Issuer) || op.is(OpKind::Relay);
  };
  std::vector<Op *> extracts;
  for (const Value *value : valuesNeededFor(grid, isWork))
    if (!grid.onHost(value) && value->definedBy(OpKind::Extract)) extracts.push_back(value->def());
  return extracts;
}

/// Any scalar, as one or two words.
Value *relayScalar(Builder &b, Value *buffer, Value *scalar) {
  using enum ElementType;
  const ElementType type = scalar->type.element;
  if (isFloat(type)) {
    Value *word = b.value(OpKind::Bitcast, b.cast(scalar, F32), Type::scalar(I32));
    return b.cast(b.value(OpKind::Bitcast, relay(b, buffer, word), Type::scalar(F32)), type);
  }
  Value *low = relay(b, buffer, b.cast(scalar, I32));
  if (bitWidth(type) <= 32) return b.cast(low, type);
  Value *high = relay(b, buffer, b.cast(b.elementwise(OpKind::Shr, {scalar, b.i32(32)}), I32));
  return b.elementwise(OpKind::Or, {b.elementwise(OpKind::Shl, {b.cast(high, type), b.i32(32)}),
                                    b.cast(b.cast(low, U32), type)});
}

void tellIssuer(const GridContext &grid) {
  const std::vector<Op *> extracts = extractsForIssuer(grid);
  if (extracts.empty()) return;
  Value *buffer = declareRelay(grid, "scalars", Role::Math, Role::Issuer, kShallowRing);
  for (Op *extract : extracts) {
    const llvm::SmallVector<ir::Use> uses(extract->result()->uses());
    Builder b = Builder::after(extract);
    Value *told = relayScalar(b, buffer, extract->result());
    for (const ir::Use use : uses) use.op->setOperand(use.index, told);
  }
}

} // namespace

llvm::SetVector<Value *> valuesNeededFor(const GridContext &grid, OpFilter isWork) {
  llvm::SetVector<Value *> needed;
  const auto runs = [&](Op *op) {
    for (; !op->is(OpKind::Grid); op = op->parentOp()) {
      if (op->is(OpKind::While)) needed.insert(op->body().back()->operand(0));
      if (op->is(OpKind::For) || op->is(OpKind::If)) needed.insert(op->operand(0));
      if (op->has(Attr::Exits)) needed.insert(op->result(0));
    }
  };
  ir::walk(grid.body(), [&](Op &op) {
    if (!isWork(op)) return;
    if (!op.is(OpKind::Relay)) needed.insert_range(op.operands());
    runs(&op);
  });
  for (size_t next = 0; next < needed.size(); ++next) {
    const Value *value = needed[next];
    if (grid.onHost(value)) continue;
    Op *op = value->def() ? value->def() : value->block()->parent();
    runs(op);
    if (!op->is(OpKind::Extract) && !op->is(OpKind::Relay))
      needed.insert_range(op->blocks().empty() ? Values(op->operands()) : sourcesOf(value));
  }
  return needed;
}

void relayConditions(GridContext &grid) {
  if (grid.schedule.hasLoader()) tellLoader(grid);
  if (grid.schedule.tensorMemory) tellIssuer(grid);
}

} // namespace tkc::passes
