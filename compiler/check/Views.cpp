#include "check/Views.h"

#include "check/Conversions.h"
#include "check/IndexArithmetic.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using enum ElementType;

/// Narrows `cut` to the indices from `low` up to `high`, which then count from 0. Index `j` is
/// inside if `0 <= j < high - low` and `low + j` was inside before.
void narrow(ir::Builder &builder, Tensor::Cut &cut, ir::Value *rootExtent, const Bounded &low,
            const Bounded &high) {
  ExactArithmetic exact(builder);
  const Bounded begin = cut.offset ? ExactArithmetic::natural(cut.begin) : Bounded::exactly(0);
  const Bounded end = ExactArithmetic::natural(cut.offset ? cut.end : rootExtent);
  // The offset can only wrap when the window is empty, and then nothing uses it.
  ir::Value *shift = exact.wrap(low, I32);
  cut.offset = cut.offset ? wrapping(builder, ir::OpKind::Add, cut.offset, shift) : shift;
  cut.begin = exact.saturate(exact.subtract(begin, low), I32, 0);
  cut.end = exact.saturate(exact.subtract(exact.min(high, end), low), I32, 0);
}

/// The extent of the axis after the slice; invalid after an error.
Object cutBySlice(Emitter &emitter, Tensor &view, const Tensor::Axis &axis, const Index &slice) {
  for (const Operand *bound : {&slice.low, &slice.high})
    if (!bound->is<None>() && (!checkIntegerScalar(emitter, *bound, "a bound of a view") ||
                               !checkNotNegative(emitter, *bound, axis.extent)))
      return {};
  const Object low = slice.lowOrZero();
  const Object high = slice.high.is<None>() ? axis.extent : slice.high;
  if (sameObject(low, Integer(0)) && sameObject(high, axis.extent)) return axis.extent;

  ir::Builder &builder = emitter.at(slice.item.location);
  ExactArithmetic exact(builder);
  const Bounded from = exact.of(low), to = exact.of(high);
  narrow(builder, view.cuts[axis.rootAxis], view.root->def()->operand(axis.rootAxis), from, to);
  if (low.isNumber() && high.isNumber())
    return std::max<Integer>(high.integer() - low.integer(), 0);
  return exact.saturate(exact.subtract(to, from), I32, 0);
}

void cutBySpan(ir::Builder &builder, Tensor &view, const Tensor::Axis &axis, const Span &span) {
  ExactArithmetic exact(builder);
  const Bounded low = exact.of(span.start);
  narrow(builder, view.cuts[axis.rootAxis], view.root->def()->operand(axis.rootAxis), low,
         exact.add(low, Bounded::exactly(span.size)));
}

} // namespace

Object makeView(Emitter &emitter, const Operand &tensor, Indices indices, Location where) {
  const Tensor &parent = *tensor.tensor();
  for (const Index &index : indices) {
    if (index.item.is<Span>() ? index.item.as<Span>()->step > 1
                              : !index.step.is<None>() && !sameConstant(index.step, Integer(1)))
      return emitter.error(index.item.location, "bad-view", "a view takes no step")
          .help("use the step when you read or write the view");
    if (index.isSlice || index.item.is<Span>() || index.item.isIntegerScalar()) continue;
    const Failure failure =
        emitter.error(index.item.location, "bad-view",
                      "a view takes integers, spans and slices, but {}", whatIs(index.item));
    return index.addsAxis() || index.item.isTile()
               ? failure.help("use this index when you read or write the view")
               : failure;
  }
  if (!completeIndices(emitter, tensor, parent.axes.size(), indices, where)) return {};

  auto view = std::make_shared<Tensor>(parent);
  view->axes.clear();
  for (auto [index, axis] : llvm::zip(indices, parent.axes)) {
    if (index.isSlice) {
      view->axes.push_back({axis.rootAxis, cutBySlice(emitter, *view, axis, index)});
      if (!view->axes.back().extent.valid()) return {};
    } else if (const auto *span = index.item.as<Span>()) {
      cutBySpan(emitter.at(index.item.location), *view, axis, *span);
      view->axes.push_back({axis.rootAxis, Integer(span->size)});
    } else {
      view->cuts[axis.rootAxis].fixed = scalarIndex(emitter, index.item, axis.extent);
      if (!view->cuts[axis.rootAxis].fixed) return {};
    }
  }
  if (view->axes.empty())
    return emitter
        .error(where, "bad-view", "this view has no axis left, and a tensor has at least one")
        .help("read the element with `let`, or keep an axis with `span(i, 1)`");
  return emitter.admit(std::shared_ptr<const Tensor>(view), where);
}

Object transposeView(Emitter &emitter, const Operand &tensor, Location where) {
  auto view = std::make_shared<Tensor>(*tensor.tensor());
  const size_t rank = view->axes.size();
  if (rank < 2)
    return emitter.error(where, "bad-rank", "`.T` swaps the last two axes, but {}", whatIs(tensor));
  std::swap(view->axes[rank - 2], view->axes[rank - 1]);
  return std::shared_ptr<const Tensor>(view);
}

ir::Value *scalarIndex(Emitter &emitter, const Operand &index, const Object &extent) {
  if (index.value()) return index.value();
  if (!checkNotNegative(emitter, index, extent)) return nullptr;
  return cast(emitter, index, fits(index.integer(), I32) ? I32 : U64);
}

} // namespace tkc::check
