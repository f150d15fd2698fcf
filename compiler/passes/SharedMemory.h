// Where each buffer and barrier of a grid lies in shared memory, and how deep each ring is.
//
// Channels keep their memory throughout, since the loader runs ahead. Other buffers share memory
// when their lives do not overlap. What is left over goes to deeper rings.
#pragma once

#include "passes/GridContext.h"

namespace tkc::passes {

class SharedMemoryPlan {
public:
  explicit SharedMemoryPlan(const GridContext &grid);

  int64_t bytes() const { return bytes_; }
  int64_t limit() const { return limit_; }
  bool fits() const { return bytes_ <= limit_; }
  /// Of an alloc, or of a channel's barriers.
  int64_t offset(const Op &op) const { return offsets_.at(&op); }
  int64_t stages(const Op &channel) const { return stages_.at(&channel); }
  /// What one more stage would take.
  int64_t stageBytes(const Op &channel) const;

private:
  void placeScratch(const Block &body);
  void placeRings();
  void deepen(const Op &channel, int64_t stages);

  std::vector<Op *> channels_, slots_;
  llvm::DenseMap<const Op *, int64_t> offsets_, stages_;
  int64_t scratchBytes_ = 0, bytes_ = 0, limit_;
};

} // namespace tkc::passes
