// Replays plans on a card, inside a program that has streams and memory of its own.
#pragma once

#include "driver/Gpu.h"
#include "driver/calls/Plan.h"
#include "driver/calls/StreamContext.h"
#include "driver/calls/ZeroPool.h"

namespace tkc::driver {

/// One of a card's CUDA contexts. Any thread may use it, and keeps its own current context.
class GpuContext {
public:
  /// It lasts as long as the process, and so does the code that it loads, which a CUDA graph may
  /// hold on to. With no `target`, the one that suits the card. It is `wanted` if that is on this
  /// card, and otherwise the card's primary context.
  static llvm::Expected<GpuContext &> open(int ordinal, const Target *target,
                                           StreamContext wanted = {});

  /// That of its `StreamContext`, or 0 for the primary context.
  uint64_t id() const { return id_; }

  const Card &card() const { return card_; }
  const Target &target() const { return target_; }
  /// For a `Recorder` to ask what the card is.
  Device &model() const { return *model_; }

  /// Loads the plan's code, if no earlier plan did, and finds its functions.
  llvm::Error link(Plan &plan) const;
  /// The pool that can give this plan its workspace, or null.
  ZeroPool *poolFor(const Plan &plan, void *stream) const;
  /// Queues a linked plan on a `CUstream`. A `pool` gives the last of the buffers.
  llvm::Error run(const Plan &plan, llvm::MutableArrayRef<uint64_t> buffers, void *stream,
                  ZeroPool *pool) const;

  llvm::Error whileCurrent(llvm::function_ref<llvm::Error()> work) const;

private:
  GpuContext(const cuda::Driver &driver, StreamContext context, Card card, const Target &target)
      : driver_(driver), context_(context.handle), id_(context.id), card_(std::move(card)),
        target_(target) {}

  const cuda::Driver &driver_;
  cuda::Handle context_;
  uint64_t id_;
  Card card_;
  const Target &target_;
  std::unique_ptr<Device> model_;
};

} // namespace tkc::driver
