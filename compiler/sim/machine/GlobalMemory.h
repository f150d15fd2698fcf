// The card's buffers. Each lies in the middle of its own slot of the address space, so a stray
// access reaches no other buffer, and its address still says which one was meant.
#pragma once

#include "sim/Simulator.h"

#include <cstdlib>

namespace tkc::sim {

class GlobalMemory {
public:
  struct Buffer {
    Address base = 0;
    uint64_t bytes = 0;
    /// Null once freed.
    std::unique_ptr<uint8_t, decltype(&std::free)> host{nullptr, &std::free};
    std::string name;
    /// A variable of a module, rather than an allocation.
    bool isVariable = false;
    /// A multicast address has no memory of its own, and stands for each of these.
    std::vector<Address> members;
    /// The number of the last launch that wrote it, or 0.
    uint64_t lastWriter = 0;
  };

  Address allocate(size_t bytes, std::string name, bool isVariable = false);
  /// Null unless each of `members` starts `bytes` of a live buffer.
  Address multicast(std::vector<Address> members, size_t bytes, std::string name);
  Status free(Address address);

  static uint64_t slotOf(Address address) { return (address >> slotBits) - 1; }

  /// The buffer whose slot holds `address`, or null.
  const Buffer *near(Address address) const {
    const uint64_t index = slotOf(address);
    return index < buffers.size() ? &buffers[index] : nullptr;
  }

  /// Null unless the whole range is inside a live buffer.
  uint8_t *find(Address address, uint64_t bytes) const {
    const Buffer *buffer = near(address);
    if (!buffer || !buffer->host) return nullptr;
    const uint64_t offset = address - buffer->base;
    return offset <= buffer->bytes && bytes <= buffer->bytes - offset ? buffer->host.get() + offset
                                                                      : nullptr;
  }

  // Chains of overlapping launches. Launch 1 stands for whatever ran before the simulation.

  /// A launch that overlaps may start as soon as the previous one lets it.
  void beginLaunch(bool overlapsPrevious) {
    ++launch;
    if (!overlapsPrevious || !releasedEarly) oldestRunning = launch - overlapsPrevious;
    releasedEarly = false;
  }
  /// The launch has let its dependents start, though it had not waited for its own predecessor.
  void noteEarlyRelease() { releasedEarly = true; }
  void noteWrite(Address address) {
    if (const Buffer *buffer = near(address)) buffers[buffer - buffers.data()].lastWriter = launch;
  }
  /// Whether a launch that may be running when this one starts writes the buffer.
  bool mayBeWritten(Address address) const { return near(address)->lastWriter >= oldestRunning; }

  /// Such as "offset 512 of `x`, which has 512 bytes".
  std::string describe(Address address) const;

private:
  static constexpr unsigned slotBits = 36;

  std::vector<Buffer> buffers;
  uint64_t launch = 1, oldestRunning = 1;
  bool releasedEarly = false;
};

} // namespace tkc::sim
