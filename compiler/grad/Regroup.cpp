// Gives each gradient the order of variables that lets it be summed in registers.
//
//   grid m, n, k {                            grid m, k { for n { da[m, k] += dc[m, n] @ b[n, k] }
//   }
//     da[m, k] += dc[m, n] @ b[n, k]     =>   grid n, k { for m { db[n, k] += dc[m, n].T @ a[m, k]
//     } } db[n, k] += dc[m, n].T @ a[m, k] }
//
// Gradients that want the same order share a grid. One that wants another order rides along, by
// atomics, if it shares a product with them: so attention has `dk` and `dv` in registers and `dq`
// by atomics. Without products, all ride along, since each grid would read the same memory again.
#include "analysis/Liveness.h"
#include "analysis/Slice.h"
#include "grad/Points.h"

namespace tkc::grad {
namespace {

/// Atomics on fewer elements than this cost less than a loop round them would.
constexpr int64_t kFewElements = 32;
/// A sum of up to this many terms, such as the taps of a filter, is not cut into shares.
constexpr double kFewSteps = 64;
/// A grid with more writes is left as it is, since each is tried out on a copy.
constexpr size_t kMostWrites = 48;

/// What one write would like.
struct Wish {
  size_t number;
  /// The variables that would be outside, by name. Empty unless it can lead a grid.
  std::string order;
  bool sums = false;    ///< Some variable would be inside.
  bool divides = false; ///< Its place has a quotient of a variable.
  bool isLoner = false; ///< It shifts a variable, which no other write may then depend on.
  size_t outside = 0;
  int64_t weight = 0;
  llvm::SmallPtrSet<const Op *, 4> products;
};

bool endsInProduct(const Value *value) {
  const Op *op = value->def();
  if (!op || op->is(Matmul)) return op != nullptr;
  return llvm::is_contained({Add, Permute, Reshape}, op->kind) ||
                 (op->is(Mul) && scalarOf(op->operand(1)))
             ? llvm::any_of(op->operands(), endsInProduct)
             : false;
}

/// Whether it is worth a grid of its own to turn its shift round, so that it gathers instead.
bool wantsOwnShift(const Op &write, llvm::ArrayRef<Op *> writes, const Variables &variables) {
  bool byVariable = false, vanishes = true, isStencil = false;
  for (size_t axis = 0; axis < Access::of(write).axes.size(); ++axis) {
    const std::optional<Owner> owner = ownerOf(write, axis, variables);
    if (!owner || owner->divisor) continue;
    byVariable |= !argumentsBehind(owner->shift).empty();
    for (const Op *other : writes) {
      const std::optional<Affine> shift = other->operand(0) == write.operand(0)
                                              ? shiftOf(*other, axis, owner->variable)
                                              : std::nullopt;
      if (!shift || isZero(plus(*shift, owner->shift, -1))) continue;
      isStencil = true;
      vanishes &= vanishesOutside(movedTile(write), owner->variable, true);
    }
  }
  return byVariable || (isStencil && vanishes && !holdsProduct(*write.enclosing(Grid)));
}

Wish wishOf(Op &grid, llvm::ArrayRef<Op *> writes, size_t number, bool deterministic) {
  const Op &write = *writes[number];
  Wish wish{number};
  wish.products = productsBehind(inputsOf(*ancestorIn(itemOf(grid), writes[number])), grid);
  if (!write.is(Atomic) || write.parent() != &itemOf(grid)) return wish;

  auto [trial, kept] = Points::copyOf(grid, number);
  interchange(trial, *kept[0]);
  wish.sums = !trial.inner.empty();
  wish.divides = trial.outer.size() + trial.inner.size() > variablesOf(grid).size();
  wish.outside = trial.outer.size();
  wish.isLoner = wantsOwnShift(write, writes, variablesOf(grid));
  const int64_t elements = movedTile(write)->type.elements();
  // Without products, the loops must be cut into shares, whose number the host has to know.
  const bool isRegular = llvm::all_of(variablesOf(grid), [&](Variable variable) {
    return invariantSlice(grid, variable.count(), [](const Op &op) { return op.has(ir::kPure); })
        .has_value();
  });
  if (holdsProduct(grid) || wish.isLoner ||
      (wish.sums && isRegular && (deterministic || elements >= kFewElements))) {
    wish.order = "by";
    for (const Variable variable : trial.outer) wish.order += " " + variable.name();
    wish.weight = wish.sums ? elements * (endsInProduct(movedTile(write)) ? 4 : 1) : 0;
  }
  trial.discard();
  return wish;
}

bool sharesWork(const Wish &wish, const llvm::SmallPtrSetImpl<const Op *> &products) {
  return wish.products.empty() ||
         llvm::any_of(wish.products, [&](const Op *op) { return products.contains(op); });
}

/// Takes from `wishes` those of the next grid. The first of them leads it, if any can.
std::vector<Wish> takeGroup(std::vector<Wish> &wishes, bool deterministic) {
  const auto isFellow = [](const Wish &lead, const Wish &other) {
    return &lead == &other || (!lead.isLoner && !other.isLoner && lead.order == other.order &&
                               (lead.order.empty() || sharesWork(other, lead.products)));
  };
  const auto weightOf = [&](const Wish &lead) {
    int64_t weight = !lead.order.empty();
    for (const Wish &other : wishes) weight += isFellow(lead, other) ? other.weight : 0;
    return weight;
  };
  const Wish &lead = *llvm::max_element(
      wishes, [&](const Wish &a, const Wish &b) { return weightOf(a) < weightOf(b); });
  std::vector<Wish> group = {lead}, rest;
  llvm::SmallPtrSet<const Op *, 8> products;
  const auto joins = [&](const Wish &other) {
    const bool addsByAtomics = other.sums && other.order != lead.order;
    return isFellow(lead, other) || (sharesWork(other, products) && !lead.isLoner &&
                                     !other.isLoner && !(deterministic && addsByAtomics));
  };
  for (size_t known = SIZE_MAX; std::exchange(known, products.size()) != products.size();)
    for (const Wish &other : wishes)
      if (joins(other)) products.insert_range(other.products);
  for (const Wish &other : wishes)
    if (&other != &lead) (joins(other) ? group : rest).push_back(other);
  wishes = std::move(rest);
  // Looping over the heads of a group costs the others nothing, and spares that one its atomics.
  const auto divided = llvm::find_if(group, [&](const Wish &wish) {
    return wish.divides && !wish.order.empty() && wish.outside == group[0].outside;
  });
  if (divided != group.end() && !group[0].divides && !deterministic) std::swap(group[0], *divided);
  return group;
}

void emitGroup(Op &grid, llvm::ArrayRef<Wish> group, const Budget &budget) {
  auto [points, writes] = Points::copyOf(
      grid, llvm::map_to_vector(group, [](const Wish &wish) { return wish.number; }));
  const bool hasLead = !group[0].order.empty(), multiplies = holdsProduct(*points.grid);
  if (hasLead)
    interchange(points, *writes[0]);
  else
    std::swap(points.outer, points.inner);
  points.rebuild();
  if (!multiplies)
    shrinkTiles(points);
  else if (hasLead)
    retileProducts(points, budget);
  putOwnDimsInRows(points);

  // Riders come with batches of small problems, whose many outer variables give work to every SM.
  const bool hasRiders =
      llvm::any_of(group, [&](const Wish &wish) { return wish.order != group[0].order; });
  double steps = 1;
  for (const Variable variable : points.inner)
    steps *= static_cast<double>(ir::constantInt(variable.count()).value_or(INT32_MAX));
  if (steps > (multiplies ? 1 : kFewSteps) &&
      (!multiplies || (hasRiders ? points.outer.size() < 3 : budget.usesShares)))
    markForShares(*points.inner.front().op);
}

} // namespace

void regroup(ir::Kernel &kernel, const Budget &budget, bool deterministic) {
  for (Op *grid : gridsOf(kernel)) {
    if (!isFreeToReorder(*grid) || writesIn(grid->body()).size() > kMostWrites) continue;
    grid = cutWideDims(*grid);
    const std::vector<Op *> writes = writesIn(grid->body());
    std::vector<Wish> wishes;
    for (size_t number = 0; number < writes.size(); ++number)
      wishes.push_back(wishOf(*grid, writes, number, deterministic));
    while (!wishes.empty()) emitGroup(*grid, takeGroup(wishes, deterministic), budget);
    grid->erase();
  }
}

} // namespace tkc::grad
