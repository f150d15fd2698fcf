#include "launch/Recording.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace tkc::launch {
namespace {

llvm::Error replayLaunch(const Recording::Launch &launch, Device &device,
                         llvm::ArrayRef<uint64_t> buffers, CUstream stream) {
  // Threads share the recording, so each patches a copy. Its type gives the alignment.
  thread_local std::vector<CUtensorMap> storage;
  storage.resize(std::max(storage.size(), launch.bytes.size() / sizeof(CUtensorMap) + 1));
  auto *bytes = reinterpret_cast<uint8_t *>(storage.data());
  llvm::copy(launch.bytes, bytes);

  llvm::SmallVector<void *, 32> arguments;
  for (const uint32_t offset : launch.offsets) arguments.push_back(bytes + offset);
  for (const Recording::Launch::Patch &patch : launch.patches) {
    const uint64_t address = patch.address.in(buffers);
    if (!patch.map) {
      std::memcpy(static_cast<uint64_t *>(arguments[patch.argument]) + patch.word, &address,
                  sizeof address);
      continue;
    }
    tk::MapDescription map = *patch.map;
    map.address = address;
    if (llvm::Error error =
            device.encode(map, *static_cast<CUtensorMap *>(arguments[patch.argument])))
      return error;
  }
  return device.launch(launch.function, launch.ctas, launch.early, arguments, stream);
}

} // namespace

llvm::Error Recording::link(Device &device, const std::shared_ptr<Module> &module) {
  for (auto &command : commands)
    if (auto *launch = std::get_if<Launch>(&command))
      if (llvm::Error error = device.link(launch->function, module)) return error;
  return llvm::Error::success();
}

llvm::Error Recording::replay(Device &device, llvm::ArrayRef<uint64_t> buffers, CUstream stream,
                              bool zeroed) const {
  const size_t firstTemp = buffers.size() - temps.size();
  for (const auto &command : commands) {
    if (const auto *launch = std::get_if<Launch>(&command)) {
      if (llvm::Error error = replayLaunch(*launch, device, buffers, stream)) return error;
    } else if (const auto *set = std::get_if<SetBytes>(&command)) {
      // No two temps share a place, and each is filled before its first use.
      if (zeroed && set->byte == 0 && set->start.buffer >= firstTemp) continue;
      if (llvm::Error error =
              device.setBytes(set->start.in(buffers), set->byte, set->bytes, stream))
        return error;
    } else {
      (llvm::outs() << std::get<Print>(command).line << '\n').flush();
    }
  }
  return llvm::Error::success();
}

llvm::Error Recording::runWithNewTemps(Device &device, Buffers parameters) const {
  for (const Temp &temp : temps)
    if (llvm::Error error =
            device.allocateBytes(temp.bytes, temp.name).moveInto(parameters.emplace_back()))
      return error;
  return replay(device, parameters);
}

} // namespace tkc::launch
