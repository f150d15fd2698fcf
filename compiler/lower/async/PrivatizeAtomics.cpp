// Lets the updates of an atomic meet within the CTA, so that fewer of them meet in the tensor.
//
// A scatter updates a copy in shared memory of the part that it may reach, if that fits:
//
//   for j { atomic_add(counts[bins(j)], 1) }   =>   copy = 0
//                                                   for j { accumulate(copy, bins(j), 1) }
//                                                   atomic_add(counts[:], copy), where it changed
//
// An atomic that has the same place in every iteration is a running total in registers. Either is
// kept for as many loops as the place stays the same, the loop over items among them.
//
// Needs: items dealt to CTAs, and no access to those tensors but atomics of one kind whose old
// values are not used. Ensures: nothing more.
#include "lower/async/PrivatizeAtomics.h"

#include "analysis/Slice.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "transform/Staging.h"

#include <cmath>

namespace tkc::passes {
namespace {

using enum OpKind;
using enum ElementType;

/// It changes no value, not even the sign of a zero. Casts saturate, so it serves for integers too.
double neutralOf(const Op &atomic) {
  const OpKind combine = ir::combineOf(atomic);
  return combine == Add ? -0.0 : combine == Max ? -INFINITY : INFINITY;
}

/// Computes the place of `atomic` before `loop`, if it is the same in every iteration.
bool fixPlaceBefore(Op &loop, Op &atomic) {
  const std::optional<BackwardSlice> place = invariantSlice(loop, placeOf(atomic), isScalarWork);
  if (!place) return false;
  Builder before(&loop);
  ir::ValueMap map;
  place->cloneFor(before, map);
  for (size_t index = 0; index < atomic.operands().size(); ++index)
    atomic.setOperand(index, ir::lookup(map, atomic.operand(index)));
  return true;
}

void keepInRegisters(Op &atomic) {
  const ElementType element = atomic.operand(0)->type.element;
  for (Op *loop = atomic.parentOp();
       ir::isLoop(*loop) && atomic.parent() == loop->blocks().back() &&
       fixPlaceBefore(*loop, atomic);
       loop = atomic.parentOp()) {
    Access access = Access::of(atomic);
    Builder b(&atomic);
    Value *update = b.cast(access.data, privateType(element));
    Value *neutral = Builder(loop).number(update->type, neutralOf(atomic));
    neutral->name = access.tensor->name + "_own";
    if (access.mask) update = b.elementwise(Select, {access.mask, update, neutral});
    const Carried total = Carried::add(*loop, neutral);
    total.setNext(b.elementwise(ir::combineOf(atomic), {total.argument(), update}));
    atomic.moveAfter(loop);
    access.mask = nullptr;
    access.data = Builder(&atomic).cast(total.result(), element);
    access.applyTo(atomic);
  }
}

/// The copy holds, in row-major order, all of each axis that is gathered and the span of each that
/// is walked.
class SharedCopy {
public:
  SharedCopy(const GridContext &grid, Op &atomic)
      : grid_(grid), atomic_(atomic), scope_(&atomic),
        element_(privateType(atomic.operand(0)->type.element)),
        threads_(grid.schedule.warps * kLanes),
        capacity_(grid.schedule.access(atomic).privateElements) {
    for (Op *outer = atomic.parentOp(); outer != grid.op; outer = outer->parentOp()) {
      if (!ir::isLoop(*outer)) continue;
      if (!fixPlaceBefore(*outer, atomic)) break;
      scope_ = outer;
    }
    access_ = Access::of(atomic);
  }

  void run() {
    Builder after = Builder::after(scope_);
    after.location = atomic_.location;
    measure();
    clear();
    flush(after);
    if (hasKnownSize()) {
      accumulate(Builder(&atomic_));
      return atomic_.erase();
    }
    Builder before(&atomic_);
    const Op *branch = branchOn(before, fits_);
    accumulate(Builder(branch->body(0).back()));
    atomic_.moveBefore(branch->body(1).back());
  }

private:
  static Value *splat(Builder &b, Value *scalar, const Type &like) {
    return b.value(Splat, scalar, like.withElement(scalar->type.element));
  }

  void measure() {
    Builder host = grid_.host();
    Value *tooMany = host.i32(capacity_ + 1);
    elements_ = host.i32(1);
    for (auto [position, axis] : llvm::enumerate(access_.axes)) {
      Value *size = axis.gathers()  ? host.elementwise(Min, {access_.extent(position), tooMany})
                    : axis.dim >= 0 ? host.i32(ir::accessShape(atomic_)[axis.dim])
                                    : nullptr;
      sizes_.push_back(size);
      if (size) elements_ = host.elementwise(Min, {host.wrapping(Mul, {elements_, size}), tooMany});
    }
    fits_ = host.elementwise(Lt, {elements_, tooMany});
    fits_->name = access_.tensor->name + "_fits";
  }

