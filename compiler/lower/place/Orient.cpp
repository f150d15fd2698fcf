// Applies the schedule to each MMA, and gives a home to the tiles that live in shared memory.
//
//   %a = load ... : bf16[128, 64]           %s = load ... : shared<bf16[128, 64]>
//   %c = mma %a, %b                   =>    %c = mma %s, %b {tiling}
//   %d = mul %a, %x                         %d = mul (read %s), %x
//
// Needs: a schedule. Ensures: each MMA has a {tiling}, a load that runs ahead gives shared memory,
// and no `place` is left.
#include "analysis/AsyncLoads.h"
#include "analysis/Liveness.h"
#include "analysis/Occupancy.h"
#include "analysis/WidenedBytes.h"
#include "ir/Mma.h"
#include "lower/Lowerings.h"
#include "targets/Fragments.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using ir::MmaOp;

/// ptxas must fit each instruction in the registers that a thread has at launch, before any move.
Target::Mma instructionThatFits(const GridContext &grid) {
  constexpr int64_t kBesideAccumulator = 32;
  Target::Mma mma = grid.mma();
  const int64_t spare = registersAtLaunch(*grid.target, grid.schedule) - kBesideAccumulator;
  if (!mma.inTensorMemory)
    mma.maxColumns = std::min<int64_t>(mma.maxColumns, 2 * std::max(spare, kRegisterUnit));
  return mma;
}

void tile(const GridContext &grid, Op &op, const Schedule::MmaChoice &choice) {
  const MmaOp product{op};
  int64_t rowParts = choice.rowParts, columnParts = choice.columnParts;
  if (choice.swap) {
    Value *left = op.operand(MmaOp::kLeft);
    op.setOperand(MmaOp::kLeft, op.operand(MmaOp::kRight));
    op.setOperand(MmaOp::kRight, left);
    op.set(Attr::Dims, Ints{product.depthDim(MmaOp::kRight), product.depthDim(MmaOp::kLeft), 1});
    std::swap(rowParts, columnParts);
  }
  product.setTiling(tileProduct(instructionThatFits(grid), op.operand(0)->type.element,
                                product.extent(MmaOp::kLeft), product.extent(MmaOp::kRight),
                                rowParts, columnParts, grid.groups()));
  if (choice.late) op.set(Attr::Late, 1);
}

/// Shared memory is only bytes, so it can be read as any type of whole bytes. Its last dim must be
/// the contiguous one.
Value *readAs(Builder &b, Value *shared, const Type &type) {
  const ElementType element = isHalfByte(type.element) ? ElementType::U8 : type.element;
  SharedLayout memory = *shared->type.sharedLayout;
  memory.shape.back() = memory.shape.back() * memory.elementBits / bitWidth(element);
  memory.elementBits = bitWidth(element);
  Value *read = readShared(b, subview(b, shared, 0, Type::shared(element, memory)),
                           Type::tile(element, memory.shape));
  return element == type.element ? read : b.value(OpKind::Repack, read, type);
}

void loadToShared(const GridContext &grid, Op &load) {
  Value *shared = load.result();
  const Type tile = shared->type;
  shared->type = Type::shared(tile.element, ringLayout(grid, load));
  const llvm::SmallVector<ir::Use> uses(shared->uses());
  Builder b = Builder::after(&load);
  Value *read = isHalfByte(tile.element) && !load.has(Attr::Packed) ? readAs(b, shared, tile)
                                                                    : readShared(b, shared, tile);
  read->name = describe(shared);
  for (const ir::Use use : uses) use.op->setOperand(use.index, read);
}

void place(Op &op) {
  Value *value = op.operand(0);
  const Type &type = value->type;
  if (!op.integer(Attr::Shared) && type.isTile()) {
    op.kind = OpKind::Convert; // Unlike a read, it is made once and kept.
    op.attrs.clear();
    return;
  }
  if (type.isTile() && !value->definedBy(OpKind::Read)) {
    Builder b(&op);
    const auto layout =
        SharedLayout::forTile(type.shape, ir::heldBits(type.element), type.rank() - 1);
    value = readShared(b, stage(b, value, layout), type);
  }
  op.replaceWith(value);
}

void readLess(Op &slice) {
  const Op *read = slice.operand(0)->definedBy(OpKind::Read);
  if (!read) return;
  SharedRegion region = ir::regionOf(*read);
  for (size_t dim = 0; dim < region.shape.size(); ++dim) {
    region.starts[dim] += slice.integers(Attr::Starts)[dim] * region.steps[dim];
    region.steps[dim] *= slice.integers(Attr::Steps)[dim];
  }
  Builder b(&slice);
  slice.replaceWith(
      readShared(b, read->operand(0), slice.result()->type, region.starts, region.steps));
}

/// Dims that are merged into one of rows stay where they are.
void readReshaped(Op &reshape) {
  const Op *read = reshape.operand(0)->definedBy(OpKind::Read);
  const Type &to = reshape.result()->type;
  if (!read || to.rank() >= read->result()->type.rank()) return;
  Value *shared = read->operand(0);
  SharedLayout memory = *shared->type.sharedLayout;
  if (read->result()->type.shape != memory.shape || memory.inner != std::ssize(memory.shape) - 1 ||
      !memory.swizzled() || memory.shape.back() != to.shape.back())
    return;
  memory.shape = to.shape;
  memory.inner = to.rank() - 1;
  Builder b(&reshape);
  reshape.replaceWith(readShared(b, subview(b, shared, 0, Type::shared(to.element, memory)), to));
}

