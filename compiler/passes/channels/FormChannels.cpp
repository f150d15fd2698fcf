// Turns each prefetched load into a channel, while the program is still sequential.
//
//   %s = load ... : shared            %p = acquire %ch           {loader}
//   %c = mma %q, %s             =>    bulk_load ... into slot %p {loader}
//                                     commit %ch, %p             {loader}
//                                     %r = receive %ch
//                                     %c = mma %q, slot %r
//                                     release %ch, %r
//
// A computed operand of a late product gets a channel too, from the math role to itself. Run in
// this order the program never blocks, so neither do the roles that are later cut from it.
#include "passes/Passes.h"
#include "passes/analysis/Pieces.h"
#include "passes/analysis/Prefetch.h"
#include "passes/channels/ShareRings.h"
#include "passes/channels/SlotFiller.h"
#include "passes/layouts/Staging.h"
#include "passes/memory/SharedMemory.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::passes {
namespace {

using enum OpKind;

void collectReaders(const Value *shared, llvm::SmallVectorImpl<Op *> &readers) {
  for (const ir::Use use : shared->uses()) {
    if (!use.op->is(Write)) readers.push_back(use.op);
    if (use.op->is(Subview) || use.op->is(Slot)) collectReaders(use.op->result(), readers);
  }
}

/// The first and last ops of its own block that read a shared tile.
std::pair<Op *, Op *> readersOf(const Value *shared) {
  llvm::SmallVector<Op *> readers;
  collectReaders(shared, readers);
  llvm::SmallPtrSet<const Op *, 8> left;
  for (Op *reader : readers) left.insert(ancestorIn(*shared->block(), reader));
  Op *first = nullptr, *last = nullptr;
  for (Op *op = shared->def(); !left.empty(); op = op->next())
    if (left.erase(op)) last = op, first = first ? first : op;
  return {first, last};
}

std::pair<Op *, Op *> readersOfAll(const Block &block, llvm::ArrayRef<Op *> loads) {
  llvm::SmallPtrSet<const Op *, 8> ends;
  for (const Op *load : loads) {
    const auto [first, last] = readersOf(load->result());
    ends.insert({first, last});
  }
  Op *first = nullptr, *last = nullptr;
  for (Op &op : block)
    if (ends.contains(&op)) last = &op, first = first ? first : &op;
  return {first, last};
}

bool onlyMultiplies(const Block &block) {
  return ir::isLoop(*block.parent()) && llvm::all_of(block, [](const Op &op) {
           const auto isTile = [](const Value *value) { return value->type.isTile(); };
           return op.is(Mma) || op.is(Yield) ||
                  (op.blocks().empty() && llvm::none_of(op.results(), isTile) &&
                   llvm::none_of(op.operands(), isTile));
         });
}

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
    if (!feedsProduct(load->result()) && tileBytes(load->result()->type) <= kSmallTileBytes &&
        (vectors.empty() || moveUp(load, vectors.back())))
      vectors.push_back(load);
  return vectors;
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

class ChannelFormer {
public:
  explicit ChannelFormer(const GridContext &grid)
      : grid_(grid), filler_(grid), top_(grid.body().front()) {}

  void run() {
    llvm::MapVector<Block *, llvm::SmallVector<Op *>> loads;
    for (Op *load : ir::collect(grid_.body(), Load))
      if (load->result()->type.isShared()) loads[load->parent()].push_back(load);
    for (auto &[block, inBlock] : loads) formInBlock(*block, inBlock);
    for (Op *alloc : ir::collect(grid_.item(), Alloc)) handOverLate(*alloc);
  }

private:
  /// Loads that are first and last read together share a channel.
  void formInBlock(Block &block, llvm::ArrayRef<Op *> loads) {
    int64_t bytes = 0;
    for (const Op *load : loads) bytes += slotBytes(load->result());
    // Where two trips would not fit, as in an unrolled loop, the products take turns at one ring.
    const bool multiplies = onlyMultiplies(block);
    const bool inTurn = multiplies && grid_.schedule.hasLoader() && grid_.schedule.tasks == 1 &&
                        2 * bytes > grid_.target->sharedBytesPerCta &&
                        llvm::count_if(block, [](const Op &op) { return op.is(Mma); }) > 1;
    const bool together = multiplies && !inTurn;
    if (together)
      for (Op *op : block.snapshot())
        if (op->is(Mma) || op->is(Subview)) op->moveBefore(block.back());
    const llvm::SmallVector<Op *> vectors = gatherVectors(loads);
    const bool joins = grid_.schedule.oneRing && !multiplies && ir::isLoop(*block.parent());
    const llvm::SmallVector<Op *> tiles =
        joins ? gatherTiles(loads, vectors) : llvm::SmallVector<Op *>();
    llvm::MapVector<std::tuple<Op *, Op *, int>, llvm::SmallVector<Op *>> groups;
    const auto vectorReaders = readersOfAll(block, vectors),
               tileReaders = readersOfAll(block, tiles);
    for (Op *load : loads) {
      auto [first, last] = readersOf(load->result());
      if (llvm::is_contained(vectors, load)) {
        first = vectorReaders.first;
        last = block.back();
      } else if (llvm::is_contained(tiles, load)) {
        std::tie(first, last) = tileReaders;
      } else if (together) {
        first = &*llvm::find_if(block, [](const Op &op) { return op.is(Mma) || op.is(Subview); });
        last = block.back()->previous();
      }
      groups[{first, last, grid_.schedule.earlyRelease && onlyLeft(load->result())}].push_back(
          load);
    }
    llvm::SmallVector<Op *> channels;
    for (auto [index, group] : llvm::enumerate(groups)) {
      const auto [first, last, early] = group.first;
      Op *channel = channels.emplace_back(formChannel(group.second, first, last, early != 0));
      channel->set(Attr::Most, multiplies                     ? kDeepRing
                               : enclosingLoop(*block.back()) ? kShallowRing
                                                              : 2);
      if (const Op *loop = enclosingLoop(*block.back()))
        if (const ir::Hint *hint = loop->hint(HintKind::Stages)) {
          const int64_t stages = hint->values[std::min(index, hint->values.size() - 1)];
          channel->set(Attr::Most, stages).hints.push_back({hint->kind, {stages}, hint->location});
        }
    }
    if (inTurn) mergeRings(grid_, channels, true);
  }

