// `tkc doctor`: checks the driver, the cards and the toolkit against one another, then runs a
// kernel.
#include "calls/Runner.h"
#include "driver/Invocation.h"
#include "interp/Interpreter.h"
#include "launch/devices/CudaDriver.h"
#include "launch/devices/SimulatedGpu.h"
#include "program/Comparison.h"
#include "toolchain/Cache.h"
#include "toolchain/Folders.h"
#include "toolchain/Toolkit.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Program.h"

#include <fmt/format.h>

namespace tkc::driver {
namespace {

/// It needs the target's own copies and matrix instructions.
constexpr const char *kTrialProgram = R"(kernel trial(a: f16[128, 128]) -> (c: f32[128, 128]) {
  grid m in tiles(128, 128) {
    var acc = zeros(f32[128, 128])
    for k in tiles(128, 64) { acc += a[m, k] @ a[m, k].T }
    c[m] = acc
  }
}
)";

llvm::Error runTrial(launch::Device &device, const Target &target, Session &session) {
  Diagnostics &diagnostics = session.diagnostics;
  auto input =
      program::Input::fromText("trial.tk", kTrialProgram, {}, session.sources, diagnostics);
  if (!input) return input.takeError();
  const llvm::ArrayRef<check::Signature> kernels = input->kernels();
  const Selection program{std::move(*input), kernels, {}, &target};
  Invocation call;
  if (llvm::Error error = call.prepare(program, {}, diagnostics)) return error;
  const ir::Kernel &kernel = *call.choices.front();
  auto wanted = makeTensors(kernel, call.binding, {}, 0);
  if (!wanted) return wanted.takeError();
  auto got = copyWritten(kernel, *wanted);
  if (!got) return got.takeError();
  std::vector<interp::DeviceTensor> tensors;
  for (const HostTensor &tensor : *got)
    if (llvm::Error error =
            uploadTensor(device, tensor, "a tensor").moveInto(tensors.emplace_back()))
      return error;

  calls::Runner runner(call.choices, device, {{&target}});
  if (llvm::Error error = runner.run(call.binding, tensors, diagnostics).takeError()) return error;
  const HostTensor &result = got->back();
  if (llvm::Error error =
          device.download(result.data(), tensors.back().address, result.geometry().bytes()))
    return error;
  if (!interp::interpret(kernel, call.binding, *wanted, diagnostics)) return diagnosed();
  const program::Comparison comparison =
      program::compare(result, wanted->back(), program::toleranceOf(kernel));
  if (comparison.agrees) return llvm::Error::success();
  return failure("a small matmul gives wrong results: " + comparison.text,
                 "if other CUDA programs work on this card, this is a bug in tkc");
}

/// Such as "13.0".
llvm::Expected<std::string> versionOfNvcc(const std::string &nvcc) {
  std::string version;
  llvm::Error error = toolchain::withTemporaryFolder([&](const std::string &folder) -> llvm::Error {
    const std::string log = joinPath(folder, "log");
    const int status =
        llvm::sys::ExecuteAndWait(nvcc, {nvcc, "--version"}, std::nullopt, {"", log, log});
    const std::string text = llvm::expectedToOptional(readFile(log)).value_or("");
    version = llvm::StringRef(text).split("release ").second.split(',').first;
    if (status == 0 && !version.empty()) return llvm::Error::success();
    return failure(fmt::format("`{} --version` fails", nvcc), "install the CUDA toolkit again");
  });
  if (error) return error;
  return version;
}

class Doctor {
public:
  /// `asked` is null unless `--arch` names a target.
  Doctor(const Target *asked, const Target &usual, Session &session)
      : asked_(asked), usual_(usual), session_(session) {}

  llvm::Error examine() {
    say("ok", "tkc", TKC_VERSION);
    examineCards();
    const bool compiles = examineNvrtc();
    examineNvcc();
    examineCache();
    if (compiles) runEverywhere();
    if (problems_ == 0) return llvm::Error::success();
    return failure(fmt::format("found {} problem{}", problems_, problems_ == 1 ? "" : "s"));
  }

private:
  void say(std::string_view verdict, std::string_view subject, const std::string &text,
           const std::string &help = {}) {
    problems_ += verdict == "problem";
    llvm::outs() << fmt::format("{:8} {:8} {}\n", verdict, subject, text);
    if (!help.empty()) llvm::outs() << fmt::format("{:18}help: {}\n", "", help);
    llvm::outs().flush();
  }

  void say(std::string_view verdict, std::string_view subject, llvm::Error error,
           const std::string &context = {}) {
    llvm::handleAllErrors(
        std::move(error),
        [&](const Failure &failed) {
          say(verdict, subject,
              context + (failed.text.empty() ? "see the error below" : failed.text), failed.help);
        },
        [&](const llvm::ErrorInfoBase &other) {
          say(verdict, subject, context + other.message());
        });
  }

