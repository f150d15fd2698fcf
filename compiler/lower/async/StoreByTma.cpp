// Sends each store that is marked {tma} through shared memory and TMA. Each warp stages its own
// pieces in two buffers of its own, so no warp waits for another.
//
// A late store is carried to the next item, which sends one piece in each of its first iterations.
//
// Needs: items dealt to CTAs. Ensures: each buffer is waited for before it is written again.
#include "lower/Lowerings.h"
#include "lower/async/LateStore.h"
#include "lower/async/StorePieces.h"
#include "lower/async/TmaAccess.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using enum OpKind;

Pieces piecesOf(const GridContext &grid, const Op &store) {
  const std::optional<Pieces> pieces =
      cutIntoPieces(store.operands().back()->type, grid.contiguousDim(store));
  if (!pieces) internalError("a store is to go by TMA, but its warps do not hold whole boxes");
  return *pieces;
}

class TmaStorer {
public:
  TmaStorer(const GridContext &grid, Op &store, Value *buffers, bool alternates)
      : store_(store), b_(&store), data_(store.operands().back()), buffers_(buffers),
        alternates_(alternates), pieces_(piecesOf(grid, store)),
        tma_(grid, b_, store, pieces_.memory, pieces_.memory.rows()), origin_(tma_.origin()) {
    Value *warp = b_.value(WarpIndex, {}, Type::scalar(ElementType::I32));
    for (const Digit &digit : data_->type.layout->warp()) {
      Value *place = b_.elementwise(Mod, {warp, b_.i32(digit.size)});
      origin_ =
          tma_.shifted(b_, origin_, digit.dim, b_.elementwise(Mul, {place, b_.i32(digit.stride)}));
      warp = b_.elementwise(FloorDiv, {warp, b_.i32(digit.size)});
    }
  }

  void now() { sendAll(b_, data_, origin_); }

  void late(Op &items, Op &loop) {
    Builder before(&items);
    const auto carry = [&](Value *initial, Value *next, const std::string &name) {
      initial->name = name;
      const Carried carried = Carried::add(items, initial);
      carried.setNext(next);
      return carried;
    };
    const std::string name = store_.operand(0)->name;
    const Carried data = carry(before.value(Undefined, {}, data_->type), data_, name + "_finished");
    const Carried owed = carry(before.constant(ElementType::Bool, 0),
                               b_.constant(ElementType::Bool, 1), name + "_owed");
    Values inside, atEnd;
    for (Value *coordinate : origin_) {
      const Carried carried = carry(before.i32(0), coordinate, name + "_at");
      inside.push_back(carried.argument());
      atEnd.push_back(carried.result());
    }

    const auto sendWhere = [&](Builder b, OpKind compare, Value *iteration) {
      b.location = store_.location;
      const auto count = static_cast<double>(pieces_.starts.size());
      b = within(b, b.elementwise(
                        And, {owed.argument(),
                              b.elementwise(Lt, {iteration, b.number(iteration->type, count)})}));
      for (size_t piece = 0; piece < pieces_.starts.size(); ++piece) {
        Builder branch = within(
            b, b.elementwise(compare,
                             {iteration, b.number(iteration->type, static_cast<double>(piece))}));
        send(branch, piece, 1, data.argument(), inside);
      }
    };
    sendWhere(Builder(loop.body().back()), Eq, loop.body().argument(0));
    sendWhere(Builder::after(&loop), Le, iterationsRun(loop)); // What a short loop left.
    Builder after = Builder::after(&items);
    after.location = store_.location;
    after = within(after, owed.result());
    sendAll(after, data.result(), atEnd);
  }

private:
  static Builder within(Builder &b, Value *condition) {
    return Builder(branchOn(b, condition)->body(0).back());
  }

