// Makes the item's own dim the rows of the tiles that pass from one product to the next. Each is
// then a left operand as it stands, and stays in registers.
//
//   let p = exp(q[m] @ k[n].T - lse[m, None])        let p = exp(k[n] @ q[m].T - lse[None, m])
//   dv += p.T @ do[m]                           =>   dv += p @ do[m]
#include "grad/Points.h"

namespace tkc::grad {
namespace {

class Transposer {
public:
  /// The transpose, made from the transposes of what `tile` is made from.
  Value *of(Value *tile) {
    if (Value *known = transposes_.lookup(tile)) return known;
    Value *made = named(make(tile), tile->name);
    return transposes_[tile] = made;
  }

private:
  Value *make(Value *tile) {
    const Op *op = tile->def();
    const Type type = Type::tile(tile->type.element, {tile->type.shape[1], tile->type.shape[0]});
    Maths b = afterDefinition(tile);
    if (op && op->is(Permute)) return op->operand(0);
    if (op && op->is(Matmul))
      return b.matmul(b.transpose(op->operand(1)), b.transpose(op->operand(0)));
    if (op && op->is(Load) && llvm::is_contained(type.shape, 1) && !Access::of(*op).gathers() &&
        !op->has(Attr::Masked)) {
      Access place = Access::of(*op);
      for (ir::AxisIndex &axis : place.axes) axis.dim = axis.dim < 0 ? -1 : 1 - axis.dim;
      return b.load(place, type.shape);
    }
    if (!op || !(op->has(ir::kElementwise) || op->is(Broadcast) || op->is(Splat) || op->is(Iota)))
      return b.transpose(tile);
    Values operands;
    for (Value *operand : op->operands())
      operands.push_back(operand->type.isTile() ? of(operand) : operand);
    Op *copy = b.create(op->kind, operands, type);
    copy->attrs = op->attrs;
    if (op->is(Iota)) copy->set(Attr::Axis, 1 - op->integer(Attr::Axis));
    return copy->result();
  }

  ValueMap transposes_;
};

} // namespace

void putOwnDimsInRows(const Points &points) {
  if (containsOp(*points.body, If) || containsOp(*points.body, For)) return;
  const Dims dims(*points.grid);
  if (hasTiedTiles(points, dims)) return;
  const auto walks = [&](llvm::ArrayRef<Variable> variables, const Value *tile, int dim) {
    return llvm::any_of(variables,
                        [&](Variable each) { return dims.find(tile, dims.walkedBy(each)) == dim; });
  };
  Transposer transposer;
  for (Op *op : points.body->snapshot()) {
    if (!op->is(Matmul) && !op->is(Reduce) && !op->is(Permute) && !isWrite(*op)) continue;
    for (size_t index = 0; index < op->operands().size(); ++index) {
      Value *tile = op->operand(index);
      const bool isComputed = tile->type.isTile() && tile->type.rank() == 2 &&
                              tile->def()->has(ir::kElementwise) &&
                              !productsBehind(tile, *points.grid).empty();
      if (!isComputed || !walks(points.inner, tile, 0) || !walks(points.outer, tile, 1)) continue;
      Maths b(op);
      if (op->is(Reduce))
        op->result()->replaceUsesWith(
            b.transpose(b.reduce(transposer.of(tile), 1 - static_cast<int>(op->integer(Attr::Axis)),
                                 ir::combineOf(*op))));
      else
        op->setOperand(index, b.transpose(transposer.of(tile)));
    }
  }
}

} // namespace tkc::grad
