// The types and attributes of each op of Ops.def.
#include "ir/Access.h"
#include "ir/Spelling.h"
#include "ir/verify/Checks.h"
#include "ir/verify/Rules.h"
#include "layout/Algebra.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::ir {
namespace {

bool isNumber(ElementType element) {
  return element == kF32 || (isInteger(element) && !isStorage(element));
}
bool isFp8(ElementType element) {
  return element == ElementType::E4M3 || element == ElementType::E5M2;
}

class LanguageRules : public Rules {
public:
  LanguageRules(const Op &op, const Kernel &kernel) : Rules(op), kernel_(kernel) {}

  std::string broken() {
    check();
    return std::move(problem_);
  }

private:
  bool hasAxis(const Type &type) {
    const int64_t axis = op_.integer(Attr::Axis);
    return has(Attr::Axis) && need(axis >= 0 && axis < type.rank(), "has an axis out of range");
  }
  bool hasValidBits() {
    const auto bits = static_cast<Bits>(op_.integer(Attr::Bits));
    return need(wrapTo(bits, out().element) == bits, "has bits that do not fit its type");
  }
  bool onTiles() {
    const auto isTile = [](const Value *value) { return value->type.isTile(); };
    return need(!op_.operands().empty() && llvm::all_of(op_.operands(), isTile) &&
                    llvm::all_of(op_.results(), isTile),
                "takes and gives tiles");
  }
  bool keepsRank() { return need(in().rank() == out().rank(), "must keep the rank"); }
  bool takes(bool allowed) {
    return allowed || need(false, fmt::format("does not take {}", name(in().element)));
  }
  bool combinesBy(std::initializer_list<std::string_view> spellings) {
    return llvm::is_contained(spellings, op_.text(Attr::Combine)) ||
           need(false,
                fmt::format("needs {{combine}} to be one of {}", fmt::join(spellings, ", ")));
  }
  ValueRange yielded(size_t block = 0) const { return op_.body(block).back()->operands(); }

  bool check() {
    if (op_.has(kElementwise)) return elementwise();
    switch (op_.kind) {
    case OpKind::Const: return gives(out().element) && has(Attr::Bits) && hasValidBits();
    case OpKind::Splat:
      return need(out().isTile(), "gives a tile") && is("an operand", in(), out().element);
    case OpKind::Extract:
      return need(in().isTile() && in().elements() == 1, "takes a tile of one element") &&
             gives(in().element);
    case OpKind::Iota: return gives(kI32, out().shape) && hasAxis(out());
    case OpKind::Broadcast: return broadcast();
    case OpKind::Reshape:
      return onTiles() && gives(in().element, out().shape) &&
             need(in().elements() == out().elements(), "must keep the number of elements");
    case OpKind::Permute: return permute();
    case OpKind::Slice:
      return onTiles() && gives(in().element, out().shape) && sliceOf(in(), out());
    case OpKind::Insert:
      return onTiles() && gives(in().element, in().shape) &&
             is("a part", in(1), in().element, in(1).shape) && sliceOf(in(), in(1));
    case OpKind::Concat: return concat();
    case OpKind::Repack: return repack();
    case OpKind::Gather: return gather();
    case OpKind::Place: return gives(in().element, in().shape);
    case OpKind::Reduce: return reduce();
    case OpKind::Argmax: return collapses(kI32) && takes(isNumber(in().element));
    case OpKind::Sort:
    case OpKind::Argsort: return sort();
    case OpKind::Scan: return scan();
    case OpKind::Matmul: return matmul();
    case OpKind::Scaled: return scaled();
    case OpKind::Load:
    case OpKind::Store:
    case OpKind::Atomic: return accessOperands(op_.is(OpKind::Load)) && access();
    case OpKind::For: return forLoop();
    case OpKind::While: return whileLoop();
    case OpKind::If: return branch();
    case OpKind::OwnGrad: return ownGrad();
    case OpKind::Print: return print();
    case OpKind::Condition:
    case OpKind::Assert:
    case OpKind::Require: return is("a condition", in(), kBool);
    case OpKind::Extent: return extent();
    case OpKind::Parameter: return parameter();
    case OpKind::Temp: return tensorExtents() && hasValidBits();
    case OpKind::Rank:
    case OpKind::SmCount:
    case OpKind::ResidentClusters: return gives(kI32);
    case OpKind::Grid: return grid();
    case OpKind::Parallel: return parallel();
    default: return true;
    }
  }

