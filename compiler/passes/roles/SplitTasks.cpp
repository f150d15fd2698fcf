// Gives each task its own copy of the item, reduced to its writes and what they need. A buffer that
// one task fills for others becomes a channel. What is left of the item itself is the loader's.
//
//   for n { load; o = q @ s; s += k @ v }   =>   for n { load }
//                                                if task 0 { for n { receive s; o = q @ s } }
//                                                if task 1 { for n { commit s; s += k @ v } }
//
// A task's order changes only within a trip, and a slot is awaited only by a later trip than the
// one that frees it. So, as tiles pass one way, no task can wait for ever.
#include "ir/Fusion.h"
#include "passes/Passes.h"
#include "passes/analysis/Prefetch.h"
#include "passes/layouts/Staging.h"
#include "passes/plan/Pressure.h"
#include "passes/plan/Resources.h"
#include "passes/rewrite/DeadCode.h"
#include "passes/roles/Tasks.h"

#include "llvm/ADT/StringRef.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kDeepestSmall = 4, kDeepestLarge = 2;

/// The task that fills a buffer or a channel, if others read it.
std::optional<int64_t> senderOf(const Op &op) {
  return op.has(Attr::Warps) ? std::optional(op.integers(Attr::Warps).front()) : std::nullopt;
}

/// The op of `kind` in `block` that works on `channel`, or null.
Op *findUser(const Op &channel, OpKind kind, const Block &block) {
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(kind) && use.op->parent() == &block) return use.op;
  return nullptr;
}

/// The first warp of each task that reads a channel.
Ints receiversOf(const Op &channel) {
  Ints warps;
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(Receive)) warps.push_back(enclosingTask(*use.op)->integers(Attr::Warps)[0]);
  llvm::sort(warps);
  return warps;
}

/// Lets `later`'s buffers travel in `channel`'s slots.
void merge(Op &channel, Op &later) {
  for (const OpKind kind : {Release, Commit, Receive, Acquire, Alloc})
    for (const ir::Use use : llvm::to_vector(later.result()->uses())) {
      if (!use.op->is(kind)) continue;
      Op *same = kind == Alloc ? nullptr : findUser(channel, kind, *use.op->parent());
      if (kind == Alloc) {
        use.op->setOperand(0, channel.result());
        continue;
      }
      if (kind == Commit) same->moveAfter(use.op);
      use.op->replaceWith(same->results());
    }
  channel.set(Attr::Most, std::min(channel.integer(Attr::Most), later.integer(Attr::Most)));
  later.erase();
}

class TaskSplitter {
public:
  explicit TaskSplitter(GridContext &grid) : grid_(grid), top_(grid.body().front()) {}

  void run() {
    Block &item = grid_.item();
    formChannels(item);
    const std::vector<Op *> program = item.snapshot();
    for (int64_t task = 0; task < grid_.schedule.tasks; ++task)
      copyTask(llvm::ArrayRef(program).drop_back(), task);
    keepOnly(item, [](const Op &op) { return op.has(Attr::Loader) || enclosingTask(op); });
    for (const std::vector<Op *> &channels : neighbours_) mergeAlike(channels);
    for (Op *channel : ir::collect(grid_.body(), Channel)) { // A slot is free once all are done.
      Ints arrivals(channel->integers(Attr::Arrivals));
      arrivals[1] *= std::ssize(receiversOf(*channel));
      channel->set(Attr::Arrivals, arrivals);
    }
    keepOneBulkStorer();
    shareRegisters();
  }

private:
  void formChannels(const Block &block) {
    neighbours_.emplace_back();
    for (Op *op : block.snapshot()) {
      if (ir::isLoop(*op) || op->is(If)) {
        for (const Block *inner : op->blocks()) formChannels(*inner);
        neighbours_.emplace_back();
      } else if (op->is(Alloc) && senderOf(*op)) {
        const bool small = tileBytes(op->result()->type) <= kSmallTileBytes;
        neighbours_.back().push_back(formChannel(*op, small ? kDeepestSmall : kDeepestLarge));
      }
    }
  }

  Op *formChannel(Op &alloc, int64_t deepest) {
    Value *shared = alloc.result();
    llvm::StringRef name = shared->name;
    name.consume_back("_shared");
    top_.location = alloc.location;
    Op *channel = top_.create(Channel, {}, Type{Type::Kind::Channel});
    channel->set(Attr::Stages, 1)
        .set(Attr::Most, deepest)
        .set(Attr::Arrivals, Ints(2, grid_.schedule.warps))
        .set(Attr::Warps, Ints{*senderOf(alloc)});
    if (!enclosingLoop(alloc)) channel->set(Attr::Items, 1);
    Value *ring = channel->result(), *buffer = top_.value(Alloc, ring, shared->type);
    ring->name = name.str() + "_ring";
    buffer->name = name.str() + "_slots";

    Op *write = llvm::find_if(shared->uses(), [](ir::Use use) { return use.op->is(Write); })->op;
    Builder before(write), after = Builder::after(write);
    Value *empty = before.value(Acquire, ring, Type::scalar(ElementType::I32));
    write->setOperand(0, slot(before, buffer, empty, slotBytes(buffer), buffer->type));
    after.create(Commit, {ring, empty});
    Value *full = after.value(Receive, ring, empty->type);
    empty->name = full->name = name.str() + "_slot";
    // `order` moves it up to just after the last reader.
    Builder(alloc.parent()->back()).create(Release, {ring, full});
    alloc.replaceWith(slot(after, buffer, full, slotBytes(buffer), buffer->type));
    return channel;
  }