/// A read of the narrower elements lets each thread take any of them.
void readRepacked(Op &repack) {
  const Op *read = repack.operand(0)->definedBy(OpKind::Read);
  if (!read) return;
  const Type &from = read->result()->type, &to = repack.result()->type;
  const SharedLayout &memory = *read->operand(0)->type.sharedLayout;
  if (ir::heldBits(to.element) >= bitWidth(from.element) || from.element == ElementType::TF32 ||
      from.shape != memory.shape || memory.inner != from.rank() - 1)
    return;
  Builder b(&repack);
  repack.replaceWith(readAs(b, read->operand(0), to));
}

void holdLeftOperand(Op &product) {
  Value *tile = product.operand(MmaOp::kLeft);
  if (!tile->definedBy(OpKind::Read)) return;
  Value *held = afterDefinition(tile).value(OpKind::Convert, tile, tile->type);
  held->name = tile->name;
  product.setOperand(MmaOp::kLeft, held);
}

/// In each 16 of K, the four that a thread gives a 16-bit MMA become neighbours in the original.
Value *withDepthInWords(Builder b, Value *operand, int depthDim) {
  const Shape shape = operand->type.shape;
  const int64_t pair = 2 * (depthDim == 0 ? shape[1] : 1);
  Value *split = b.reshape(operand, {product(shape) / 8 / pair, 4, 2, pair});
  Value *reordered = b.reshape(b.permute(split, {0, 2, 1, 3}), shape);
  reordered->name = describe(operand);
  return reordered;
}

/// A thread's share of a 16-bit operand is scattered, and so would be read a byte or two at a time.
/// But K may run in any order that both operands agree on, and any row may go to any thread.
void readWords(const MmaOp &product) {
  const Value *bytes = widenedBytes(product.operand(MmaOp::kLeft));
  const Op *read = bytes ? bytes->definedBy(OpKind::Read) : nullptr;
  if (!read || product.depth(MmaOp::kLeft) % product.stepDepth() != 0) return;
  if (read->operand(0)->type.sharedLayout->inner != product.depthDim(MmaOp::kLeft))
    return void(product.op.set(Attr::Interleaved, 1));
  for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
    Value *operand = product.operand(side);
    product.op.setOperand(
        side, withDepthInWords(afterDefinition(operand), operand, product.depthDim(side)));
  }
}

void useInPlace(const MmaOp &product, size_t side) {
  const Op *read = product.operand(side)->definedBy(OpKind::Read);
  if (!read || read->has(Attr::Steps)) return;
  Value *shared = read->operand(0);
  const SharedLayout &memory = *shared->type.sharedLayout;
  const SharedRegion region = ir::regionOf(*read);
  // What lies past its rows or columns only reaches padding of the result.
  const Shape padded = product.paddedShape(side);
  const int depthDim = product.depthDim(side), other = 1 - depthDim;
  if (region.shape[depthDim] != padded[depthDim] ||
      region.starts[other] + padded[other] > memory.shape[other])
    return;
  const bool oneInstruction = product.instructionExtent(side) == padded[other];
  if (!readsInPlace(memory, depthDim,
                    oneInstruction ? memory.panelWidth() : product.instructionExtent(side)))
    return;
  const int64_t offsetBytes = memory.offset(region.starts) * memory.elementBits / 8;
  if (offsetBytes % memory.alignment() != 0) return;
  Type part = shared->type;
  part.shape = padded;
  Builder b(&product.op);
  product.op.setOperand(side, subview(b, shared, offsetBytes, part));
}

/// The tile keeps its shape, but each CTA's memory holds half of it, cut along {half_axis}.
void halveRightOperand(const MmaOp &product) {
  Value *shared = product.operand(MmaOp::kRight);
  Op &load = *shared->def();
  if (load.has(Attr::HalfAxis)) return;
  const int depthDim = product.depthDim(MmaOp::kRight);
  shared->type.sharedLayout =
      std::make_shared<SharedLayout>(halfLayout(*shared->type.sharedLayout, depthDim));
  load.set(Attr::HalfAxis, 1 - depthDim);
}

} // namespace

void orient(GridContext &grid) {
  const std::vector<Op *> products = ir::collect(grid.body(), OpKind::Mma);
  for (Op *op : products) tile(grid, *op, grid.schedule.mma(*op));
  for (Op *load : ir::collect(grid.item(), OpKind::Load))
    if (grid.schedule.access(*load).transport != Transport::Registers) loadToShared(grid, *load);
  for (Op *op : ir::collect(grid.body())) {
    if (op->is(OpKind::Place))
      place(*op);
    else if (op->is(OpKind::Slice))
      readLess(*op);
    else if (op->is(OpKind::Reshape))
      readReshaped(*op);
    else if (op->is(OpKind::Repack))
      readRepacked(*op);
  }
  for (Op *op : products) {
    if (grid.schedule.mma(*op).holdsLeft) holdLeftOperand(*op);
    if (grid.schedule.mma(*op).readsWords) readWords({*op});
  }
  for (Op *op : products)
    for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
      useInPlace({*op}, side);
      if (Value *scales = MmaOp{*op}.scales(side); scales && scales->type.isTile())
        scales->replaceUsesWith(scales->def()->operand(0));
    }
  if (!grid.schedule.pair) return;
  removeDeadCode(grid.body());
  for (Op *op : ir::collect(grid.body(), OpKind::Mma)) halveRightOperand({*op});
}

} // namespace tkc::passes
