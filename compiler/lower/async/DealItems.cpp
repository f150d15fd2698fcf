// Replaces the `parallel` ops by what one CTA does, and gives the grid its number of CTAs.
//
//   parallel m { parallel n { ... } }   =>   item = cta
//                                            while item < total { m, n = ...; ...; item += ctas }
//
// Every CTA walks the variables that make a grid ragged, and takes its items from each box in turn.
//
// Needs: hoisted ranges. Ensures: no `parallel` is left, and the loops over items have {items}.
#include "analysis/Affine.h"
#include "analysis/Effects.h"
#include "analysis/Occupancy.h"
#include "analysis/Peers.h"
#include "analysis/Ranges.h"
#include "lower/Lowerings.h"
#include "lower/async/Bundles.h"
#include "lower/async/Channels.h"
#include "lower/async/ItemOrder.h"
#include "transform/Hoist.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

Value *named(Value *value, std::string name) {
  if (value->name.empty()) value->name = std::move(name);
  return value;
}

/// Arithmetic on item numbers, which are never negative and never overflow.
Value *exact(Builder &b, OpKind kind, Value *x, Value *y) {
  return b.elementwise(kind, {x, y})->def()->set(Attr::Exact, 1).result();
}

void moveBody(const Block &from, Op *before) {
  while (from.front() != from.back()) from.front()->moveBefore(before);
}

class ItemDealer {
public:
  explicit ItemDealer(GridContext &grid)
      : grid_(grid), schedule_(grid.schedule), variables_(grid.variables()),
        first_(raggedVariables(grid)), known_(countsOnHost(grid)),
        setup_(known_ ? grid.host() : Builder(variables_[first_])),
        bandHeight_(bandHeight(grid, setup_)),
        bandVariable_(bandHeight_ ? schedule_.bandVariable : first_) {}

  void run() {
    countItems();
    Value *bundle = schedule_.persistent ? nullptr : itemsInBundle(grid_, total_);
    const bool counts =
        bundle || (schedule_.persistent && !schedule_.cancels && known_ && isStraightItem(grid_));
    grid_.op->addOperand(bundle ? named(setup_.elementwise(CeilDiv, {total_, bundle}), "ctas")
                                : countCtas());
    Builder b(variables_.front());
    Value *cluster = b.i32(schedule_.cluster);
    Value *item = named(exact(b, FloorDiv, b.value(CtaIndex, {}, cluster->type), cluster), "item");
    stride_ = named(exact(b, FloorDiv, b.value(CtaCount, {}, cluster->type), cluster), "item_step");
    if (counts)
      countOffItems(b, item);
    else if (schedule_.persistent)
      walk(b, 0, {item, named(b.i32(0), "earlier_items")});
    else
      runItem(variables_.front(), item);
    variables_.front()->erase();
  }

private:
  void countItems() {
    Builder &b = setup_;
    Value *total = b.constant(ElementType::I64, 1),
          *tooMany = b.constant(ElementType::I64, kOutside + 1);
    counts_.resize(variables_.size());
    for (size_t v = first_; v < variables_.size(); ++v) {
      Value *count = b.elementwise(Max, {variables_[v]->operand(0), b.i32(0)});
      if (const int64_t together = schedule_.clusterAlong(static_cast<int64_t>(v)); together > 1)
        count = b.elementwise(CeilDiv, {count, b.i32(together)});
      total = b.elementwise(
          Min, {b.elementwise(Mul, {total, b.cast(count, ElementType::I64)}), tooMany});
      counts_[v] = named(b.elementwise(Max, {count, b.i32(1)}),
                         variables_[v]->body().argument(0)->name + "_radix");
    }
    if (known_) {
      Value *limit = b.constant(ElementType::I64, kOutside / schedule_.cluster);
      b.create(Require, b.elementwise(Le, {total, limit}))
          ->set(Attr::Text, fmt::format("a grid may have at most {} work items", kOutside));
    }
    total_ = named(b.cast(total, ElementType::I32), "items");
  }

