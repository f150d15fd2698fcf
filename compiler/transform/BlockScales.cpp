#include "transform/BlockScales.h"

#include "analysis/AsyncLoads.h"
#include "analysis/Origins.h"
#include "analysis/Ranges.h"
#include "analysis/TensorCores.h"
#include "analysis/Tma.h"
#include "layout/MmaTiling.h"
#include "targets/TensorInstruction.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

const Op *scaledOperand(const Op &matmul, size_t side) {
  const Value *operand = matmul.operand(side);
  if (const Op *permute = operand->definedBy(Permute)) operand = permute->operand(0);
  return operand->definedBy(Scaled);
}

BlockScale scaleOf(const Op &scaled) {
  const Type &elements = scaled.operand(0)->type, &scales = scaled.operand(1)->type;
  return {scales.element, elements.shape.back() / scales.shape.back()};
}

/// Why no instruction multiplies tiles of these types and shapes, wherever they come from.
Obstacle whyNotNative(const Op &matmul, const Op &left, const Op &right) {
  if (matmul.result()->type.rank() != 2 || matmul.operand(0) != left.result() ||
      matmul.operand(1) == right.result())
    return {"K is not the last axis of two matrices", "write it as `a @ b.T`"};
  const BlockScale scale = scaleOf(left), other = scaleOf(right);
  if (scale.type != other.type || scale.block != other.block ||
      !multipliesScaled(left.operand(0)->type.element, right.operand(0)->type.element, scale))
    return {"its format is not MXFP8, MXFP4 or NVFP4",
            "scale each 32 by `e8m0`, or each 16 of `e2m1` by `e4m3`"};
  for (const Op *scaled : {&left, &right})
    if (scaled->operand(0)->type.shape[0] != scaled->operand(1)->type.shape[0])
      return {"several rows share a scale", "give each row its own scales"};
  return {};
}

class Packer {
public:
  explicit Packer(const GridContext &grid) : grid_(grid), origins_(grid) {}

  Obstacle obstacle(const Op &matmul, const Op &left, const Op &right) const {
    if (const Obstacle found = whyNotNative(matmul, left, right)) return found;
    if (const BlockScale scale = scaleOf(left);
        grid_.target->mma.takesScales && scale.type == ElementType::E8M0 && scale.block == 16)
      return {"`mma.sync` takes no `e8m0` for each 16 elements", "scale each 32"};
    for (const Op *scaled : {&left, &right})
      if (const Obstacle found = obstacle(*scaled->operand(0), *scaled->operand(1))) return found;
    return {};
  }

  /// Other users keep the load as it was.
  Value *packed(Value *tile) {
    if (!copies_.contains(tile))
      Builder(tile->def()).clone(*tile->def(), copies_)->set(Attr::Packed, 1);
    return copies_.at(tile);
  }

private:
  Obstacle obstacle(const Value &elements, const Value &scales) const {
    const Shape &shape = elements.type.shape;
    if ((shape[0] != kAtomRows && shape[0] != 2 * kAtomRows) ||
        scales.type.shape[1] % kAtomScales != 0)
      return {"its tiles are not whole blocks of scales",
              "take 128 or 256 rows, with a multiple of 4 scales in each"};
    for (const Value *tile : {&elements, &scales}) {
      const Op *load = tile->definedBy(Load);
      if (!load || load->has(Attr::Windows) || Access::of(*load).gathers() ||
          !grid_.variables().back()->contains(load))
        return {"an operand is not a plain load", "pass `scaled` the tiles as they are loaded"};
      if (const Obstacle found = whyNotAhead(grid_, origins_, *load)) return found;
    }
    const auto memory = SharedLayout::forTile(shape, bitWidth(elements.type.element), 1);
    if (const Obstacle found = whyNoTma(grid_, *elements.def(), memory)) return found;
    return wholeAtoms(*scales.def())
               ? Obstacle()
               : Obstacle("its scales are not whole blocks of a `blocked` tensor",
                          "declare the scales `blocked`, and start on multiples of 128 and 4");
  }

  bool wholeAtoms(const Op &load) const {
    constexpr size_t kMostAxes = 4; // The map has one more.
    const Access access = Access::of(load);
    const ir::Parameter *parameter = grid_.kernel->parameterOf(access.tensor);
    if (!parameter || !parameter->blocked || !parameter->facts.aligned ||
        access.axes.size() > kMostAxes)
      return false;
    const ir::AxisIndex &rows = access.axes[access.axes.size() - 2], &columns = access.axes.back();
    Ranges ranges;
    return rows.dim == 0 && columns.dim == 1 && ranges.of(rows.index).divisor % kAtomRows == 0 &&
           ranges.of(columns.index).divisor % kAtomScales == 0;
  }