  // ---- Elementwise. ----

  bool takesElement(ElementType element) const {
    const auto within = [&](OpKind first, OpKind last) {
      return op_.kind >= first && op_.kind <= last;
    };
    if (isStorage(element)) return false;
    if (within(OpKind::Add, OpKind::Max) && isHalfFloat(element))
      return out().isTile() && kernel_.lowering.level > Level::Tile;
    if (within(OpKind::FloorDiv, OpKind::TripCount)) return isInteger(element);
    if (within(OpKind::And, OpKind::Not)) return !isFloat(element);
    if (within(OpKind::Eq, OpKind::Ne)) return isNumber(element) || element == kBool;
    if (within(OpKind::Div, OpKind::Round)) return element == kF32;
    return isNumber(element);
  }

  bool operandIs(size_t index, ElementType element) {
    const Type wanted = out().withElement(element);
    return in(index) == wanted || mismatch("an operand", in(index), wanted);
  }

  bool call() {
    if (!has(Attr::Symbol) || !need(isData(out()), "gives a scalar or a tile") ||
        !need(!op_.operands().empty(), "takes at least one operand") ||
        !need(op_.enclosing(OpKind::Grid), "runs only within a grid"))
      return false;
    for (size_t i = 0; i < op_.operands().size(); ++i)
      if (!operandIs(i, in(i).element)) return false;
    return true;
  }

  bool exactCast() {
    const int64_t bits = op_.integer(Attr::Bits);
    return need(kernel_.lowering.level > Level::Tile && out().isTile() && isInteger(in().element) &&
                    isHalfFloat(out().element) && bits > 0 && bits <= bitWidth(in().element),
                "has {bits} only from a tile of integers to 16-bit floats, past the tile level");
  }

  bool elementwise() {
    if (op_.is(OpKind::Call)) return call();
    if (op_.kind > OpKind::Bitcast) return true;
    if (!need(isData(out()), "gives a scalar or a tile")) return false;
    const ElementType element = in().element;
    if (op_.is(OpKind::Select))
      return operandIs(0, kBool) && operandIs(1, out().element) && operandIs(2, out().element);
    if (!operandIs(0, element)) return false;
    if (op_.is(OpKind::Cast)) return !(op_.has(Attr::Bits) || op_.has(Attr::Offset)) || exactCast();
    if (op_.is(OpKind::Bitcast))
      return need(bitWidth(element) == bitWidth(out().element), "must keep the width");

    const bool shifts = op_.is(OpKind::Shl) || op_.is(OpKind::Shr);
    for (size_t i = 1; i < op_.operands().size(); ++i)
      if (!operandIs(i, shifts && isInteger(in(i).element) ? in(i).element : element)) return false;
    const bool compares = op_.kind >= OpKind::Lt && op_.kind <= OpKind::Ne;
    return takes(takesElement(element)) && gives(compares ? kBool : element, out().shape);
  }

  // ---- Shapes. ----

  bool broadcast() {
    if (!onTiles() || !keepsRank() || !gives(in().element, out().shape)) return false;
    for (int dim = 0; dim < in().rank(); ++dim) {
      const int64_t from = in().shape[dim];
      const bool inParts =
          in().layout && out().layout && *in().layout == partlyReduced(*out().layout, dim, true);
      if (!need(from == 1 || from == out().shape[dim] || inParts, "stretches only extents of 1"))
        return false;
    }
    return true;
  }

