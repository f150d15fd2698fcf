// Reading the operands and attributes of the ops in LoweredOps.def.
#pragma once

#include "ir/IR.h"
#include "layout/SharedAccess.h"

namespace tkc::ir {

/// Bits of an element in registers and shared memory, where a 4-bit one counts as a byte.
inline int heldBits(ElementType type) { return std::max(bitWidth(type), 8); }

/// The alloc that a shared value points into.
Op *allocOf(const Value *shared);

/// The channel op that owns an address in shared or tensor memory, or null.
Op *channelOf(const Value *address);

/// From one slot of a channel's buffer to the next.
int64_t slotBytes(const Value *shared);

/// Who runs `op`: the role that it names, else that of the task or role round it, else math.
Role roleOf(const Op &op);
inline Op &setRole(Op &op, Role role) { return op.set(Attr::Role, RoleSet(role).bits); }
/// Whether `op` itself names `role`.
inline bool isMarked(const Op &op, Role role) {
  return op.integer(Attr::Role) == RoleSet(role).bits;
}

/// The warps of a task or a role.
struct WarpRange {
  int64_t first, count;
  int64_t active; ///< The rest only give up their registers.

  static WarpRange of(const Op &op) {
    const llvm::ArrayRef<int64_t> warps = op.integers(Attr::Warps);
    return {warps[0], warps[1], warps[2]};
  }
  void applyTo(Op &op) const { op.set(Attr::Warps, Ints{first, count, active}); }
};

/// A `tma_load` or `tma_store`.
struct TmaOp {
  const Op &op;

  Op &map() const { return *op.operand(0)->def(); }
  Value *tensor() const { return map().operand(0); }
  Value *shared() const { return op.operand(1); }
  llvm::ArrayRef<Value *> coordinates() const {
    return op.operands().drop_front(op.is(OpKind::TmaLoad) ? 5 : 2);
  }
  /// What one box holds.
  int64_t boxBytes() const {
    return product(map().integers(Attr::Box)) * bitWidth(tensor()->type.element) / 8;
  }

  // Of a load.
  Value *channel() const { return op.operand(2); }
  Value *slot() const { return op.operand(3); }
  Value *readOnce() const { return op.operand(4); }
  /// What lands in a slot when every CTA that shares the tile has run this op.
  int64_t deliveredBytes() const { return boxBytes() * op.integer(Attr::Multicast, 1); }
};

/// What a read or write touches.
SharedRegion regionOf(const Op &op);

/// The register tile of a read or write.
Value *tileOf(const Op &op);

/// What a reduce or an atomic combines by.
OpKind combineOf(const Op &op);

/// The shape of what a load, store, atomic or copy moves.
const Shape &accessShape(const Op &op);
/// The layout of the tile that a load, store or atomic moves.
inline const Layout &accessLayout(const Op &op) {
  return *(op.is(OpKind::Load) ? op.result() : op.operands().back())->type.layout;
}

inline bool isAccess(const Op &op) {
  return op.is(OpKind::Load) || op.is(OpKind::Store) || op.is(OpKind::Atomic);
}
/// Whether its result has the elements of its operand, in other places.
inline bool keepsElements(const Op &op) {
  return op.is(OpKind::Broadcast) || op.is(OpKind::Reshape) || op.is(OpKind::Permute);
}
inline bool isLoop(const Op &op) { return op.is(OpKind::For) || op.is(OpKind::While); }

/// The trip count of a `for` that only its exit ends.
constexpr int64_t kUnbounded = INT64_MAX;
/// Whether nothing but a condition ends the loop.
bool isUnbounded(const Op &loop);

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
  /// The bool that keeps a `for` with {exits} running.
  static Carried running(Op &loop) { return {&loop, 0}; }
  /// A new one, which stays as it is until `setNext`.
  static Carried add(Op &loop, Value *initial);
};

/// What `value` may be, if it is carried by a loop or given by a branch.
Values sourcesOf(const Value *value);

} // namespace tkc::ir
