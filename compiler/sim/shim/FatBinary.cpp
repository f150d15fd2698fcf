#include "sim/shim/FatBinary.h"

#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Compression.h"
#include "llvm/Support/Error.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::sim::shim {
namespace {

/// From the toolkit's fatbinary_section.h.
struct Wrapper {
  static constexpr uint32_t expectedMagic = 0x466243b1;

  uint32_t magic, version;
  const void *data;
};

// NVIDIA does not document the next two. They are as nvcc 13.0 writes them.
struct Header {
  static constexpr uint32_t expectedMagic = 0xba55ed50;

  uint32_t magic;
  uint16_t version, headerBytes;
  uint64_t bytes;
};

struct Entry {
  static constexpr uint16_t ptxKind = 1;
  static constexpr uint64_t lz4Flag = 0x2000, zstdFlag = 0x8000;

  uint16_t kind, version;
  uint32_t headerBytes;
  uint64_t paddedBytes;
  uint32_t compressedBytes, optionsOffset, ptxVersion, architecture, nameOffset, nameBytes;
  uint64_t flags, reserved, plainBytes;
};

template <typename T> T load(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof(T));
  return value;
}

bool startsWith(const void *image, uint32_t magic) {
  return std::strncmp(static_cast<const char *>(image), reinterpret_cast<const char *>(&magic),
                      sizeof(magic)) == 0;
}

Result<std::string> unpack(const uint8_t *start) {
  const auto entry = load<Entry>(start);
  llvm::ArrayRef<uint8_t> bytes(start + entry.headerBytes, entry.paddedBytes);
  llvm::SmallVector<uint8_t, 0> plain;
  if (entry.flags & (Entry::lz4Flag | Entry::zstdFlag)) {
    if (entry.flags & Entry::lz4Flag || !llvm::compression::zstd::isAvailable() ||
        llvm::errorToBool(llvm::compression::zstd::decompress(
            bytes.take_front(entry.compressedBytes), plain, entry.plainBytes)))
      return Fault{"bad-ptx", "cannot unpack the program's PTX; build it with `--no-compress`"};
    bytes = plain;
  }
  return std::string(bytes.begin(), std::find(bytes.begin(), bytes.end(), 0));
}

} // namespace

Result<std::string> extractPtx(const void *image, unsigned architecture) {
  if (startsWith(image, Wrapper::expectedMagic)) image = load<Wrapper>(image).data;
  if (!startsWith(image, Header::expectedMagic))
    return std::string(static_cast<const char *>(image));
  const auto header = load<Header>(image);
  const uint8_t *const first = static_cast<const uint8_t *>(image) + header.headerBytes;
  const uint8_t *best = nullptr;
  for (const uint8_t *at = first; at < first + header.bytes;) {
    const auto entry = load<Entry>(at);
    if (entry.kind == Entry::ptxKind && entry.architecture <= architecture &&
        (!best || entry.architecture > load<Entry>(best).architecture))
      best = at;
    at += entry.headerBytes + entry.paddedBytes;
  }
  if (best) return unpack(best);
  return Fault{"bad-ptx", fmt::format("the program holds no PTX for sm_{0}; build it with "
                                      "`-gencode=arch=compute_{0}{1},code=compute_{0}{1}`",
                                      architecture, architecture >= 90 ? "a" : "")};
}

} // namespace tkc::sim::shim