  bool permute() {
    if (!onTiles()) return false;
    const llvm::ArrayRef<int64_t> axes = op_.integers(Attr::Axes);
    bool isPermutation = axes.size() == in().shape.size();
    for (int64_t axis = 0; axis < in().rank(); ++axis)
      isPermutation &= llvm::is_contained(axes, axis);
    if (!need(isPermutation, "needs {axes} to list each axis once")) return false;
    Shape shape;
    for (int64_t axis : axes) shape.push_back(in().shape[axis]);
    return gives(in().element, shape);
  }

  bool sliceOf(const Type &whole, const Type &part) {
    const llvm::ArrayRef<int64_t> starts = op_.integers(Attr::Starts);
    const llvm::ArrayRef<int64_t> steps = op_.integers(Attr::Steps);
    if (!need(llvm::all_equal({whole.shape.size(), part.shape.size(), starts.size(), steps.size()}),
              "needs a start and a step for each axis, and must keep the rank"))
      return false;
    for (auto [extent, size, start, step] : llvm::zip(whole.shape, part.shape, starts, steps))
      if (!need(start >= 0 && start < extent && step > 0 && size - 1 <= (extent - 1 - start) / step,
                "reaches outside the tile"))
        return false;
    return true;
  }

  bool concat() {
    if (!onTiles() || !hasAxis(out())) return false;
    const int64_t axis = op_.integer(Attr::Axis);
    Shape shape = out().shape;
    int64_t total = 0;
    for (const Value *part : op_.operands()) {
      if (part->type.rank() == out().rank()) shape[axis] = part->type.shape[axis];
      if (!is("an operand", part->type, out().element, shape)) return false;
      total += shape[axis];
    }
    shape[axis] = total;
    return gives(out().element, shape);
  }

  bool repack() {
    if (!onTiles() || !keepsRank()) return false;
    const int from = bitWidth(in().element), to = bitWidth(out().element);
    Shape shape = in().shape;
    shape.back() = out().shape.back();
    return gives(out().element, shape) && takes(in().element != kBool) &&
           need(from != to && in().shape.back() * from == shape.back() * to,
                "must change the width, and keep the bits of the last axis") &&
           need(out().element != kBool && out().element != ElementType::TF32,
                "gives neither bool nor tf32");
  }

  bool gather() {
    if (!onTiles() || !hasAxis(in()) || !keepsRank()) return false;
    Shape shape = in().shape;
    shape[op_.integer(Attr::Axis)] = out().shape[op_.integer(Attr::Axis)];
    return gives(in().element, shape) && is("the indices", in(1), kI32, shape);
  }

  // ---- Reductions and products. ----

  bool sort() {
    if (!onTiles() || !hasAxis(in()) || !keepsRank()) return false;
    Shape shape = in().shape;
    const int64_t axis = op_.integer(Attr::Axis);
    if (kernel_.lowering.level > Level::Tile)
      shape[axis] = std::min(shape[axis], out().shape[axis]);
    return takes(!isStorage(in().element)) &&
           gives(op_.is(OpKind::Sort) ? in().element : kI32, shape);
  }

  bool collapses(ElementType element) {
    if (!onTiles() || !hasAxis(in())) return false;
    Shape shape = in().shape;
    const auto axis = static_cast<int>(op_.integer(Attr::Axis));
    shape[axis] = out().layout && out().rank() == in().rank() ? out().shape[axis] : 1; // In parts.
    return gives(element, shape);
  }

  bool reduce() {
    const ElementType element = in().element;
    if (!collapses(element)) return false;
    if (element == kBool) return combinesBy({"and", "or"});
    if (element == kF32) return combinesBy({"add", "min", "max"});
    return takes(isNumber(element)) && combinesBy({"add", "min", "max", "and", "or"});
  }

