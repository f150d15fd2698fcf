// Runs one call on all of a kernel's ranks, in one process. Each rank has a stream of its own.
#pragma once

#include "calls/Runner.h"

namespace tkc::calls {

class RankRunner {
public:
  /// There is one device for each rank, or one for them all. They and `choices` must outlive it.
  RankRunner(const program::Choices &choices, llvm::ArrayRef<launch::Device *> devices,
             const RunnerOptions &options);

  /// Uploads each rank's part of `tensors`, and records its call. `binding` is that of one rank,
  /// and the tensors are dense and those of the joined kernel; see interp/JoinRanks.h.
  llvm::Expected<const program::Variant &> prepare(const interp::Binding &binding,
                                                   llvm::ArrayRef<HostTensor> tensors,
                                                   Diagnostics &diagnostics);
  /// Runs all ranks to the end, and brings the tensors that they write up to date.
  llvm::Error run();

  launch::Recording &recordingOf(int rank) { return ranks_[rank].recording; }

  /// How long a rank waits for another.
  double timeoutSeconds = 20;

private:
  struct Rank {
    launch::Device *device;
    Runner *runner;
    CUstream stream = nullptr;
    launch::Recording recording;
    launch::Buffers buffers;
    launch::Peers peers;
  };

  llvm::Error connect(Rank &rank);
  llvm::Expected<std::vector<interp::DeviceTensor>> upload(int number,
                                                           const interp::Binding &binding);
  llvm::Error allocateTemps(int number);
  void shareAddresses();
  llvm::Error queue(const Rank &rank) const;
  llvm::Error download(int number) const;
  llvm::MutableArrayRef<std::byte> partOf(size_t parameter, int number) const;

  const ir::Kernel &kernel_;
  std::vector<launch::Device *> devices_;
  std::deque<Runner> runners_;
  std::vector<Rank> ranks_;
  std::vector<HostTensor> tensors_;
};

} // namespace tkc::calls
