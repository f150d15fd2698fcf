// `tkc run`
#include "driver/Comparison.h"
#include "driver/Files.h"
#include "driver/Gpu.h"
#include "driver/Interpret.h"
#include "driver/Runner.h"
#include "driver/SimulatedGpu.h"
#include "driver/commands/Invocation.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::driver {
namespace {

/// How many of a result's elements are printed.
constexpr int64_t kShownElements = 6;

std::vector<TensorOutput> outputsTo(const Assignments &files) {
  std::vector<TensorOutput> outputs;
  for (const auto &[name, path] : files) outputs.push_back({path, name, {}});
  return outputs;
}

/// `c: bf16[2, 8] = 1, 2, 3, 4, 5, 6, ...`
std::string preview(const std::string &tensorName, const HostTensor &tensor) {
  std::string text = fmt::format("{}: {}[{}]", tensorName, name(tensor.element()),
                                 fmt::join(tensor.shape(), ", "));
  const int64_t elements = tensor.geometry().elements();
  for (int64_t i = 0; i < std::min(elements, kShownElements); ++i)
    text += (i == 0 ? " = " : ", ") +
            formatRounded(tensor.get(unravel(i, tensor.shape())), tensor.element());
  return elements > kShownElements ? text + ", ..." : text;
}

class Run {
public:
  Run(const RunOptions &options, Session &session, const Selection &program)
      : options_(options), session_(session), diagnostics_(session.diagnostics), program_(program) {
  }

  llvm::Error execute() {
    if (llvm::Error error = prepare()) return error;
    if (llvm::Error error = options_.on == "ref" ? runInterpreted() : runCompiled()) return error;
    if (options_.build.listChoices) return llvm::Error::success();
    for (TensorOutput &output : outputs_) output.tensor = tensors_[*indexOf(output.name)];
    return writeTensorFiles(outputs_);
  }

private:
  /// The choice that the interpreter runs. All have the same parameters.
  const ir::Kernel &kernel() const { return *choices_[options_.build.choice.value_or(0)]; }

  std::optional<size_t> indexOf(const std::string &name) const {
    for (const auto [index, parameter] : llvm::enumerate(kernel().parameters))
      if (parameter.name == name) return index;
    return std::nullopt;
  }

  llvm::Error prepare() {
    Assignments outputs;
    if (llvm::Error error = parseAssignments(options_.outputs, "--out").moveInto(outputs))
      return error;
    if (llvm::Error error = call_.name(program_, options_.inputs, outputs)) return error;
    outputs_ = outputsTo(outputs);
    if (llvm::Error error = checkTensorOutputs(outputs_)) return error;
    if (llvm::Error error = instantiate()) return error;
    if (llvm::Error error = call_.bind(program_, diagnostics_)) return error;
    session_.flush();
    return makeTensors(kernel(), binding_, call_.files, options_.seed).moveInto(tensors_);
  }

  llvm::Error instantiate() {
    const bool firstChoiceOnly =
        options_.on == "ref" && !options_.build.choice && !options_.build.listChoices;
    if (llvm::Error error = call_.instantiate(program_, firstChoiceOnly, diagnostics_))
      return error;
    if (llvm::Error error = checkChoice(choices_, options_.build.choice)) return error;

    for (const TensorOutput &output : outputs_)
      if (!indexOf(output.name))
        return usageError(fmt::format("`{}` is optional and was not given, so `--out` has nothing "
                                      "to write",
                                      output.name),
                          fmt::format("add `--in {}=FILE`", output.name));
    if ((options_.on == "ref" || options_.check) && isLowered(kernel()))
      return usageError("the interpreter does not run IR that is lowered already");
    return llvm::Error::success();
  }

  llvm::Error runInterpreted() {
    if (options_.build.listChoices) {
      for (const auto [index, choice] : llvm::enumerate(choices_)) printChoice(index, *choice);
      return llvm::Error::success();
    }
    const int sms = options_.sms.value_or(program_.target->typicalSms);
    if (!driver::interpret(kernel(), binding_, tensors_, diagnostics_, {.smCount = sms}))
      return diagnosed();
    report(kernel(), "ref (the interpreter)");
    if (options_.check)
      llvm::outs() << "check: the interpreter is the reference, and found no fault\n";
    return llvm::Error::success();
  }

  llvm::Expected<std::unique_ptr<Device>> openDevice(std::string &cardName) const {
    const Target &target = *program_.target;
    if (options_.on == "gpu" || (options_.on.empty() && !options_.sms)) {
      llvm::Expected<Card> card = findCardFor(target);
      if (card) {
        cardName = card->name;
        return openGpu(*card, target);
      }
      if (options_.on == "gpu") return card.takeError();
      llvm::consumeError(card.takeError());
    }
    return openSimulator(target, options_.seed, options_.sms);
  }

  llvm::Expected<RunnerOptions> runnerOptions() const {
    auto lowering = loweringOptions(options_.build, *program_.target);
    if (!lowering) return lowering.takeError();
    RunnerOptions runner{*lowering, options_.build.variant == "general",
                         options_.build.lineInfo || options_.build.debug};
    if (llvm::Error error =
            readTuning(options_.source, options_.build, session_).moveInto(runner.tuning))
      return error;
    runner.assemble = options_.build.ptxasReport && options_.on == "sim";
    runner.onSource = [this](const DeviceSource &source) { return dump(source.name, source.text); };
    runner.onCode = [this](const DeviceSource &source, const DeviceCode &code) {
      session_.flush();
      if (options_.build.ptxasReport) llvm::errs() << code.log << '\n';
      const std::string stem = llvm::StringRef(source.name).rsplit('.').first.str();
      return llvm::joinErrors(dump(stem + ".ptx", code.ptx), dump(stem + ".cubin", code.cubin));
    };
    return runner;
  }

