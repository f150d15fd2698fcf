// The tile IR: SSA values, ops and structured blocks. Ops.def lists the ops.
#pragma once

#include "ir/Role.h"
#include "ir/Type.h"
#include "support/Numbers.h"
#include "support/Source.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/simple_ilist.h"

#include <variant>

namespace tkc::ir {

/// How far a kernel has been lowered. Each level adds ops, and its verifier adds guarantees.
enum class Level : uint8_t {
  Tile,      ///< Only the language's ops, with no layouts. The interpreter runs it.
  Canonical, ///< Rewritten for the target, and in time given a schedule.
  Placed,    ///< Every tile has a layout and a memory. No hint remains.
  Async,     ///< Tiles move through channels, whose slots are each given up once on every path.
  Roles,     ///< Cut into warp roles, whose synchronisation is checked.
};

enum class OpKind : uint8_t {
#define TK_OP(Name, ...) Name,
#include "ir/Ops.def"
#undef TK_OP
};

enum class Attr : uint8_t {
#define TK_ATTR(Name, ...) Name,
#include "ir/Attrs.def"
#undef TK_ATTR
};

enum class HintKind : uint8_t {
#define TK_HINT(Name, ...) Name,
#include "ir/Hints.def"
#undef TK_HINT
};

enum Traits : uint8_t {
  kPure = 1,
  kElementwise = kPure | 2,
  kReads = 4,   ///< Of memory; unused, it may go.
  kWrites = 8,  ///< To memory.
  kEffect = 16, ///< Any other reason to stay.
  kNested = 32, ///< It does what its blocks do.
  kTerminator = 64,
};

struct OpInfo {
  static constexpr int kAny = -1;
  std::string_view spelling;
  int operands, results, blocks;
  unsigned traits;
};
const OpInfo &info(OpKind kind);
std::optional<OpKind> parseOpKind(std::string_view spelling);
std::string_view spelling(HintKind kind);

using AttrValue = std::variant<int64_t, Ints, std::string>;

struct Hint {
  HintKind kind;
  Ints values;
  Location location;
};

class Block;
class Op;

struct Use {
  Op *op;
  unsigned index;
};

class Value {
public:
  Value(Type type, Op *def, Block *block, unsigned index)
      : type(std::move(type)), def_(def), block_(block), index_(index) {}

  Type type;
  std::string name; ///< The user's name for it, if any.

  /// Null for a block's argument.
  Op *def() const { return def_; }
  /// The op that defines it, if that is of `kind`.
  Op *definedBy(OpKind kind) const;
  /// The block that holds its op, or whose argument it is.
  Block *block() const;
  /// Among its op's results, or its block's arguments.
  unsigned index() const { return index_; }
  llvm::ArrayRef<Use> uses() const { return uses_; }
  bool unused() const { return uses_.empty(); }
  /// The op that has its only use, if that is in its own block.
  Op *soleUser() const;
  void replaceUsesWith(Value *other);
  void replaceUsesIf(Value *other, llvm::function_ref<bool(Use)> wanted);

private:
  friend class Op;
  friend class Block;
  Op *def_;
  Block *block_;
  unsigned index_;
  llvm::SmallVector<Use, 2> uses_;
};
using Values = llvm::SmallVector<Value *, 4>;

/// Owned by its block. ir/Builder.h makes them.
class Op : public llvm::ilist_node<Op> {
public:
  Op(OpKind kind, Location location) : kind(kind), location(location) {}
  Op(const Op &) = delete;
  Op &operator=(const Op &) = delete;
  ~Op();

  OpKind kind;
  Location location;
  llvm::SmallVector<std::pair<Attr, AttrValue>, 0> attrs; ///< Sorted.
  llvm::SmallVector<Hint, 0> hints;

  bool is(OpKind other) const { return kind == other; }
  bool has(Traits traits) const { return (info(kind).traits & traits) == traits; }

  llvm::ArrayRef<Value *> operands() const { return operands_; }
  Value *operand(size_t index) const { return operands_[index]; }
  void setOperand(size_t index, Value *value);
  void addOperand(Value *value);
  void setOperands(llvm::ArrayRef<Value *> values);
  void eraseOperand(size_t index);

