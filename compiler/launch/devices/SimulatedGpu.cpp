#include "launch/devices/SimulatedGpu.h"

#include "interp/Host.h"
#include "sim/Simulator.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Process.h"

#include <fmt/core.h>

#include <cstring>
#include <map>

namespace tkc::launch {
namespace {

/// Line information has only a file and a line. An op of `grids` on that line has the rest.
Location locate(const sim::Place &place, llvm::ArrayRef<const ir::Op *> grids) {
  Location found;
  auto consider = [&](const ir::Op &op) {
    for (const Location *at = &op.location; at && at->known(); at = at->caller) {
      if (at->line() != place.line || !place.file.ends_with(at->file->path())) continue;
      if (!found.known() || at->offset < found.offset) found = *at;
    }
  };
  for (const ir::Op *grid : grids) {
    consider(*grid);
    ir::walk(grid->body(), consider);
  }
  return found;
}

/// What to add to a message whose place is not in the program.
std::string outsideSource(const sim::Place &place) {
  if (!place.file.empty()) return fmt::format(" (at {}:{})", place.file, place.line);
  return place.ptxLine > 0 ? fmt::format(" (at line {} of the PTX)", place.ptxLine) : "";
}

llvm::Error errorAt(const sim::Fault &fault, llvm::ArrayRef<const ir::Op *> grids) {
  Diagnostic diagnostic{Severity::Error, locate(fault.place, grids), fault.name, fault.message};
  if (!diagnostic.location.known()) {
    diagnostic.location = grids.front()->location;
    diagnostic.text += outsideSource(fault.place);
  }
  for (const sim::Fault::Note &note : fault.notes) {
    const Location where = locate(note.place, grids);
    diagnostic.note(where, note.message + (where.known() ? "" : outsideSource(note.place)));
  }
  if (fault.place.ptxLine > 0)
    diagnostic.note(fmt::format("the simulator stopped at line {} of the PTX, which `--dump DIR` "
                                "saves",
                                fault.place.ptxLine));
  return llvm::make_error<interp::DiagnosticError>(std::move(diagnostic));
}

llvm::Error errorFor(const sim::Status &fault) {
  if (!fault) return llvm::Error::success();
  return failure(fmt::format("simulator: {}{} [{}]", fault->message, outsideSource(fault->place),
                             fault->name));
}

class SimulatedGpu final : public Device {
public:
  SimulatedGpu(const Target &target, sim::Options options)
      : Device(static_cast<int>(options.smCount)), target_(target),
        device_(withProgress(std::move(options))) {}

  std::string description() const override {
    return fmt::format("sim ({}, {} SMs, seed {})", target_.name, device_.options().smCount,
                       device_.options().seed);
  }
  toolchain::Destination destination() const override {
    return {fmt::format("compute{}", target_.name.substr(target_.name.find('_')))};
  }
  bool wantsLineInfo() const override { return true; }

  llvm::Expected<uint64_t> allocateBytes(size_t bytes, const std::string &name) override {
    if (const sim::Address address = device_.allocate(bytes, name)) return address;
    return failure(fmt::format("`{}` needs {} MiB, more than this machine can give the simulator",
                               name, (bytes >> 20) + 1));
  }
  llvm::Error upload(uint64_t to, const void *from, size_t bytes) override {
    return errorFor(bytes == 0 ? std::nullopt : device_.copyIn(to, from, bytes));
  }
  llvm::Error download(void *to, uint64_t from, size_t bytes) override {
    return errorFor(bytes == 0 ? std::nullopt : device_.copyOut(to, from, bytes));
  }
  llvm::Error synchronize() override {
    const sim::Status fault = device_.finish();
    std::fflush(stdout);
    const std::vector<const ir::Op *> grids = std::exchange(queued_, {});
    return fault && !grids.empty() ? errorAt(*fault, grids) : errorFor(fault);
  }

  llvm::Expected<CUstream> newStream() override { return std::bit_cast<CUstream>(++streams_); }
  llvm::Error noteWrite(uint64_t address, size_t bytes, CUstream stream) override {
    return errorFor(device_.enqueueFill(gpuOf(stream), address, std::nullopt, bytes));
  }
  void expectWriteAhead(uint64_t buffer) override { device_.expectWriteAhead(buffer); }

private:
  /// Work on the default stream is done at once, and that on others at `synchronize`.
  static uint32_t gpuOf(CUstream stream) { return std::bit_cast<uintptr_t>(stream) - 1; }

