#include "sim/machine/GlobalMemory.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::sim {

Address GlobalMemory::allocate(size_t bytes, std::string name, bool isVariable) {
  constexpr uint64_t halfSlot = uint64_t{1} << (slotBits - 1);
  if (bytes > halfSlot) return 0;
  Buffer buffer;
  buffer.host.reset(static_cast<uint8_t *>(std::malloc(std::max<size_t>(bytes, 1))));
  if (!buffer.host) return 0;
  // All ones is a NaN in every float format.
  std::memset(buffer.host.get(), isVariable ? 0 : 0xff, bytes);
  // No more aligned than `cudaMalloc` promises, and just below a carry into the high word.
  buffer.base = ((buffers.size() + 1) << slotBits) + halfSlot - 256;
  buffer.bytes = bytes;
  buffer.name = name.empty() ? fmt::format("buffer {}", buffers.size() + 1) : std::move(name);
  buffer.isVariable = isVariable;
  return buffers.emplace_back(std::move(buffer)).base;
}

Status GlobalMemory::free(Address address) {
  const Buffer *buffer = near(address);
  if (!buffer || buffer->base != address || !buffer->host)
    return Fault{"bad-free", "cannot free " + describe(address)};
  buffers[buffer - buffers.data()].host.reset();
  return std::nullopt;
}

std::string GlobalMemory::describe(Address address) const {
  const Buffer *buffer = near(address);
  if (!buffer) return fmt::format("address {:#x}, which is in no buffer", address);
  return fmt::format("offset {} of `{}`, which {}", int64_t(address - buffer->base), buffer->name,
                     buffer->host ? fmt::format("has {} bytes", buffer->bytes) : "was freed");
}

} // namespace tkc::sim
