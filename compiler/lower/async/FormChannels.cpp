// Turns each load that runs ahead into a channel, while the program is still sequential.
//
//   %s = load ... : shared            %p = acquire %ch          {role = loader}
//   %c = mma %q, %s             =>    tma_load ... into slot %p {role = loader}
//                                     commit %ch, %p            {role = loader}
//                                     %r = receive %ch
//                                     %c = mma %q, slot %r
//                                     release %ch, %r
//
// A buffer that is written in one iteration and read in the next gets a channel too, from the math
// role to itself. Run in this order the program never blocks, so neither do the roles that are
// later cut from it.
//
// Needs: placed tiles. Ensures: no load gives shared memory, and stores that leave in pieces are
// marked.
#include "analysis/TensorCores.h"
#include "analysis/Tma.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/async/Partials.h"
#include "lower/async/ShareRings.h"
#include "lower/async/SlotFiller.h"
#include "lower/async/StorePieces.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::passes {
namespace {

using enum OpKind;

void collectReaders(const Value *shared, llvm::SmallVectorImpl<Op *> &readers) {
  for (const ir::Use use : shared->uses()) {
    if (!use.op->is(Write)) readers.push_back(use.op);
    if (use.op->is(Subview) || use.op->is(Slot)) collectReaders(use.op->result(), readers);
  }
}

/// The first and last ops of `block` that read what any of `makers` gives.
std::pair<Op *, Op *> readersOf(const Block &block, llvm::ArrayRef<Op *> makers) {
  llvm::SmallVector<Op *> readers;
  for (const Op *maker : makers) collectReaders(maker->result(), readers);
  return extentIn(block, readers);
}

/// Whether it is only ever the left operand of an MMA.
bool onlyLeft(const Value *shared) {
  return llvm::all_of(shared->uses(),
                      [](ir::Use use) { return use.op->is(Mma) && use.index == 0; });
}

/// Moves `op` up to just after `anchor`, with the scalar arithmetic that it needs, if that is all
/// it needs.
bool moveUp(Op *op, Op *anchor) {
  llvm::SmallVector<Op *> moved = {op};
  llvm::SmallPtrSet<const Value *, 8> needed(llvm::from_range, op->operands());
  for (Op *between = op->previous(); between != anchor; between = between->previous()) {
    if (llvm::none_of(between->results(),
                      [&](const Value *value) { return needed.contains(value); }))
      continue;
    if (!between->has(ir::kElementwise) && !between->is(Const)) return false;
    needed.insert_range(between->operands());
    moved.push_back(between);
  }
  for (Op *next : moved) next->moveAfter(anchor);
  return true;
}

/// Brings a block's small loads together, to share a channel: each costs registers and waits. They
/// are held to the end of the block, which lets the assembler read each part just in time.
llvm::SmallVector<Op *> gatherVectors(llvm::ArrayRef<Op *> loads) {
  llvm::SmallVector<Op *> vectors;
  for (Op *load : loads)
    if (!feedsMma(load->result()) && tileBytes(load->result()->type) <= kSmallTileBytes &&
        (vectors.empty() || moveUp(load, vectors.back())))
      vectors.push_back(load);
  return vectors;
}

void delayToFirstUse(Op &read) {
  const auto users = llvm::map_to_vector(read.result()->uses(), [](ir::Use use) { return use.op; });
  if (!users.empty()) read.moveBefore(extentIn(*read.parent(), users).first);
}

/// Finds a tile that is held all the while that `vectors` are read, and brings them up to it if it
/// is earlier. Sharing its ring saves them a wait and a release.
Op *joinCarrier(const Block &block, llvm::ArrayRef<Op *> loads, llvm::ArrayRef<Op *> vectors) {
  if (vectors.empty()) return nullptr;
  for (const Op *vector : vectors)
    for (const ir::Use use : vector->result()->uses())
      if (use.op->is(Read) && use.op->parent() == &block) delayToFirstUse(*use.op);
  const auto [first, last] = readersOf(block, vectors);
  bool isEarlier = true;
  for (Op *load : loads) {
    isEarlier &= load != vectors.front();
    const auto [from, to] = readersOf(block, load);
    if (llvm::is_contained(vectors, load) ||
        extentIn(block, {from, first, last, to}) != std::pair(from, to))
      continue;
    Op *anchor = load;
    const auto follows = [&](Op *vector) { return moveUp(vector, std::exchange(anchor, vector)); };
    return !isEarlier || llvm::all_of(vectors, follows) ? load : nullptr;
  }
  return nullptr;
}

/// Brings all the other loads together. Gives none if one cannot come.
llvm::SmallVector<Op *> gatherTiles(llvm::ArrayRef<Op *> loads, llvm::ArrayRef<Op *> vectors) {
  llvm::SmallVector<Op *> tiles;
  for (Op *load : loads) {
    if (llvm::is_contained(vectors, load)) continue;
    if (!tiles.empty() && !moveUp(load, tiles.back())) return {};
    tiles.push_back(load);
  }
  return tiles;
}

/// A loop may exit on a reduction across warps. Its last steps then run late, with the loop's late
/// MMA: each group of warps has an iteration in which to send its part, and none waits for another.
void deferExit(Op &loop) {
  if (llvm::none_of(loop.body(), [](const Op &op) { return op.has(Attr::Late); })) return;
  llvm::SmallPtrSet<const Op *, 16> onlyForExit;
  for (Op &op : llvm::reverse(loop.body())) {
    const bool servesExit =
        op.results().size() == 1 && llvm::all_of(op.result()->uses(), [&](ir::Use use) {
          return onlyForExit.contains(use.op) || (use.op == loop.body().back() && use.index == 0);
        });
    if (servesExit && op.has(ir::kPure)) onlyForExit.insert(&op);
    if (servesExit && op.is(Read) && op.has(Attr::Partial)) op.set(Attr::Late, 1);
  }
}

/// Whether no work of the warps comes before the MMAs, which then take little time for each byte.
/// A load that does not run ahead is such work, and needs the L1 that deep rings would take.
bool multipliesLoadsAsTheyAre(const Block &block, llvm::ArrayRef<Op *> runAhead) {
  const std::vector<Op *> mmas = ir::collect(block, Mma);
  return !mmas.empty() && llvm::all_of(mmas, [&](const Op *mma) {
    return llvm::all_of(mma->operands().take_front(2), [&](const Value *operand) {
      while (operand->definedBy(Subview)) operand = operand->def()->operand(0);
      const Op *load = operand->definedBy(Load);
      return load ? !isWithin(*load, block) || llvm::is_contained(runAhead, load)
                  : operand->definedBy(Slot) != nullptr;
    });
  });
}

/// Small tiles need more stages to keep as many bytes on their way.
int64_t depthToStream(llvm::ArrayRef<Op *> loads) {
  constexpr int64_t kBytesOnTheirWay = 192 << 10;
  int64_t bytes = 1;
  for (const Op *load : loads) bytes += tileBytes(load->result()->type);
  return std::clamp(kBytesOnTheirWay / bytes, kDeepRing, 2 * kDeepRing);
}

class ChannelFormer {
public:
  explicit ChannelFormer(const GridContext &grid)
      : grid_(grid), schedule_(grid.schedule), filler_(grid), declarer_(grid) {}

