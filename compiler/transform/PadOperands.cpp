// Gives operands of odd extents the padding that matrix instructions read, so that none is copied
// within shared memory to get it. A load is widened, and outside its tensor it gives zeros.
//
//   %k = load ... : bf16[77, 40]        %wide = load ... : bf16[80, 64]
//   %s = mma %q, %k                =>   %s = mma %q_wide[:, :48], %wide[:77, :48]
//   %o = mma %p, %v                     %o = mma (insert zeros[128, 80], %p), %v_wide[:80, :40]
//
// Needs: mmas, and loads hoisted. Ensures: nothing more.
#include "analysis/AsyncLoads.h"
#include "analysis/Effects.h"
#include "ir/Mma.h"
#include "transform/Transforms.h"

#include <bit>

namespace tkc::passes {
namespace {

using enum OpKind;
using ir::MmaOp;

/// TMA takes about as long over a row of 32 bytes as over one of 128, so panels should be wide.
int64_t paddedRowBytes(int64_t bytes) {
  constexpr int64_t kNarrowest = 32, kWidest = 128;
  if (bytes > kWidest) return roundUp(bytes, kWidest / 2);
  return std::max<int64_t>(kNarrowest, std::bit_ceil(static_cast<uint64_t>(bytes)));
}

bool isSummedOver(const Value *tile, int dim) {
  return llvm::any_of(tile->uses(), [&](ir::Use use) {
    return use.op->is(Mma) && use.index < MmaOp::kAccumulator &&
           MmaOp{*use.op}.depthDim(use.index) == dim;
  });
}

Shape paddedShape(const GridContext &grid, const Op &load) {
  constexpr int64_t kRowsOfCore = 8;
  const Value *tile = load.result();
  const int64_t bytes = bitWidth(tile->type.element) / 8;
  Shape shape = tile->type.shape;
  for (const int dim : {0, 1}) {
    if (Access::of(load).axisOf(dim) < 0) continue; // No axis of the tensor could fill it.
    const bool inner = dim == grid.contiguousDim(load), summed = isSummedOver(tile, dim);
    const int64_t step = kMmaStepBytes / bytes;
    if (endsAtEdge(load, dim))
      shape[dim] = inner ? paddedRowBytes(shape[dim] * bytes) / bytes
                         : roundUp(shape[dim], summed ? step : kRowsOfCore);
    // Its neighbours only reach padding of the result, but nothing may be writing them.
    else if (!summed && writesTo(grid, load.operand(0)).empty())
      shape[dim] = roundUp(shape[dim], inner ? step : kRowsOfCore);
  }
  return shape;
}

bool widen(const GridContext &grid, Op &load) {
  Value *tile = load.result();
  const Type asWritten = tile->type;
  if (asWritten.rank() != 2 || load.has(Attr::Packed) || Access::of(load).gathers() ||
      !(isSummedOver(tile, 0) || isSummedOver(tile, 1)))
    return false;
  tile->type.shape = paddedShape(grid, load);
  if (tile->type == asWritten) return false;
  Builder b = Builder::after(&load);
  Value *part = b.slice(tile, {0, 0}, asWritten.shape);
  part->name = tile->name;
  tile->replaceUsesIf(part, [&](ir::Use use) { return use.op != part->def(); });
  return true;
}

/// `tile` and then zeros, as a part of what was loaded; null if that does not hold them.
Value *loadedWithZeros(Value *tile, int dim, const Shape &shape) {
  Op *part = tile->definedBy(Slice);
  const Op *load = part ? part->operand(0)->definedBy(Load) : nullptr;
  if (!load || load->result()->type.shape[dim] < shape[dim] ||
      part->integers(Attr::Starts)[dim] != 0 || product(part->integers(Attr::Steps)) != 1 ||
      !endsAtEdge(*load, dim, tile->type.shape[dim]) || Access::of(*load).data)
    return nullptr;
  Builder b = Builder::after(part);
  Value *padded = b.slice(load->result(), Ints(part->integers(Attr::Starts)), shape);
  padded->name = tile->name;
  return padded;
}

/// It goes before a last cast, which makes its elements in pairs.
Value *withZeros(Value *tile, const Shape &shape) {
  Builder b = afterDefinition(tile);
  const Op *cast = tile->definedBy(Cast);
  const bool rounds = cast && cast->operand(0)->type.element == ElementType::F32;
  Value *part = rounds ? cast->operand(0) : tile;
  const Type type = Type::tile(part->type.element, shape);
  Op *insert = b.create(Insert, {b.number(type, 0), part}, type);
  insert->set(Attr::Starts, Ints{0, 0}).set(Attr::Steps, Ints{1, 1});
  Value *padded = b.cast(insert->result(), tile->type.element);
  padded->name = tile->name;
  return padded;
}

void padDepth(const MmaOp &mma) {
  if (mma.depth(MmaOp::kLeft) % mma.stepDepth() == 0) return;
  Values padded;
  Shape shapes[2];
  for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
    shapes[side] = mma.operand(side)->type.shape;
    shapes[side][mma.depthDim(side)] = mma.steps() * mma.stepDepth();
    padded.push_back(loadedWithZeros(mma.operand(side), mma.depthDim(side), shapes[side]));
  }
  if (!padded[0] && !padded[1]) return; // Both are staged anyway, which pads them.
  for (auto [side, operand] : llvm::enumerate(padded))
    mma.op.setOperand(side, operand ? operand : withZeros(mma.operand(side), shapes[side]));
}

} // namespace

void padOperands(GridContext &grid) {
  if (!grid.mayGrow || !containsOp(grid.body(), Mma)) return;
  Diagnostics discarded;
  bool widened = false;
  for (Op *load : loadsToRunAhead(grid.reportingTo(discarded))) widened |= widen(grid, *load);
  if (!widened) return;
  for (Op *op : ir::collect(grid.body(), Mma)) padDepth({*op});
  simplify(grid);
  grid.grew = true;
}

} // namespace tkc::passes
