// Gives each task its own copy of the item, reduced to its writes and what they need. A buffer that
// one task fills for others becomes a channel. What is left of the item itself is the loader's,
// and the issuer's.
//
//   for n { load; o = q @ s; s += k @ v }   =>   for n { load }
//                                                task 0 { for n { receive s; o = q @ s } }
//                                                task 1 { for n { commit s; s += k @ v } }
//
// A task's order changes only within an iteration, and a slot is awaited only by a later iteration
// than the one that frees it. So, as tiles pass one way, no task can wait for ever.
//
// Needs: tasks assigned, and channels for the loads. Ensures: each channel goes to just the tasks
// that read it, and each task has its share of the registers.
#include "analysis/Liveness.h"
#include "analysis/RegisterPressure.h"
#include "ir/Fusion.h"
#include "lower/Lowerings.h"
#include "lower/async/Channels.h"
#include "lower/place/Tasks.h"
#include "targets/Registers.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

using enum OpKind;

constexpr int64_t kDeepestSmall = 4, kDeepestLarge = 2;

/// The op of `kind` in `block` that works on `channel`, or null.
Op *findUser(const Op &channel, OpKind kind, const Block &block) {
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(kind) && use.op->parent() == &block) return use.op;
  return nullptr;
}

ir::RoleSet receiversOf(const Op &channel) {
  ir::RoleSet roles;
  for (const ir::Use use : channel.result()->uses())
    if (use.op->is(Receive)) roles = roles | ir::roleOf(*use.op);
  return roles;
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
  channel.set(Attr::MaxStages,
              std::min(channel.integer(Attr::MaxStages), later.integer(Attr::MaxStages)));
  later.erase();
}

class TaskLinker {
public:
  explicit TaskLinker(const GridContext &grid) : grid_(grid), declarer_(grid) {}

  std::vector<std::vector<Op *>> run() {
    formChannels(grid_.item());
    return std::move(neighbours_);
  }

private:
  void formChannels(const Block &block) {
    neighbours_.emplace_back();
    for (Op *op : block.snapshot()) {
      if (ir::isLoop(*op) || op->is(If)) {
        for (const Block *inner : op->blocks()) formChannels(*inner);
        neighbours_.emplace_back();
      } else if (op->is(Alloc) && op->has(Attr::From) && !op->has(Attr::ForIssuer)) {
        const bool small = tileBytes(op->result()->type) <= kSmallTileBytes;
        neighbours_.back().push_back(formChannel(*op, small ? kDeepestSmall : kDeepestLarge));
      }
    }
  }

  Op *formChannel(Op &alloc, int64_t deepest) {
    Value *shared = alloc.result();
    const std::string name = stemOf(*shared);
    const Role sender = ir::RoleSet(alloc.integer(Attr::From)).members().front();
    Op *channel = declarer_.channel(name, sender, mathRoles(grid_.schedule), alloc.location);
    channel->set(Attr::MaxStages, deepest);
    if (!enclosingLoop(alloc)) channel->set(Attr::PerItem, 1);
    Value *buffer = declarer_.buffer(*channel, shared->type, name);

    Op *write = userOf(shared, Write);
    Builder before(write), after = Builder::after(write), end(alloc.parent()->back());
    Value *empty = takeSlot(before, Acquire, *channel);
    write->setOperand(0, addressIn(before, buffer, empty));
    giveUpSlot(after, empty);
    Value *full = takeSlot(after, Receive, *channel);
    giveUpSlot(end, full); // `order` moves it up to just after the last reader.
    alloc.replaceWith(addressIn(after, buffer, full));
    return channel;
  }

  const GridContext &grid_;
  ChannelDeclarer declarer_;
  std::vector<std::vector<Op *>> neighbours_;
};

class TaskSplitter {
public:
  explicit TaskSplitter(GridContext &grid) : grid_(grid) {}