  void run() {
    llvm::MapVector<Block *, llvm::SmallVector<Op *>> loads;
    for (Op *load : ir::collect(grid_.body(), Load))
      if (load->result()->type.isShared()) loads[load->parent()].push_back(load);
    for (auto &[block, inBlock] : loads) formInBlock(*block, inBlock);
    for (Op *loop : ir::collect(grid_.item(), For))
      if (loop->has(Attr::Exits)) deferExit(*loop);
    for (Op *alloc : ir::collect(grid_.item(), Alloc)) handToNextIteration(*alloc);
  }

private:
  /// From where to where in their block a channel's slots are held.
  struct Hold {
    Op *first, *last;
    bool leftOnly; ///< They are free once the MMAs have read their left operands.
    bool constant; ///< They can be filled before the previous kernel ends.

    auto operator<=>(const Hold &) const = default;
  };
  using Groups = llvm::MapVector<Hold, llvm::SmallVector<Op *>, std::map<Hold, unsigned>>;

  /// In a long unrolled loop, the MMAs take turns at one ring: if the block only multiplies and two
  /// runs of it would not fit, or if one would not.
  bool takesTurns(const Block &block, llvm::ArrayRef<Op *> loads, bool multiplies) const {
    int64_t bytes = 0;
    for (const Op *load : loads) bytes += ir::slotBytes(load->result());
    return schedule_.hasLoader() && schedule_.tasks == 1 &&
           (multiplies ? 2 : 1) * bytes > grid_.target->sharedBytesPerCta &&
           llvm::count_if(block, [](const Op &op) { return op.is(Mma); }) > 1;
  }

