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

  /// Such as "offset 512 of `x`, which has 512 bytes".
  std::string describe(Address address) const;

private:
  static constexpr unsigned slotBits = 36;

  std::vector<Buffer> buffers;
};

} // namespace tkc::sim
