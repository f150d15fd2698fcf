// The variables of a grid or of its loops, and ways to make grids from them.
//
//   grid b in range(B), m in tiles(first, M, 128) { ... }
//
// `m` has the index 0, 1, ..., a size of 128, and the position `first + index * 128`.
#pragma once

#include "grad/Maths.h"

namespace tkc::grad {

/// A `parallel` or a `for`.
struct Variable {
  Op *op = nullptr;

  Block &body() const { return op->body(); }
  Value *index() const { return body().argument(0); }
  Value *count() const { return op->operand(0); }
  int64_t size() const { return op->integer(Attr::Span, 1); }
  std::string name() const { return std::string(op->text(Attr::Variable)); }
  /// The `trip_count` that has its start and stop, if it steps by its size. Else null.
  const Op *range() const;

  bool operator==(const Variable &) const = default;
};
using Variables = llvm::SmallVector<Variable, 6>;

/// Outermost first.
Variables variablesOf(const Op &grid);
inline Block &itemOf(const Op &grid) { return variablesOf(grid).back().body(); }
/// Those of the grid and the loops round `op`. None if one is a `while`.
std::optional<Variables> variablesRound(const Op &op);
std::vector<Op *> gridsOf(const ir::Kernel &kernel);
/// The stores and atomics within `block`.
std::vector<Op *> writesIn(const Block &block);
/// Whether it reads nothing that it writes, and its writes are stores or plain additions.
bool isFreeToReorder(const Op &grid);
bool isWrittenIn(const Op &grid, const Value *tensor);
inline bool holdsProduct(const Op &op) { return ir::isOrHolds(op, OpKind::Matmul); }
/// The products within `grid`, and the ops that hold some, that `values` are computed from.
llvm::SmallPtrSet<const Op *, 4> productsBehind(llvm::ArrayRef<Value *> values, const Op &grid);
/// The block arguments, such as indices of variables, that `values` are computed from.
llvm::SmallVector<Value *> argumentsBehind(llvm::ArrayRef<Value *> values);
/// Copies what makes `value` within `scope`, but for what `map` has.
Value *recompute(Builder &builder, Value *value, const Op &scope, ValueMap &map);
/// Copies the ops of a block in a grid, and what they need from the rest of it. The copies are in
/// order even if the ops are not, so a pass may first edit them as a graph.
void copyOps(Builder &builder, const Block &block, ValueMap &map);
/// The value, computed by `host`. Null if it may differ between items.
Value *onHost(Builder &host, Value *value);
/// The most that an i32 in a grid may be, computed by `host`. Null if that depends on a tensor.
Value *hostBound(Maths &host, Value *value);

/// Gives the variables' indices at the point with this number, the last varying fastest.
void decodePoint(Maths &b, Value *point, llvm::ArrayRef<Variable> variables,
                 llvm::ArrayRef<Value *> counts, ValueMap &map);

/// Makes a grid from the outside in. `b` inserts in the innermost block so far.
class GridBuilder {
public:
  explicit GridBuilder(Builder &host);
  /// Returns the new variable's index. A `size` of 0 is no span.
  Value *add(OpKind kind, Value *count, const std::string &name, int64_t size = 0);
  /// One with the count and the name of `other`. Adds its index to `map`.
  Value *addLike(OpKind kind, Variable other, ValueMap &map);

  Op *grid;
  Maths b;
};

/// A grid over all of `tensor`. `body` is given each tile's place and shape.
using TileBody = llvm::function_ref<void(Maths &, const Access &, const Shape &)>;
Op *forEachTile(Builder &host, Value *tensor, TileBody body);
/// The same, with tiles that span this much of each axis, or of none where it is 0.
Op *forEachTile(Builder &host, Value *tensor, const Ints &sizes, TileBody body);
Op *copyTensor(Builder &host, Value *from, Value *to);
inline Access movedTo(Value *tensor, Access place) {
  place.tensor = tensor;
  return place;
}

} // namespace tkc::grad
