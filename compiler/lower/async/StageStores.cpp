// Sends each store that is marked {tma} or {staged} through shared memory. Each warp stages its own
// pieces in two buffers of its own, so no warp waits for another. TMA takes a piece on, or else the
// warp reads it back with neighbouring elements in neighbouring lanes, which suits any alignment.
//
// A late store, which is by TMA, is carried to the next item, which sends one piece in each of its
// first iterations.
//
// Needs: items dealt to CTAs. Ensures: each buffer is waited for before it is written again.
#include "analysis/Effects.h"
#include "layout/Algebra.h"
#include "lower/Lowerings.h"
#include "lower/async/LateStore.h"
#include "lower/async/StorePieces.h"
#include "lower/async/TmaAccess.h"
#include "transform/Staging.h"

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kWarpBytes = Pieces::kBuffers * Pieces::kBufferBytes;

Pieces piecesOf(const GridContext &grid, const Op &store) {
  const std::optional<Pieces> pieces = cutIntoPieces(grid, store);
  if (!pieces)
    internalError("a store is to leave in pieces, but its warps do not hold whole boxes");
  return *pieces;
}

/// What may be left running when a warp comes to fill a buffer.
enum class InFlight : uint8_t {
  Nothing,     ///< The grid has no TMA stores.
  OtherBuffer, ///< Every store is by TMA, and ends in the second buffer.
  Either,
};

class PieceStorer {
public:
  PieceStorer(const GridContext &grid, Op &store, Value *buffers, InFlight inFlight)
      : store_(store), b_(&store), access_(Access::of(store)), data_(access_.data),
        buffers_(buffers), inFlight_(inFlight), pieces_(piecesOf(grid, store)) {
    if (store.has(Attr::Tma)) {
      origin_ = tma_.emplace(grid, b_, store, pieces_.memory, pieces_.memory.rows()).origin();
    } else {
      origin_.assign(store.operands().begin() + 1, store.operands().end() - 1);
    }
    for (auto [dim, start] : llvm::enumerate(startOfWarp(b_)))
      origin_ = shifted(b_, origin_, static_cast<int>(dim), start);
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

  /// Where this warp's share of the tile begins.
  Values startOfWarp(Builder &b) const {
    Values start(data_->type.rank(), b.i32(0));
    Value *warp = b.value(WarpIndex, {}, Type::scalar(ElementType::I32));
    for (const Digit &digit : data_->type.layout->warp()) {
      Value *place = b.elementwise(Mod, {warp, b.i32(digit.size)});
      start[digit.dim] =
          b.elementwise(Add, {start[digit.dim], b.elementwise(Mul, {place, b.i32(digit.stride)})});
      warp = b.elementwise(FloorDiv, {warp, b.i32(digit.size)});
    }
    return start;
  }

  /// Moves the piece at `start` outside the tensor, in the warps for which it is only padding.
  void dropPadding(Builder &b, const Ints &start, Values &place) const {
    const Type &tile = data_->type;
    for (int dim = 0; dim < tile.rank(); ++dim) {
      if (tile.layout->covered(dim) == tile.shape[dim] || endsAtEdge(store_, dim)) continue;
      Value *real = b.elementwise(Lt, {startOfWarp(b)[dim], b.i32(tile.shape[dim] - start[dim])});
      Value *&index = place[tma_ ? 0 : positionOf(dim)];
      index = b.elementwise(Select, {real, index, b.i32(kOutside)});
    }
  }

  /// Of the index along `dim`, among the axes' indices and windows.
  size_t positionOf(int dim) const {
    size_t position = 0;
    for (const ir::AxisIndex &axis : llvm::ArrayRef(access_.axes).take_front(access_.axisOf(dim)))
      position += axis.windowed() ? 4 : 1;
    return position;
  }

  /// `origin` is the coordinates for TMA, or else each axis's index and window.
  Values shifted(Builder &b, Values origin, int dim, Value *distance) const {
    if (tma_) return tma_->shifted(b, origin, dim, distance);
    if (access_.axisOf(dim) < 0) return origin;
    Value *&index = origin[positionOf(dim)];
    index = b.wrapping(Add, {index, distance});
    return origin;
  }

  int64_t packedBytes() const {
    constexpr int64_t kSwizzlePeriod = 1024;
    return roundUp(pieces_.memory.bytes(), kSwizzlePeriod);
  }

  /// If the buffers hold them all, the pieces share one fence.
  void sendAll(Builder &b, Value *data, const Values &origin) const {
    const size_t count = pieces_.starts.size();
    const size_t together = static_cast<int64_t>(count) * packedBytes() <= kWarpBytes ? count : 1;
    for (size_t first = 0; first < count; first += together) send(b, first, together, data, origin);
  }

  void send(Builder &b, size_t first, size_t count, Value *data, const Values &origin) const {
    const bool otherIsSending =
        tma_ && count == 1 && (first > 0 || inFlight_ == InFlight::OtherBuffer);
    if (inFlight_ != InFlight::Nothing)
      b.create(TmaWait)->set(Attr::Pending, otherIsSending ? Pieces::kBuffers - 1 : 0);
    const int64_t stride = count > Pieces::kBuffers ? packedBytes() : Pieces::kBufferBytes;
    Values buffers;
    for (size_t piece = first; piece < first + count; ++piece) {
      buffers.push_back(subview(b, buffers_, static_cast<int64_t>(piece) * stride % kWarpBytes,
                                Type::shared(data->type.element, pieces_.memory)));
      writeShared(
          b, buffers.back(),
          b.create(Piece, data, pieces_.type)->set(Attr::Starts, pieces_.starts[piece]).result());
    }

    for (auto [buffer, start] : llvm::zip(buffers, llvm::drop_begin(pieces_.starts, first))) {
      Values operands = origin;
      for (auto [dim, distance] : llvm::enumerate(start))
        operands = shifted(b, operands, static_cast<int>(dim), b.i32(distance));
      dropPadding(b, start, operands);
      tma_ ? sendByTma(b, buffer, operands) : sendByLanes(b, buffer, operands);
    }
  }

  void sendByTma(Builder &b, Value *buffer, Values operands) const {
    operands.insert(operands.begin(), {tma_->map(), buffer});
    Op *box = b.create(TmaStore, operands);
    if (store_.is(Atomic)) box->set(Attr::Combine, std::string(store_.text(Attr::Combine)));
  }

  void sendByLanes(Builder &b, Value *buffer, Values operands) const {
    const Layout layout = coalesced(pieces_.type.shape, pieces_.memory.inner, 1, 1);
    operands.insert(operands.begin(), access_.tensor);
    operands.push_back(readShared(b, buffer, pieces_.type.withLayout(layout)));
    b.create(store_.kind, operands)->attrs = store_.attrs;
  }

  Op &store_;
  Builder b_;
  Access access_;
  Value *data_, *buffers_;
  InFlight inFlight_;
  Pieces pieces_;
  std::optional<TmaAccess> tma_;
  Values origin_;
};

std::vector<Op *> stagedStoresIn(const Block &block) {
  std::vector<Op *> stores = ir::collect(block);
  llvm::erase_if(stores, [](const Op *op) { return !ir::isAccess(*op) || !leavesInPieces(*op); });
  return stores;
}

} // namespace

