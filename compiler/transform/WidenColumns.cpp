// Lets cp.async fetch a column of narrow elements, such as the scales of quantised weights. It
// moves no less than a word, so the loader would else wait for memory in every iteration.
//
//   %s = load %scales[%n:, %k] : bf16[128]   =>   %w = load %scales[%n:, %k & -2:] : bf16[128, 2]
//                                                 %s = select (%k & 1), %w[:, 1], %w[:, 0]
//
// Needs: mmas, and loads marked read-only. Ensures: nothing more.
#include "analysis/Affine.h"
#include "analysis/AsyncLoads.h"
#include "analysis/Effects.h"
#include "transform/Transforms.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int kWordBits = 32;

bool isNarrowColumn(const GridContext &grid, const Op &load) {
  const Access access = Access::of(load);
  const Type &tile = load.result()->type;
  const ir::TensorFacts facts = grid.facts(access.tensor);
  const int bits = bitWidth(tile.element);
  if (!facts.aligned || bits < 8 || bits >= kWordBits || load.has(Attr::Packed) ||
      access.gathers() || tile.elements() < kLanes || tileBytes(tile) > kSmallTileBytes ||
      !enclosingLoop(load) || !writesTo(grid, access.tensor).empty())
    return false;
  const ir::AxisIndex &along = access.axes[facts.unitAxis];
  return isPlainIndex(along) && !along.windowed() && (along.dim < 0 || tile.shape[along.dim] == 1);
}

void loadWords(const GridContext &grid, Op &load) {
  Access access = Access::of(load);
  const Type column = load.result()->type;
  const int64_t each = kWordBits / bitWidth(column.element);
  ir::AxisIndex &along = access.axes[grid.facts(access.tensor).unitAxis];
  Builder b(&load);
  Value *place = b.elementwise(And, {along.index, b.i32(each - 1)});
  along = {b.elementwise(And, {along.index, b.i32(-each)}), column.rank()};
  Shape shape = column.shape;
  shape.push_back(each);
  Op *words = b.access(Load, access, Type::tile(column.element, shape));
  words->set(Attr::ReadOnly, 1).hints = load.hints;
  words->result()->name = describe(load.result());

  shape.back() = 1;
  Ints starts(shape.size(), 0);
  Value *chosen = nullptr;
  for (; starts.back() < each; ++starts.back()) {
    Value *part = b.reshape(b.slice(words->result(), starts, shape), column.shape);
    Value *here = b.broadcast(b.elementwise(Eq, {place, b.i32(starts.back())}), column.shape);
    chosen = chosen ? b.elementwise(Select, {here, part, chosen}) : part;
  }
  load.replaceWith(chosen);
}

} // namespace

void widenColumns(GridContext &grid) {
  if (!containsOp(grid.body(), Mma)) return;
  Diagnostics discarded;
  std::vector<Op *> loads = loadsToRunAhead(grid.reportingTo(discarded));
  llvm::erase_if(loads, [&](const Op *load) { return !isNarrowColumn(grid, *load); });
  for (Op *load : loads) loadWords(grid, *load);
  if (!loads.empty()) simplify(grid);
}

} // namespace tkc::passes
