// Cuts a long sum into shares where there are too few items for the SMs, as for a norm's weight.
//
//   grid n {                          grid n, part in range(parts) {
//     for m { sum += ... }      =>      for m in range(part, count, parts) { sum += ... }
//     dw[n] = sum                       dw_parts[part, n] = sum
//   }                                 }
//                                     grid n { dw[n] = the sum of dw_parts[:, n] }
//
// The host picks the number of parts, and a second grid adds them in order, so every run agrees.
#include "grad/Ownership.h"
#include "grad/Passes.h"

namespace tkc::grad {
namespace {

/// A share of products takes at least this many iterations, or its result would cost more than it.
constexpr int64_t kLeastSteps = 8;
/// Shares of this many iterations may fill several waves.
constexpr int64_t kLongShare = 64, kWaves = 4;
/// Without products, an SM needs several items to keep memory busy. Wide sums get fewer, since each
/// part is written and read again.
constexpr int64_t kItemsPerSm = 8, kWideItemsPerSm = 2, kWideSum = 2048;

/// `loop`, and each loop within that does all its work.
Variables nestedLoops(Op &loop) {
  Variables loops = {{&loop}};
  while (true) {
    const Block &body = loops.back().body();
    Op *inner = body.back()->operand(0)->definedBy(For);
    if (!inner || !llvm::equal(inner->results(), body.back()->operands()) ||
        !llvm::equal(inner->operands().drop_front(), body.arguments().drop_front()) ||
        writesIn(inner->body()).size() != writesIn(body).size())
      return loops;
    loops.push_back({inner});
  }
}

/// The grid that adds up the parts.
void addParts(Builder &host, Value *parts, Value *tensor, bool areFew) {
  const int64_t atOnce = areFew ? 4 : 64, width = areFew ? 512 : 32,
                last = tensor->type.shape.back();
  Ints sizes(tensor->type.rank(), 0);
  sizes.back() = last == Type::kDynamic ? width : std::clamp<int64_t>(last, 1, width);
  forEachTile(host, tensor, sizes, [&](Maths &b, const Access &place, const Shape &shape) {
    const Type type = Type::tile(kGradientType, {atOnce, shape[0]});
    Value *zeros = named(b.number(type, 0), "sums");
    Op *loop = b.forLoop(b.apply(TripCount, {0, extentsOf(parts)[0], atOnce}), zeros);
    loop->set(Attr::Variable, "part").set(Attr::Span, atOnce);
    Maths inner(loop->body(), b.location);
    Access from = movedTo(parts, place);
    from.axes.back().dim = 1;
    from.axes.insert(from.axes.begin(), {inner.mul(loop->body().argument(0), atOnce), 0});
    inner.yield(inner.add(loop->body().argument(1), inner.load(from, type.shape)));
    b.store(place, b.reshape(b.reduce(loop->result(), 0, Add), shape));
  });
}

/// The stores of the sums, by tensor.
llvm::MapVector<Value *, std::vector<Op *>> storesAfterLoop(const Block &item) {
  llvm::MapVector<Value *, std::vector<Op *>> stores;
  for (Op &op : item)
    if (op.is(Store)) stores[op.operand(0)].push_back(&op);
  return stores;
}

class Sharer {
public:
  explicit Sharer(Op &loop)
      : loop_(loop), grid_(*loop.enclosing(Grid)), host_(&grid_), multiplies_(holdsProduct(loop)) {}