  void run() {
    Block &item = grid_.item();
    // With tensor memory `hand-over` has linked them, and a merged channel could block the issuer.
    const std::vector<std::vector<Op *>> neighbours = linkTasks(grid_);
    for (Op *alloc : ir::collect(item, Alloc))
      if (alloc->has(Attr::ForIssuer) && alloc != item.front()) alloc->moveBefore(item.front());
    const std::vector<Op *> program = item.snapshot();
    for (int64_t task = 0; task < grid_.schedule.tasks; ++task)
      copyTask(llvm::ArrayRef(program).drop_back(), task);
    keepOnly(item, [](const Op &op) {
      return ir::isMarked(op, Role::Loader) || ir::isMarked(op, Role::Issuer) ||
             op.is(AwaitCount) || op.is(Task) || op.enclosing(Task);
    });
    for (const std::vector<Op *> &channels : neighbours) mergeAlike(channels);
    for (Op *channel : ir::collect(grid_.body(), Channel))
      channel->set(Attr::To, receiversOf(*channel).bits);
    shareRegisters();
  }

private:
  /// Each channel costs waits, so those with the same ends become one.
  void mergeAlike(llvm::ArrayRef<Op *> channels) const {
    llvm::SmallVector<Op *> kept;
    for (Op *channel : channels) {
      const Role sender = ChannelOp{*channel}.producer();
      const ir::RoleSet receivers = receiversOf(*channel);
      const auto *alike = llvm::find_if(kept, [&](const Op *other) {
        return ChannelOp{*other}.producer() == sender && receiversOf(*other) == receivers;
      });
      if (alike != kept.end())
        merge(**alike, *channel);
      else if (!receivers.contains(sender))
        kept.push_back(channel);
    }
  }

  static bool isWorkOf(const Op &op, Role task) {
    if (op.is(Store) || op.is(Atomic)) return ir::isMarked(op, task);
    if (op.is(Write) && ir::allocOf(op.operand(0))->has(Attr::ForIssuer)) return true;
    if (op.is(TmemWrite)) return ChannelOp{*ir::channelOf(op.operand(0))}.hasEnd(task);
    if ((op.is(Receive) || op.is(Release)) && ChannelOp::of(op).producer() == Role::Issuer)
      return ChannelOp::of(op).hasEnd(task);
    const Op *channel = op.is(Acquire) || op.is(Commit) ? op.operand(0)->def()
                        : op.is(Write)                  ? ir::channelOf(op.operand(0))
                                                        : nullptr;
    return channel && ChannelOp{*channel}.producer() == task;
  }

  void copyTask(llvm::ArrayRef<Op *> program, int64_t task) const {
    const int64_t warps = grid_.schedule.warps;
    Builder b(grid_.item().back());
    b.location = grid_.op->location;
    Op *copy = b.create(Task);
    const Role role = ir::taskRole(task);
    ir::WarpRange{task * warps, warps, warps}.applyTo(ir::setRole(*copy, role));
    Builder inside(copy->body(), b.location);
    ir::ValueMap map;
    // Only the task that sends an operand writes to the issuer's buffer. Others that read the same
    // tile make it for themselves.
    for (const Op *op : program) {
      if (!op->has(Attr::ForIssuer))
        inside.clone(*op, map);
      else if (op->integer(Attr::From) != ir::RoleSet(role).bits)
        inside.clone(*op, map)->attrs.clear();
    }
    inside.yield();
    keepOnly(copy->body(), [&](const Op &op) { return isWorkOf(op, role); });
  }

  /// In proportion to what each task needs in source order.
  void shareRegisters() const {
    constexpr int64_t kLeast = 40;
    const std::vector<Op *> tasks = tasksIn(grid_.item());
    const int64_t most = grid_.target->maxRegistersPerThread / kRegisterUnit * kRegisterUnit;
    const ir::Fusion fusion(grid_.item());
    Ints needs, shares(tasks.size(), kLeast);
    for (const Op *task : tasks)
      needs.push_back(RegisterPressure(task->body(), fusion).peak() + kRegistersBesideTiles);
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
};

} // namespace

std::vector<std::vector<Op *>> linkTasks(const GridContext &grid) { return TaskLinker(grid).run(); }

int64_t taskPressure(const GridContext &grid) {
  const ir::Fusion fusion(grid.item());
  int64_t worst = INT32_MIN;
  for (const Op *task : tasksIn(grid.item()))
    worst = std::max(worst, RegisterPressure(task->body(), fusion).peak() -
                                task->integer(Attr::Registers));
  return worst + grid.schedule.registers;
}

void splitTasks(GridContext &grid) {
  if (grid.schedule.tasks > 1) TaskSplitter(grid).run();
}

} // namespace tkc::passes