  Op *newChannel(const Op &about, const std::string &name, int64_t producers, int64_t consumers) {
    top_.location = about.location;
    Op *channel = top_.create(Channel, {}, Type{Type::Kind::Channel});
    channel->set(Attr::Stages, 1).set(Attr::Arrivals, Ints{producers, consumers});
    channel->result()->name = name + "_ring";
    if (!enclosingLoop(about)) channel->set(Attr::Items, 1);
    return channel;
  }

  Value *newBuffer(Op &channel, const Value *shared, const std::string &name) {
    Value *buffer = top_.value(Alloc, channel.result(), shared->type);
    buffer->name = name + "_slots";
    return buffer;
  }

  static Value *slotOf(Builder &b, Value *buffer, Value *index) {
    return slot(b, buffer, index, slotBytes(buffer), buffer->type);
  }

  static Value *take(Builder &b, OpKind kind, const Op &channel, const std::string &name) {
    Value *index = b.value(kind, channel.result(), Type::scalar(ElementType::I32));
    index->name = name + "_slot";
    return index;
  }

  Op *formChannel(llvm::ArrayRef<Op *> loads, Op *firstReader, Op *lastReader, bool early) {
    const Schedule &schedule = grid_.schedule;
    std::string name;
    for (const Op *load : loads.take_front(3))
      name += (name.empty() ? "" : "_") + describe(load->result());
    const bool paired = schedule.pair && feedsProduct(loads.front()->result());
    const bool shared = paired || llvm::any_of(loads, [&](const Op *load) {
                          return filler_.multicastVariable(*load).has_value();
                        });
    Op *channel = newChannel(*loads.front(), name, schedule.fillingWarps(),
                             schedule.warps * (shared ? schedule.cluster : 1));
    channel->set(Attr::Loader, 1);
    if (shared) channel->set(Attr::Multicast, schedule.cluster);
    if (paired) channel->set(Attr::Pair, 1);

    Builder loader = Builder::after(loads.back()), math(firstReader);
    Value *empty = take(loader, Acquire, *channel, name);
    Op *commit = loader.create(Commit, {channel->result(), empty});
    Value *full = take(math, Receive, *channel, name);
    for (Op *load : loads) {
      Value *tile = load->result(), *buffer = newBuffer(*channel, tile, describe(tile));
      if (isScales(grid_, *load)) buffer->def()->set(Attr::Packed, 1);
      Builder b(commit);
      b.location = load->location;
      filler_.fill(b, *load, slotOf(b, buffer, empty), *commit, feedsProduct(tile));
      if (feedsProduct(tile) && commit->has(Attr::Async) && grid_.mma().async)
        full->def()->set(Attr::Async, 1);
      tile->replaceUsesWith(slotOf(math, buffer, full));
    }
    Builder after =
        lastReader->has(ir::kTerminator) ? Builder(lastReader) : Builder::after(lastReader);
    Op *release = after.create(Release, {channel->result(), full});
    release->location = lastReader->location;
    if (early) release->set(Attr::Early, 1);

    for (Op *op = empty->def(); op != commit->next(); op = op->next()) {
      if (!op->has(ir::kPure)) op->set(Attr::Loader, 1);
      for (const Block *block : op->blocks())
        ir::walk(*block, [](Op &inner) {
          if (inner.has(ir::kWrites) || inner.has(ir::kEffect)) inner.set(Attr::Loader, 1);
        });
    }
    for (Op *load : loads) load->erase();
    return channel;
  }

  /// A buffer that only late products read is written in one trip and read in the next.
  void handOverLate(Op &alloc) {
    Value *shared = alloc.result();
    llvm::SmallVector<Op *> readers;
    collectReaders(shared, readers);
    if (readers.empty() || !llvm::all_of(readers, [&](const Op *reader) {
          return reader->has(Attr::Late) && reader->parent() == alloc.parent();
        }))
      return;
    Op *lastWrite = nullptr;
    const auto [firstReader, lastReader] = readersOf(shared);
    for (Op *op = &alloc; op != firstReader; op = op->next())
      if (op->is(Write) && op->operand(0) == shared) lastWrite = op;
    if (lastWrite != alloc.next()) return; // Padded, and so written twice with a barrier between.

    const std::string name = describe(lastWrite->operand(1));
    Op *channel = newChannel(alloc, name, grid_.schedule.warps, grid_.schedule.warps);
    channel->set(Attr::Most, 3);
    Value *buffer = newBuffer(*channel, shared, name);
    Builder writer(lastWrite), reader(firstReader);
    Value *empty = take(writer, Acquire, *channel, name),
          *full = take(reader, Receive, *channel, name);
    lastWrite->setOperand(0, slotOf(writer, buffer, empty));
    Builder::after(lastWrite).create(Commit, {channel->result(), empty});
    Builder::after(lastReader).create(Release, {channel->result(), full});
    alloc.replaceWith(slotOf(reader, buffer, full));
  }

  const GridContext &grid_;
  SlotFiller filler_;
  Builder top_;
};

} // namespace

void formChannels(GridContext &grid) {
  chooseBulkStores(grid);
  ChannelFormer(grid).run();
}

} // namespace tkc::passes