  llvm::Error dump(const std::string &name, const std::string &contents) const {
    if (options_.dumpFolder.empty() || contents.empty()) return llvm::Error::success();
    if (llvm::Error error = createFolders(options_.dumpFolder)) return error;
    // An earlier dump is device code alone, or has the symbol of the kernel's first grid.
    const auto isDump = [&](llvm::StringRef old) {
      return old == contents ||
             (name.ends_with(".cu") ? old.starts_with("#include \"tk/device.cuh\"\n")
                                    : old.contains("_grid0"));
    };
    const std::string path = joinPath(options_.dumpFolder, name);
    if (llvm::Error error = checkReplaceable(path, isDump)) return error;
    return writeFile(path, contents);
  }

  llvm::Expected<std::vector<interp::DeviceTensor>> upload(Device &device) const {
    std::vector<interp::DeviceTensor> uploaded(tensors_.size());
    for (auto [parameter, from, to] : llvm::zip_equal(kernel().parameters, tensors_, uploaded)) {
      if (!parameter.type.isTensor()) continue;
      if (llvm::Error error = uploadTensor(device, from, parameter.name).moveInto(to)) return error;
    }
    return uploaded;
  }

  llvm::Error download(Device &device, llvm::ArrayRef<interp::DeviceTensor> uploaded) const {
    if (llvm::Error error = device.synchronize()) return error;
    for (auto [parameter, from, to] : llvm::zip_equal(kernel().parameters, uploaded, tensors_))
      if (isWritten(parameter))
        if (llvm::Error error = device.download(to.data(), from.address, from.geometry.bytes()))
          return error;
    return llvm::Error::success();
  }

  llvm::Error runCompiled() {
    llvm::Expected<RunnerOptions> options = runnerOptions();
    if (!options) return options.takeError();
    llvm::Expected<std::unique_ptr<Device>> opened = openDevice(options->card);
    if (!opened) return opened.takeError();
    Device &device = **opened;
    auto uploaded = upload(device);
    if (!uploaded) return uploaded.takeError();

    Runner runner(choices_, device, std::move(*options));
    if (options_.build.listChoices) {
      auto variants = runner.variantsFor(*uploaded, diagnostics_);
      if (!variants) return variants.takeError();
      for (const Variant &variant : *variants) printChoice(variant.choice, *variant.kernel);
      return llvm::Error::success();
    }

    std::vector<HostTensor> reference;
    if (options_.check)
      if (llvm::Error error = copyWritten(kernel(), tensors_).moveInto(reference)) return error;
    llvm::Expected<const Variant &> variant = runner.run(binding_, *uploaded, diagnostics_);
    if (!variant) return variant.takeError();
    if (llvm::Error error = download(device, *uploaded)) return error;
    report(*variant->kernel, device.description());
    if (!options_.check) return llvm::Error::success();
    return check(reference, *choices_[variant->choice], device.smCount());
  }

  llvm::Error check(llvm::ArrayRef<HostTensor> reference, const ir::Kernel &ran, int sms) {
    // The choice that ran may meet a `require` that the first does not.
    Diagnostics ignored;
    const ir::Kernel &definition =
        interp::dryRun(kernel(), binding_, sms, ignored) ? kernel() : ran;
    if (!driver::interpret(definition, binding_, reference, diagnostics_, {sms, &llvm::nulls()}))
      return diagnosed();
    const double tolerance = std::max(toleranceOf(definition), toleranceOf(ran));
    for (auto [parameter, got, wanted] : llvm::zip_equal(ran.parameters, tensors_, reference)) {
      if (!isWritten(parameter)) continue;
      const Comparison comparison = compare(got, wanted, tolerance);
      llvm::outs() << fmt::format("check: {} {}: {}\n", parameter.name,
                                  comparison.agrees ? "ok" : "FAILED", comparison.text);
      if (!comparison.agrees)
        diagnostics_.error(parameter.location, "check-failed",
                           fmt::format("`{}` differs from the interpreter's: {}", parameter.name,
                                       comparison.text));
    }
    return diagnostics_.hasErrors() ? diagnosed() : llvm::Error::success();
  }

  void report(const ir::Kernel &ran, const std::string &where) const {
    session_.flush();
    llvm::outs() << fmt::format("ran {} on {}{}\n", ran.name, where, call_.describeValues(ran));
    for (const auto [parameter, tensor] : llvm::zip_equal(ran.parameters, tensors_))
      if (isWritten(parameter)) llvm::outs() << preview(parameter.name, tensor) << '\n';
    llvm::outs().flush();
  }

  const RunOptions &options_;
  Session &session_;
  Diagnostics &diagnostics_;
  const Selection &program_;
  Invocation call_;
  const Choices &choices_ = call_.choices;
  const interp::Binding &binding_ = call_.binding;
  std::vector<HostTensor> tensors_;
  std::vector<TensorOutput> outputs_;
};

} // namespace

llvm::Error execute(const RunOptions &options, Session &session) {
  session.showsRemarks = options.build.remarks;
  if (options.on == "gpu" && options.sms)
    return usageError("`--sms` is for the simulator and the interpreter; a GPU has its own");
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  return Run(options, session, *program).execute();
}

} // namespace tkc::driver
