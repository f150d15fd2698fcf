// For a matrix instruction that reads only registers and is done when issued: cuts each MMA
// into steps along K, each reading its own fragments, so that no operand is ever held whole.
//
//   %c = mma %a, %b, %acc   =>   %c0 = mma (read %a [:, :16]), (read %b [:16]), %acc
//                                %c  = mma (read %a [:, 16:]), (read %b [16:]), %c0
//
// Needs: placed operands. Ensures: an MMA that reads only registers is one instruction deep. The
// scales of a block-scaled one are each a word of them, or a slice of that.
#include "ir/Mma.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "targets/Fragments.h"
#include "targets/TensorInstruction.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using ir::MmaOp;

/// One step of an operand in registers, if it were of `element`.
Type fragmentType(const Target &target, const MmaOp &mma, size_t side, ElementType element) {
  const bool left = side == MmaOp::kLeft;
  const int depthDim = mma.depthDim(side);
  const int64_t depth = kMmaStepBytes * 8 / bitWidth(element);
  Layout layout =
      (left ? leftOperandLayout : rightOperandLayout)(target.mma, mma.tiling(), element, depth);
  if (left && mma.op.has(Attr::Interleaved)) layout = withRowsInterleaved(layout);
  if (depthDim != (left ? 1 : 0)) layout = permuted(layout, {1, 0});
  Type type = Type::tile(element, mma.operand(side)->type.shape).withLayout(layout);
  type.shape[depthDim] = depth;
  return type;
}

/// Elements of 4 bits lie along K, and are read as the bytes that they fill.
Value *readHalfBytes(Builder &b, const Target &target, const MmaOp &mma, size_t side,
                     int64_t step) {
  Value *shared = mma.operand(side);
  SharedLayout memory = *shared->type.sharedLayout;
  memory.shape.back() /= 2;
  memory.elementBits *= 2;
  Value *bytes =
      readShared(b, subview(b, shared, 0, Type::shared(ElementType::U8, memory)),
                 fragmentType(target, mma, side, ElementType::U8), {0, step * kMmaStepBytes});
  return b.value(OpKind::Repack, bytes, fragmentType(target, mma, side, shared->type.element));
}

/// Gives each step the scales of its rows. A thread reads a word of them for each instruction down
/// its warp's share, which serves as many steps as it has scales for.
class ScaleReader {
public:
  ScaleReader(const Target &target, const MmaOp &mma, size_t side)
      : shared_(mma.scales(side)), each_(shared_->type.shape[1] / mma.steps()),
        words_(wordsType(target, mma, side)) {}

  Value *read(Builder &b, int64_t step) {
    const int64_t first = step * each_, atomsAlong = shared_->type.shape[1] / kAtomScales;
    if (first % kAtomScales == 0) {
      Shape atoms = words_.shape;
      atoms.front() *= atomsAlong;
      const Type memory = Type::shared(words_.element, denseLayout(words_.element, atoms));
      held_ = readShared(b, subview(b, shared_, 0, memory), words_, {first / kAtomScales, 0, 0, 0},
                         {atomsAlong, 1, 1, 1});
      held_->name = "scales";
    }
    Shape shape = words_.shape;
    shape.back() = each_;
    return sliceInRegisters(b, held_, {0, 0, 0, first % kAtomScales}, shape, {1, 1, 1, 1});
  }

private:
  /// In the order of memory: atoms down, then rows modulo 32, rows over 32, and scales. Each quad
  /// of lanes has a column of the right operand, or two rows of the left that are 8 apart.
  static Type wordsType(const Target &target, const MmaOp &mma, size_t side) {
    constexpr int kRow = 0, kScale = 1;
    const MmaTiling tiling = mma.tiling();
    const bool left = side == MmaOp::kLeft;
    const Layout rows(2,
                      {{kAtomScales, kScale, 1},
                       {left ? tiling.slabs : tiling.strips, kRow, mma.instructionExtent(side)}},
                      {left ? Digit{2, kRow, 8} : Digit::copies(2), Digit::copies(2), {8, kRow, 1}},
                      fragmentType(target, mma, side, ElementType::U8).layout->warp());
    const int64_t down = mma.extent(side) / kAtomRows, quarters = kAtomRows / kLanes;
    const Layout split =
        *reshaped(rows, {mma.extent(side), kAtomScales}, {down, quarters, kLanes, kAtomScales});
    return Type::tile(mma.scales(side)->type.element, {down, kLanes, quarters, kAtomScales})
        .withLayout(permuted(split, {0, 2, 1, 3}));
  }

  Value *shared_, *held_ = nullptr;
  int64_t each_; ///< Scales in each row of a step.
  Type words_;
};

Value *fragment(Builder &b, const Target &target, const MmaOp &mma, size_t side, int64_t step) {
  Value *operand = mma.operand(side);
  if (isHalfByte(operand->type.element)) return readHalfBytes(b, target, mma, side, step);
  const Type type = fragmentType(target, mma, side, operand->type.element);
  Ints starts(2, 0);
  starts[mma.depthDim(side)] = step * mma.stepDepth();
  Value *part = operand->type.isShared() ? readShared(b, operand, type, starts)
                                         : b.create(OpKind::Slice, operand, type)
                                               ->set(Attr::Starts, starts)
                                               .set(Attr::Steps, Ints{1, 1})
                                               .result();
  part->name = side == MmaOp::kLeft ? "left" : "right";
  return part;
}

} // namespace

void sliceMmas(GridContext &grid) {
  if (grid.mma().async) return;

  for (Op *op : ir::collect(grid.body(), OpKind::Mma)) {
    const MmaOp mma{*op};
    Builder b(op);
    const Type &type = op->result()->type;
    Value *sum = mma.accumulator() ? mma.accumulator() : b.number(type, 0);
    llvm::SmallVector<ScaleReader, 2> scales;
    for (const size_t side : {MmaOp::kLeft, MmaOp::kRight})
      if (mma.scales(side)) scales.emplace_back(*grid.target, mma, side);
    for (int64_t step = 0; step < mma.steps(); ++step) {
      Values operands = {fragment(b, *grid.target, mma, MmaOp::kLeft, step),
                         fragment(b, *grid.target, mma, MmaOp::kRight, step), sum};
      for (ScaleReader &reader : scales) operands.push_back(reader.read(b, step));
      Op *part = b.create(OpKind::Mma, operands, type);
      part->attrs = op->attrs;
      sum = part->result();
      sum->name = op->result()->name;
    }
    op->replaceWith(sum);
  }
}

} // namespace tkc::passes
