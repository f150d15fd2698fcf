// Elementwise operations on constants: exact on integers, and in double precision on floats.
#pragma once

#include "check/Emitter.h"

namespace tkc::check {

/// An elementwise op or a product, as the source wrote it.
struct Operation {
  ir::OpKind kind;
  std::string_view spelling;
  Location location;

  bool compares() const { return kind >= ir::OpKind::Lt && kind <= ir::OpKind::Ne; }
  bool isBitwise() const { return kind >= ir::OpKind::And && kind <= ir::OpKind::Not; }
  bool needsIntegers() const { return kind >= ir::OpKind::FloorDiv && kind <= ir::OpKind::Not; }
  bool needsFloats() const { return kind >= ir::OpKind::Div && kind <= ir::OpKind::Round; }
  bool roundsToInteger() const { return kind >= ir::OpKind::Floor && kind <= ir::OpKind::Round; }
};

/// The operands are numbers, and not floats if the operation needs integers.
Object fold(Emitter &emitter, const Operation &operation, const Object &a);
Object fold(Emitter &emitter, const Operation &operation, const Object &a, const Object &b);

/// Rounds down. `divisor` is not 0.
Integer floorDivide(Integer dividend, Integer divisor);

} // namespace tkc::check
