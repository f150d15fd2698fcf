// Moves a tile whose rows are short, whole and not multiples of 16 bytes as one long row. If the
// tensor's last axes lie end to end, which is tested at run time, that row moves as vectors.
//
//   y[c] = relu(x[c]) : f32[16, 7, 7]      =>     y[c] = relu(x[c]) : f32[784]
//
// Elementwise work between such a load and such a store takes the new shape too, unless the tile is
// also reduced. All else keeps its own, through a reshape.
//
// Needs: a legalized grid. Ensures: nothing more.
#include "analysis/Runs.h"
#include "analysis/Slice.h"
#include "transform/Transforms.h"

#include <numeric>

namespace tkc::passes {
namespace {

using enum OpKind;

/// Gives the last axes of `access` one dim, and returns its new shape; none if that gains nothing.
std::optional<Shape> mergeLastAxes(const GridContext &grid, Access &access, Shape shape) {
  constexpr int64_t kLeastBytes = 1024, kLongRowBits = 2048;
  const Type &tensor = access.tensor->type;
  if (access.mask || access.gathers() || grid.kernel->reachesPeers(access.tensor) ||
      bitWidth(tensor.element) < 8 || grid.facts(access.tensor).unitAxis != tensor.rank() - 1 ||
      tileBytes(Type::tile(tensor.element, shape)) < kLeastBytes ||
      shape.back() * bitWidth(tensor.element) >= kLongRowBits)
    return std::nullopt;
  const int64_t vector = vectorOf(tensor.element), row = shape.back();
  int axis = tensor.rank() - 1;
  for (int64_t extent = row; axis > 0 && shape.size() > 1 && shape.back() % vector != 0; --axis) {
    const ir::AxisIndex &index = access.axes[axis];
    const int dim = static_cast<int>(shape.size()) - 1;
    if (index.dim != dim || index.windowed() || ir::constantInt(index.index) != 0 ||
        tensor.shape[axis] != extent || access.axes[axis - 1].dim != dim - 1)
      break;
    extent = shape[dim - 1];
    shape[dim - 1] *= shape.pop_back_val();
  }
  if (std::gcd(shape.back(), vector) == std::gcd(row, vector)) return std::nullopt;
  for (ir::AxisIndex &index : llvm::drop_begin(access.axes, axis))
    index.dim = static_cast<int>(shape.size()) - 1;
  return shape;
}

/// The most lines that a reduction of a tile of `shape` leaves; 0 if there is none.
int64_t linesReduced(const GridContext &grid, const Shape &shape) {
  int64_t lines = 0;
  for (const Op *reduce : ir::collect(grid.body(), Reduce))
    if (reduce->operand(0)->type.shape == shape)
      lines = std::max(lines, reduce->result()->type.elements());
  return lines;
}

/// `tile` in `shape`. What is computed from tiles that had that shape is computed from those.
Value *computeAs(Value *tile, const Shape &shape) {
  const auto isElementwise = [](const Value *value) {
    return value->def() && value->def()->has(ir::kElementwise);
  };
  ir::ValueMap merged;
  const auto known = [&](Value *value) {
    const Op *reshape = value->definedBy(Reshape);
    return reshape && reshape->operand(0)->type.shape == shape ? reshape->operand(0)
                                                               : merged.lookup(value);
  };
  const auto reshaped = [&](Builder b, Value *value) {
    return known(value) ? known(value) : b.reshape(value, shape);
  };
  const BackwardSlice slice = *backwardSlice(tile, isElementwise, [](const Op &) { return true; });
  for (Op *op : slice.ops) {
    if (llvm::none_of(op->operands(), known)) continue;
    Builder b(op);
    Values operands;
    for (Value *operand : op->operands()) operands.push_back(reshaped(b, operand));
    Op *copy = b.create(op->kind, operands, Type::tile(op->result()->type.element, shape));
    copy->attrs = op->attrs;
    copy->result()->name = op->result()->name;
    merged[op->result()] = copy->result();
  }
  return reshaped(afterDefinition(tile), tile);
}

} // namespace

void mergeAxes(GridContext &grid) {
  if (containsOp(grid.body(), Mma)) return;
  bool changed = false;
  for (Op *op : ir::collect(grid.body())) {
    if (!op->is(Load) && !op->is(Store)) continue;
    Access access = Access::of(*op);
    const Shape own = ir::accessShape(*op);
    const std::optional<Shape> shape = mergeLastAxes(grid, access, own);
    if (!shape) continue;
    // A tile that is reduced crosses shared memory, which pays if each thread then has whole lines.
    constexpr int64_t kLeastLines = 64;
    const int64_t lines = linesReduced(grid, own);
    if (lines > 0 && lines < kLeastLines) continue;
    if (op->is(Store)) {
      access.data =
          lines > 0 ? Builder(op).reshape(access.data, *shape) : computeAs(access.data, *shape);
    } else {
      op->result()->type.shape = *shape;
      Value *tile = Builder::after(op).reshape(op->result(), own);
      op->result()->replaceUsesIf(tile, [&](ir::Use use) { return use.op != tile->def(); });
    }
    access.applyTo(*op);
    changed = true;
  }
  if (changed) simplify(grid);
}

} // namespace tkc::passes
