#include "sim/machine/TensorMemory.h"

#include "sim/machine/Cluster.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

using Use = TensorMemory::Use;

const char *nounFor(Use::Kind kind) {
  constexpr const char *nouns[] = {"tcgen05.ld",     "MMA's read",  "tcgen05.st",
                                   "tcgen05.cp",     "MMA's write", "MMA's accumulation",
                                   "tcgen05.dealloc"};
  return nouns[kind];
}

const char *cureFor(Use::Kind kind) {
  if (kind == Use::Load) return "its `tcgen05.wait::ld`, and then a barrier if the warps differ,";
  if (kind == Use::Store) return "its `tcgen05.wait::st`, and then a barrier if the warps differ,";
  return "a `tcgen05.commit` by the same thread, and a wait on its mbarrier,";
}

bool movesRegisters(const Use &use) { return use.kind == Use::Load || use.kind == Use::Store; }
bool isAccumulator(const Use &use) { return use.kind == Use::Result || use.kind == Use::Sum; }

bool overlap(const Use &a, const Use &b) {
  return a.first < b.first + b.count && b.first < a.first + a.count;
}

/// The pairs of one warp's operations that keep their order with no wait (PTX ISA, "Pipelined
/// tcgen05 Instructions").
bool isPipelined(const Use &earlier, const Use &later) {
  if (movesRegisters(earlier)) return movesRegisters(later);
  if (isAccumulator(earlier))
    return isAccumulator(later) && earlier.accumulator == later.accumulator;
  const bool overwrites = isAccumulator(later) || later.kind == Use::Copy;
  if (earlier.kind == Use::Operand) return overwrites;
  return later.kind == Use::Operand || (overwrites && earlier.consumed);
}

std::bitset<TensorMemory::mostColumns> columnsOf(uint32_t first, uint32_t count) {
  return ~std::bitset<TensorMemory::mostColumns>() >> (TensorMemory::mostColumns - count) << first;
}

} // namespace

Epoch TensorWork::Stream::next(Warp &warp) {
  if (issued.time++ == 0) issued.agent = warp.cluster.newAgent();
  return issued;
}

void TensorWork::publish(Clock &clock) const {
  for (const Stream *stream : {&loads, &stores}) clock.learn(stream->awaited, Clock::TensorFenced);
}

void TensorMemory::reset() {
  allocations.clear();
  latest = {};
  relinquished = false;
  meetings = 0;
  waiter = nullptr;
  for (std::vector<Use> &uses : history) uses.clear();
}

std::optional<uint32_t> TensorMemory::findRoom(uint32_t count, bool exclusive,
                                               uint64_t choice) const {
  if (exclusive) return allocations.empty() ? std::optional(0U) : std::nullopt;
  // Another block on the SM may hold any columns, so a program must not count on column 0.
  const uint32_t places = ordinaryColumns / count;
  for (uint32_t i = 0; i < places; ++i) {
    const uint32_t first = (places - 1 - (choice + i) % places) * count;
    if (llvm::none_of(allocations, [&](const Allocation &other) {
          return other.exclusive ||
                 (first < other.first + other.count && other.first < first + count);
        }))
      return first;
  }
  return std::nullopt;
}

void TensorMemory::allocate(const Allocation &allocation) {
  cells.resize(size_t{lanes} * mostColumns);
  for (uint32_t lane = 0; lane < lanes; ++lane)
    std::fill_n(row(lane) + allocation.first, allocation.count, UINT32_MAX);
  for (auto &columns : written) columns &= ~columnsOf(allocation.first, allocation.count);
  allocations.push_back(latest = allocation);
}

bool TensorMemory::free(Warp &warp, uint32_t first, uint32_t count, bool exclusive) {
  const auto found = llvm::find_if(
      allocations, [&](const Allocation &allocation) { return allocation.first == first; });
  if (found == allocations.end()) {
    warp.fail("bad-allocation", fmt::format("{} frees tensor memory at {:#x}, where no allocation "
                                            "starts",
                                            warp.name(), first));
    return false;
  }
  if (found->count != count || found->exclusive != exclusive) {
    auto show = [](uint32_t columns, bool isExclusive) {
      return fmt::format("{} {}columns", columns, isExclusive ? "exclusive " : "");
    };
    warp.fail("bad-allocation",
              fmt::format("{} frees {} of tensor memory, but {} were allocated", warp.name(),
                          show(count, exclusive), show(found->count, found->exclusive)));
    warp.note(found->pc, "the allocation");
    return false;
  }
  if (!use(warp, allBands, {.kind = Use::Free, .first = first, .count = count})) return false;
  allocations.erase(found);
  return true;
}