  const GridContext &grid_;
  const Origins origins_;
  ir::ValueMap copies_;
};

/// Some columns of a matrix. A plain load's are loaded on their own, so that they can go straight
/// to shared memory.
Value *columnsOf(Builder &b, Value *matrix, int64_t first, int64_t count) {
  const Shape shape = {matrix->type.shape[0], count};
  Op *load = matrix->definedBy(Load);
  Access access = load ? Access::of(*load) : Access();
  if (!load || access.mask || access.data || access.gathers() || access.axisOf(1) < 0)
    return b.slice(matrix, {0, first}, shape);
  Builder there(load);
  Value *&index = access.axes[access.axisOf(1)].index;
  index = there.elementwise(Add, {index, there.number(index->type, static_cast<double>(first))});
  index->def()->set(Attr::Wrap, 1);
  Op *part = there.access(Load, access, Type::tile(matrix->type.element, shape));
  part->hints = load->hints;
  return part->result();
}

/// Columns `first` to `first + depth` of what `scaled` gives, which bf16 holds exactly.
Value *widenPart(Builder &b, const Op &scaled, int64_t first, int64_t depth) {
  const int64_t block = scaleOf(scaled).block;
  Value *elements = columnsOf(b, scaled.operand(0), first, depth),
        *scales = columnsOf(b, scaled.operand(1), first / block, depth / block);
  return b.cast(b.value(Scaled, {elements, scales},
                        elements->type.withElement(scaled.result()->type.element)),
                ElementType::BF16);
}

} // namespace

void applyScalesFirst(GridContext &grid) {
  constexpr int64_t kPartDepth = 64;
  for (Op *matmul : ir::collect(grid.body(), Matmul)) {
    const Op *left = scaledOperand(*matmul, 0), *right = scaledOperand(*matmul, 1);
    if (!left || !right || whyNotNative(*matmul, *left, *right)) continue;
    grid.remark(*matmul, "not-block-scaled",
                "the scales are applied before this product: the kernel would not fit otherwise")
        .help("use smaller tiles");
    // The parts add to a running sum one after another, so that they need no result of their own.
    Op *replaced = matmul;
    Value *sum = nullptr;
    if (const auto uses = matmul->result()->uses();
        uses.size() == 1 && uses[0].op->is(Add) && uses[0].op->parent() == matmul->parent()) {
      replaced = uses[0].op;
      sum = replaced->operand(1 - uses[0].index);
    }
    Builder b(replaced);
    b.location = matmul->location;
    const int64_t depth = left->result()->type.shape[1];
    for (int64_t first = 0; first < depth; first += kPartDepth) {
      const int64_t length = std::min(kPartDepth, depth - first);
      Value *term = b.value(Matmul,
                            {widenPart(b, *left, first, length),
                             b.permute(widenPart(b, *right, first, length), {1, 0})},
                            matmul->result()->type);
      term->def()->hints = matmul->hints;
      sum = sum ? b.elementwise(Add, {sum, term}) : term;
    }
    replaced->replaceWith(sum);
  }
}

llvm::DenseMap<const Op *, Values> packScaledProducts(const GridContext &grid) {
  llvm::DenseMap<const Op *, Values> packed;
  if (!containsOp(grid.body(), Scaled) ||
      (!grid.target->mma.takesScales && whyNoTensorMemory(grid)))
    return packed;
  Packer packer(grid);
  for (const Op *matmul : ir::collect(grid.body(), Matmul)) {
    const Op *left = scaledOperand(*matmul, 0), *right = scaledOperand(*matmul, 1);
    if (!left || !right) continue;
    if (const Obstacle obstacle = packer.obstacle(*matmul, *left, *right)) {
      grid.remark(*matmul, "not-block-scaled",
                  fmt::format("the scales are applied before this product: {}", obstacle.why))
          .help(obstacle.fix);
      continue;
    }
    for (const size_t index : {0, 1})
      for (const Op *scaled : {left, right})
        packed[matmul].push_back(packer.packed(scaled->operand(index)));
  }
  return packed;
}

} // namespace tkc::passes