  /// If the buffers hold them all, the pieces share one fence.
  void sendAll(Builder &b, Value *data, const Values &origin) const {
    const size_t count = pieces_.starts.size(), together = count <= Pieces::kBuffers ? count : 1;
    for (size_t first = 0; first < count; first += together) send(b, first, together, data, origin);
  }

  void send(Builder &b, size_t first, size_t count, Value *data, const Values &origin) const {
    b.create(TmaWait)->set(Attr::Pending,
                           count == 1 && (first > 0 || alternates_) ? Pieces::kBuffers - 1 : 0);
    Values buffers;
    for (size_t piece = first; piece < first + count; ++piece) {
      buffers.push_back(subview(
          b, buffers_, static_cast<int64_t>(piece % Pieces::kBuffers) * Pieces::kBufferBytes,
          Type::shared(data->type.element, pieces_.memory)));
      writeShared(
          b, buffers.back(),
          b.create(Piece, data, pieces_.type)->set(Attr::Starts, pieces_.starts[piece]).result());
    }

    for (auto [buffer, start] : llvm::zip(buffers, llvm::drop_begin(pieces_.starts, first))) {
      Values operands = origin;
      for (const int dim : {0, 1}) operands = tma_.shifted(b, operands, dim, b.i32(start[dim]));
      operands.insert(operands.begin(), {tma_.map(), buffer});
      Op *box = b.create(TmaStore, operands);
      if (store_.is(Atomic)) box->set(Attr::Combine, std::string(store_.text(Attr::Combine)));
    }
  }

  Op &store_;
  Builder b_;
  Value *data_, *buffers_;
  bool alternates_; ///< Every store of the grid ends in the second buffer.
  Pieces pieces_;
  TmaAccess tma_;
  Values origin_;
};

std::vector<Op *> stagedStoresIn(const Block &block) {
  std::vector<Op *> stores = ir::collect(block);
  llvm::erase_if(stores, [](const Op *op) { return !ir::isAccess(*op) || !op->has(Attr::Tma); });
  return stores;
}

} // namespace

std::optional<LateStore> findLateStore(const Block &item) {
  const std::vector<Op *> stores = stagedStoresIn(item);
  if (stores.size() != 1 || stores.front()->parent() != &item) return std::nullopt;
  for (Op &op : item) {
    if (&op == stores.front()) break;
    if (op.is(For) && llvm::any_of(op.body().back()->operands(),
                                   [](const Value *next) { return next->definedBy(Mma); }))
      return LateStore{stores.front(), &op};
  }
  return std::nullopt;
}

void storeByTma(GridContext &grid) {
  const std::vector<Op *> stores = stagedStoresIn(grid.body());
  if (stores.empty()) return;
  constexpr int64_t kRowBytes = 128, kWarpBytes = Pieces::kBuffers * Pieces::kBufferBytes;
  Builder top(grid.body().front());
  const Shape bytes = {grid.schedule.warps * kWarpBytes / kRowBytes, kRowBytes};
  Value *pool = allocShared(top, ElementType::U8, SharedLayout::forTile(bytes, 8, 1), "outgoing");
  pool->def()->set(Attr::Outgoing, 1);
  Value *buffers = slot(top, pool, top.value(WarpIndex, {}, Type::scalar(ElementType::I32)),
                        kWarpBytes, pool->type);
  buffers->name = "outgoing";

  const bool alternates = llvm::all_of(stores, [&](const Op *store) {
    return piecesOf(grid, *store).starts.size() % Pieces::kBuffers == 0;
  });
  for (Op *store : stores) {
    TmaStorer storer(grid, *store, buffers, alternates);
    const std::optional<LateStore> late =
        grid.schedule.lateStores ? findLateStore(*store->parent()) : std::nullopt;
    if (late)
      storer.late(*store->parentOp(), *late->loop);
    else
      storer.now();
    store->erase();
  }
  Builder(grid.body().back())
      .create(TmaWait)
      ->set(Attr::Pending, 0); // Shared memory must outlive them.
}

} // namespace tkc::passes
