// Removes a branch that only skips a mask where the mask would keep everything.
//
//   if n.end > m.start + 1 { s = where(n.cols <= m.rows, s, -inf) }   =>   s = where(n.cols <=
//   m.rows, s, -inf)
//
// Such a test ties the program to its tile sizes, which the backward kernel wants to change. The
// pass `guard-masks` later makes a test that suits the new ones.
#include "grad/Derivation.h"
#include "grad/Inequalities.h"

namespace tkc::grad {
namespace {

/// The side of `branch` that masks what the other side gives as it is.
std::optional<size_t> maskingSide(const Op &branch) {
  for (const size_t side : {0, 1}) {
    const Op *mask = branch.body(side).back()->operand(0)->definedBy(Select);
    const auto isIndexWork = [&](const Op &op) {
      return &op == mask || op.is(Yield) ||
             (op.has(ir::kPure) &&
              !llvm::is_contained({FloorDiv, CeilDiv, Mod, Shl, Shr}, op.kind));
    };
    if (mask && mask->operand(1) == branch.body(1 - side).back()->operand(0) &&
        llvm::all_of(branch.body(side), isIndexWork) && writesIn(branch.body(1 - side)).empty())
      return side;
  }
  return std::nullopt;
}

} // namespace

void unguardMasks(const Block &block) {
  for (Op *branch : ir::collect(block, If)) {
    const std::optional<size_t> side =
        branch->results().size() == 1 ? maskingSide(*branch) : std::nullopt;
    if (!side) continue;
    Block &masking = branch->body(*side);
    Value *masked = masking.back()->operand(0);
    const Inequalities known = Inequalities::of(branch->operand(0), *side == 1),
                       needed = Inequalities::of(masked->def()->operand(0), true);
    if (!needed.isWhole || !llvm::all_of(needed.forms, [&](const Affine &form) {
          return known.imply(form, masked->type.shape);
        }))
      continue;
    while (masking.front() != masking.back()) masking.front()->moveBefore(branch);
    branch->replaceWith(masked);
  }
}

} // namespace tkc::grad
