// Spans: making and moving them, and their members.
#pragma once

#include "check/Fold.h"

namespace tkc::check {

/// An integer constant or scalar as a value of `type`, which is `indexType` of it or wider.
ir::Value *asIndex(Emitter &emitter, const Operand &integer, ElementType type);

/// `span(start, size)`.
Object makeSpan(Emitter &emitter, const Operand &start, const Operand &size);

/// Whether this is one of `s + i`, `i + s`, `s - i`, `s * C`, `C * s` and `s // C`.
bool movesSpan(const Operation &operation, const Operand &a, const Operand &b);
Object moveSpan(Emitter &emitter, const Operation &operation, const Operand &a, const Operand &b);

/// Nothing if spans have no such member.
std::optional<Object> spanMember(Emitter &emitter, const Span &span, std::string_view member,
                                 Location where);

/// The start as an i32. A wider one saturates, which leaves the span outside every tensor.
ir::Value *narrowStart(ir::Builder &builder, const Span &span);

} // namespace tkc::check