  bool scan() {
    if (!onTiles() || !hasAxis(in())) return false;
    const size_t count = op_.operands().size();
    const Block &body = op_.body();
    if (!need(op_.results().size() == count && body.arguments().size() == 2 * count &&
                  yielded().size() == count,
              "needs a result, two arguments and a yielded value for each operand"))
      return false;
    for (size_t i = 0; i < count; ++i) {
      const ElementType element = in(i).element;
      if (!is("an operand", in(i), element, in().shape) ||
          !is("a result", op_.result(i)->type, element, in().shape) ||
          !is("an argument", body.argument(i)->type, element) ||
          !is("an argument", body.argument(count + i)->type, element) ||
          !is("a yielded value", yielded()[i]->type, element))
        return false;
    }
    const auto isAllowed = [](const Op &op) {
      return op.has(kTerminator) || op.is(OpKind::OwnGrad) ||
             ((op.has(kElementwise) || op.is(OpKind::Const)) && op.result()->type.isScalar());
    };
    return need(llvm::all_of(body, isAllowed), "holds only constants and elementwise scalar ops");
  }

  /// With {bits}, its sum, and what that is added to, need keep only so many significant bits.
  bool matmul() {
    if (!onTiles()) return false;
    const Type &a = in(0), &b = in(1);
    const int rank = a.rank();
    if (!need((rank == 2 || rank == 3) && b.rank() == rank, "takes two tiles of rank 2 or 3"))
      return false;
    Shape right = a.shape, result = a.shape;
    right[rank - 2] = a.shape.back();
    right.back() = result.back() = b.shape.back();
    const bool isByte = a.element == ElementType::I8 || a.element == ElementType::U8;
    return takes(isByte || isFloat(a.element)) &&
           is("a right operand", b, isFp8(a.element) && isFp8(b.element) ? b.element : a.element,
              right) &&
           gives(isByte ? kI32 : kF32, result);
  }

  bool scaled() {
    if (!onTiles() || !gives(kF32, in().shape)) return false;
    bool divides = in().rank() == in(1).rank();
    for (auto [extent, blocks] : llvm::zip(in().shape, in(1).shape))
      divides &= extent % blocks == 0;
    return need(divides, "needs the scales' shape to divide the elements' shape");
  }

  // ---- Tensors. ----

  bool access() {
    const Access access = Access::of(op_);
    const ElementType element = in().element;
    const bool loads = op_.is(OpKind::Load);
    const Shape &shape = loads ? out().shape : access.data->type.shape;
    if (!indexes(shape)) return false;
    if (access.data && !is("data", access.data->type, element, loads ? Shape() : shape))
      return false;
    if (loads && out().isShared()) return true; // Until it is given a channel.
    if (!op_.results().empty() && !gives(element, shape)) return false;
    if (loads) return true;

    const Parameter *parameter = kernel_.parameterOf(access.tensor);
    if (!need(!parameter || parameter->direction != Parameter::Direction::In,
              "writes to a read-only tensor"))
      return false;
    const bool hasAtomics = isFloat(element) ? !isStorage(element) && element != ElementType::TF32
                                             : bitWidth(element) >= 32;
    return op_.is(OpKind::Store) || (takes(hasAtomics) && combinesBy({"add", "min", "max"}));
  }

  // ---- Control. ----

  bool forLoop() {
    const ValueRange arguments = op_.body().arguments();
    if (!need(!op_.operands().empty() && !arguments.empty(), "needs a count and an iteration"))
      return false;
    const ValueRange initial = op_.operands().drop_front();
    const bool hasFlag = !initial.empty() && initial.front()->type == Type::scalar(kBool);
    return need(hasFlag || !op_.has(Attr::Exits), "must carry a bool first if it {exits}") &&
           is("a count", in(), in().element == ElementType::I64 ? ElementType::I64 : kI32) &&
           is("an iteration", arguments.front()->type, in().element) &&
           match("carried arguments", arguments.drop_front(), initial) &&
           match("results", op_.results(), initial) && match("yielded values", yielded(), initial);
  }

  bool whileLoop() {
    const ValueRange initial = op_.operands();
    return match("arguments", op_.body(0).arguments(), initial) &&
           match("arguments", op_.body(1).arguments(), initial) &&
           match("results", op_.results(), initial) && match("yielded values", yielded(1), initial);
  }

  bool branch() {
    for (size_t i = 0; i < 2; ++i)
      if (!match("arguments", op_.body(i).arguments(), {}) ||
          !match("yielded values", yielded(i), op_.results()))
        return false;
    return is("a condition", in(), kBool);
  }

