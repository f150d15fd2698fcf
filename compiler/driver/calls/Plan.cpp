#include "driver/calls/Plan.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace tkc::driver {
namespace {

static_assert(sizeof(tk::EncodedMap) >= 8 * (1 + tk::kMaxRank), "it also holds a tensor parameter");

llvm::Error replayStart(const Start &start, llvm::ArrayRef<uint64_t> buffers, Queue &queue) {
  // Threads share the plan, so each patches copies.
  thread_local std::vector<tk::EncodedMap> copies;
  if (copies.size() < start.patches.size()) copies.resize(start.patches.size());

  llvm::SmallVector<void *, 32> parameters;
  for (const std::vector<uint8_t> &bytes : start.launch.parameters)
    parameters.push_back(const_cast<uint8_t *>(bytes.data()));
  for (auto [patch, copy] : llvm::zip_first(start.patches, copies)) {
    const uint64_t address = patch.address.in(buffers);
    if (patch.map) {
      tk::MapDescription map = *patch.map;
      map.address = address;
      if (llvm::Error error = queue.encode(map, copy)) return error;
    } else {
      llvm::copy(start.launch.parameters[patch.parameter], copy.bytes);
      std::memcpy(copy.bytes, &address, sizeof address);
    }
    parameters[patch.parameter] = copy.bytes;
  }
  return queue.start(start, parameters.data());
}

} // namespace

llvm::Error Plan::replay(llvm::ArrayRef<uint64_t> buffers, Queue &queue, bool zeroed) const {
  for (const std::variant<Fill, Start> &step : steps) {
    const auto *fill = std::get_if<Fill>(&step);
    // No two temps share a place, and each is filled before its first use.
    if (zeroed && fill && fill->word == 0 && fill->start.buffer + 1 == buffers.size()) continue;
    if (llvm::Error error = fill ? queue.fill(*fill, fill->start.in(buffers))
                                 : replayStart(std::get<Start>(step), buffers, queue))
      return error;
  }
  return llvm::Error::success();
}

} // namespace tkc::driver