  /// Each channel costs waits, so those with the same ends become one.
  void mergeAlike(llvm::ArrayRef<Op *> channels) const {
    llvm::SmallVector<Op *> kept;
    for (Op *channel : channels) {
      const Ints receivers = receiversOf(*channel);
      const auto *alike = llvm::find_if(kept, [&](const Op *other) {
        return senderOf(*other) == senderOf(*channel) && receiversOf(*other) == receivers;
      });
      if (alike != kept.end())
        merge(**alike, *channel);
      else if (!llvm::is_contained(receivers, *senderOf(*channel) * grid_.schedule.warps))
        kept.push_back(channel);
    }
  }

  static bool isWorkOf(const Op &op, int64_t task) {
    if (op.has(Attr::Loader)) return false;
    if (op.is(Store) || op.is(Atomic)) return hinted(op, HintKind::Task) == task;
    const Op *channel = op.is(Acquire) || op.is(Commit) ? op.operand(0)->def()
                        : op.is(Write)                  ? ir::channelOf(op.operand(0))
                                                        : nullptr;
    return channel && senderOf(*channel) == task;
  }

  void copyTask(llvm::ArrayRef<Op *> program, int64_t task) const {
    const int64_t warps = grid_.schedule.warps;
    Builder b(grid_.item().back());
    b.location = grid_.op->location;
    Value *group = b.elementwise(
        FloorDiv, {b.value(WarpIndex, {}, Type::scalar(ElementType::I32)), b.i32(warps)});
    Op *branch = branchOn(b, b.elementwise(Eq, {group, b.i32(task)}));
    branch->set(Attr::Warps, Ints{task * warps, warps});
    Builder inside(branch->body(0).back());
    ir::ValueMap map;
    for (const Op *op : program) inside.clone(*op, map);
    keepOnly(branch->body(0), [&](const Op &op) { return isWorkOf(op, task); });
  }

  /// Stores leave by TMA from one pool of buffers. It goes to a task that stores in a loop.
  void keepOneBulkStorer() const {
    std::vector<Op *> stores = ir::collect(grid_.item());
    llvm::erase_if(stores, [](const Op *op) { return !ir::isAccess(*op) || !op->has(Attr::Bulk); });
    const auto looped = llvm::find_if(stores, [](const Op *op) { return enclosingLoop(*op); });
    for (Op *store : stores)
      if (enclosingTask(*store) != enclosingTask(looped != stores.end() ? **looped : *stores[0]))
        store->unset(Attr::Bulk);
  }

  /// In proportion to what each task needs in source order.
  void shareRegisters() const {
    constexpr int64_t kLeast = 40;
    const std::vector<Op *> tasks = taskBranches(grid_.item());
    const int64_t most = grid_.target->maxRegistersPerThread / kRegisterUnit * kRegisterUnit;
    const ir::Fusion fusion(grid_.item());
    Ints needs, shares(tasks.size(), kLeast);
    for (const Op *task : tasks)
      needs.push_back(Pressure(task->body(0), fusion).peak() + kRegistersBesideTiles);
    for (int64_t left = (grid_.schedule.registers - kLeast) * grid_.schedule.tasks; left > 0;
         left -= kRegisterUnit) {
      std::optional<size_t> poorest;
      for (size_t i = 0; i < tasks.size(); ++i)
        if (shares[i] < most &&
            (!poorest || shares[i] * needs[*poorest] < shares[*poorest] * needs[i]))
          poorest = i;
      if (poorest) shares[*poorest] += kRegisterUnit;
    }
    for (auto [task, share] : llvm::zip(tasks, shares)) task->set(Attr::Registers, share);
    grid_.remark(*grid_.op, "tasks",
                 fmt::format("{} tasks have {} registers, and need about {}", tasks.size(),
                             fmt::join(shares, ", "), fmt::join(needs, ", ")));
  }

  GridContext &grid_;
  Builder top_;
  /// The channels that are filled with no loop or branch between.
  std::vector<std::vector<Op *>> neighbours_;
};

bool isTask(const Op &op) { return op.is(If) && op.has(Attr::Warps); }

} // namespace

std::vector<Op *> taskBranches(const Block &block) {
  std::vector<Op *> branches = ir::collect(block, If);
  llvm::erase_if(branches, [](const Op *op) { return !isTask(*op); });
  return branches;
}

Op *enclosingTask(const Op &op) {
  Op *outer = op.parentOp();
  while (outer && !isTask(*outer)) outer = outer->parentOp();
  return outer;
}

int64_t taskPressure(const GridContext &grid) {
  const ir::Fusion fusion(grid.item());
  int64_t worst = INT32_MIN;
  for (const Op *task : taskBranches(grid.item()))
    worst =
        std::max(worst, Pressure(task->body(0), fusion).peak() - task->integer(Attr::Registers));
  return worst + grid.schedule.registers;
}

void keepTask(Op &role, int64_t task) {
  role.set(Attr::Text, fmt::format("task{}", task));
  for (Op *branch : taskBranches(role.body())) {
    const llvm::ArrayRef<int64_t> warps = branch->integers(Attr::Warps);
    if (warps[0] == task * warps[1]) {
      role.set(Attr::Registers, branch->integer(Attr::Registers));
      for (Block &own = branch->body(0); own.front() != own.back();)
        own.front()->moveBefore(branch);
    }
    branch->erase();
  }
}

void splitTasks(GridContext &grid) {
  if (grid.schedule.tasks > 1) TaskSplitter(grid).run();
}

} // namespace tkc::passes
