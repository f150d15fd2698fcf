// Reading the operands and attributes of the ops in LoweredOps.def.
#pragma once

#include "ir/IR.h"
#include "layout/SharedAccess.h"

namespace tkc::ir {

/// Bits of an element in registers and shared memory, where `e2m1` takes a whole byte.
inline int heldBits(ElementType type) { return std::max(bitWidth(type), 8); }

/// The alloc that a shared value points into.
Op *allocOf(const Value *shared);

/// The channel op that owns that alloc, or null.
Op *channelOf(const Value *shared);

/// What a read or write touches.
SharedRegion regionOf(const Op &op);

/// The register tile of a read or write.
Value *tileOf(const Op &op);

/// What a reduce or an atomic combines by.
OpKind combineOf(const Op &op);

/// The shape of what a load, store, atomic or copy moves.
const Shape &accessShape(const Op &op);

inline bool isAccess(const Op &op) {
  return op.is(OpKind::Load) || op.is(OpKind::Store) || op.is(OpKind::Atomic);
}
inline bool isLoop(const Op &op) { return op.is(OpKind::For) || op.is(OpKind::While); }

/// One of the values that a `for` or `while` carries.
struct Carried {
  Op *loop;
  size_t index;

  size_t position() const { return index + loop->is(OpKind::For); }
  Block &body() const { return *loop->blocks().back(); }
  Value *initial() const { return loop->operand(position()); }
  Value *argument() const { return body().argument(position()); }
  Value *next() const { return body().back()->operand(index); }
  Value *result() const { return loop->result(index); }
  void setInitial(Value *value) const { loop->setOperand(position(), value); }
  void setNext(Value *value) const { body().back()->setOperand(index, value); }
  void setType(const Type &type) const;

  static std::vector<Carried> all(Op &loop);
  /// A new one, which stays as it is until `setNext`.
  static Carried add(Op &loop, Value *initial);
};

} // namespace tkc::ir