std::optional<LateStore> findLateStore(const Block &item) {
  const std::vector<Op *> stores = stagedStoresIn(item);
  // The addresses of a staged store would spill beside a second tile.
  if (stores.size() != 1 || stores.front()->parent() != &item || !stores.front()->has(Attr::Tma))
    return std::nullopt;
  for (Op &op : item) {
    if (&op == stores.front()) break;
    if (op.is(For) && llvm::any_of(op.body().back()->operands(),
                                   [](const Value *next) { return next->definedBy(Mma); }))
      return LateStore{stores.front(), &op};
  }
  return std::nullopt;
}

void stageStores(GridContext &grid) {
  const std::vector<Op *> stores = stagedStoresIn(grid.body());
  if (stores.empty()) return;
  constexpr int64_t kRowBytes = 128;
  Builder top(grid.body().front());
  const Shape bytes = {grid.schedule.warps * kWarpBytes / kRowBytes, kRowBytes};
  Value *pool = allocShared(top, ElementType::U8, SharedLayout::forTile(bytes, 8, 1), "outgoing");
  pool->def()->set(Attr::Outgoing, 1);
  Value *buffers = slot(top, pool, top.value(WarpIndex, {}, Type::scalar(ElementType::I32)),
                        kWarpBytes, pool->type);
  buffers->name = "outgoing";

  const auto byTma = [](const Op *store) { return store->has(Attr::Tma); };
  const bool alternates = llvm::all_of(stores, [&](const Op *store) {
    return byTma(store) && piecesOf(grid, *store).starts.size() % Pieces::kBuffers == 0;
  });
  const InFlight inFlight = alternates                    ? InFlight::OtherBuffer
                            : llvm::any_of(stores, byTma) ? InFlight::Either
                                                          : InFlight::Nothing;
  for (Op *store : stores) {
    PieceStorer storer(grid, *store, buffers, inFlight);
    const std::optional<LateStore> late =
        grid.schedule.lateStores ? findLateStore(*store->parent()) : std::nullopt;
    if (late)
      storer.late(*store->parentOp(), *late->loop);
    else
      storer.now();
    store->erase();
  }
  // Shared memory must outlive them.
  if (inFlight != InFlight::Nothing)
    Builder(grid.body().back()).create(TmaWait)->set(Attr::Pending, 0);
}

} // namespace tkc::passes