  bool ownGrad() {
    const size_t count = op_.results().size();
    return match("results", op_.results(), op_.operands().take_front(count)) &&
           need(op_.body().arguments().size() == count &&
                    yielded().size() == op_.operands().size() - count,
                "takes a gradient for each result, and yields one for each input");
  }

  bool print() {
    const size_t places = printedWords(op_).size() - 1;
    return need(places == op_.operands().size(), "needs a `{}` in its text for each operand") &&
           need(llvm::all_of(op_.operands(),
                             [](const Value *v) { return isData(v->type) || v->type.isShared(); }),
                "takes scalars and tiles");
  }

  // ---- The host. ----

  const Parameter *namedParameter() {
    const int64_t index = op_.integer(Attr::Parameter, -1);
    return need(index >= 0 && index < std::ssize(kernel_.parameters),
                "needs {parameter} to number one of the kernel's")
               ? &kernel_.parameters[index]
               : nullptr;
  }

  bool extent() {
    const Parameter *parameter = namedParameter();
    const int64_t offset = op_.integer(Attr::Offset);
    return parameter && hasAxis(parameter->type) && gives(kI32) &&
           need(offset == static_cast<int32_t>(offset), "has an offset that does not fit i32");
  }

  bool tensorExtents() {
    if (!need(out().isTensor() && op_.operands().size() == out().shape.size(),
              "gives a tensor, and takes an extent for each axis"))
      return false;
    for (auto [value, extent] : llvm::zip(op_.operands(), out().shape))
      if (!is("an extent", value->type, kI32) ||
          !need(extent == Type::kDynamic || constantInt(value).value_or(extent) == extent,
                "has an extent that its type contradicts"))
        return false;
    return need(!kernel_.isAcross(op_.result()) || out().shape[0] == kernel_.ranks,
                "is across, so its first extent must be the number of ranks");
  }

  bool parameter() {
    const Parameter *parameter = namedParameter();
    if (!parameter) return false;
    // An input of f32 may have a second name, through which loads round it.
    const bool rounds = kernel_.lowering.level > Level::Tile && out().isTensor() &&
                        out().element == ElementType::TF32 &&
                        parameter->direction == Parameter::Direction::In;
    if (out() != parameter->type && !(rounds && out().withElement(kF32) == parameter->type))
      return mismatch("a result", out(), parameter->type);
    return out().isScalar() ? match("operands", op_.operands(), {}) : tensorExtents();
  }

  /// A grid or a parallel may end in one parallel.
  bool level(bool needsParallel) {
    const Block &body = op_.body();
    const auto count = llvm::count_if(body, [](const Op &op) { return op.is(OpKind::Parallel); });
    if (count == 0 && !need(!needsParallel, "needs a parallel, or a number of CTAs")) return false;
    return need(count == 0 || (count == 1 && body.back()->previous()->is(OpKind::Parallel)),
                "may hold one parallel, as its last op") &&
           match("yielded values", yielded(), {});
  }

  bool grid() {
    const bool lowered = !op_.operands().empty();
    return match("arguments", op_.body().arguments(), {}) && level(!lowered) &&
           (!lowered || (need(op_.operands().size() == 1, "takes at most its number of CTAs") &&
                         need(in().isScalar() && isInteger(in().element), "counts its CTAs")));
  }

  bool parallel() {
    const Op *parent = op_.parentOp();
    return need(parent && (parent->is(OpKind::Grid) || parent->is(OpKind::Parallel)),
                "belongs directly in a grid or a parallel") &&
           is("a count", in(), kI32) &&
           match("arguments", op_.body().arguments(), op_.operands()) && level(false);
  }

  const Kernel &kernel_;
};

} // namespace

std::string brokenRule(const Op &op, const Kernel &kernel) {
  return isLowered(op.kind) ? brokenLoweredRule(op) : LanguageRules(op, kernel).broken();
}

} // namespace tkc::ir
