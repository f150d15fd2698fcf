// A call that is checked, compiled and recorded, and needs only addresses.
#pragma once

#include "calls/CallArguments.h"
#include "launch/devices/Gpu.h"

namespace tkc::calls {

/// It serves every call with the same `CallKey`, from any thread.
class PreparedCall {
public:
  /// A contiguous buffer that the caller has to provide, at a multiple of 16 bytes.
  struct Allocation {
    size_t buffer;
    ElementType element;
    Shape shape; ///< As stored.

    size_t bytes() const;
  };

  /// Matches the arguments with the parameters of `kernel`, which was instantiated for them and
  /// must outlive the result. The call can then be interpreted.
  static llvm::Expected<PreparedCall> bind(const check::Signature &signature,
                                           const ir::Kernel &kernel, const CallArguments &call,
                                           interp::Given given, Diagnostics &diagnostics);
  /// With no `gpu`, the recording is for the simulator.
  void adopt(launch::Recording recording, launch::Gpu *gpu);

  const interp::Binding &binding() const { return binding_; }
  /// The position in `Call::arguments` of each of the kernel's parameters.
  llvm::ArrayRef<size_t> sources() const { return sources_; }
  /// The results that were not given, then perhaps the workspace.
  llvm::ArrayRef<Allocation> allocations() const { return allocations_; }

  const ir::Kernel &kernel() const { return *kernel_; }
  /// If so, a run needs `Surroundings::peers`, with this much of the group's memory.
  bool reachesPeers() const { return reachesPeers_; }
  size_t groupBytes() const { return recording_.groupBytes; }
  /// Off a GPU, the caller provides none.
  size_t workspaceBytes() const { return gpu_ ? recording_.workspaceBytes : 0; }
  /// Whether it queues some work, and does nothing on the host that a CUDA graph would leave out.
  bool suitsGraph() const;

  /// The address of each parameter, then of the workspace; 0 where one is to be allocated.
  llvm::SmallVector<uint64_t, 16> buffersOf(const CallArguments &call) const;
  std::vector<interp::DeviceTensor> tensorsAt(llvm::ArrayRef<uint64_t> buffers) const;

  struct Surroundings {
    CUstream stream = nullptr; ///< For a GPU, on which the work is only queued.
    launch::ZeroPool *pool = nullptr;
    launch::Peers *peers = nullptr;
    uint64_t seed = 0; ///< For the simulator.
  };
  /// Gives the allocations that this run needs: all, unless it finds a pool for the workspace.
  llvm::ArrayRef<Allocation> settle(Surroundings &surroundings) const;
  llvm::Error run(llvm::ArrayRef<uint64_t> buffers, Surroundings surroundings,
                  Diagnostics &diagnostics) const;
  /// Whether `run` has nothing to check, say or wait for, so that `queue` does all of it.
  bool onlyQueues(llvm::ArrayRef<uint64_t> buffers) const { return gpu_ && !mayOverlap(buffers); }
  llvm::Error queue(llvm::ArrayRef<uint64_t> buffers, Surroundings surroundings) const {
    return gpu_->run(recording_, buffers, surroundings.stream, surroundings.pool,
                     surroundings.peers);
  }

private:
  /// The bytes that a given tensor spans, from its address.
  struct Span {
    size_t buffer;
    int64_t begin, end;
    bool written;
  };

  PreparedCall(const ir::Kernel &kernel, Executor executor)
      : kernel_(&kernel), executor_(executor) {}
  bool addTensor(size_t index, const StoredTensor *given, Diagnostics &diagnostics);
  bool mayOverlap(llvm::ArrayRef<uint64_t> buffers) const;

  const ir::Kernel *kernel_;
  Executor executor_;
  interp::Binding binding_;
  llvm::SmallVector<size_t, 12> sources_;
  std::vector<TensorGeometry> geometries_;
  std::vector<Allocation> allocations_;
  std::vector<Span> spans_;
  launch::Recording recording_;
  launch::Gpu *gpu_ = nullptr;
  bool reachesPeers_ = false;
};

/// The shape by which a kernel knows a stored tensor that it reads as `element`.
Shape logicalShape(const StoredTensor &tensor, ElementType element);

} // namespace tkc::calls
