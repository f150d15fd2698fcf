#include "interp/Shadow.h"

namespace tkc::interp {

Touch touchOf(const ir::Op &access) {
  if (access.is(ir::OpKind::Load)) return Touch::Read;
  if (access.is(ir::OpKind::Store)) return Touch::Exclusive;
  const std::string_view combine = access.text(ir::Attr::Combine);
  return combine == "add"   ? Touch::AtomicAdd
         : combine == "min" ? Touch::AtomicMin
                            : Touch::AtomicMax;
}

llvm::Expected<Shadow> Shadow::create(const TensorGeometry &geometry, bool startsWritten) {
  Shadow shadow;
  if (llvm::Error error =
          HostTensor::allocate(ElementType::U32, geometry.shape).moveInto(shadow.cells_))
    return error;
  shadow.unwritten_ = startsWritten ? 0 : geometry.elements();
  return shadow;
}

void Shadow::beginGrid(bool willWrite) {
  firstNumber_ += events_.size();
  events_.clear();
  recording_ = willWrite;
}

const Event *Shadow::eventOf(uint32_t cell) const {
  const uint32_t number = cell & ~kWritten;
  return number < firstNumber_ ? nullptr : &events_[number - firstNumber_];
}

uint32_t Shadow::numberOf(const Event &event) {
  // An item's loops repeat a few accesses, so its last few events are worth a look.
  constexpr size_t kRecent = 16;
  for (size_t i = events_.size(); i > 0 && i + kRecent > events_.size(); --i) {
    const Event &known = events_[i - 1];
    if (known.item != event.item) break;
    if (known.op == event.op && known.alsoOp == event.alsoOp) return firstNumber_ + i - 1;
  }
  events_.push_back(event);
  return firstNumber_ + events_.size() - 1;
}

std::optional<uint32_t> Shadow::advance(uint32_t cell, const ir::Op &op, int64_t item) {
  const Touch touch = touchOf(op);
  const bool stores = touch == Touch::Exclusive;
  if (!stores && unwritten_ > 0 && !(cell & kWritten)) return std::nullopt;
  if (!recording_) return cell;

  const Event *event = eventOf(cell);
  const uint32_t written = stores ? kWritten : cell & kWritten;
  if (!event) return written | numberOf({item, &op});
  const bool shares = !stores && !event->alsoOp && touchOf(*event->op) == touch;
  if (event->item != item) return shares ? std::optional(cell) : std::nullopt;
  if (stores) return written | numberOf({item, &op});
  if (shares || event->alsoOp || touchOf(*event->op) == Touch::Exclusive) return cell;
  return written | numberOf({item, event->op, &op});
}

std::optional<Shadow::Conflict> Shadow::record(const ir::Op &op, int64_t item,
                                               const Footprint &footprint) {
  if (!recording_ && unwritten_ == 0) return std::nullopt;
  std::optional<Conflict> conflict;
  // Neighbours mostly have the same history, so one step is worked out for many.
  uint32_t before = ~uint32_t{0}, after = 0;
  int64_t newlyWritten = 0;
  footprint.all([&, cells = cells()](int64_t position, int64_t offset) {
    if (cells[offset] != before) {
      before = cells[offset];
      const std::optional<uint32_t> next = advance(before, op, item);
      if (!next) {
        const Event *event = eventOf(before);
        conflict = {position, offset, event ? std::optional(*event) : std::nullopt};
        return false;
      }
      after = *next;
    }
    cells[offset] = after;
    newlyWritten += (after & ~before) >> 31;
    return true;
  });
  if (unwritten_ > 0) unwritten_ -= newlyWritten;
  return conflict;
}

int64_t Shadow::firstUnwritten() const {
  int64_t offset = 0;
  while (cells()[offset] & kWritten) ++offset;
  return offset;
}

} // namespace tkc::interp
