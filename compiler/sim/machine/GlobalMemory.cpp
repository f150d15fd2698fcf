#include "sim/machine/GlobalMemory.h"

#include <algorithm>
#include <cstring>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

namespace tkc::sim {
namespace {

using Bytes = decltype(GlobalMemory::Buffer::host);

/// All ones is a NaN in every float format.
constexpr int kPoison = 0xff;
/// A buffer of this size or more takes memory only where it is touched.
constexpr size_t kLazyBytes = size_t{1} << 30;
constexpr size_t kPieceBytes = size_t{1} << 24;

Bytes filledBytes(size_t count, int byte) {
  Bytes bytes(static_cast<uint8_t *>(std::malloc(std::max<size_t>(count, 1))), &std::free);
  if (bytes) std::memset(bytes.get(), byte, count);
  return bytes;
}

/// A file in memory that holds one piece of poison; -1 if there is none.
int poisonFile() {
  static const int kFile = [] {
    const int file = memfd_create("poison", MFD_CLOEXEC);
    const std::vector<uint8_t> piece(kPieceBytes, kPoison);
    return write(file, piece.data(), piece.size()) == std::ssize(piece) ? file : -1;
  }();
  return kFile;
}

/// Private mappings of that file, side by side. One more piece before them holds the whole size.
Bytes lazilyPoisonedBytes(size_t count) {
  const auto unmap = [](void *bytes) noexcept {
    void *start = static_cast<uint8_t *>(bytes) - kPieceBytes;
    munmap(start, *static_cast<size_t *>(start));
  };
  constexpr int kAccess = PROT_READ | PROT_WRITE, kFlags = MAP_PRIVATE | MAP_NORESERVE;
  const size_t total = ((count / kPieceBytes) + 2) * kPieceBytes;
  void *start = mmap(nullptr, total, kAccess, kFlags | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {nullptr, unmap};
  *static_cast<size_t *>(start) = total;
  Bytes bytes(static_cast<uint8_t *>(start) + kPieceBytes, unmap);
  for (size_t offset = 0; bytes && offset < count; offset += kPieceBytes)
    if (mmap(bytes.get() + offset, kPieceBytes, kAccess, kFlags | MAP_FIXED, poisonFile(), 0) ==
        MAP_FAILED)
      bytes.reset();
  return bytes;
}

} // namespace

Address GlobalMemory::allocate(size_t bytes, std::string name, bool isVariable) {
  constexpr uint64_t halfSlot = uint64_t{1} << (slotBits - 1);
  if (bytes > halfSlot) return 0;
  Buffer buffer;
  buffer.host = isVariable           ? filledBytes(bytes, 0)
                : bytes < kLazyBytes ? filledBytes(bytes, kPoison)
                                     : lazilyPoisonedBytes(bytes);
  if (!buffer.host) return 0;
  // No more aligned than `cudaMalloc` promises, and just below a carry into the high word.
  buffer.base = ((buffers.size() + 1) << slotBits) + halfSlot - 256;
  buffer.bytes = bytes;
  buffer.name = name.empty() ? fmt::format("buffer {}", buffers.size() + 1) : std::move(name);
  buffer.isVariable = isVariable;
  return buffers.emplace_back(std::move(buffer)).base;
}

Address GlobalMemory::multicast(std::vector<Address> members, size_t bytes, std::string name) {
  if (members.empty() ||
      !std::ranges::all_of(members, [&](Address member) { return find(member, bytes); }))
    return 0;
  const Address address = allocate(0, std::move(name));
  Buffer &buffer = buffers.back();
  buffer.host.reset();
  buffer.bytes = bytes;
  buffer.members = std::move(members);
  return address;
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
  return fmt::format(
      "offset {} of `{}`, which {}", int64_t(address - buffer->base), buffer->name,
      buffer->host ? fmt::format("has {} bytes", buffer->bytes)
      : buffer->members.empty()
          ? "was freed"
          : fmt::format("is a multicast address of {} bytes, only for `multimem`", buffer->bytes));
}

} // namespace tkc::sim
