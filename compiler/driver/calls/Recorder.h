// Makes plans, by running the host body against a device that only takes notes.
#pragma once

#include "driver/Runner.h"
#include "driver/calls/Plan.h"

namespace tkc::driver {

/// For one kernel on one kind of device. It keeps what it lowers and compiles.
class Recorder final : private Device {
public:
  /// It asks `model` only what it is. That and `choices` must outlive it.
  Recorder(const Choices &choices, Device &model, RunnerOptions options)
      : model_(model), kernel_(*choices.front()), runner_(choices, *this, std::move(options)) {}

  /// `tensors` has an entry for each parameter. Their addresses count only modulo 16, so overlap
  /// between them is left for each call to check.
  llvm::Expected<Plan> record(const interp::Binding &binding,
                              llvm::ArrayRef<interp::DeviceTensor> tensors,
                              Diagnostics &diagnostics);

private:
  std::string description() const override { return model_.description(); }
  Destination destination() const override { return model_.destination(); }
  bool wantsLineInfo() const override { return model_.wantsLineInfo(); }
  int smCount() override { return model_.smCount(); }
  llvm::Expected<int> residentClusters(int size, int ctasPerSm) override {
    return model_.residentClusters(size, ctasPerSm);
  }

  llvm::Expected<ModuleId> load(const DeviceCode &code) override;
  llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) override;
  llvm::Expected<uint64_t> spareBuffer() override;
  llvm::Error fill(const interp::DeviceTensor &tensor, Bits bits) override;
  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes) override;
  llvm::Expected<interp::TensorMap> encode(const tk::MapDescription &map) override;
  llvm::Error launch(const ir::Op &grid, int64_t ctas,
                     llvm::ArrayRef<interp::HostValue> arguments) override;
  llvm::Error start(Launch &launch) override;

  llvm::Error upload(uint64_t, const void *, size_t) override { return refuseToWait(); }
  llvm::Error download(void *, uint64_t, size_t) override { return refuseToWait(); }
  llvm::Error synchronize() override { return refuseToWait(); }
  static llvm::Error refuseToWait() { return failure("a plan cannot wait for its device"); }

  void fillRuns(const tk::Footprint &runs, Bits pattern, int patternBytes);

  Device &model_;
  const ir::Kernel &kernel_;
  Runner runner_;
  std::vector<std::shared_ptr<CompiledCode>> modules_;

  // Of the plan being recorded.
  Plan plan_;
  std::vector<tk::MapDescription> maps_;
  std::vector<Start::Patch> patches_;
};

} // namespace tkc::driver
