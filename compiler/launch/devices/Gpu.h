// One CUDA context of a card, as a device.
#pragma once

#include "launch/Recording.h"
#include "launch/devices/Cards.h"
#include "launch/devices/StreamContext.h"
#include "launch/devices/ZeroPool.h"

#include <map>

namespace tkc::launch {

/// Its memory and its copies are for a thread on which the context is current. The rest is for any
/// thread, which keeps its own current context.
class Gpu final : public Device {
public:
  /// The card's primary context, which becomes the calling thread's.
  static llvm::Expected<std::unique_ptr<Gpu>> open(const Card &card, const Target &target);
  /// For use inside a program that has streams and memory of its own. It lasts as long as the
  /// process, and so does the code that it loads, which a CUDA graph may hold on to. With no
  /// `target`, the one that suits the card. It is `wanted` if that is on this card, and otherwise
  /// the card's primary context.
  static llvm::Expected<Gpu &> shared(int ordinal, const Target *target, StreamContext wanted);
  ~Gpu() override;

  /// That of its `StreamContext`, or 0 for the primary context.
  uint64_t id() const { return context_.id; }
  const Card &card() const { return card_; }
  const Target &target() const { return target_; }

  llvm::Error whileCurrent(llvm::function_ref<llvm::Error()> work) const;
  /// The pool that can give this recording its workspace, or null.
  ZeroPool *poolFor(const Recording &recording, CUstream stream) const;
  /// Queues a linked recording. `buffers` has the parameters, and ends in the workspace's address,
  /// which is ignored if there is a `pool`.
  llvm::Error run(const Recording &recording, llvm::ArrayRef<uint64_t> buffers, CUstream stream,
                  ZeroPool *pool, Peers *peers = nullptr);

  std::string description() const override;
  toolchain::Destination destination() const override { return destinationFor(card_, target_); }
  bool wantsLineInfo() const override { return false; }
  llvm::Expected<int> residentClusters(int size, int ctasPerSm) override;
  llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) override;
  llvm::Error upload(uint64_t to, const void *from, size_t bytes) override;
  llvm::Error download(void *to, uint64_t from, size_t bytes) override;
  llvm::Error synchronize() override;
  llvm::Expected<CUstream> newStream() override;
  llvm::Error makeCurrent() override;
  llvm::Error reach(Device &peer) override;
  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes, CUstream stream) override;
  llvm::Error encode(const tk::MapDescription &map, CUtensorMap &encoded) override;
  llvm::Error launch(const Function &function, unsigned ctas, bool early,
                     llvm::MutableArrayRef<void *> arguments, CUstream stream) override;

private:
  /// It takes over one reference to the card's primary context.
  Gpu(const CudaDriver &driver, StreamContext context, Card card, const Target &target)
      : Device(card.smCount), driver_(driver), context_(context), card_(std::move(card)),
        target_(target) {}
  llvm::Error load(Function &function) override;

  const CudaDriver &driver_;
  StreamContext context_;
  Card card_;
  const Target &target_;
  std::vector<CUdeviceptr> buffers_;
  std::vector<CUmodule> modules_;
  std::vector<CUstream> streams_;
  std::mutex askingAboutClusters_;
  std::map<std::pair<int, int>, int> clusters_; ///< By size, and CTAs on an SM.
};

} // namespace tkc::launch
