// Finds races between the accesses of a grid's roles, with vector clocks.
//
// A role counts its own events. Its clock says, for each role, up to which event it knows that all
// of that role's warps are done. That includes itself: one warp learns of the others only through
// a barrier. A second clock says which writes a proxy fence has shown to TMA and the MMAs.
#pragma once

#include "ir/verify/Trace.h"

#include <array>
#include <deque>

namespace tkc::ir {

/// What a role knows, or what an mbarrier passes on.
struct Knowledge {
  using Clock = std::array<int64_t, kRoles>;
  Clock done{}, fenced{};

  void learn(const Knowledge &other);
};

/// The asynchronous work that a wait on the role's own queue ends.
enum class Queue : uint8_t { Mmas, Copies, TmaStores };

class Hazards {
public:
  /// Each of these gives what is wrong, or null.
  const char *touch(const Actor &actor, const Op &op, const Footprint &footprint, bool writes,
                    std::optional<Queue> queue);
  const char *touchTensor(const Actor &actor, const Event &event);
  /// Different items never touch the same elements of a tensor.
  void startItem(const Actor &actor);

  void barrier(const Actor &actor, bool acrossWarps);
  void fence(const Actor &actor);
  /// What the role's arrival at an mbarrier tells those who wait for it.
  Knowledge arrive(const Actor &actor);
  void learn(const Actor &actor, const Knowledge &knowledge) { of(actor).known.learn(knowledge); }

  /// The work that was started since the last group forms the next.
  void closeGroup(const Actor &actor, Queue queue) { ++of(actor).closed[static_cast<int>(queue)]; }
  /// Ends all but the newest `pending` groups.
  void wait(const Actor &actor, Queue queue, int64_t pending);
  int64_t endedGroups(const Actor &actor, Queue queue) {
    return of(actor).ended[static_cast<int>(queue)];
  }
  /// An op of the role whose work has not been waited for: on one slot, or anywhere.
  const Op *running(const Actor &actor, const Op *channel = nullptr, int64_t slot = kNoSlot) const;

private:
  struct RoleState {
    int64_t now = 1, lastFence = 0;
    Knowledge known;
    int64_t doneInWarp = 0, fencedInWarp = 0; ///< As `known`, of each warp's own lanes.
    std::array<int64_t, 3> closed{}, ended{};
  };
  struct Use {
    const Op *op;
    Role role;
    Footprint footprint;
    int64_t time;
    bool writes;
    std::optional<Queue> queue; ///< While it is in flight.
    int64_t group;
  };
  struct TensorUse {
    const Event *event;
    Role role;
    int64_t time;
  };

  RoleState &of(const Actor &actor) { return roles_[static_cast<int>(actor.role)]; }
  const char *conflict(const Actor &actor, const Use &earlier, const Use &later);

  std::array<RoleState, kRoles> roles_;
  std::vector<Use> uses_;
  std::deque<TensorUse> tensorUses_;
};

} // namespace tkc::ir