  void run(bool deterministic) {
    llvm::MapVector<Value *, bool> isCovered;
    for (const auto &[tensor, stores] : storesAfterLoop(itemOf(grid_))) {
      // The second grid writes the whole tensor, so nothing else may have written it yet.
      isCovered[tensor] = coverTensor(stores);
      if (tensor->type.rank() == kMostAxes ||
          (isCovered[tensor] ? writesOf(tensor)[0] != stores[0] : writesOf(tensor) != stores))
        return;
    }
    const bool addsByAtomics =
        llvm::any_of(itemOf(grid_), [](const Op &op) { return op.is(Atomic); });
    if (loop_.results().empty() || (deterministic && addsByAtomics) || !countParts()) return;

    GridBuilder nest(host_);
    ValueMap map;
    for (const Variable variable : variablesOf(grid_)) nest.addLike(Parallel, variable, map);
    Value *part = nest.add(Parallel, parts_, "part");
    copyShare(nest.b, part, map);
    copyOps(nest.b, itemOf(grid_), map);
    grid_.erase();
    for (const auto &[tensor, stores] : storesAfterLoop(nest.b.block()))
      storeInParts(stores, part, isCovered[tensor]);
  }

private:
  bool countParts() {
    loops_ = nestedLoops(loop_);
    Value *items = host_.i32(1);
    steps_ = items;
    for (const Variable variable : variablesOf(grid_)) {
      Value *count = onHost(host_, variable.count());
      if (!count) return false;
      items = host_.mul(items, count);
    }
    for (const Variable variable : loops_) {
      Value *count = onHost(host_, variable.count());
      if (!count) break;
      steps_ = host_.mul(steps_, counts_.emplace_back(count));
    }
    if (counts_.empty()) return false;
    loops_.truncate(counts_.size());
    const bool isWide = loop_.result()->type.elements() >= kWideSum;
    Value *wanted = host_.mul(host_.value(SmCount, {}, items->type), multiplies_ ? 1
                                                                     : isWide    ? kWideItemsPerSm
                                                                                 : kItemsPerSm);
    const bool hasShortSteps = multiplies_ && !containsOp(loops_.back().body(), For);
    const auto partsFor = [&](Value *wanted, int64_t leastSteps) {
      return host_.min(host_.apply(FloorDiv, {wanted, host_.max(items, 1)}),
                       host_.apply(FloorDiv, {steps_, hasShortSteps ? leastSteps : 1}));
    };
    parts_ = host_.max(partsFor(wanted, kLeastSteps), 1);
    if (hasShortSteps) {
      // If one wave would leave a fifth of the SMs idle, a long sum is cut for several.
      Value *isShort = host_.apply(
          Lt, {host_.mul(host_.min(items, wanted), host_.mul(parts_, 5)), host_.mul(wanted, 4)});
      Value *more = partsFor(host_.mul(wanted, kWaves), kLongShare);
      parts_ = host_.where(isShort, host_.max(more, parts_), parts_);
    }
    named(parts_, "parts");
    return true;
  }

  /// One loop over this part's share of all the nested loops' iterations.
  void copyShare(Maths &b, Value *part, ValueMap &map) {
    Values initial;
    for (Value *zeros : loop_.operands().drop_front())
      initial.push_back(recompute(b, zeros, grid_, map));
    Op *share = b.forLoop(b.apply(TripCount, {part, steps_, parts_}), initial);
    share->set(Attr::Variable, "step");
    ValueMap own = map;
    Maths inner(share->body(), loop_.location);
    decodePoint(inner, named(inner.add(part, inner.mul(share->body().argument(0), parts_)), "step"),
                loops_, counts_, own);
    const Block &body = loops_.back().body();
    for (auto [from, to] : llvm::drop_begin(llvm::zip(body.arguments(), share->body().arguments())))
      (own[from] = to)->name = from->name;
    copyOps(inner, body, own);
    inner.clone(*body.back(), own);
    for (auto [from, to] : llvm::zip(loop_.results(), share->results()))
      (map[from] = to)->name = from->name;
  }

  void storeInParts(llvm::ArrayRef<Op *> stores, Value *part, bool covers) const {
    Value *tensor = stores[0]->operand(0);
    Op *grid = stores[0]->enclosing(Grid);
    Maths before(grid), after = Builder::after(grid);
    // Products, and sums for each of many rows, often need no shares. They then go straight to the
    // tensor.
    Value *isShared = multiplies_ || tensor->type.rank() > 1
                          ? named(before.apply(Gt, {parts_, 1}), "is_shared")
                          : nullptr;
    Values extents = {isShared ? before.where(isShared, parts_, 0) : parts_};
    llvm::append_range(extents, extentsOf(tensor));
    Value *parts = before.temp(tensor->name + "_parts", kGradientType, extents,
                               covers ? std::nullopt : std::optional<Bits>(0));
    for (Op *store : stores) {
      Access place = Access::of(*store);
      Value *sum = place.data;
      if (sum->type.element != kGradientType)
        sum = sum->def()->operand(0); // From before its rounding.
      Maths b(store);
      if (isShared) {
        const Op *branch = branchOn(b, isShared);
        Maths(branch->body(1).back()).store(place, sum);
        b = Builder(branch->body(0).back());
      }
      place.axes.insert(place.axes.begin(), {part});
      b.store(movedTo(parts, place), sum);
      store->erase();
    }
    if (isShared) after = Builder(branchOn(after, isShared)->body().back());
    addParts(after, parts, tensor, multiplies_);
  }

  Op &loop_, &grid_;
  Maths host_;
  bool multiplies_;
  Variables loops_;
  Values counts_;
  Value *steps_ = nullptr, *parts_ = nullptr;
};

} // namespace

void markForShares(Op &loop) { loop.set(Attr::Partial, 1); }

Op *loopForShares(const Op &grid) {
  for (Op &op : itemOf(grid))
    if (op.has(Attr::Partial)) return &op;
  return nullptr;
}

void cutIntoShares(ir::Kernel &kernel, bool deterministic) {
  for (const Op *grid : gridsOf(kernel)) {
    Op *loop = loopForShares(*grid);
    if (!loop) continue;
    loop->unset(Attr::Partial);
    Sharer(*loop).run(deterministic);
  }
}

} // namespace tkc::grad
