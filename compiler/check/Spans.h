// Spans: making and moving them, and their members.
#pragma once

#include "check/Fold.h"

namespace tkc::check {

/// An integer constant or scalar as a value of `type`, which is `indexType` of it or wider.
ir::Value *asIndex(Emitter &emitter, const Operand &integer, ElementType type);

/// `span(start, size)`.
Object makeSpan(Emitter &emitter, const Operand &start, const Operand &size, const Operand &step);
/// The step of a span, or of a tensor's slice: a constant from 1, or None for 1.
std::optional<int64_t> checkStep(Emitter &emitter, const Operand &step, std::string_view role);
/// Whether `size` indices that are `step` apart are near enough for i32 arithmetic.
bool checkReach(Emitter &emitter, int64_t size, int64_t step, Location where);
/// An i32 tile of `shape`, with the span's indices along `axis`.
ir::Value *spanIndices(ir::Builder &builder, const Span &span, const Shape &shape, int axis);

/// Whether this is one of `s + i`, `i + s`, `s - i`, `s * C`, `C * s` and `s // C`.
bool movesSpan(const Operation &operation, const Operand &a, const Operand &b);
Object moveSpan(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b);

/// Nothing if spans have no such member.
std::optional<Object> spanMember(Emitter &emitter, const Span &span, std::string_view member,
                                 Location where);

/// The start as an i32. A wider one saturates, which leaves the span outside every tensor.
ir::Value *narrowStart(ir::Builder &builder, const Span &span);

} // namespace tkc::check
