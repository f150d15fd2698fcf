// Where each buffer and barrier of a grid lies in shared memory, given the depth of each ring.
//
// From the lowest address come the scratch buffers, the rings, and then the rings' barriers. A ring
// keeps its memory throughout, since the loader runs ahead. Scratch buffers share memory when their
// lives do not overlap. Only where the warps run in step, on one item, does a buffer that is first
// used after every ring lie over the rings.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

class SharedMemoryPlan {
public:
  /// Each ring is as deep as the schedule says, and at least as the program needs.
  explicit SharedMemoryPlan(const GridContext &grid);

  llvm::ArrayRef<Op *> channels() const { return channels_; }
  void setStages(const Op &channel, int64_t stages);
  /// Whether one more stage would fit.
  bool hasRoomToDeepen(const Op &channel) const {
    return ringsEnd_ + stageBytes(channel) <= limit();
  }
  /// Lets the CTA take the target's oversized shared memory, or not.
  void setOversized(bool oversized) { oversized_ = oversized; }

  int64_t bytes() const { return bytes_; }
  int64_t limit() const { return oversized_ ? oversizedLimit_ : usualLimit_; }
  int64_t usualLimit() const { return usualLimit_; }
  bool fits() const { return bytes_ <= limit(); }
  /// Of an alloc, or of a channel's barriers.
  int64_t offset(const Op &op) const { return offsets_.at(&op); }
  int64_t stages(const Op &channel) const { return stages_.at(&channel); }
  /// Of the word that tells every warp where its tensor memory starts.
  int64_t noteOffset() const { return bytes_ - noteBytes_; }
  /// What one more stage would take.
  int64_t stageBytes(const Op &channel) const;

  /// From the first op that uses a buffer to the last, by their places in the text.
  struct Life {
    int64_t first = INT64_MAX, last = -1;
  };
  using Lives = std::vector<std::pair<const Op *, Life>>;

private:
  int64_t placeScratch(Lives lives, int64_t base);
  void placeRings();
  std::vector<Op *> channels_, slots_;
  llvm::DenseMap<const Op *, int64_t> offsets_, stages_;
  /// The ends of the scratch buffers below the rings, of those that lie over them, and of the
  /// rings.
  int64_t scratchBytes_ = 0, lateBytes_ = 0, ringsEnd_ = 0;
  int64_t bytes_ = 0, usualLimit_, oversizedLimit_, noteBytes_;
  bool oversized_;
};

/// Its name, type and size, for a message.
std::string describeBuffer(const Op &alloc);

} // namespace tkc::passes
