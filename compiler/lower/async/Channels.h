// Builds channels and their steps. A channel only names its two ends; `synchronize` derives its
// barriers' counts from those.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The most stages that help a ring: in a loop that multiplies what it loads (more for small
/// tiles), in any other loop, and outside loops, where the second is for the next item.
constexpr int64_t kDeepRing = 8, kShallowRing = 4, kItemRing = 2;

/// The math role, or else all the tasks.
ir::RoleSet mathRoles(const Schedule &schedule);

/// Whether the warps that multiply also fill the rings, by cp.async alone. They then keep in step
/// by the CTA's barrier, and the rings need no mbarriers.
bool runsInStep(const GridContext &grid);

/// Declares channels and their buffers at the top of a grid, in the order in which it is asked.
class ChannelDeclarer {
public:
  explicit ChannelDeclarer(const GridContext &grid);

  /// It has one stage. With no `site`, it gets a new one.
  Op *channel(const std::string &name, Role from, ir::RoleSet to, const Location &location,
              std::optional<Site> site = std::nullopt);
  Value *buffer(Op &channel, const Type &type, const std::string &name);

private:
  Builder top_;
  Site lastSite_ = ir::kGridSite;
};

/// The end of a channel of the issuer's that is the math role, or a task.
Role mathEnd(ChannelOp channel);

/// Lets `borrower` hand over a part of `lender`'s columns of tensor memory, at another time.
void lendColumns(Op &lender, Op &borrower);

/// The name that a channel, or a buffer, was declared with.
std::string stemOf(const Value &value);

/// An acquire or a receive. Gives the slot.
Value *takeSlot(Builder &builder, OpKind kind, const Op &channel);
/// The commit or the release of what `takeSlot` gave.
Op *giveUpSlot(Builder &builder, Value *slot);
/// The part of a channel's buffer that belongs to `slot`.
Value *addressIn(Builder &builder, Value *buffer, Value *slot);
/// `address`, made again from the slots that `slots` gives in place of its own.
Value *readdress(Builder &builder, Value *address, const ir::ValueMap &slots);

/// A channel, with its buffer, through which `relay` can pass an i32.
Value *declareRelay(const GridContext &grid, const std::string &name, Role from, ir::RoleSet to,
                    int64_t stages);
Value *relay(Builder &builder, Value *buffer, Value *number);

} // namespace tkc::passes
