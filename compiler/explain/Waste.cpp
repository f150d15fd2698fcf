// Work that the program asks for, but could do without.
#include "analysis/AsyncLoads.h"
#include "analysis/Effects.h"
#include "analysis/Slice.h"
#include "explain/Survey.h"

namespace tkc::explain {
namespace {

using enum OpKind;

/// `hoist` leaves a tile in its loop unless only products read it, since it would hold registers.
void findRepeat(Survey &survey, const Op &load) {
  const Op &loop = *load.parentOp();
  if (ir::isLoop(loop) && passes::isReadOnly(load) &&
      passes::invariantSlice(loop, load.operands(), [](const Op &op) { return op.has(ir::kPure); }))
    survey
        .find(load.location, "repeated-load",
              fmt::format("the same tile of `{}` is loaded in every iteration",
                          load.operand(0)->name))
        .help(fmt::format("if the registers allow, load it with a `let` before the loop at line {}",
                          survey.shown(loop.location).line()));
}

void findMaskedIterations(Survey &survey, const Op &select) {
  constexpr int64_t kMostSampled = 64;
  const Op *loop = passes::enclosingLoop(select);
  const bool keptIfTrue = select.operand(2)->definedBy(Splat);
  if (!loop || ir::isUnbounded(*loop) || keptIfTrue == bool(select.operand(1)->definedBy(Splat)) ||
      !passes::containsOp(loop->body(), Mma))
    return;
  // A mask on a bias or a row's statistic leaves the iteration's other work useful.
  if (passes::tileBytes(select.result()->type) <= passes::kSmallTileBytes) return;
  const int64_t iterations = survey.typical(loop->operand(0)).value_or(0),
                sampled = std::min(iterations, kMostSampled);
  int64_t empty = 0;
  for (int64_t index = 0; index < sampled; ++index) {
    Sample sample = survey.sample();
    sample.place(*loop, iterations / sampled * index + iterations % sampled * index / sampled);
    empty += sample.uniform(select.operand(0)) == !keptIfTrue;
  }
  if (empty > 1 && 4 * empty >= sampled)
    survey
        .find(
            select.location, "masked-trips",
            fmt::format("this mask keeps nothing in {}% of the iterations of the middle item, and "
                        "their products still run",
                        100 * empty / sampled))
        .help(
            "if those iterations add nothing, leave them out of the loop's range; a causal one is "
            "`tiles(min(m.end, N), BN)`");
}

} // namespace

void findWaste(Survey &survey) {
  ir::walk(survey.grid.item(), [&](const Op &op) {
    if (op.is(Load) && op.result()->type.isTile() &&
        passes::tileBytes(op.result()->type) > passes::kSmallTileBytes)
      findRepeat(survey, op);
    if (op.is(Select) && op.result()->type.isTile()) findMaskedIterations(survey, op);
  });
}

} // namespace tkc::explain