  /// Each channel costs a wait, so loads that are held over the same ops share one. With
  /// `together`, the block's MMAs all go to its end, and so all their loads are.
  Groups groupLoads(Block &block, llvm::ArrayRef<Op *> loads, bool together, bool oneRing) const {
    const auto multiplies = [](const Op &op) { return op.is(Mma) || op.is(Subview); };
    if (together)
      for (Op *op : block.snapshot())
        if (multiplies(*op)) op->moveBefore(block.back());
    const llvm::SmallVector<Op *> vectors = gatherVectors(loads),
                                  tiles = oneRing ? gatherTiles(loads, vectors)
                                                  : llvm::SmallVector<Op *>();
    const bool hasOneConsumer =
        schedule_.hasLoader() && !schedule_.tensorMemory && schedule_.tasks == 1;
    Op *carrier = hasOneConsumer && !together && tiles.empty() && enclosingLoop(*block.back())
                      ? joinCarrier(block, loads, vectors)
                      : nullptr;
    const auto vectorReaders = readersOf(block, vectors), tileReaders = readersOf(block, tiles);
    Groups groups;
    for (Op *load : loads) {
      std::pair<Op *, Op *> held;
      if (llvm::is_contained(vectors, load))
        held = carrier ? readersOf(block, carrier) : std::pair(vectorReaders.first, block.back());
      else if (llvm::is_contained(tiles, load))
        held = tileReaders;
      else if (together)
        held = {&*llvm::find_if(block, multiplies), block.back()->previous()};
      else
        held = readersOf(block, load);
      const bool leftOnly = schedule_.earlyRelease && onlyLeft(load->result()),
                 constant = grid_.target->hasEarlyLaunch && schedule_.hasLoader() &&
                            load->operand(0)->def()->has(Attr::Constant);
      groups[{held.first, held.second, leftOnly, constant}].push_back(load);
    }
    return groups;
  }

  void formInBlock(Block &block, llvm::ArrayRef<Op *> loads) {
    const bool multiplies = onlyMultiplies(block), inTurn = takesTurns(block, loads, multiplies);
    const Op *loop = enclosingLoop(*block.back());
    const Groups groups = groupLoads(block, loads, multiplies && !inTurn,
                                     schedule_.oneRing && !multiplies && loop == block.parent());
    const Ints pinned = loop ? schedule_.loop(*loop).pinnedStages : Ints();
    const int64_t deepest = multiplies || (loop && multipliesLoadsAsTheyAre(block, loads))
                                ? depthToStream(loads)
                            : loop || inTurn ? kShallowRing
                                             : kItemRing;
    llvm::SmallVector<Op *> channels;
    for (const auto &[hold, group] : groups) {
      Op *channel = formChannel(group, hold);
      channel->set(Attr::MaxStages, deepest);
      if (inTurn) channel->unset(Attr::PerItem);
      if (!pinned.empty())
        channel->set(Attr::MaxStages, pinned[std::min(channels.size(), pinned.size() - 1)])
            .set(Attr::PinnedBy, ir::siteOf(*loop));
      channels.push_back(channel);
    }
    if (inTurn) mergeRings(grid_, channels, true);
  }

