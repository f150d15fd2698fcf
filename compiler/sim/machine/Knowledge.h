// What a warp knows to have happened outside its cluster: in other clusters, kernels and GPUs.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <vector>

namespace tkc::sim {

class Clock;
struct Epoch;

/// One cluster of one launch.
struct ClusterId {
  uint32_t gpu = 0;
  /// The launch's place in its GPU's stream, from 1.
  uint32_t operation = 1;
  uint64_t number = 0;

  auto operator<=>(const ClusterId &) const = default;
};

/// Copies share their contents, which never change. Most kernels learn nothing of other clusters,
/// and then it is only a null pointer.
class Knowledge {
public:
  /// That the first `operations` of a GPU's stream have ended.
  static Knowledge ofStream(uint32_t gpu, uint32_t operations);
  /// All that `clock`, of a warp of `cluster`, knows.
  static Knowledge of(ClusterId cluster, const Clock &clock);

  bool empty() const { return !contents; }
  /// With `proxyFenced`, a `fence.proxy.async` must lie on the way too.
  bool covers(ClusterId cluster, Epoch epoch, bool proxyFenced) const;

  void join(const Knowledge &other) {
    if (other.contents && other.contents != contents) merge(other);
  }
  /// Passes all of it through a proxy fence.
  void fence();

private:
  struct Contents {
    /// For each GPU, how many operations have ended.
    std::vector<uint32_t> ended;
    /// Sorted, and none of an operation that has ended.
    std::vector<std::pair<ClusterId, std::shared_ptr<const Clock>>> clusters;

    bool hasEnded(ClusterId cluster) const {
      return cluster.gpu < ended.size() && ended[cluster.gpu] >= cluster.operation;
    }
    bool operator==(const Contents &) const = default;
  };

  void merge(const Knowledge &other);

  std::shared_ptr<const Contents> contents;
};

} // namespace tkc::sim
