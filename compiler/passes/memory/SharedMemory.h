// Where each buffer and barrier of a grid lies in shared memory, and how deep each ring is.
//
// Channels keep their memory throughout, since the loader runs ahead. Other buffers share memory
// when their lives do not overlap. What is left over goes to deeper rings. Only where the warps run
// in step, on one item, do the buffers that come after every ring lie over the rings.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

/// The most stages of a ring: in a loop that only multiplies, and in any other.
constexpr int64_t kDeepRing = 8, kShallowRing = 4;

/// Whether the warps that multiply also fill the rings, by cp.async alone, and so keep in step.
bool runsInStep(const GridContext &grid);
/// Shows every thread all but the newest `pending` groups of copies.
void awaitCopies(const GridContext &grid, Builder &builder, int64_t pending);

class SharedMemoryPlan {
public:
  explicit SharedMemoryPlan(const GridContext &grid);

  int64_t bytes() const { return bytes_; }
  int64_t limit() const { return limit_; }
  bool fits() const { return bytes_ <= limit_; }
  /// Of an alloc, or of a channel's barriers.
  int64_t offset(const Op &op) const { return offsets_.at(&op); }
  int64_t stages(const Op &channel) const { return stages_.at(&channel); }
  /// Of the word that tells every warp where its tensor memory starts.
  int64_t noteOffset() const { return bytes_ - noteBytes_; }
  /// What one more stage would take.
  int64_t stageBytes(const Op &channel) const;

  /// In the order of the ops.
  struct Life {
    int64_t first = INT64_MAX, last = -1;
  };
  using Lives = std::vector<std::pair<const Op *, Life>>;

private:
  int64_t placeScratch(Lives lives, int64_t base);
  void placeRings();
  void deepen(const Op &channel, int64_t stages);
  void deepenRings(const GridContext &grid, int64_t deepest);

  std::vector<Op *> channels_, slots_;
  llvm::DenseMap<const Op *, int64_t> offsets_, stages_;
  int64_t scratchBytes_ = 0, lateBytes_ = 0, ringsEnd_ = 0, bytes_ = 0, limit_, noteBytes_;
};

} // namespace tkc::passes