  Value *countCtas() {
    Builder b = grid_.host();
    if (!schedule_.persistent || schedule_.cancels)
      return b.elementwise(Mul, {total_, b.i32(schedule_.cluster)});
    const int64_t each = !schedule_.multiplies()
                             ? std::max<int64_t>(1, kResidentWarps / schedule_.warps)
                             : schedule_.ctas;
    // It launches even with no items, since the grid beside it relies on its wait.
    if (countsItems(grid_)) return copyingSms(b);
    Value *slots = residentClusters(b, schedule_, each);
    if (awaitsCounts(grid_) && !schedule_.dynamic) slots = withoutCopyingSms(b, slots);
    if (!known_) return b.elementwise(Mul, {slots, b.i32(schedule_.cluster)});
    // Even items take the fewest CTAs that need no more waves, which leaves more power for each.
    Value *waves = b.elementwise(Max, {b.elementwise(CeilDiv, {total_, slots}), b.i32(1)});
    Value *clusters = schedule_.dynamic ? b.elementwise(Min, {total_, slots})
                                        : b.elementwise(CeilDiv, {total_, waves});
    return named(b.elementwise(Mul, {clusters, b.i32(schedule_.cluster)}), "ctas");
  }

  /// A CTA that had to wait for one of those SMs would still have its whole share of items to do.
  Value *withoutCopyingSms(Builder &b, Value *slots) const {
    Value *taken = b.elementwise(Mul, {copyingSms(b), b.i32(schedule_.ctas)});
    taken = b.elementwise(CeilDiv, {taken, b.i32(schedule_.cluster)});
    return b.elementwise(Max, {b.elementwise(Sub, {slots, taken}), b.i32(1)});
  }

  /// Each CTA takes neighbouring items, which may share what is in L1. The loop has a count, so
  /// that `batch-iterations` can unroll it.
  void countOffItems(Builder &b, Value *cta) {
    Builder host = grid_.host();
    Value *ctas = host.elementwise(Max, {grid_.op->operand(0), host.i32(1)});
    Value *each = named(host.elementwise(CeilDiv, {total_, ctas}), "items_each");
    Value *first = named(exact(b, Mul, cta, each), "first_item");
    Op *loop = b.forLoop(b.elementwise(Min, {each, exact(b, Sub, total_, first)}), {});
    loop->set(Attr::Items, 1);
    Builder(loop->body(), b.location).yield();
    Builder body(loop->body().back());
    runItem(loop->body().back(), exact(body, Add, first, loop->body().argument(0)));
  }

  /// `state` is the CTA's next item, and how many the earlier boxes held.
  Values walk(Builder &b, size_t v, const Values &state) {
    if (v == first_) return takeItems(b, state[0], state[1]);
    Op *loop = b.forLoop(variables_[v]->operand(0), state);
    loop->set(Attr::Items, 1);
    Builder(loop->body(), b.location).yield();
    Op *end = loop->body().back();
    Builder body(end);
    bind(body, v, loop->body().argument(0));

    for (Op *op : variables_[v]->body().snapshot())
      if (op != variables_[v + 1] && !op->is(Yield)) op->moveBefore(end);
    end->setOperands(walk(body, v + 1, Values(loop->body().arguments().drop_front())));
    return Values(loop->results());
  }

  Values takeItems(Builder &b, Value *item, Value *earlier) {
    if (!known_) { // The host could not refuse so many items, and their numbers would wrap.
      Value *room = exact(b, Sub, b.i32(kOutside / schedule_.cluster), earlier);
      Op *check = b.create(Assert, b.elementwise(Le, {total_, room}));
      if (schedule_.hasLoader())
        ir::setRole(*check, Role::Loader); // Near MMAs, ptxas would serialise them.
    }
    Value *limit = b.elementwise(Add, {earlier, total_});
    Op *loop = b.whileLoop(item);
    loop->set(Attr::Items, 1);
    if (!known_) setup_ = Builder(loop);
    Builder test(loop->body(0), b.location);
    test.create(Condition, test.elementwise(Lt, {loop->body(0).argument(0), limit}));
    Builder(loop->body(1), b.location).yield();
    Op *end = loop->body(1).back();
    Builder body(end);
    item = loop->body(1).argument(0);
    runItem(end, body.elementwise(Sub, {item, earlier}));
    end->setOperands(schedule_.cancels   ? cancel(body, limit)
                     : schedule_.dynamic ? claim(body)
                                         : exact(body, Add, item, stride_));
    return {loop->result(), limit};
  }

  ir::RoleSet besideLoader() const {
    return schedule_.tensorMemory ? mathRoles(schedule_) | Role::Issuer : mathRoles(schedule_);
  }

