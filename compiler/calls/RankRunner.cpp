#include "calls/RankRunner.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::calls {
namespace {

std::string nameOnRank(const std::string &name, int rank) {
  return fmt::format("{} of rank {}", name, rank);
}

llvm::Error allocateZeros(launch::Device &device, size_t bytes, const std::string &name,
                          uint64_t &address) {
  if (llvm::Error error = device.allocateBytes(bytes, name).moveInto(address)) return error;
  return device.upload(address, std::vector<std::byte>(bytes).data(), bytes);
}

} // namespace

RankRunner::RankRunner(const program::Choices &choices, llvm::ArrayRef<launch::Device *> devices,
                       const RunnerOptions &options)
    : kernel_(*choices.front()), devices_(devices) {
  for (launch::Device *device : devices) runners_.emplace_back(choices, *device, options);
  for (int rank = 0; rank < kernel_.ranks; ++rank)
    ranks_.push_back({devices[rank % devices.size()], &runners_[rank % devices.size()]});
}

llvm::MutableArrayRef<std::byte> RankRunner::partOf(size_t parameter, int number) const {
  const size_t bytes = tensors_[parameter].geometry().bytes() / kernel_.ranks;
  return {tensors_[parameter].data() + number * bytes, bytes};
}

llvm::Error RankRunner::connect(Rank &rank) {
  if (llvm::Error error = rank.device->makeCurrent()) return error;
  for (launch::Device *peer : devices_)
    if (peer != rank.device && kernel_.reachesPeers())
      if (llvm::Error error = rank.device->reach(*peer)) return error;
  return rank.device->newStream().moveInto(rank.stream);
}

llvm::Expected<std::vector<interp::DeviceTensor>>
RankRunner::upload(int number, const interp::Binding &binding) {
  launch::Device &device = *ranks_[number].device;
  std::vector<interp::DeviceTensor> own(tensors_.size());
  for (auto [index, parameter, tensor] : llvm::enumerate(kernel_.parameters, own)) {
    if (!parameter.type.isTensor()) continue;
    tensor.geometry = TensorGeometry::dense(parameter.type.element,
                                            interp::ownShape(parameter, binding.shapes[index]),
                                            parameter.blocked);
    const llvm::ArrayRef<std::byte> part = partOf(index, number);
    if (llvm::Error error = device.allocateBytes(part.size(), nameOnRank(parameter.name, number))
                                .moveInto(tensor.address))
      return error;
    if (llvm::Error error = device.upload(tensor.address, part.data(), part.size())) return error;
  }
  return own;
}

/// Each is an allocation of its own, so that the simulator can name it and guard its ends.
llvm::Error RankRunner::allocateTemps(int number) {
  Rank &rank = ranks_[number];
  uint64_t state = 0;
  if (llvm::Error error = llvm::joinErrors(
          allocateZeros(*rank.device, tk::kGroupStateBytes, nameOnRank("the state", number), state),
          allocateZeros(*rank.device, sizeof(uint32_t), "a failure", rank.peers.failure)))
    return error;
  for (Rank &each : ranks_) each.peers.memory.push_back(state);
  for (const launch::Recording::Temp &temp : rank.recording.temps) {
    uint64_t &address = rank.buffers.emplace_back(state + temp.offset);
    if (temp.across && temp.offset < tk::kGroupStateBytes) continue;
    if (llvm::Error error =
            rank.device->allocateBytes(temp.bytes, nameOnRank(temp.name, number)).moveInto(address))
      return error;
  }
  return llvm::Error::success();
}

