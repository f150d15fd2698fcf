// `tkc bench`
#include "calls/Runner.h"
#include "driver/Invocation.h"
#include "support/JsonLine.h"
#include "tune/Work.h"
#include "tune/Workbench.h"

#include <fmt/core.h>

#include <cmath>

namespace tkc::driver {
namespace {

constexpr double kAimMicroseconds = 50'000;
constexpr int kFewestLaunches = 10, kMostLaunches = 200, kLaunchesInBatch = 5;

/// What the card can do at its highest clocks. 0 is unknown.
struct Ceilings {
  double bytesPerSecond = 0;
  double cyclesPerSecond = 0; ///< Of all SMs together.
  const Target *own = nullptr;

  static Ceilings of(const launch::Card &card) {
    const launch::CudaDriver &driver = llvm::cantFail(launch::CudaDriver::get());
    const auto ask = [&](CUdevice_attribute attribute) {
      int value = 0;
      return driver.deviceAttribute(&value, attribute, card.device) == CUDA_SUCCESS ? 1.0 * value
                                                                                    : 0;
    };
    const Target *own = targetForCapability(card.capability);
    // The clocks are in kHz, and memory moves data on both edges of its own.
    return {2e3 * ask(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
                ask(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8,
            1e3 * ask(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) * card.smCount,
            own && own->capability == card.capability ? own : nullptr};
  }

  /// For this mix of types. One that the tensor cores lack goes through a wider one.
  double flopsPerSecond(const std::map<ElementType, double> &flops) const {
    if (!own || cyclesPerSecond == 0) return 0;
    double total = 0, seconds = 0;
    for (const auto &[type, count] : flops) {
      const bool native = llvm::is_contained(own->mma.operandTypes, type);
      const int bits = std::max(bitWidth(type), native ? 0 : 16);
      total += count;
      seconds += count / (2 * own->rates.tensorMacs16Bit * 16 / bits * cyclesPerSecond);
    }
    return seconds > 0 ? total / seconds : 0;
  }
};

/// One kind of work, and how fast the card could do it.
struct Amount {
  double count = NAN, ceiling = 0;
  bool exact = true;

  std::string describe(double microseconds, const char *unit, double scale, const char *rateUnit,
                       double rateScale) const {
    const double rate = count / microseconds * 1e6;
    return fmt::format("{}{:.4g} {}, {:.1f} {}", exact ? "" : "about ", count / scale, unit,
                       rate / rateScale, rateUnit) +
           (ceiling > 0 ? fmt::format(": {:.0f}% of the card's {:.0f}", 100 * rate / ceiling,
                                      ceiling / rateScale)
                        : "");
  }
};

llvm::Expected<std::vector<double>>
measure(tune::Workbench &bench, const launch::Recording &recording, std::optional<int> launches) {
  llvm::Expected<std::vector<double>> warmUp = bench.time(recording, 3);
  if (!warmUp) return warmUp;
  const int wanted = launches.value_or(
      std::clamp(static_cast<int>(kAimMicroseconds / std::max(tune::median(*warmUp), 1.0)),
                 kFewestLaunches, kMostLaunches));
  std::vector<double> times;
  for (int left = wanted; left > 0; left -= kLaunchesInBatch) {
    llvm::Expected<std::vector<double>> batch =
        bench.time(recording, std::min(left, kLaunchesInBatch));
    if (!batch) return batch;
    llvm::append_range(times, *batch);
  }
  llvm::sort(times);
  return times;
}

class Bench {
public:
  Bench(const BenchOptions &options, Session &session, const Selection &program)
      : options_(options), session_(session), program_(program) {}

  llvm::Error execute() {
    Diagnostics &diagnostics = session_.diagnostics;
    const Target &target = *program_.target;
    if (llvm::Error error = call_.prepare(program_, options_.inputs, diagnostics)) return error;
    llvm::Expected<calls::RunnerOptions> running = runnerOptions();
    if (!running) return running.takeError();
    session_.flush();
    if (llvm::Error error = findCardToTime(target).moveInto(card_)) return error;
    running->card = card_.name;
    auto device = launch::Gpu::open(card_, target);
    if (!device) return device.takeError();
    auto tensors = call_.uploadInputs(**device, options_.seed, &integers_);
    if (!tensors) return tensors.takeError();
    auto opened =
        tune::Workbench::open(card_, target, *call_.choices.front(), call_.binding, *tensors);
    if (!opened) return opened.takeError();
    tune::Workbench &bench = **opened;

    calls::Runner runner(call_.choices, bench.device(), std::move(*running));
    if (options_.build.listChoices) {
      auto variants = runner.variantsFor(bench.tensors(), diagnostics);
      if (!variants) return variants.takeError();
      for (const program::Variant &variant : *variants)
        printChoice(variant.choice, *variant.kernel);
      return llvm::Error::success();
    }
    auto ready = runner.prepare(call_.binding, bench.tensors(), diagnostics);
    if (!ready) return ready.takeError();
    const program::Variant *variant = ready->variant;
    session_.flush();
    if (llvm::Error error = measure(bench, ready->recording, options_.launches).moveInto(times_))
      return error;
    count(*call_.choices[variant->choice]);
    if (options_.json)
      printJson(*variant);
    else
      printText(*variant, bench.device());
    return llvm::Error::success();
  }

private:
  llvm::Expected<calls::RunnerOptions> runnerOptions() {
    const BuildOptions &build = options_.build;
    auto lowering = loweringOptions(build, *program_.target);
    if (!lowering) return lowering.takeError();
    calls::RunnerOptions runner{*lowering, build.variant == "general", build.lineInfo};
    if (llvm::Error error = readTuning(options_.source, build, session_).moveInto(runner.tuning))
      return error;
    runner.onCode = [this](const toolchain::DeviceSource &, const toolchain::DeviceCode &code) {
      if (options_.build.ptxasReport) llvm::errs() << code.log << '\n';
      return llvm::Error::success();
    };
    return runner;
  }

  void count(const ir::Kernel &choice) {
    const Ceilings ceilings = Ceilings::of(card_);
    memory_.ceiling = ceilings.bytesPerSecond;
    if (!program::isLowered(choice)) {
      const tune::Work work = tune::countWork(choice, call_.binding, integers_, card_.smCount);
      memory_.count = work.bytes;
      memory_.exact = work.exact;
      if (work.flops) {
        products_ = {0, ceilings.flopsPerSecond(*work.flops), work.exact};
        for (const auto &[type, flops] : *work.flops) products_.count += flops;
      }
    }
    if (options_.flops) products_ = {*options_.flops, products_.ceiling};
    if (options_.bytes) memory_ = {*options_.bytes, memory_.ceiling};
  }

  /// An empty call can take less than the events resolve.
  double microseconds() const { return std::max(tune::median(times_), 0.01); }

  void printText(const program::Variant &variant, const launch::Device &device) const {
    llvm::raw_ostream &out = llvm::outs();
    out << fmt::format("timed {} on {}{}{}\n", variant.kernel->name, device.description(),
                       call_.describeValues(*variant.kernel), variant.tuned ? ", as tuned" : "")
        << fmt::format("time      {:.2f} us: the median of {}, from {:.2f} to {:.2f}\n",
                       microseconds(), times_.size(), times_.front(), times_.back());
    if (std::isnan(products_.count))
      out << "products  not counted, since they depend on the data; give `--flops N`\n";
    else if (products_.count > 0)
      out << "products  " << products_.describe(microseconds(), "GFLOP", 1e9, "TFLOP/s", 1e12)
          << '\n';
    if (!std::isnan(memory_.count))
      out << "memory    " << memory_.describe(microseconds(), "MB", 1e6, "GB/s", 1e9) << '\n';
  }

  void printJson(const program::Variant &variant) const {
    const auto known = [](double ceiling) { return ceiling > 0 ? ceiling : NAN; };
    llvm::outs() << JsonLine()
                        .add("version", 1)
                        .add("kernel", variant.kernel->name)
                        .add("arch", program_.target->name)
                        .add("card", card_.name)
                        .add("constants", JsonLine::of(variant.kernel->constants))
                        .add("extents", JsonLine::of(call_.binding.extents))
                        .addFlag("tuned", variant.tuned)
                        .add("launches", std::ssize(times_))
                        .addFixed("us", microseconds(), 2)
                        .addFixed("min_us", times_.front(), 2)
                        .addFixed("max_us", times_.back(), 2)
                        .addFixed("flops", products_.count, 0)
                        .addFixed("bytes", memory_.count, 0)
                        .addFlag("exact", products_.exact && memory_.exact)
                        .addFixed("tflop_per_s", products_.count / microseconds() / 1e6, 2)
                        .addFixed("gb_per_s", memory_.count / microseconds() / 1e3, 1)
                        .addFixed("peak_tflop_per_s", known(products_.ceiling) / 1e12, 2)
                        .addFixed("peak_gb_per_s", known(memory_.ceiling) / 1e9, 1)
                        .str()
                 << '\n';
  }

  const BenchOptions &options_;
  Session &session_;
  const Selection &program_;
  Invocation call_;
  launch::Card card_;
  std::vector<HostTensor> integers_;
  std::vector<double> times_; ///< Sorted.
  Amount products_, memory_;
};

} // namespace

llvm::Error execute(const BenchOptions &options, Session &session) {
  session.showsRemarks = options.build.remarks;
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  return Bench(options, session, *program).execute();
}

} // namespace tkc::driver