  llvm::ArrayRef<Value *> results() const { return results_; }
  Value *result(size_t index = 0) const { return results_[index]; }
  Value *addResult(Type type);
  void eraseResult(size_t index);

  llvm::ArrayRef<Block *> blocks() const { return blocks_; }
  Block &body(size_t index = 0) const { return *blocks_[index]; }
  Block &addBlock();

  bool has(Attr attr) const { return find(attr) != nullptr; }
  int64_t integer(Attr attr, int64_t otherwise = 0) const;
  llvm::ArrayRef<int64_t> integers(Attr attr) const;
  std::string_view text(Attr attr) const;
  Op &set(Attr attr, AttrValue value);
  void unset(Attr attr);
  const Hint *hint(HintKind wanted) const;

  Block *parent() const { return parent_; }
  /// The op whose block holds this one; null in a kernel's body.
  Op *parentOp() const;
  /// The nearest enclosing op of `wanted`.
  Op *enclosing(OpKind wanted) const;
  /// Whether `other` is this op or lies within it.
  bool contains(const Op *other) const;
  /// Whether `value` is made within this op's blocks.
  bool defines(const Value *value) const;
  Op *next() const;
  Op *previous() const;
  void moveBefore(Op *other);
  void moveAfter(Op *other);
  void moveToEnd(Block &block);
  /// Its results must be unused.
  void erase();
  void replaceWith(llvm::ArrayRef<Value *> values);

private:
  friend class Block;
  const AttrValue *find(Attr attr) const;
  void link(size_t index);
  void unlink(size_t index);
  void dropOperands();

  Block *parent_ = nullptr;
  Values operands_;
  llvm::SmallVector<unsigned, 4> usePositions_; ///< Where each operand lists this use.
  llvm::SmallVector<Value *, 1> results_;
  llvm::SmallVector<Block *, 0> blocks_;
};

class Block {
public:
  explicit Block(Op *parent = nullptr) : parent_(parent) {}
  Block(const Block &) = delete;
  Block &operator=(const Block &) = delete;
  ~Block();

  llvm::ArrayRef<Value *> arguments() const { return arguments_; }
  Value *argument(size_t index) const { return arguments_[index]; }
  Value *addArgument(Type type);
  void eraseArgument(size_t index);

  // A const block still hands out mutable ops: constness of IR is by convention.
  auto begin() const { return ops_.begin(); }
  auto end() const { return ops_.end(); }
  bool empty() const { return ops_.empty(); }
  Op *front() const { return empty() ? nullptr : &ops_.front(); }
  /// The terminator, once there is one.
  Op *back() const { return empty() ? nullptr : &ops_.back(); }
  /// A copy of the list, for loops that change the block.
  std::vector<Op *> snapshot() const;
  /// Takes ownership. A null `before` appends.
  void insert(Op *op, Op *before);
  Op *parent() const { return parent_; }

private:
  friend class Op;
  Op *parent_;
  Values arguments_;
  mutable llvm::simple_ilist<Op> ops_;
};

/// Visits every op within `block` in order, each before what it contains.
void walk(const Block &block, llvm::function_ref<void(Op &)> visit);
/// Visits `op`, and then every op within it.
void walk(Op &op, llvm::function_ref<void(Op &)> visit);
void walk(const Op &op, llvm::function_ref<void(const Op &)> visit);
/// Whether `op`, or any op within it, is wanted.
bool isOrHolds(const Op &op, llvm::function_ref<bool(const Op &)> wanted);
bool isOrHolds(const Op &op, OpKind wanted);
/// The ops within `block` as a list, all or of one kind, for loops that change the IR.
std::vector<Op *> collect(const Block &block);
std::vector<Op *> collect(const Block &block, OpKind kind);
/// The values that `op`'s blocks use and that are made outside it, in order of first use.
Values capturedValues(const Op &op);

/// The bits of a constant scalar, or of a splat of one.
std::optional<Bits> constantBits(const Value *value);
/// The same for an integer or bool, if it fits.
std::optional<int64_t> constantInt(const Value *value);
/// The same for any type, as the nearest double.
std::optional<double> constantNumber(const Value *value);

} // namespace tkc::ir
