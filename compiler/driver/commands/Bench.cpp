// `tkc bench`
#include "driver/JsonLine.h"
#include "driver/Runner.h"
#include "driver/commands/Invocation.h"
#include "driver/tune/Work.h"
#include "driver/tune/Workbench.h"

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

  static Ceilings of(const Card &card) {
    // The values of cuda.h.
    constexpr int kClockKhz = 13, kMemoryClockKhz = 36, kBusBits = 37;
    const cuda::Driver &driver = llvm::cantFail(cuda::Driver::get());
    const auto ask = [&](int attribute) {
      int value = 0;
      return driver.deviceAttribute(&value, attribute, card.device) == 0 ? 1.0 * value : 0;
    };
    const Target *own = targetForCapability(card.capability);
    return {2e3 * ask(kMemoryClockKhz) * ask(kBusBits) / 8, 1e3 * ask(kClockKhz) * card.smCount,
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

llvm::Expected<std::vector<double>> measure(Workbench &bench, const Recording &recording,
                                            std::optional<int> launches) {
  llvm::Expected<std::vector<double>> warmUp = bench.time(recording, 3);
  if (!warmUp) return warmUp;
  const int wanted = launches.value_or(
      std::clamp(static_cast<int>(kAimMicroseconds / std::max(median(*warmUp), 1.0)),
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
    llvm::Expected<RunnerOptions> running = runnerOptions();
    if (!running) return running.takeError();
    session_.flush();
    if (llvm::Error error = findCardToTime(target).moveInto(card_)) return error;
    running->card = card_.name;
    auto device = openGpu(card_, target);
    if (!device) return device.takeError();
    auto tensors = call_.uploadInputs(**device, options_.seed, &integers_);
    if (!tensors) return tensors.takeError();
    auto opened = Workbench::open(card_, target, *call_.choices.front(), call_.binding, *tensors);
    if (!opened) return opened.takeError();
    Workbench &bench = **opened;

    Runner runner(call_.choices, bench.device(), std::move(*running));
    if (options_.build.listChoices) {
      auto variants = runner.variantsFor(bench.tensors(), diagnostics);
      if (!variants) return variants.takeError();
      for (const Variant &variant : *variants) printChoice(variant.choice, *variant.kernel);
      return llvm::Error::success();
    }
    auto variant = runner.run(call_.binding, bench.tensors(), diagnostics);
    if (!variant) return variant.takeError();
    session_.flush();
    llvm::Expected<Recording> recording = bench.record(*variant->kernel, code_, diagnostics);
    if (!recording) return recording.takeError();
    if (llvm::Error error = measure(bench, *recording, options_.launches).moveInto(times_))
      return error;
    count(*call_.choices[variant->choice]);
    if (options_.json)
      printJson(*variant);
    else
      printText(*variant, bench.device());
    return llvm::Error::success();
  }

private:
  llvm::Expected<RunnerOptions> runnerOptions() {
    const BuildOptions &build = options_.build;
    auto lowering = loweringOptions(build, *program_.target);
    if (!lowering) return lowering.takeError();
    RunnerOptions runner{*lowering, build.variant == "general", build.lineInfo};
    if (llvm::Error error = readTuning(options_.source, build, session_).moveInto(runner.tuning))
      return error;
    runner.onCode = [this](const DeviceSource &, const DeviceCode &code) {
      if (options_.build.ptxasReport) llvm::errs() << code.log << '\n';
      code_ = code;
      return llvm::Error::success();
    };
    return runner;
  }

  void count(const ir::Kernel &choice) {
    const Ceilings ceilings = Ceilings::of(card_);
    memory_.ceiling = ceilings.bytesPerSecond;
    if (!isLowered(choice)) {
      const Work work = countWork(choice, call_.binding, integers_, card_.smCount);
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
  double microseconds() const { return std::max(median(times_), 0.01); }

  void printText(const Variant &variant, const Device &device) const {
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

  void printJson(const Variant &variant) const {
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
  Card card_;
  std::vector<HostTensor> integers_;
  DeviceCode code_;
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
