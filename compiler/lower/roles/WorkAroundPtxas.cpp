// Some versions of ptxas let two MMAs that never run at once share the registers of their left
// operands, even if the next iteration still needs one. They do not if the loop seems to change it.
//
//   %held = ...; for { mma %held; await; mma %other }   =>   ... for { ...; touch %held }
//
// It also starts a fresh sum before the last one has been added to its total, and then spills. It
// cannot if the new sum seems to read the old one, which {first} tells it to overwrite.
//
//   %t = add %total, %old; mma %a, %b   =>   ...; mma %a, %b, %old {first}
//
// Needs: the final loops. Ensures: no MMA is reading a tile when it is touched.
#include "ir/Fusion.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "targets/Ptxas.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

/// Whether nothing has waited for `mma` when an iteration of `loop` ends.
bool outlastsIteration(const Op &loop, const Op &mma) {
  return llvm::any_of(mma.result()->uses(), [&](ir::Use use) {
    return use.op == loop.blocks().back()->back() ||
           (use.op->is(Mma) && outlastsIteration(loop, *use.op));
  });
}

void touchHeldOperands(const Op &loop, const ir::Fusion &fusion) {
  struct FromRegisters {
    const Op *mma;
    int waits; ///< Before it, in the loop. MMAs with different counts never run at once.
  };
  const Block &body = *loop.blocks().back();
  llvm::SmallVector<FromRegisters> all;
  llvm::MapVector<Value *, llvm::SmallVector<FromRegisters>> readers; // Of each held tile.
  int waits = 0;
  ir::walk(body, [&](const Op &op) {
    waits += op.is(Await) || op.is(If) || ir::isLoop(op);
    if (!op.is(Mma) || !op.operand(ir::MmaOp::kLeft)->type.isTile()) return;
    all.push_back({&op, waits});
    for (Value *tile : fusion.leaves(op.operand(ir::MmaOp::kLeft)))
      if (!loop.defines(tile)) readers[tile].push_back(all.back());
  });
  Builder end(body.back());
  for (const auto &[tile, own] : readers) {
    const auto runsApart = [&, &own = own](FromRegisters other) {
      return llvm::none_of(own, [&](FromRegisters reader) { return reader.waits == other.waits; });
    };
    if (llvm::none_of(all, runsApart)) continue;
    if (llvm::any_of(own,
                     [&](FromRegisters reader) { return outlastsIteration(loop, *reader.mma); }))
      end.create(Await)->set(Attr::Pending, 0);
    end.create(Touch, tile);
  }
}

bool startsAfresh(Op &mma) { return !ir::MmaOp{mma}.accumulator() || mma.has(Attr::First); }

void overwriteAddedSums(const Block &body, const ir::Fusion &fusion) {
  Value *added = nullptr;
  for (Op &op : body) {
    if (op.is(Add) && fusion.stored(op.result()))
      for (Value *tile : fusion.leaves(op.operands())) {
        const Op *wait = tile->definedBy(Await);
        Op *mma = wait ? wait->operand(tile->index())->definedBy(Mma) : nullptr;
        if (mma && startsAfresh(*mma) && tile->uses().size() == 1) added = tile;
      }
    if (!op.is(Mma)) continue;
    if (added && added->type == op.result()->type && startsAfresh(op)) {
      op.addOperand(added);
      op.set(Attr::First, 1);
    }
    added = nullptr;
  }
}

} // namespace

void workAroundPtxas(GridContext &grid) {
  if (!grid.target->mma.async) return;
  const ir::Fusion fusion(grid.body());
  for (const Op *loop : ir::collect(grid.body())) {
    if (!ir::isLoop(*loop)) continue;
    if (ptxas::kSharesHeldOperands) touchHeldOperands(*loop, fusion);
    if (ptxas::kOverlapsFreshSums) overwriteAddedSums(*loop->blocks().back(), fusion);
  }
}

} // namespace tkc::passes
