// `tkc run`
#include "calls/RankRunner.h"
#include "driver/Derived.h"
#include "driver/Invocation.h"
#include "interp/JoinRanks.h"
#include "launch/devices/Gpu.h"
#include "launch/devices/SimulatedGpu.h"
#include "program/Comparison.h"
#include "program/Interpret.h"
#include "toolchain/Folders.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::driver {
namespace {

/// How many of a result's elements are printed.
constexpr int64_t kShownElements = 6;

std::vector<TensorOutput> outputsTo(const program::Assignments &files) {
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
            program::formatRounded(tensor.get(unravel(i, tensor.shape())), tensor.element());
  return elements > kShownElements ? text + ", ..." : text;
}

/// Each needs one of the driver's 32 queues, of which it keeps some for itself.
constexpr int kMostRanksOnCard = 16;

class Run {
public:
  Run(const RunOptions &options, Session &session, const Selection &program)
      : options_(options), session_(session), diagnostics_(session.diagnostics), program_(program) {
  }

  llvm::Error execute() {
    if (llvm::Error error = prepare()) return error;
    if (llvm::Error error = differentiates() ? runDerived() : runKernel()) return error;
    return options_.build.listChoices ? llvm::Error::success() : writeTensorFiles(outputs_);
  }

private:
  /// The choice that the interpreter runs. All have the same parameters.
  const ir::Kernel &kernel() const { return definitionOf(choice_.value_or(0)); }
  const ir::Kernel &definitionOf(int choice) const {
    return *(joined_.empty() ? choices_ : joined_)[choice];
  }
  bool differentiates() const { return options_.source.gradients.wanted; }

  std::optional<size_t> indexOf(const std::string &name) const {
    for (const auto [index, parameter] : llvm::enumerate(kernel().parameters))
      if (parameter.name == name) return index;
    return std::nullopt;
  }

  llvm::Error prepare() {
    program::Assignments outputs;
    if (llvm::Error error = program::parseAssignments(options_.outputs, "--out").moveInto(outputs))
      return error;
    outputs_ = outputsTo(outputs);
    // The names of gradients are known only once they are derived.
    const auto namesGradient = [&](llvm::StringRef name) {
      return differentiates() && program_.kernels.size() == 1 &&
             !program_.kernels.front().findParameter(name);
    };
    std::vector<std::string> inputs;
    for (const std::string &input : options_.inputs)
      (namesGradient(llvm::StringRef(input).split('=').first) ? givenGradients_ : inputs)
          .push_back(input);
    for (const auto &output : std::exchange(outputs, {}))
      (namesGradient(output.first) ? wantedGradients_ : outputs).push_back(output);
    if (llvm::Error error = call_.name(program_, inputs, outputs)) return error;
    if (llvm::Error error = checkTensorOutputs(outputs_)) return error;
    if (llvm::Error error = instantiate()) return error;
    return bind();
  }

  llvm::Error bind() {
    if (llvm::Error error = call_.bind(program_, diagnostics_)) return error;
    if (llvm::Error error = joinRanks()) return error;
    session_.flush();
    return makeTensors(kernel(), binding_, call_.files, options_.seed).moveInto(tensors_);
  }

  /// From here on, the tensors are those of all ranks.
  llvm::Error joinRanks() {
    const ir::Kernel &first = *choices_.front();
    binding_ = call_.binding;
    if (!call_.namesRanks && first.ranks == 1 && !first.hasAcrossTensors())
      return llvm::Error::success();
    if (program::isLowered(first))
      return usageError("a kernel across ranks runs from .tk or tile IR, not from lowered IR");
    binding_ = interp::joinRanks(first, binding_);
    for (const auto &choice : choices_)
      if (!joined_.emplace_back(interp::joinRanks(*choice, diagnostics_))) return diagnosed();
    return llvm::Error::success();
  }

  llvm::Error instantiate() {
    const bool firstChoiceOnly =
        options_.on == "ref" && !options_.build.choice && !options_.build.listChoices;
    if (llvm::Error error = call_.instantiate(program_, firstChoiceOnly, diagnostics_))
      return error;
    if (llvm::Error error = program::checkChoice(choices_, options_.build.choice)) return error;

    for (const TensorOutput &output : outputs_)
      if (!indexOf(output.name) && call_.signature->findParameter(output.name))
        return usageError(fmt::format("`{}` is optional and was not given, so `--out` has nothing "
                                      "to write",
                                      output.name),
                          fmt::format("add `--in {}=FILE`", output.name));
    if ((options_.on == "ref" || options_.check) && program::isLowered(kernel()))
      return usageError("the interpreter does not run IR that is lowered already");
    return llvm::Error::success();
  }