bool TensorMemory::isAllocated(uint32_t first, uint32_t count) const {
  return llvm::any_of(allocations, [&](const Allocation &allocation) {
    return first >= allocation.first && first + count <= allocation.first + allocation.count;
  });
}

std::string TensorMemory::describe(const Warp &warp, unsigned band, uint32_t column) const {
  std::string text = fmt::format("lane {}, column {} of tensor memory", band * bandLanes, column);
  for (const Allocation &allocation : allocations)
    if (allocation.first && column - allocation.first < allocation.count)
      text += fmt::format(" (column {} of its allocation)", column - allocation.first);
  return &warp.block == &block ? text : text + " in its peer";
}

bool TensorMemory::follows(Warp &warp, const Use &earlier, const Use &later, unsigned band) const {
  const bool sameWarp = earlier.warp == &warp;
  if (sameWarp && isPipelined(earlier, later)) return true;
  const char *name = "missing-fence", *cure = nullptr;
  if (!warp.clock.covers(earlier.end)) {
    name = "tensor-race";
    cure = cureFor(earlier.kind);
  } else if (!warp.grid.options.checkTensorFences || later.kind == Use::Free ||
             (sameWarp && movesRegisters(earlier))) {
    return true;
  } else if (!warp.clock.covers(earlier.end, Clock::TensorFenced)) {
    cure = "a `tcgen05.fence::before_thread_sync`, after its wait and before the barrier,";
  } else if (!warp.tensor.fenced.covers(earlier.end, Clock::TensorFenced)) {
    cure = "a `tcgen05.fence::after_thread_sync`, after the barrier,";
  } else {
    return true;
  }
  warp.fail(name, fmt::format("this {} by {} may overlap an earlier {}, at {}", nounFor(later.kind),
                              warp.name(), nounFor(earlier.kind),
                              describe(warp, band, std::max(earlier.first, later.first))));
  warp.note(earlier.pc, fmt::format("the {} by {}; {} must come between the two",
                                    nounFor(earlier.kind), earlier.warp->name(), cure));
  return false;
}

/// A write stands for all that it follows, and a read for the earlier reads of its own stream.
void TensorMemory::record(unsigned band, const Use &use) {
  std::vector<Use> &uses = history[band];
  const uint32_t stop = use.first + use.count;
  for (size_t i = 0, known = uses.size(); i < known; ++i) {
    Use &old = uses[i];
    if (!overlap(old, use)) continue;
    old.consumed |= use.kind == Use::Operand && old.warp == use.warp;
    if (!use.writes() && (old.writes() || old.end.agent != use.end.agent)) continue;
    Use rest = old;
    old.count = std::max(use.first, old.first) - old.first;
    if (rest.first + rest.count <= stop) continue;
    rest.count -= stop - std::exchange(rest.first, stop);
    uses.push_back(rest);
  }
  std::erase_if(uses, [](const Use &old) { return old.count == 0; });
  if (use.kind != Use::Free) uses.push_back(use);
}

bool TensorMemory::use(Warp &warp, Bands touched, Use use) {
  use.warp = &warp;
  use.pc = warp.pc;
  if (!isAllocated(use.first, use.count)) {
    warp.fail("out-of-bounds",
              fmt::format("this {} by {} takes columns {} to {} of {}tensor memory, which are not "
                          "within a live allocation",
                          nounFor(use.kind), warp.name(), use.first, use.first + use.count - 1,
                          &warp.block == &block ? "" : "its peer's "));
    for (const Allocation &allocation : allocations)
      warp.note(allocation.pc, fmt::format("this allocated columns {} to {}", allocation.first,
                                           allocation.first + allocation.count - 1));
    return false;
  }
  if (!warp.grid.options.checkRaces) return true;
  const auto columns = columnsOf(use.first, use.count);
  for (const unsigned band : EachLane{touched}) {
    for (const Use &earlier : history[band])
      if (overlap(earlier, use) && (earlier.writes() || use.writes()) &&
          !follows(warp, earlier, use, band))
        return false;
    // A load may take cells that it has no use for, as when M is 64. It gets their NaN.
    if (const auto missing = columns & ~written[band];
        (use.kind == Use::Operand || use.kind == Use::Sum) && missing.any()) {
      uint32_t column = use.first;
      while (!missing[column]) ++column;
      warp.fail("unwritten-read",
                fmt::format("this {} by {} takes {}, which was never written", nounFor(use.kind),
                            warp.name(), describe(warp, band, column)));
      return false;
    }
    if (use.writes()) written[band] |= columns;
    record(band, use);
  }
  return true;
}

} // namespace tkc::sim