/// The ranks agree on the temps that lie across them, but perhaps not on the others.
void RankRunner::shareAddresses() {
  const auto buffersAcross = [&](const Rank &rank) {
    std::vector<size_t> buffers;
    for (const auto [index, parameter] : llvm::enumerate(kernel_.parameters))
      if (parameter.across) buffers.push_back(index);
    for (const auto [index, temp] : llvm::enumerate(rank.recording.temps))
      if (temp.across && temp.offset >= tk::kGroupStateBytes)
        buffers.push_back(kernel_.parameters.size() + index);
    return buffers;
  };
  for (Rank &rank : ranks_) {
    rank.peers.slices.resize(rank.buffers.size());
    for (const Rank &peer : ranks_)
      for (const auto [own, other] : llvm::zip_equal(buffersAcross(rank), buffersAcross(peer)))
        rank.peers.slices[own].push_back(peer.buffers[other]);
  }
}

llvm::Expected<const program::Variant &> RankRunner::prepare(const interp::Binding &binding,
                                                             llvm::ArrayRef<HostTensor> tensors,
                                                             Diagnostics &diagnostics) {
  tensors_ = tensors;
  const program::Variant *variant = nullptr;
  interp::Binding own = binding;
  for (own.rank = 0; own.rank < kernel_.ranks; ++own.rank) {
    Rank &rank = ranks_[own.rank];
    if (llvm::Error error = connect(rank)) return error;
    llvm::Expected<std::vector<interp::DeviceTensor>> uploaded = upload(own.rank, own);
    if (!uploaded) return uploaded.takeError();
    llvm::Expected<Runner::Ready> ready = rank.runner->prepare(own, *uploaded, diagnostics);
    if (!ready) return ready.takeError();
    if (variant && variant->choice != ready->variant->choice && kernel_.reachesPeers())
      return failure("the ranks' GPUs differ, and suit different `tune` choices", "pin one");
    variant = ready->variant;
    rank.recording = std::move(ready->recording);
    rank.buffers = launch::addressesOf(*uploaded);
    rank.peers.rank = own.rank;
    rank.peers.timeoutSeconds = timeoutSeconds;
    if (llvm::Error error = allocateTemps(own.rank)) return error;
  }
  shareAddresses();
  return *variant;
}

/// Before and after the call, a caller is free to write its own slices.
llvm::Error RankRunner::queue(const Rank &rank) const {
  const auto useSlices = [&]() -> llvm::Error {
    for (const auto [index, slices] : llvm::enumerate(rank.peers.slices)) {
      if (slices.empty()) continue;
      const size_t bytes = index < tensors_.size()
                               ? partOf(index, 0).size()
                               : rank.recording.temps[index - tensors_.size()].bytes;
      if (llvm::Error error = rank.device->noteWrite(rank.buffers[index], bytes, rank.stream))
        return error;
    }
    return llvm::Error::success();
  };
  if (llvm::Error error = rank.device->makeCurrent()) return error;
  if (llvm::Error error = useSlices()) return error;
  if (llvm::Error error =
          rank.recording.replay(*rank.device, rank.buffers, rank.stream, false, &rank.peers))
    return error;
  return useSlices();
}

llvm::Error RankRunner::download(int number) const {
  const Rank &rank = ranks_[number];
  uint32_t word = 0;
  if (llvm::Error error = rank.device->makeCurrent()) return error;
  if (llvm::Error error = rank.device->synchronize()) return error;
  if (llvm::Error error = rank.device->download(&word, rank.peers.failure, sizeof word))
    return error;
  if (word != 0)
    return failure(fmt::format("on rank {}, {}", number, tk::describe_failure(word).message()));
  for (const auto [index, parameter] : llvm::enumerate(kernel_.parameters)) {
    if (!interp::isWritten(parameter)) continue;
    const llvm::MutableArrayRef<std::byte> part = partOf(index, number);
    if (llvm::Error error = rank.device->download(part.data(), rank.buffers[index], part.size()))
      return error;
  }
  return llvm::Error::success();
}

llvm::Error RankRunner::run() {
  for (const Rank &rank : ranks_)
    if (llvm::Error error = queue(rank)) return error;
  for (int number = 0; number < kernel_.ranks; ++number)
    if (llvm::Error error = download(number)) return error;
  return llvm::Error::success();
}

} // namespace tkc::calls