  llvm::Error runKernel() {
    if (llvm::Error error = options_.on == "ref" ? runInterpreted() : runCompiled()) return error;
    for (TensorOutput &output : outputs_)
      if (const std::optional<size_t> index = indexOf(output.name))
        output.tensor = tensors_[*index];
    return llvm::Error::success();
  }

  /// Runs the derived forward kernel, and then the backward one.
  llvm::Error runDerived() {
    llvm::Expected<grad::Request> wanted =
        gradientsWanted(options_.source.gradients, *call_.signature);
    if (!wanted) return wanted.takeError();
    llvm::Expected<program::Derivation> derived =
        program::derive(program_.input, *call_.signature, call_.request, *wanted, diagnostics_);
    if (!derived) return derived.takeError();
    InputFiles gradientFiles;
    if (llvm::Error error = openGradients(*derived).moveInto(gradientFiles)) return error;
    const std::unique_ptr<ir::Kernel> original = kernel().clone();
    const interp::Binding binding = binding_;
    const std::vector<HostTensor> initial = tensors_;

    call_.choices = std::move(derived->forward);
    if (llvm::Error error = bind()) return error;
    if (llvm::Error error = runKernel()) return error;
    if (llvm::Error error = turnToBackward(*derived, gradientFiles)) return error;
    if (llvm::Error error = runKernel()) return error;
    if (!options_.check || options_.build.listChoices) return llvm::Error::success();

    std::vector<HostTensor> given(initial.size());
    for (const auto [from, tensor] : llvm::zip_equal(derived->bindings, tensors_))
      if (from.kind == grad::Binding::Kind::OutputGradient) given[from.forwardParameter] = tensor;
    const int sms = options_.sms.value_or(program_.target->typicalSms);
    return checkGradients({*original, binding, initial, given, sms}, *derived);
  }

  llvm::Expected<InputFiles> openGradients(const program::Derivation &derived) const {
    check::Signature gradients{.name = derived.backward.front()->name};
    for (const auto [from, parameter] :
         llvm::zip_equal(derived.bindings, derived.backward.front()->parameters))
      if (from.kind != grad::Binding::Kind::Value)
        gradients.parameters.push_back(
            {.name = parameter.name, .direction = parameter.direction, .extents = {"?"}});
    llvm::Expected<program::Assignments> inputs =
        program::parseAssignments(givenGradients_, "--in");
    if (!inputs) return inputs.takeError();
    if (llvm::Error error = checkTensorNames(gradients, *inputs, wantedGradients_)) return error;
    return openInputs(*inputs);
  }

  /// Makes the backward kernel the one to run, on what the forward one has left.
  llvm::Error turnToBackward(program::Derivation &derived, const InputFiles &gradientFiles) {
    call_.choices = std::move(derived.backward);
    choice_.reset();
    interp::Given given;
    for (const auto &[name, extent] : binding_.extents) given.extents[name] = extent;
    for (const auto [from, parameter] : llvm::zip_equal(derived.bindings, kernel().parameters)) {
      const auto file = gradientFiles.find(parameter.name);
      if (!parameter.type.isTensor())
        given.scalars[parameter.name] = binding_.scalars[from.forwardParameter];
      else
        given.shapes[parameter.name] = file == gradientFiles.end()
                                           ? binding_.shapes[from.forwardParameter]
                                           : file->second.shape();
    }
    std::optional<interp::Binding> bound = interp::bind(kernel(), given, diagnostics_);
    if (!bound) return diagnosed();
    binding_ = std::move(*bound);

    const std::vector<HostTensor> forward = std::exchange(tensors_, {});
    for (const auto [from, parameter, shape] :
         llvm::zip_equal(derived.bindings, kernel().parameters, binding_.shapes)) {
      HostTensor &tensor = tensors_.emplace_back(forward[from.forwardParameter]);
      if (from.kind != grad::Binding::Kind::Value)
        if (llvm::Error error =
                makeTensor(parameter, shape, gradientFiles, options_.seed).moveInto(tensor))
          return error;
    }
    return llvm::Error::success();
  }

  llvm::Error checkGradients(const program::Differentiated &call,
                             const program::Derivation &derived) {
    for (const auto [from, parameter, gradient] :
         llvm::zip_equal(derived.bindings, kernel().parameters, tensors_)) {
      if (from.kind != grad::Binding::Kind::InputGradient) continue;
      llvm::Expected<program::Comparison> comparison =
          program::compareWithDifferences(call, from.forwardParameter, gradient, diagnostics_);
      if (!comparison) return comparison.takeError();
      llvm::outs() << fmt::format("check: {} {} against finite differences: {}\n", parameter.name,
                                  comparison->agrees ? "ok" : "FAILED", comparison->text);
      if (comparison->agrees) continue;
      const ir::Parameter &input = call.kernel.parameters[from.forwardParameter];
      Diagnostic &failed =
          diagnostics_.error(input.location, "check-failed",
                             fmt::format("the gradient of `{}` differs from finite differences: {}",
                                         input.name, comparison->text));
      if (derived.overridesDerivatives)
        failed.note(
            "differences follow what the program computes, through `detach` and `with_grad` too");
    }
    return diagnostics_.hasErrors() ? diagnosed() : llvm::Error::success();
  }

