// Tells the loader of each condition that it must follow but cannot compute, because it depends on
// a tile. In practice that is whether a loop goes on.
//
//   for {exits} { load; work; yield %go }   =>   for {exits} { load; work; yield (relay %go) }
//
// On its own this makes the loader wait for each iteration's end; `load-ahead` gives it a lead.
//
// Needs: channels. Ensures: the control flow round the loader's ops needs no tile in that role.
#include "analysis/Origins.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/pipeline/LoadAhead.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::passes {

void relayConditions(GridContext &grid) {
  if (!grid.schedule.hasLoader()) return;
  llvm::SetVector<Op *> steering;
  ir::walk(grid.item(), [&](const Op &op) {
    if (!op.is(OpKind::Acquire) || !ir::isMarked(op, Role::Loader)) return;
    for (Op *outer = op.parentOp(); !outer->is(OpKind::Parallel) && steering.insert(outer);)
      outer = outer->parentOp();
  });
  const Origins origins(grid);
  Value *buffer = nullptr;
  const auto send = [&](Op &user, size_t index) {
    Value *condition = user.operand(index);
    if (!(origins.of(condition) & Origins::kData)) return;
    // The math role cannot overtake the loader, so it never has to wait for a slot of this ring.
    if (!buffer)
      buffer = declareRelay(grid, "running", Role::Math, Role::Loader, kMaxSpeculation + 1);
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

} // namespace tkc::passes
