// Makes ops at a point in a block. It folds nothing.
#pragma once

#include "ir/Access.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::ir {

using ValueMap = llvm::DenseMap<const Value *, Value *>;

/// `map[value]`, or `value` if it has no entry.
Value *lookup(const ValueMap &map, Value *value);

/// A range of one dim of a tile.
struct Interval {
  int64_t dim, start, extent;
};

class Builder {
public:
  /// Appends to `block`.
  explicit Builder(Block &block, Location location = {}) : location(location), block_(&block) {}
  /// Inserts before `op`, with its location.
  explicit Builder(Op *op) : location(op->location), block_(op->parent()), before_(op) {}
  static Builder after(Op *op);

  Location location;
  Block &block() const { return *block_; }

  /// With as many empty blocks as the kind has.
  Op *create(OpKind kind, llvm::ArrayRef<Value *> operands = {}, llvm::ArrayRef<Type> results = {});
  Value *value(OpKind kind, llvm::ArrayRef<Value *> operands, const Type &type) {
    return create(kind, operands, type)->result();
  }
  /// A deep copy, whose operands go through `map`. Adds the new values to `map`.
  Op *clone(const Op &op, ValueMap &map);

  Value *constant(ElementType element, Bits bits);
  Value *i32(int64_t number) {
    return constant(ElementType::I32, wrapTo(number, ElementType::I32));
  }
  /// `number` as a scalar or tile of `type`.
  Value *number(const Type &type, double number);
  /// Any elementwise op but a cast or bitcast; the result's type follows from the operands.
  Value *elementwise(OpKind kind, llvm::ArrayRef<Value *> operands);
  /// The same, for integer arithmetic that is defined to wrap.
  Value *wrapping(OpKind kind, llvm::ArrayRef<Value *> operands) {
    return elementwise(kind, operands)->def()->set(Attr::Wrap, 1).result();
  }

  // These return their operand if there is nothing to do.
  Value *cast(Value *value, ElementType element);
  /// A splat or a broadcast.
  Value *broadcast(Value *value, const Shape &shape);
  /// Also between a scalar and a tile of one element.
  Value *reshape(Value *value, const Shape &shape);
  Value *permute(Value *value, const Ints &axes);
  /// With no `steps`, they are all 1.
  Value *slice(Value *value, const Ints &starts, const Shape &shape, Ints steps = {});
  /// The same along one dim.
  Value *slice(Value *value, const Interval &range);

  Value *iota(const Shape &shape, int axis);
  Value *reduce(Value *value, int axis, OpKind combine);
  /// A load, store or atomic.
  Op *access(OpKind kind, const Access &access, llvm::ArrayRef<Type> results = {});
  /// Its block has its arguments, and no ops yet.
  Op *forLoop(Value *iterations, llvm::ArrayRef<Value *> initial);
  /// Both blocks have their arguments, and no ops yet.
  Op *whileLoop(llvm::ArrayRef<Value *> initial);
  void yield(llvm::ArrayRef<Value *> values = {}) { create(OpKind::Yield, values); }

private:
  Block *block_;
  Op *before_ = nullptr;
};

} // namespace tkc::ir
