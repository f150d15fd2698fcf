// Vector clocks: what a warp or a barrier knows to have happened.
#pragma once

#include "sim/machine/Knowledge.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace tkc::sim {

/// Something whose events are counted: a warp, a warp's `cp.async`s, or an mbarrier's phases.
using Agent = uint32_t;

/// Its one event is the end of the previous kernel.
constexpr Agent previousKernel = 0;

/// A moment of one agent. By default, one that never comes.
struct Epoch {
  Agent agent = 0;
  int32_t time = std::numeric_limits<int32_t>::max();

  bool operator==(const Epoch &) const = default;
};

constexpr Epoch previousKernelEnd{previousKernel, 1};

class Clock {
public:
  /// How much lies on the path from an event to here.
  enum Order : uint8_t {
    /// Any synchronisation.
    Happened,
    /// Also a `fence.proxy.async`, so TMA and wgmma see an ordinary write.
    ProxyFenced,
    /// Likewise, for global memory.
    GlobalProxyFenced,
    /// Also a release at cluster scope, so other blocks see an ordinary write.
    ClusterReleased,
    /// Also a `tcgen05.fence::before_thread_sync` or a commit, in the warp that used tensor memory.
    TensorFenced,
  };

  bool covers(Epoch epoch, Order order = Happened) const {
    const size_t index = size_t{epoch.agent} * orders + order;
    return index < times.size() && times[index] >= epoch.time;
  }

  void learn(Epoch epoch, Order order = Happened) {
    const size_t index = size_t{epoch.agent} * orders + order;
    if (index >= times.size()) times.resize(index - order + orders);
    times[index] = std::max(times[index], epoch.time);
  }

  void join(const Clock &other) {
    const size_t count = other.times.size();
    if (count > times.size()) times.resize(count);
    for (size_t i = 0; i < count; ++i) times[i] = std::max(times[i], other.times[i]);
    outside.join(other.outside);
  }

  /// Whether it knows all that `other` does of the cluster.
  bool includes(const Clock &other) const {
    for (size_t i = 0; i < other.times.size(); ++i)
      if (other.times[i] > (i < times.size() ? times[i] : 0)) return false;
    return true;
  }

  /// Passes everything that has happened through a fence.
  void fence(Order order) {
    for (size_t i = 0; i < times.size(); i += orders) times[i + order] = times[i];
    if (order == GlobalProxyFenced) outside.fence();
  }

  void clear() {
    times.clear();
    outside = {};
  }

  Knowledge outside;

private:
  static constexpr size_t orders = 5;

  std::vector<int32_t> times;
};

} // namespace tkc::sim
