// What has happened to each element of a writable tensor, in four bytes an element.
//
// Work items run one after another. So while there is no race, an element has been touched in this
// grid either by one item, in any ways, or by several in one way that they may share. One event, by
// the first of those items, then stands for all of them.
#pragma once

#include "interp/Footprint.h"

namespace tkc::interp {

/// Work items may share an element if they all touch it in the same way, other than `Exclusive`.
enum class Touch : uint8_t { Read, AtomicAdd, AtomicMin, AtomicMax, Exclusive };

Touch touchOf(const ir::Op &access);

/// One work item's touches of some elements.
struct Event {
  int64_t item;
  const ir::Op *op;
  /// An access of another kind than `op`, if the item made one too.
  const ir::Op *alsoOp = nullptr;
};

class Shadow {
public:
  /// `geometry` is dense. Fails if memory runs out.
  static llvm::Expected<Shadow> create(const TensorGeometry &geometry, bool startsWritten);

  /// Forgets all touches. If the grid will not write the tensor, none are recorded.
  void beginGrid(bool willWrite);

  struct Conflict {
    int64_t position, offset;
    /// What another item did to the element. With none, it is read before it is written.
    std::optional<Event> earlier;
  };
  /// Records an access by `item`. Items are numbered in the order they run.
  std::optional<Conflict> record(const ir::Op &op, int64_t item, const Footprint &footprint);

  int64_t unwritten() const { return unwritten_; }
  /// The offset of the first such element.
  int64_t firstUnwritten() const;

private:
  /// A cell holds this flag and the number of its event.
  static constexpr uint32_t kWritten = uint32_t{1} << 31;

  /// The cell after the access; nothing if that is a conflict.
  std::optional<uint32_t> advance(uint32_t cell, const ir::Op &op, int64_t item);
  const Event *eventOf(uint32_t cell) const;
  uint32_t numberOf(const Event &event);
  uint32_t *cells() const { return reinterpret_cast<uint32_t *>(cells_.data()); }

  HostTensor cells_;
  int64_t unwritten_ = 0;
  bool recording_ = false;
  std::vector<Event> events_; ///< Of this grid.
  uint32_t firstNumber_ = 1;  ///< Of `events_`; lower numbers are of earlier grids.
};

} // namespace tkc::interp