  Op *declareLoadChannel(llvm::ArrayRef<Op *> loads) {
    constexpr size_t kMostInName = 3;
    std::string name;
    for (const Op *load : loads.take_front(kMostInName))
      name += (name.empty() ? "" : "_") + describe(load->result());
    const Op &first = *loads.front();
    Op *channel =
        declarer_.channel(name, Role::Loader, Role::Math, first.location, ir::siteOf(first));
    if (!enclosingLoop(first)) channel->set(Attr::PerItem, 1);
    const bool paired = schedule_.pair && feedsMma(first.result());
    if (paired) channel->set(Attr::Pair, 1);
    if (paired || llvm::any_of(loads, [&](const Op *load) {
          return filler_.multicastVariable(*load).has_value();
        }))
      channel->set(Attr::Multicast, schedule_.cluster);
    return channel;
  }

  Op *formChannel(llvm::ArrayRef<Op *> loads, const Hold &hold) {
    Op *channel = declareLoadChannel(loads);
    Builder loader = Builder::after(extentIn(*hold.first->parent(), loads).second),
            math(hold.first);
    Value *empty = takeSlot(loader, Acquire, *channel);
    Op *commit = giveUpSlot(loader, empty);
    Value *full = takeSlot(math, Receive, *channel);
    for (Op *load : loads) {
      Value *tile = load->result(),
            *buffer = declarer_.buffer(*channel, tile->type, describe(tile));
      if (isScales(grid_, *load)) buffer->def()->set(Attr::Packed, 1);
      Builder b(commit);
      b.location = load->location;
      filler_.fill(b, *load, addressIn(b, buffer, empty));
      tile->replaceUsesWith(addressIn(math, buffer, full));
    }
    Builder after =
        hold.last->has(ir::kTerminator) ? Builder(hold.last) : Builder::after(hold.last);
    Op *release = giveUpSlot(after, full);
    if (hold.leftOnly) release->set(Attr::LeftOnly, 1);

    const auto giveToLoader = [](Op &op) {
      if (!op.has(ir::kPure) && !op.has(ir::kTerminator)) ir::setRole(op, Role::Loader);
    };
    for (Op *op = empty->def(); op != commit->next(); op = op->next()) ir::walk(*op, giveToLoader);
    for (Op *load : loads) load->erase();
    return channel;
  }

  /// A buffer that only late ops read is written in one iteration and read in the next.
  void handToNextIteration(Op &alloc) {
    constexpr int64_t kMostStages = 3; // One being read, one being written, and one of slack.
    Value *shared = alloc.result();
    llvm::SmallVector<Op *> readers;
    collectReaders(shared, readers);
    if (readers.empty() || !llvm::all_of(readers, [&](const Op *reader) {
          return reader->has(Attr::Late) && reader->parent() == alloc.parent();
        }))
      return;
    Op *lastWrite = nullptr;
    const auto [firstReader, lastReader] = extentIn(*alloc.parent(), readers);
    for (Op *op = &alloc; op != firstReader; op = op->next())
      if (op->is(Write) && op->operand(0) == shared) lastWrite = op;
    if (lastWrite != alloc.next()) return; // Padded, and so written twice with a barrier between.

    const std::string name = describe(lastWrite->operand(1));
    Op *channel = declarer_.channel(name, Role::Math, Role::Math, alloc.location);
    channel->set(Attr::MaxStages, kMostStages);
    Value *buffer = declarer_.buffer(*channel, shared->type, name);
    Builder writer(lastWrite), reader(firstReader);
    Value *empty = takeSlot(writer, Acquire, *channel);
    lastWrite->setOperand(0, addressIn(writer, buffer, empty));
    Builder written = Builder::after(lastWrite), read = Builder::after(lastReader);
    giveUpSlot(written, empty);
    Value *full = takeSlot(reader, Receive, *channel);
    giveUpSlot(read, full);
    alloc.replaceWith(addressIn(reader, buffer, full));
  }

  const GridContext &grid_;
  const Schedule &schedule_;
  SlotFiller filler_;
  ChannelDeclarer declarer_;
};

} // namespace

void formChannels(GridContext &grid) {
  markPiecewiseStores(grid);
  if (grid.schedule.multiplies())
    ChannelFormer(grid).run();
  else
    batchPartials(grid);
}

} // namespace tkc::passes