  void examineCards() {
    llvm::Expected<std::vector<launch::Card>> cards = launch::findCards();
    if (!cards) {
      // Much works without a GPU. But where there is a driver, someone expects it to work.
      return say(launch::CudaDriver::isInstalled() ? "problem" : "note", "driver",
                 cards.takeError());
    }
    const int version = cards->front().driverVersion;
    say("ok", "driver", fmt::format("for CUDA {}.{}", version / 1000, version % 1000 / 10));
    for (const launch::Card &card : *cards) {
      const std::string text =
          fmt::format("{}: sm_{}, {} SMs", card.name, card.capability, card.smCount);
      if (const Target *target = targetForCapability(card.capability)) {
        if (isKnownCard(card.capability))
          say("ok", "card", fmt::format("{}, with `--arch {}`", text, target->name));
        else
          say("problem", "card",
              fmt::format("{}, which tkc does not know; code for {} is right on it, but slow", text,
                          target->name),
              "update tkc");
        cards_.push_back(card);
      } else {
        say("problem", "card", text + ", for which tkc has no target",
            "tkc needs sm_80 or later; `--on sim` and `--on ref` need no card");
      }
    }
  }

  bool examineNvrtc() {
    const auto card = llvm::find_if(
        cards_, [&](const launch::Card &each) { return usual_.runsOn(each.capability); });
    llvm::Expected<std::string> path =
        toolchain::findNvrtc(card == cards_.end() ? toolchain::Destination{std::string(usual_.name)}
                                                  : launch::destinationFor(*card, usual_));
    if (!path) {
      say("problem", "nvrtc", path.takeError());
      return false;
    }
    if (llvm::Error error = toolchain::versionOfNvrtc(*path).moveInto(nvrtcVersion_)) {
      say("problem", "nvrtc", std::move(error));
      return false;
    }
    say("ok", "nvrtc", fmt::format("CUDA {}, {}", nvrtcVersion_, *path));

    std::vector<llvm::StringRef> known;
    for (const Target &target : allTargets())
      if (llvm::expectedToOptional(toolchain::findNvrtc({std::string(target.name)})))
        known.emplace_back(target.name);
    say("ok", "targets", llvm::join(known, " "));
    for (const Target &target : allTargets())
      if (llvm::Error error = toolchain::findNvrtc({std::string(target.name)}).takeError())
        say("note", "targets", std::move(error));
    return true;
  }

  void examineNvcc() {
    llvm::Expected<std::string> path = toolchain::findNvcc(usual_.name);
    if (!path) return say("note", "nvcc", path.takeError(), "no objects or shared libraries: ");
    llvm::Expected<std::string> version = versionOfNvcc(*path);
    if (!version) return say("problem", "nvcc", version.takeError());
    const std::string text = fmt::format("CUDA {}, {}", *version, *path);
    if (nvrtcVersion_.empty() || *version == nvrtcVersion_) return say("ok", "nvcc", text);
    say("note", "nvcc", text + ": not NVRTC's version, so compiled launchers may differ in speed",
        "set TKC_CUDA_HOME to one toolkit that has both");
  }

  void examineCache() {
    const std::string folder = toolchain::Cache::fromEnvironment().folder();
    if (folder.empty()) return say("note", "cache", "off, so every run compiles");
    llvm::Error error = toolchain::createFolders(folder);
    if (!error) error = OutputFiles::checkWritable(joinPath(folder, "entry"));
    if (!error) return say("ok", "cache", folder);
    say("note", "cache", llvm::toString(std::move(error)) + ", so every run compiles",
        "set TKC_CACHE_DIR to a folder that you can write");
  }

  void runOn(launch::Device &device, const Target &target) {
    if (llvm::Error error = runTrial(device, target, session_))
      return say("problem", "run", std::move(error), device.description() + ": ");
    say("ok", "run", "a small matmul is right on " + device.description());
  }

  void runEverywhere() {
    if (asked_) {
      const std::optional<launch::Card> card =
          llvm::expectedToOptional(launch::findCardFor(*asked_));
      cards_.assign(card.has_value(), card.value_or(launch::Card()));
    }
    for (const launch::Card &card : cards_) {
      const Target &target = asked_ ? *asked_ : *targetForCapability(card.capability);
      if (llvm::Expected<std::unique_ptr<launch::Gpu>> device = launch::Gpu::open(card, target))
        runOn(**device, target);
      else
        say("problem", "run", device.takeError());
    }
    if (cards_.empty()) runOn(*launch::openSimulator(usual_, 0, std::nullopt), usual_);
  }

  const Target *asked_;
  const Target &usual_;
  Session &session_;
  std::vector<launch::Card> cards_; ///< Those that have a target.
  int problems_ = 0;
  std::string nvrtcVersion_;
};

} // namespace

llvm::Error execute(const DoctorOptions &options, Session &session) {
  Diagnostics saidBelow;
  llvm::Expected<const Target *> target = chooseTarget(options.arch, saidBelow);
  if (!target) return target.takeError();
  return Doctor(options.arch.empty() ? nullptr : *target, **target, session).examine();
}

} // namespace tkc::driver