  /// The loader cancels a cluster that has not started, and every role learns which. Gives that
  /// one's item, or `none`.
  Value *cancel(Builder &b, Value *none) {
    Value *buffer =
        declareRelay(grid_, "item", Role::Loader, besideLoader() | Role::Loader, kItemRing);
    Op *channel = ir::channelOf(buffer);
    if (schedule_.cluster > 1) channel->set(Attr::Multicast, schedule_.cluster);
    if (schedule_.pair) channel->set(Attr::Pair, 1);
    Op *answer = b.create(Relay, {channel->result(), buffer}, none->type);
    Value *cta = answer->set(Attr::Bytes, ir::slotBytes(buffer)).set(Attr::Cancels, 1).result();
    Value *item = b.elementwise(FloorDiv, {named(cta, "cancelled"), b.i32(schedule_.cluster)});
    return named(b.elementwise(Select, {b.elementwise(Lt, {cta, b.i32(0)}), none, item}),
                 "next_item");
  }

  /// The loader takes the next number from a counter, and passes it on.
  Value *claim(Builder &b) {
    Builder host = grid_.host();
    Value *counter = host.create(Temp, host.i32(1), Type::tensor(ElementType::I32, {1}))
                         ->set(Attr::Bits, 0)
                         .result();
    Value *buffer = declareRelay(grid_, "item", Role::Loader, besideLoader(), kItemRing);
    Op *ticket = b.create(Claim, named(counter, "items_claimed"), stride_->type);
    Value *next = exact(b, Add, ir::setRole(*ticket, Role::Loader).result(), stride_);
    return named(relay(b, buffer, next), "next_item");
  }

  void runItem(Op *before, Value *number) {
    Builder b(before);
    number = b.elementwise(Max, {number, b.i32(0)});
    const auto peel = [&](Value *&rest, Value *count) {
      Value *index = nullptr;
      std::tie(rest, index) = divide(b, rest, count);
      return index;
    };
    Values indices(variables_.size());
    size_t v = variables_.size();
    if (bandVariable_ > first_) {
      while (--v > bandVariable_) indices[v] = peel(number, counts_[v]);
      std::tie(number, indices[v]) = placeInBand(b, number);
    }
    while (--v > first_) indices[v] = peel(number, counts_[v]);
    indices[first_] = number;

    Value *real = nullptr;
    for (v = first_; v < variables_.size(); ++v) {
      Value *index = indices[v], *count = variables_[v]->operand(0);
      if (const int64_t together = schedule_.clusterAlong(static_cast<int64_t>(v)); together > 1) {
        index = exact(b, Add, exact(b, Mul, index, b.i32(together)),
                      rankAlong(b, schedule_, static_cast<int64_t>(v)));
        Value *inside = b.elementwise(Lt, {index, count});
        real = named(real ? b.elementwise(And, {real, inside}) : inside, "real_item");
        index = b.elementwise(Min, {index, exact(b, Sub, count, b.i32(1))});
      }
      bind(b, v, index);
    }
    if (const std::vector<Op *> sums = ir::collect(grid_.body(), SumShares); !sums.empty())
      real = ownsWarp(b, *sums.front());
    if (real) dropWritesUnless(real);
    moveBody(variables_.back()->body(), before);
  }

  Value *ownsWarp(Builder &b, const Op &sum) const {
    const auto place = [&](OpKind kind, Attr count) {
      return exact(b, Mod, b.value(kind, {}, stride_->type), b.i32(sum.integer(count)));
    };
    return named(b.elementwise(Eq, {place(WarpIndex, Attr::Owners), place(CtaIndex, Attr::Shares)}),
                 "owns_warp");
  }

