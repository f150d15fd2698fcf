#include "check/Spans.h"

#include "check/Conversions.h"
#include "check/IndexArithmetic.h"
#include "check/Operators.h"

namespace tkc::check {
namespace {

using enum ir::OpKind;
using enum ElementType;

Object startOf(const Span &span) {
  return span.constantStart ? Object(Integer(*ir::constantInt(span.start))) : Object(span.start);
}

/// `span.start OP amount`, as the start of a span of `size`.
Object withStart(Emitter &emitter, const Operation &operation, const Operand &span,
                 const Operand &amount, int64_t size) {
  const Span &old = *span.as<Span>();
  const std::optional<int64_t> known = ir::constantInt(old.start);
  if (known && amount.isNumber()) {
    const Operand start(fold(emitter, operation, Integer(*known), amount), operation.location);
    ir::Value *value = start.valid() ? asIndex(emitter, start, indexType(start)) : nullptr;
    return value ? Object(Span{value, size, old.constantStart, old.step}) : Object();
  }
  const ElementType type = indexType(amount) == I64 ? I64 : old.start->type.element;
  ir::Value *by = asIndex(emitter, amount, type);
  if (!by) return {};
  ir::Builder &builder = emitter.at(operation.location);
  return Span{builder.elementwise(operation.kind, {builder.cast(old.start, type), by}), size, false,
              old.step};
}

} // namespace

ir::Value *asIndex(Emitter &emitter, const Operand &integer, ElementType type) {
  if (integer.isNumber() || integer.element() != U64) return cast(emitter, integer, type);
  ExactArithmetic exact(emitter.at(integer.location));
  return exact.saturate(exact.of(integer), type);
}

Object makeSpan(Emitter &emitter, const Operand &start, const Operand &size, const Operand &step) {
  const bool starts = checkIntegerScalar(emitter, start, "the start of a span");
  const std::optional<int64_t> count = tileExtent(emitter, size, "the size of a span");
  ir::Value *value = starts ? asIndex(emitter, start, indexType(start)) : nullptr;
  const std::optional<int64_t> stride = checkStep(emitter, step, "the step of a span");
  if (!value || !count || !stride || !checkReach(emitter, *count, *stride, step.location))
    return {};
  return Span{value, *count, false, *stride};
}

std::optional<int64_t> checkStep(Emitter &emitter, const Operand &step, std::string_view role) {
  const std::optional<int64_t> value = step.is<None>() ? 1 : constantInteger(emitter, step, role);
  if (!value || *value >= 1) return value;
  return emitter.error(step.location, "bad-slice", "{} must be at least 1, not {}", role, *value);
}

bool checkReach(Emitter &emitter, int64_t size, int64_t step, Location where) {
  constexpr int64_t kFarthest = 1 << 30;
  if (step <= kFarthest / size) return true;
  return emitter.error(where, "bad-span", "{} indices that are {} apart cover more than 2^30", size,
                       step);
}

ir::Value *spanIndices(ir::Builder &builder, const Span &span, const Shape &shape, int axis) {
  ir::Value *start = builder.broadcast(narrowStart(builder, span), shape);
  ir::Value *offsets = builder.iota(shape, axis);
  if (span.step > 1)
    offsets = wrapping(builder, Mul, offsets, builder.broadcast(builder.i32(span.step), shape));
  return wrapping(builder, Add, start, offsets);
}

bool movesSpan(const Operation &operation, const Operand &a, const Operand &b) {
  if (operation.kind == Add || operation.kind == Mul) return a.is<Span>() || b.is<Span>();
  return a.is<Span>() && (operation.kind == Sub || operation.kind == FloorDiv);
}

Object moveSpan(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b) {
  const Operand &span = a.is<Span>() ? a : b, &amount = a.is<Span>() ? b : a;
  const int64_t size = span.as<Span>()->size;
  const bool shifts = operation.kind == Add || operation.kind == Sub;
  if (shifts ? !amount.isIntegerScalar() : !amount.is<Integer>())
    return emitter
        .error(operation.location, "bad-span", "a span is {}, but {}",
               shifts ? "shifted by one integer" : "scaled by an integer constant", whatIs(amount))
        .help("to compute with its indices, use `{0}.index`, `{0}.rows`, `{0}.cols` or `{0}.start`",
              asBase(span.location));
  if (shifts) return withStart(emitter, operation, span, amount, size);
  if (span.as<Span>()->step > 1)
    return emitter
        .error(operation.location, "bad-span", "`{}` has a step, so it cannot be scaled",
               brief(span))
        .help("make another with `span(start, SIZE, step)`");

  const std::optional<int64_t> factor = tileExtent(emitter, amount, "the scale of a span");
  if (!factor) return {};
  if (operation.kind == Mul)
    return emitter.checkTileShape(size * *factor, operation.location)
               ? withStart(emitter, operation, span, amount, size * *factor)
               : Object();
  if (size % *factor != 0)
    return emitter
        .error(operation.location, "bad-span", "`{}` is a span of {}, which {} does not divide",
               brief(span), size, *factor)
        .help("for a single index, write `{}.start // {}`", asBase(span.location), brief(amount));
  return withStart(emitter, operation, span, amount, size / *factor);
}

std::optional<Object> spanMember(Emitter &emitter, const Span &span, std::string_view member,
                                 Location where) {
  if (member == "start") return startOf(span);
  if (member == "size") return Integer(span.size);
  if (member == "step") return Integer(span.step);
  if (member == "end")
    return binary(emitter, {Add, "+", where}, {startOf(span), where},
                  {Integer(span.size * span.step), where});
  if (member == "index") return spanIndices(emitter.at(where), span, {span.size}, 0);
  if (member == "rows") return spanIndices(emitter.at(where), span, {span.size, 1}, 0);
  if (member == "cols") return spanIndices(emitter.at(where), span, {1, span.size}, 1);
  return std::nullopt;
}

ir::Value *narrowStart(ir::Builder &builder, const Span &span) {
  if (span.start->type.element == I32) return span.start;
  ExactArithmetic exact(builder);
  return exact.saturate(exact.of(span.start), I32);
}

} // namespace tkc::check