  void clear() {
    constexpr int64_t kRun = 4;
    Builder b(scope_);
    b.location = atomic_.location;
    const Shape shape = {roundUp(capacity_, kRun * threads_)};
    copy_ = allocShared(b, element_, denseLayout(element_, shape), access_.tensor->name);
    const Layout layout = coalesced(shape, 0, kRun, grid_.schedule.warps);
    writeShared(b, copy_,
                b.number(Type::tile(element_, shape).withLayout(layout), neutralOf(atomic_)));
  }

  /// The planner has then seen to it that the part fits.
  bool hasKnownSize() const {
    return llvm::none_of(llvm::zip(access_.axes, access_.tensor->type.shape), [](const auto &each) {
      return std::get<0>(each).gathers() && std::get<1>(each) == Type::kDynamic;
    });
  }

  void accumulate(Builder b) {
    const Type &tile = access_.data->type;
    Value *slot = b.number(tile.withElement(I32), 0);
    Value *inside = access_.mask ? access_.mask : b.number(tile.withElement(Bool), 1);
    for (auto [axis, size] : llvm::zip(access_.axes, sizes_)) {
      if (!size) continue;
      Value *index = axis.gathers() ? axis.index : coordinates(b, tile, axis.dim);
      if (axis.gathers()) {
        const ElementType natural = bitWidth(index->type.element) == 64 ? U64 : U32;
        Value *test =
            b.elementwise(Lt, {b.cast(index, natural), splat(b, b.cast(size, natural), tile)});
        inside = b.elementwise(And, {inside, test});
      }
      slot = b.wrapping(Add, {b.wrapping(Mul, {slot, splat(b, size, tile)}), b.cast(index, I32)});
    }
    b.create(Accumulate, {copy_, slot, b.cast(access_.data, element_), inside})
        ->set(Attr::Combine, std::string(atomic_.text(Attr::Combine)));
  }

  /// Each thread takes one element at a time, so that a warp's atomics fill whole sectors.
  void flush(Builder &after) {
    Builder host = grid_.host();
    Value *rounds = host.elementwise(
        Select, {fits_, host.elementwise(CeilDiv, {elements_, host.i32(threads_)}), host.i32(0)});
    rounds->name = access_.tensor->name + "_rounds";
    const Op *loop = after.forLoop(rounds, {});
    Builder b(loop->body(), after.location);
    Value *round = loop->body().argument(0);
    const SharedLayout part = denseLayout(element_, {threads_});
    const Type type = Type::tile(element_, part.shape)
                          .withLayout(coalesced(part.shape, 0, 1, grid_.schedule.warps));
    Value *totals =
        readShared(b, slot(b, copy_, round, part.bytes(), Type::shared(element_, part)), type);

    Access access = access_;
    Value *rest = b.wrapping(
        Add, {splat(b, b.wrapping(Mul, {round, b.i32(threads_)}), type), coordinates(b, type, 0)});
    const Value *const *outermost = llvm::find_if(sizes_, [](const Value *size) { return size; });
    for (auto [axis, size] : llvm::reverse(llvm::zip(access.axes, sizes_))) {
      if (!size) continue;
      Value *index = rest;
      if (&size != outermost) {
        Value *divisor = splat(b, size, type);
        index = b.elementwise(Mod, {rest, divisor})->def()->set(Attr::Exact, 1).result();
        rest = b.elementwise(FloorDiv, {rest, divisor})->def()->set(Attr::Exact, 1).result();
      }
      axis.index = axis.gathers() ? index : b.wrapping(Add, {splat(b, axis.index, type), index});
      axis.dim = -1;
    }
    // What lies past the part was never updated either.
    const auto bitsOf = [&](Value *tile) {
      return element_ == F32 ? b.value(Bitcast, tile, type.withElement(I32)) : tile;
    };
    access.mask = b.elementwise(Ne, {bitsOf(totals), bitsOf(b.number(type, neutralOf(atomic_)))});
    access.data = b.cast(totals, access.tensor->type.element);
    b.access(Atomic, access)->set(Attr::Combine, std::string(atomic_.text(Attr::Combine)));
    b.yield();
  }

  const GridContext &grid_;
  Op &atomic_;
  Op *scope_; ///< The outermost loop that the copy outlives, or the atomic.
  Access access_;
  ElementType element_;
  int64_t threads_, capacity_;
  Values sizes_; ///< Of the part, along each axis; null where a scalar indexes it.
  Value *elements_ = nullptr, *fits_ = nullptr, *copy_ = nullptr;
};

} // namespace

Values placeOf(const Op &atomic) {
  Values scalars;
  for (Value *operand : atomic.operands())
    if (operand->type.isScalar()) scalars.push_back(operand);
  return scalars;
}

void privatizeAtomics(GridContext &grid) {
  for (Op *atomic : ir::collect(grid.body(), Atomic)) {
    if (grid.schedule.access(*atomic).privateElements == 0) continue;
    if (Access::of(*atomic).gathers())
      SharedCopy(grid, *atomic).run();
    else
      keepInRegisters(*atomic);
  }
}

} // namespace tkc::passes