  /// The quotient and remainder. A division takes over a hundred cycles, at the start of every
  /// item, so where the host knows the divisor it passes 2^63 over it, which is exact for 31-bit
  /// numbers.
  std::pair<Value *, Value *> divide(Builder &b, Value *number, Value *divisor) const {
    if (!grid_.onHost(divisor))
      return {exact(b, FloorDiv, number, divisor), exact(b, Mod, number, divisor)};
    using enum ElementType;
    Builder host = grid_.host();
    Value *inverse =
        host.elementwise(CeilDiv, {host.constant(U64, Bits{1} << 63), host.cast(divisor, U64)});
    Value *high = named(host.cast(host.elementwise(Shr, {inverse, host.i32(32)}), U32),
                        divisor->name + "_inverse_high");
    Value *low = named(host.cast(inverse, U32), divisor->name + "_inverse_low");
    Value *wide = b.cast(b.cast(number, U32), U64);
    const auto times = [&](Value *part) { return b.elementwise(Mul, {wide, b.cast(part, U64)}); };
    Value *sum = b.elementwise(Add, {times(high), b.elementwise(Shr, {times(low), b.i32(32)})});
    Value *quotient =
        b.elementwise(Max, {b.cast(b.elementwise(Shr, {sum, b.i32(31)}), I32), b.i32(0)});
    return {quotient, exact(b, Sub, number, exact(b, Mul, quotient, divisor))};
  }

  /// Gives u and v.
  std::pair<Value *, Value *> placeInBand(Builder &b, Value *number) {
    Value *rows = setup_.i32(1), *columns = counts_[bandVariable_];
    for (size_t v = first_; v < bandVariable_; ++v) // It may wrap only if another count is 0.
      rows = setup_.wrapping(Mul, {rows, counts_[v]});
    rows = named(setup_.elementwise(Max, {rows, setup_.i32(1)}), "rows");
    // Equal bands, so that the last is no sliver.
    Value *full =
        named(setup_.elementwise(CeilDiv, {rows, setup_.elementwise(CeilDiv, {rows, bandHeight_})}),
              "band_height");
    Value *size = named(setup_.wrapping(Mul, {full, columns}), "band_items");
    const auto [band, within] =
        divide(b, number, named(setup_.elementwise(Max, {size, setup_.i32(1)}), "band_size"));
    Value *top = named(exact(b, Mul, named(band, "band"), full), "band_top");
    Value *last = named(
        setup_.elementwise(
            Add, {setup_.elementwise(Mod, {setup_.elementwise(Sub, {rows, setup_.i32(1)}), full}),
                  setup_.i32(1)}),
        "last_height");
    Value *isFull = named(b.elementwise(Le, {full, exact(b, Sub, rows, top)}), "full_band");
    const auto inFull = divide(b, named(within, "in_band"), full), inLast = divide(b, within, last);
    Value *column = named(b.elementwise(Select, {isFull, inFull.first, inLast.first}), "column");
    Value *row = named(b.elementwise(Select, {isFull, inFull.second, inLast.second}), "row");
    if (schedule_.snakes)
      column =
          b.elementwise(Select, {b.elementwise(Eq, {exact(b, Mod, band, b.i32(2)), b.i32(0)}),
                                 column, exact(b, Sub, exact(b, Sub, columns, b.i32(1)), column)});
    return {exact(b, Add, top, row), column};
  }

  void bind(Builder &b, size_t v, Value *index) {
    Value *variable = variables_[v]->body().argument(0);
    if (schedule_.descending[v])
      index = exact(b, Sub, exact(b, Sub, variables_[v]->operand(0), b.i32(1)), index);
    index->name = variable->name;
    variable->replaceUsesWith(index);
  }

  /// A repeated item must not read what the real one writes, either.
  void dropWritesUnless(Value *real) const {
    for (Op *op : ir::collect(variables_.back()->body())) {
      if (!touchesWrittenElements(*op)) continue;
      Access access = Access::of(*op);
      ir::AxisIndex &axis = *llvm::find_if(access.axes, [](const ir::AxisIndex &candidate) {
        return !candidate.windowed() && isPlainIndex(candidate);
      });
      Builder b(op);
      axis.index = b.elementwise(Select, {real, axis.index, b.i32(kOutside)});
      access.applyTo(*op);
    }
  }

  GridContext &grid_;
  const Schedule &schedule_;
  llvm::SmallVector<Op *> variables_;
  size_t first_;
  bool known_;
  Builder setup_;
  Value *bandHeight_;
  size_t bandVariable_; ///< If it is the first of the box, there are no bands.
  Values counts_;       ///< At least 1, and in clusters.
  Value *total_ = nullptr, *stride_ = nullptr;
};

} // namespace

void dealItems(GridContext &grid) {
  markExact(grid.body()); // While the variables still show their ranges.
  ItemDealer(grid).run();
}

} // namespace tkc::passes
