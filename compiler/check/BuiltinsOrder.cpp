// The built-ins that sort a tile, and that pick from one by indices.
#include "check/Builtins.h"
#include "check/Conversions.h"

namespace tkc::check {
namespace {

/// The axis along which the first argument is sorted; the last if none is given.
std::optional<int> sortedAxis(const BuiltinCall &call, const Operand &axis) {
  if (!checkTile(call.emitter, call[0], call.role()) ||
      !checkComputable(call.emitter, call[0], call.role()))
    return std::nullopt;
  return call.axis(axis.is<None>() ? Operand(Integer(-1), call.location) : axis, call[0]);
}

ir::Value *sortAlong(const BuiltinCall &call, ir::OpKind kind, int axis, bool reverse) {
  ir::Value *x = call[0].value();
  ir::Op *op = call.builder().create(
      kind, x, kind == ir::OpKind::Sort ? x->type : x->type.withElement(ElementType::I32));
  if (reverse) op->set(ir::Attr::Reverse, 1);
  return op->set(ir::Attr::Axis, axis).result();
}

} // namespace

Object checkSort(BuiltinCall &call) {
  const std::optional<int> axis = sortedAxis(call, call[1]);
  const std::optional<bool> descending = call.flag(call[2], "`descending`", false);
  return axis && descending ? sortAlong(call, call.builtin.kind, *axis, *descending) : nullptr;
}

Object checkTopk(BuiltinCall &call) {
  const std::optional<int> axis = sortedAxis(call, call[2]);
  const std::optional<int64_t> count = tileExtent(call.emitter, call[1], call.role("the count"));
  const std::optional<bool> largest = call.flag(call[3], "`largest`", true);
  if (!axis || !count || !largest) return {};
  Shape shape(call[0].shape());
  if (*count > shape[*axis])
    return call.emitter.error(call[1].location, "bad-extent",
                              "`topk` cannot take {} along axis {} of `{}`, which is {}", *count,
                              *axis, brief(call[0]), spellShape(shape));
  shape[*axis] = *count;
  ir::Builder &builder = call.builder();
  ir::Value *indices = builder.slice(sortAlong(call, ir::OpKind::Argsort, *axis, *largest),
                                     Ints(shape.size(), 0), shape);
  return Object::tupleOf({gatherAlong(builder, call[0].value(), indices, *axis), indices});
}

Object checkGather(BuiltinCall &call) {
  const Operand &x = call[0], &index = call[2];
  if (!checkTile(call.emitter, x, call.role("the first argument"))) return {};
  if (!index.isIntegerTile())
    return wrongKind(call.emitter, index, call.role("the index"), "a tile of integers");
  const std::optional<int> axis = call.axis(call[1], x);
  if (!axis) return {};
  Shape shape(x.shape());
  bool fits = index.shape().size() == shape.size();
  if (fits) shape[*axis] = index.shape()[*axis];
  for (auto [extent, wanted] : llvm::zip(index.shape(), shape))
    fits &= extent == wanted || extent == 1;
  if (!fits)
    return call.emitter
        .error(index.location, "shape-mismatch",
               "the index of `gather` may differ from the tile only along axis {}, but `{}` is {} "
               "and `{}` is {}",
               *axis, brief(x), spellShape(x.shape()), brief(index), spellShape(index.shape()))
        .help("to take whole rows or columns, index the tile: `{}[...]`", asBase(x.location));
  if (!call.emitter.checkTileShape(shape, call.location)) return {};
  ir::Builder &builder = call.builder();
  return gatherAlong(builder, x.value(), asTileIndex(builder, index.value()), *axis);
}

} // namespace tkc::check
