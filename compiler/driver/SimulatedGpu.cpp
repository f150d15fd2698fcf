#include "driver/SimulatedGpu.h"

#include "sim/Simulator.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Process.h"

#include <fmt/core.h>

#include <cstring>

namespace tkc::driver {
namespace {

/// Line information has only a file and a line. An op of `grid` on that line has the rest.
Location locate(const sim::Place &place, const ir::Op &grid) {
  Location found;
  auto consider = [&](const ir::Op &op) {
    for (const Location *at = &op.location; at && at->known(); at = at->caller) {
      if (at->line() != place.line || !place.file.ends_with(at->file->path())) continue;
      if (!found.known() || at->offset < found.offset) found = *at;
    }
  };
  consider(grid);
  ir::walk(grid.body(), consider);
  return found;
}

/// What to add to a message whose place is not in the program.
std::string outsideSource(const sim::Place &place) {
  if (!place.file.empty()) return fmt::format(" (at {}:{})", place.file, place.line);
  return place.ptxLine > 0 ? fmt::format(" (at line {} of the PTX)", place.ptxLine) : "";
}

llvm::Error errorAt(const sim::Fault &fault, const ir::Op &grid) {
  Diagnostic diagnostic{Severity::Error, locate(fault.place, grid), fault.name, fault.message};
  if (!diagnostic.location.known()) {
    diagnostic.location = grid.location;
    diagnostic.text += outsideSource(fault.place);
  }
  for (const sim::Fault::Note &note : fault.notes) {
    const Location where = locate(note.place, grid);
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
      : target_(target), device_(withProgress(std::move(options))) {}

  std::string description() const override {
    return fmt::format("sim ({}, {} SMs, seed {})", target_.name, device_.options().smCount,
                       device_.options().seed);
  }
  Destination destination() const override {
    return {fmt::format("compute{}", target_.name.substr(target_.name.find('_')))};
  }
  bool wantsLineInfo() const override { return true; }
  int smCount() override { return static_cast<int>(device_.options().smCount); }

  llvm::Expected<ModuleId> load(const DeviceCode &code) override {
    sim::Result<sim::Module> module = sim::Module::parse(code.ptx);
    if (!module) return errorFor(module.fault());
    modules_.push_back(*module);
    return modules_.size() - 1;
  }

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
  llvm::Error synchronize() override { return llvm::Error::success(); }

private:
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

  llvm::Error setBytes(uint64_t address, uint8_t byte, size_t bytes) override {
    return errorFor(device_.fill(address, byte, bytes));
  }

  llvm::Expected<interp::TensorMap> encode(const tk::MapDescription &map) override {
    sim::TensorMapSpec spec;
    spec.type = static_cast<sim::TensorMapSpec::Type>(map.element);
    spec.rank = map.rank;
    spec.base = map.address;
    llvm::copy(map.extents, spec.extents.begin());
    llvm::copy(map.stride_bytes, spec.strideBytes.begin());
    llvm::copy(map.box, spec.box.begin());
    spec.swizzle = static_cast<sim::TensorMapSpec::Swizzle>(map.swizzle);
    sim::Result<sim::TensorMap> encoded = sim::encodeTensorMap(spec);
    if (!encoded) return errorFor(encoded.fault());
    interp::TensorMap result;
    std::memcpy(result.bytes.data(), encoded->data(), encoded->size());
    return result;
  }

  llvm::Error start(Launch &launch) override {
    const sim::Status fault =
        device_.launch(modules_[launch.module], {.symbol = launch.symbol,
                                                 .grid = {launch.ctas},
                                                 .block = {launch.threads},
                                                 .cluster = {launch.cluster},
                                                 .dynamicSharedBytes = launch.sharedBytes,
                                                 .parameters = std::move(launch.parameters),
                                                 .overlapsPrevious = launch.early,
                                                 .allowsOversizedShared = true});
    if (std::exchange(showsProgress_, false)) llvm::errs() << "\r\x1b[K";
    std::fflush(stdout);
    return fault ? errorAt(*fault, *launch.grid) : llvm::Error::success();
  }

  const Target &target_;
  bool showsProgress_ = false;
  sim::Device device_;
  std::vector<sim::Module> modules_;
};

} // namespace

std::unique_ptr<Device> openSimulator(const Target &target, uint64_t seed,
                                      std::optional<int> smCount) {
  sim::Options options;
  options.seed = seed;
  if (smCount) options.smCount = *smCount;
  return std::make_unique<SimulatedGpu>(target, std::move(options));
}

} // namespace tkc::driver