  sim::Options withProgress(sim::Options options) {
    if (!llvm::sys::Process::StandardErrIsDisplayed()) return options;
    options.onProgress = [this](const sim::Progress &progress) {
      llvm::errs() << fmt::format("\rsimulating: {} of {} CTAs done, {} million instructions\x1b[K",
                                  progress.blocksDone, progress.blocks,
                                  progress.instructions / 1000000);
      showsProgress_ = true;
    };
    return options;
  }

  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes, CUstream stream) override {
    return errorFor(stream ? device_.enqueueFill(gpuOf(stream), address, byte, bytes)
                           : device_.fill(address, byte, bytes));
  }

  llvm::Error encode(const tk::MapDescription &map, CUtensorMap &result) override {
    sim::TensorMapSpec spec;
    spec.type = static_cast<sim::TensorMapSpec::Type>(map.element);
    spec.rank = map.rank;
    spec.base = map.address;
    llvm::copy(map.extents, spec.extents.begin());
    llvm::copy(map.stride_bytes, spec.strideBytes.begin());
    llvm::copy(map.box, spec.box.begin());
    llvm::copy(map.element_strides, spec.elementStrides.begin());
    spec.swizzle = static_cast<sim::TensorMapSpec::Swizzle>(map.swizzle);
    sim::Result<sim::TensorMap> encoded = sim::encodeTensorMap(spec);
    if (!encoded) return errorFor(encoded.fault());
    std::memcpy(&result, encoded->data(), encoded->size());
    return llvm::Error::success();
  }

  /// A recording may be replayed in another simulator than linked it, so each parses at the launch.
  llvm::Error load(Function &) override { return llvm::Error::success(); }

  llvm::Error launch(const Function &function, unsigned ctas, bool early,
                     llvm::MutableArrayRef<void *> arguments, CUstream stream) override {
    if (!parsed_.contains(function.module)) {
      sim::Result<sim::Module> module = sim::Module::parse(function.module->code.ptx);
      if (!module) return errorFor(module.fault());
      parsed_.emplace(function.module, *module);
    }
    const sim::Module &module = parsed_.at(function.module);
    sim::Launch launch{.symbol = function.symbol,
                       .grid = {ctas},
                       .block = {function.shape.threads},
                       .cluster = {function.shape.cluster},
                       .dynamicSharedBytes = function.shape.shared_bytes,
                       .overlapsPrevious = early,
                       .allowsOversizedShared = true};
    if (function.shape.least_cluster > 0)
      launch.preferredCluster = std::exchange(launch.cluster, {function.shape.least_cluster});
    const std::vector<size_t> sizes =
        module.parameterSizes(function.symbol).value_or(std::vector<size_t>());
    for (const auto [argument, size] : llvm::zip(arguments, sizes)) {
      const auto *first = static_cast<const uint8_t *>(argument);
      launch.parameters.emplace_back(first, first + size);
    }
    if (stream && function.grid && !llvm::is_contained(queued_, function.grid))
      queued_.push_back(function.grid);
    if (stream) return errorFor(device_.enqueue(gpuOf(stream), module, launch));
    const sim::Status fault = device_.launch(module, launch);
    if (std::exchange(showsProgress_, false)) llvm::errs() << "\r\x1b[K";
    std::fflush(stdout);
    return fault && function.grid ? errorAt(*fault, function.grid) : errorFor(fault);
  }

  const Target &target_;
  bool showsProgress_ = false;
  uintptr_t streams_ = 0;
  std::vector<const ir::Op *> queued_;
  sim::Device device_;
  std::map<std::shared_ptr<Module>, sim::Module> parsed_;
};

} // namespace

std::unique_ptr<Device> openSimulator(const Target &target, uint64_t seed,
                                      std::optional<int> smCount) {
  sim::Options options;
  options.seed = seed;
  if (smCount) options.smCount = *smCount;
  return std::make_unique<SimulatedGpu>(target, std::move(options));
}

} // namespace tkc::launch
