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
    return value ? Object(Span{value, size, old.constantStart}) : Object();
  }
  const ElementType type = indexType(amount) == I64 ? I64 : old.start->type.element;
  ir::Value *by = asIndex(emitter, amount, type);
  if (!by) return {};
  ir::Builder &builder = emitter.at(operation.location);
  return Span{builder.elementwise(operation.kind, {builder.cast(old.start, type), by}), size};
}

ir::Value *indices(ir::Builder &builder, const Span &span, const Shape &shape, int axis) {
  ir::Value *start = builder.broadcast(narrowStart(builder, span), shape);
  return wrapping(builder, Add, start, builder.iota(shape, axis));
}

} // namespace

ir::Value *asIndex(Emitter &emitter, const Operand &integer, ElementType type) {
  if (integer.isNumber() || integer.element() != U64) return cast(emitter, integer, type);
  ExactArithmetic exact(emitter.at(integer.location));
  return exact.saturate(exact.of(integer), type);
}

Object makeSpan(Emitter &emitter, const Operand &start, const Operand &size) {
  const bool starts = checkIntegerScalar(emitter, start, "the start of a span");
  const std::optional<int64_t> count = tileExtent(emitter, size, "the size of a span");
  ir::Value *value = starts ? asIndex(emitter, start, indexType(start)) : nullptr;
  return value && count ? Object(Span{value, *count}) : Object();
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
  if (member == "end")
    return binary(emitter, {Add, "+", where}, {startOf(span), where}, {Integer(span.size), where});
  if (member == "index") return indices(emitter.at(where), span, {span.size}, 0);
  if (member == "rows") return indices(emitter.at(where), span, {span.size, 1}, 0);
  if (member == "cols") return indices(emitter.at(where), span, {1, span.size}, 1);
  return std::nullopt;
}

ir::Value *narrowStart(ir::Builder &builder, const Span &span) {
  if (span.start->type.element == I32) return span.start;
  ExactArithmetic exact(builder);
  return exact.saturate(exact.of(span.start), I32);
}

} // namespace tkc::check
