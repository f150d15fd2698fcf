#include "launch/Recording.h"

#include "llvm/ADT/STLExtras.h"

#include <cstring>

namespace tkc::launch {
namespace {

llvm::Error replayLaunch(const Recording::Launch &launch, Device &device,
                         llvm::ArrayRef<uint64_t> buffers, const Peers *peers, CUstream stream) {
  // Threads share the recording, so each patches a copy. Its type gives the alignment.
  thread_local std::vector<CUtensorMap> storage;
  storage.resize(std::max(storage.size(), launch.bytes.size() / sizeof(CUtensorMap) + 1));
  auto *bytes = reinterpret_cast<uint8_t *>(storage.data());
  llvm::copy(launch.bytes, bytes);

  llvm::SmallVector<void *, 32> arguments;
  for (const uint32_t offset : launch.offsets) arguments.push_back(bytes + offset);
  for (const Recording::Launch::Patch &patch : launch.patches) {
    const auto [buffer, offset] = patch.address;
    const uint64_t address =
        (patch.rank ? peers->slices[buffer][*patch.rank] : buffers[buffer]) + offset;
    void *place = static_cast<uint8_t *>(arguments[patch.argument]) + patch.offset;
    if (!patch.map) {
      std::memcpy(place, &address, sizeof address);
      continue;
    }
    tk::MapDescription map = *patch.map;
    map.address = address;
    if (llvm::Error error = device.encode(map, *static_cast<CUtensorMap *>(place))) return error;
  }
  return device.launch(launch.function, launch.ctas, launch.early, arguments, stream);
}

llvm::Error replayMeeting(const Recording::Meet &meet, Device &device, const Peers &peers,
                          CUstream stream) {
  tk::MeetJob job = tk::describe_meeting(
      peers.rank, static_cast<int>(peers.memory.size()),
      [&](int peer) { return peers.memory[peer]; }, peers.failure, peers.timeoutSeconds,
      meet.signature);
  void *argument = &job;
  return device.launch(meet.function, 1, meet.early, argument, stream);
}

} // namespace

void Recording::placeAcross(Buffers &buffers, Peers &peers) const {
  peers.slices.resize(buffers.size());
  for (const auto [index, temp] : llvm::enumerate(temps)) {
    if (!temp.across) continue;
    const size_t buffer = buffers.size() - temps.size() + index;
    peers.slices[buffer] = peers.memory;
    for (uint64_t &address : peers.slices[buffer]) address += temp.offset;
    buffers[buffer] = peers.slices[buffer][peers.rank];
  }
}

llvm::Error Recording::link(Device &device, const std::shared_ptr<Module> &module) {
  for (auto &command : commands) {
    auto *launch = std::get_if<Launch>(&command);
    auto *meet = std::get_if<Meet>(&command);
    if (launch || meet)
      if (llvm::Error error = device.link(launch ? launch->function : meet->function, module))
        return error;
  }
  return llvm::Error::success();
}

llvm::Error Recording::replay(Device &device, llvm::ArrayRef<uint64_t> buffers, CUstream stream,
                              bool zeroed, const Peers *peers) const {
  const size_t firstTemp = buffers.size() - temps.size();
  for (const auto &command : commands) {
    if (const auto *launch = std::get_if<Launch>(&command)) {
      if (llvm::Error error = replayLaunch(*launch, device, buffers, peers, stream)) return error;
    } else if (const auto *meet = std::get_if<Meet>(&command)) {
      if (llvm::Error error = replayMeeting(*meet, device, *peers, stream)) return error;
    } else if (const auto *set = std::get_if<SetBytes>(&command)) {
      // No two temps share a place, and each is filled before its first use.
      if (zeroed && set->byte == 0 && set->start.buffer >= firstTemp &&
          !temps[set->start.buffer - firstTemp].across)
        continue;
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
  for (auto [index, address] : llvm::enumerate(parameters))
    if (!llvm::is_contained(constants, index)) device.expectWriteAhead(address);
  for (const Temp &temp : temps)
    if (llvm::Error error =
            device.allocateBytes(temp.bytes, temp.name).moveInto(parameters.emplace_back()))
      return error;
  return replay(device, parameters);
}

} // namespace tkc::launch