  llvm::Error runInterpreted() {
    if (options_.build.listChoices) {
      for (const auto [index, choice] : llvm::enumerate(choices_)) printChoice(index, *choice);
      return llvm::Error::success();
    }
    const int sms = options_.sms.value_or(program_.target->typicalSms);
    if (!program::interpret(kernel(), binding_, tensors_, diagnostics_, {.smCount = sms}))
      return diagnosed();
    report(kernel(), "ref (the interpreter)");
    if (options_.check)
      llvm::outs() << "check: the interpreter is the reference, and found no fault\n";
    return llvm::Error::success();
  }

  llvm::Expected<std::unique_ptr<launch::Device>> openDevice(std::string &cardName) const {
    const Target &target = *program_.target;
    if (options_.on == "gpu" || (options_.on.empty() && !options_.sms)) {
      llvm::Expected<launch::Card> card = launch::findCardFor(target);
      if (card) {
        cardName = card->name;
        return launch::Gpu::open(*card, target);
      }
      if (options_.on == "gpu") return card.takeError();
      llvm::consumeError(card.takeError());
    }
    return launch::openSimulator(target, options_.seed, options_.sms);
  }

  llvm::Expected<calls::RunnerOptions> runnerOptions() const {
    auto lowering = loweringOptions(options_.build, *program_.target);
    if (!lowering) return lowering.takeError();
    lowering->choice = choice_;
    calls::RunnerOptions runner{*lowering, options_.build.variant == "general",
                                options_.build.lineInfo || options_.build.debug};
    if (llvm::Error error =
            readTuning(options_.source, options_.build, session_).moveInto(runner.tuning))
      return error;
    runner.assemble = options_.build.ptxasReport && options_.on == "sim";
    runner.onSource = [this](const toolchain::DeviceSource &source) {
      return dump(source.name, source.text);
    };
    runner.onCode = [this](const toolchain::DeviceSource &source,
                           const toolchain::DeviceCode &code) {
      session_.flush();
      if (options_.build.ptxasReport) llvm::errs() << code.log << '\n';
      const std::string stem = llvm::StringRef(source.name).rsplit('.').first.str();
      return llvm::joinErrors(dump(stem + ".ptx", code.ptx), dump(stem + ".cubin", code.cubin));
    };
    return runner;
  }

  llvm::Error dump(const std::string &name, const std::string &contents) const {
    if (options_.dumpFolder.empty() || contents.empty()) return llvm::Error::success();
    if (llvm::Error error = toolchain::createFolders(options_.dumpFolder)) return error;
    // An earlier dump is device code alone, or has the symbol of the kernel's first grid.
    const auto isDump = [&](llvm::StringRef old) {
      return old == contents ||
             (name.ends_with(".cu") ? old.take_front(64).contains("#include \"tk/device.cuh\"\n")
                                    : old.contains("_grid0"));
    };
    const std::string path = joinPath(options_.dumpFolder, name);
    if (llvm::Error error = checkReplaceable(path, isDump)) return error;
    return writeFile(path, contents);
  }

  llvm::Expected<std::vector<interp::DeviceTensor>> upload(launch::Device &device) const {
    std::vector<interp::DeviceTensor> uploaded(tensors_.size());
    for (auto [parameter, from, to] : llvm::zip_equal(kernel().parameters, tensors_, uploaded)) {
      if (!parameter.type.isTensor()) continue;
      if (llvm::Error error = uploadTensor(device, from, parameter.name).moveInto(to)) return error;
    }
    return uploaded;
  }

  llvm::Error download(launch::Device &device,
                       llvm::ArrayRef<interp::DeviceTensor> uploaded) const {
    if (llvm::Error error = device.synchronize()) return error;
    for (auto [parameter, from, to] : llvm::zip_equal(kernel().parameters, uploaded, tensors_))
      if (interp::isWritten(parameter))
        if (llvm::Error error = device.download(to.data(), from.address, from.geometry.bytes()))
          return error;
    return llvm::Error::success();
  }

  llvm::Error runCompiled() {
    llvm::Expected<calls::RunnerOptions> options = runnerOptions();
    if (!options) return options.takeError();
    llvm::Expected<std::unique_ptr<launch::Device>> opened = openDevice(options->card);
    if (!opened) return opened.takeError();
    launch::Device &device = **opened;
    if (!joined_.empty()) return runOnRanks(device, *options);
    auto uploaded = upload(device);
    if (!uploaded) return uploaded.takeError();

    calls::Runner runner(choices_, device, std::move(*options));
    if (options_.build.listChoices) {
      auto variants = runner.variantsFor(*uploaded, diagnostics_);
      if (!variants) return variants.takeError();
      for (const program::Variant &variant : *variants)
        printChoice(variant.choice, *variant.kernel);
      return llvm::Error::success();
    }

    llvm::Expected<const program::Variant &> variant =
        runner.run(binding_, *uploaded, diagnostics_);
    if (!variant) return variant.takeError();
    return finish(*variant, device, [&] { return download(device, *uploaded); });
  }

  /// Each rank has a card of its own if there are enough. Otherwise all share `first`.
  llvm::Error runOnRanks(launch::Device &first, const calls::RunnerOptions &options) {
    if (options_.build.listChoices)
      return usageError("for several ranks, `--list-choices` goes without `run`");
    const Target &target = *program_.target;
    std::vector<launch::Card> cards;
    if (!options.card.empty())
      if (llvm::Error error = launch::findCards().moveInto(cards)) return error;
    std::erase_if(cards, [&](const launch::Card &card) { return !target.runsOn(card.capability); });
    std::vector<std::unique_ptr<launch::Gpu>> others;
    std::vector<launch::Device *> devices = {&first};
    const int ranks = kernel().ranks;
    for (int rank = 1; rank < ranks && ranks <= std::ssize(cards); ++rank) {
      if (llvm::Error error =
              launch::Gpu::open(cards[rank], target).moveInto(others.emplace_back()))
        return error;
      devices.push_back(others.back().get());
    }
    if (!cards.empty() && others.empty() && ranks > kMostRanksOnCard)
      return usageError(fmt::format("at most {} ranks can share a card", kMostRanksOnCard),
                        "add `--on sim`");
    calls::RankRunner runner(choices_, devices, options);
    llvm::Expected<const program::Variant &> variant =
        runner.prepare(call_.binding, tensors_, diagnostics_);
    if (!variant) return variant.takeError();
    return finish(*variant, first, [&] { return runner.run(); });
  }

  /// `fetchResults` brings the tensors up to date.
  llvm::Error finish(const program::Variant &variant, const launch::Device &device,
                     llvm::function_ref<llvm::Error()> fetchResults) {
    std::vector<HostTensor> reference;
    if (options_.check)
      if (llvm::Error error = copyWritten(kernel(), tensors_).moveInto(reference)) return error;
    if (llvm::Error error = fetchResults()) return error;
    report(*variant.kernel, device.description());
    if (!options_.check) return llvm::Error::success();
    return check(reference, definitionOf(variant.choice), device.smCount());
  }

  llvm::Error check(llvm::ArrayRef<HostTensor> reference, const ir::Kernel &ran, int sms) {
    // The choice that ran may meet a `require` that the first does not.
    Diagnostics ignored;
    const ir::Kernel &definition =
        interp::dryRun(kernel(), binding_, sms, ignored) ? kernel() : ran;
    if (!program::interpret(definition, binding_, reference, diagnostics_, {sms, &llvm::nulls()}))
      return diagnosed();
    const double tolerance = std::max(program::toleranceOf(definition), program::toleranceOf(ran));
    for (auto [parameter, got, wanted] : llvm::zip_equal(ran.parameters, tensors_, reference)) {
      if (!interp::isWritten(parameter)) continue;
      const program::Comparison comparison = program::compare(got, wanted, tolerance);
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
      if (interp::isWritten(parameter)) llvm::outs() << preview(parameter.name, tensor) << '\n';
    llvm::outs().flush();
  }

  const RunOptions &options_;
  Session &session_;
  Diagnostics &diagnostics_;
  const Selection &program_;
  Invocation call_;
  const program::Choices &choices_ = call_.choices;
  program::Choices joined_; ///< With several ranks, what each choice means.
  interp::Binding binding_;
  std::optional<int> choice_ = options_.build.choice;
  std::vector<HostTensor> tensors_;
  // What `--in` and `--out` say of the backward kernel's gradients.
  std::vector<std::string> givenGradients_;
  program::Assignments wantedGradients_;
  std::vector<TensorOutput> outputs_;
};

} // namespace

llvm::Error execute(const RunOptions &options, Session &session) {
  session.showsRemarks = options.build.remarks;
  if (options.on == "gpu" && options.sms)
    return usageError("`--sms` is for the simulator and the interpreter; a GPU has its own");
  SourceOptions source = options.source;
  source.gradients.wanted = false; // The run derives for itself, once its files give the constants.
  llvm::Expected<Selection> program = openProgram(source, session);
  if (!program) return program.takeError();
  return Run(options, session, *program).execute();
}

} // namespace tkc::driver
