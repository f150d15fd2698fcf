#include "calls/Callable.h"

#include "launch/devices/SimulatedGpu.h"
#include "program/Defines.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <fmt/core.h>

namespace tkc::calls {
namespace {

/// A constant is deduced from an extent that is its name, perhaps plus an offset.
bool namesConstant(llvm::StringRef extent, const check::Signature &signature) {
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(extent, words, " \t\r\n()+-");
  return llvm::any_of(words, [&](llvm::StringRef word) { return signature.hasConstant(word); });
}

/// As `-D` would give it; empty for what is no number.
struct SpellNumber {
  std::string operator()(std::monostate) const { return ""; }
  std::string operator()(const StoredTensor &) const { return ""; }
  std::string operator()(double number) const { return fmt::format("{:#}", number); }
  std::string operator()(auto number) const { return std::to_string(number); }
};

} // namespace

Callable::Callable(std::shared_ptr<LoadedProgram> program, const check::Signature &signature)
    : program_(std::move(program)), signature_(signature) {
  for (const check::Signature::Constant &constant : signature.constants)
    settings_.push_back(constant.name);
  llvm::append_range(settings_, signature.tuned);
  firstExtent_ = static_cast<int>(settings_.size());
  llvm::append_range(settings_, signature.extents);
  for (const check::Signature::Parameter &parameter : signature.parameters) {
    auto &axes = constantAxes_.emplace_back();
    for (const auto [axis, extent] : llvm::enumerate(parameter.extents))
      if (namesConstant(extent, signature)) axes.push_back(axis);
  }
}

check::Request Callable::requestFor(const CallArguments &call, const Target &target) const {
  check::Request request;
  request.arch = target.arch;
  request.ranks = call.executor.ranks;
  request.firstChoiceOnly = call.executor.kind == Executor::Kind::Interpreter;
  for (const auto &[position, value] : call.settings)
    if (position < firstExtent_) request.defines[settings_[position]] = value;
  for (const auto [index, parameter] : llvm::enumerate(signature_.parameters)) {
    const StoredTensor *tensor = call.tensor(index);
    if (!tensor) continue;
    const auto defined = request.defines.find(parameter.element);
    const std::string &declared =
        defined == request.defines.end() ? parameter.element : defined->second;
    const ElementType element = parseElementType(declared).value_or(tensor->element);
    request.arguments[parameter.name] = {tensor->element, logicalShape(*tensor, element)};
  }
  return request;
}

llvm::Expected<Callable::Instance &> Callable::instanceFor(const CallArguments &call,
                                                           Diagnostics &diagnostics) {
  Executor executor = call.executor;
  launch::Gpu *gpu = nullptr;
  if (executor.kind == Executor::Kind::Gpu) {
    llvm::Expected<launch::Gpu &> opened =
        launch::Gpu::shared(executor.ordinal, executor.target, executor.context);
    if (!opened) return opened.takeError();
    gpu = &*opened;
    executor.context.id = gpu->id(); // Many streams lead to the primary context.
  }
  CallKey key(executor);
  for (const auto &[position, value] : call.settings)
    if (position < firstExtent_) key.add(position, value);
  key.add(-1);
  for (const auto [index, axes] : llvm::enumerate(constantAxes_)) {
    const StoredTensor *tensor = call.tensor(index);
    key.add(tensor ? std::ssize(tensor->shape) << 8 | int64_t(tensor->element) : -1);
    for (const size_t axis : axes)
      if (tensor && axis < tensor->shape.size()) key.add(tensor->shape[axis]);
  }
  if (const auto known = instances_.find(key.bytes()); known != instances_.end())
    return *known->second;

  auto instance = std::make_unique<Instance>();
  instance->gpu = gpu;
  if (gpu && !executor.target) launch::warnOfUnknownCard(gpu->card(), diagnostics);
  const Target &target = instance->gpu ? instance->gpu->target() : targetOffGpu(executor);
  instance->target = &target;
  if (llvm::Error error =
          program_->input->instantiate(signature_, requestFor(call, target), diagnostics)
              .moveInto(instance->choices))
    return error;
  if (const int ranks = instance->choices.front()->ranks; ranks != executor.ranks) // IR text.
    return usageError(
        fmt::format("`{}` is for {} ranks, not {}", signature_.name, ranks, executor.ranks));
  if (executor.kind == Executor::Kind::Simulator)
    instance->simulator = launch::openSimulator(target, 0, std::nullopt);
  if (executor.kind != Executor::Kind::Interpreter)
    instance->runner.emplace(
        instance->choices, gpu ? *gpu : *instance->simulator,
        RunnerOptions{.lowering = {.target = &target, .debug = program_->debug, .concurrent = true},
                      .lineInfo = program_->debug,
                      .tuning = program_->tuning,
                      .card = instance->gpu ? instance->gpu->card().name : "",
                      // The tiles of a derived backward kernel are not the caller's to change.
                      .warnsOfSlowCode =
                          !(program_->origin && signature_.name.ends_with("_backward"))});
  return *(instances_[key.bytes()] = std::move(instance));
}

llvm::Expected<PreparedCall> Callable::bind(const CallArguments &call, const Instance &instance,
                                            Diagnostics &diagnostics) const {
  const ir::Kernel &kernel = *instance.choices.front();
  program::Assignments values;
  for (const auto &[position, value] : call.settings)
    if (position >= firstExtent_) values.emplace_back(settings_[position], value);
  for (const auto [parameter, argument] : llvm::zip_equal(signature_.parameters, call.arguments))
    if (std::string number = std::visit(SpellNumber(), argument); !number.empty())
      values.emplace_back(parameter.name, std::move(number));
  interp::Given given;
  if (llvm::Error error = program::addRunTimeValues(values, kernel, given)) return error;
  return PreparedCall::bind(signature_, kernel, call, std::move(given), diagnostics);
}

llvm::Expected<const ir::Kernel &> Callable::kernelFor(const CallArguments &call,
                                                       Diagnostics &diagnostics) {
  const std::scoped_lock lock(program_->mutex);
  llvm::Expected<Instance &> instance = instanceFor(call, diagnostics);
  if (!instance) return instance.takeError();
  return *instance->choices.front();
}

llvm::Expected<Callable::Derived>
Callable::derive(const CallArguments &call, const grad::Request &wanted, Diagnostics &diagnostics) {
  const std::scoped_lock lock(program_->mutex);
  llvm::Expected<Instance &> instance = instanceFor(call, diagnostics);
  if (!instance) return instance.takeError();
  llvm::Expected<program::Derivation> derived = program::derive(
      *program_->input, signature_, requestFor(call, *instance->target), wanted, diagnostics);
  if (!derived) return derived.takeError();

  const std::optional<Ints> view = grad::axesOfView(*derived->backward.front());
  auto program = std::make_shared<LoadedProgram>();
  program->origin = program_;
  llvm::move(derived->backward, std::back_inserter(derived->forward));
  program->input = program_->input->withKernels(std::move(derived->forward));
  program->debug = program_->debug;
  program->tuningPath = program_->tuningPath;
  program->tuning = program_->tuning;
  return Derived{program, std::move(derived->bindings), derived->overridesDerivatives, view};
}

llvm::Expected<PreparedCall> Callable::prepare(const CallArguments &call,
                                               Diagnostics &diagnostics) {
  const std::scoped_lock lock(program_->mutex);
  llvm::Expected<Instance &> instance = instanceFor(call, diagnostics);
  if (!instance) return instance.takeError();
  llvm::Expected<PreparedCall> prepared = bind(call, *instance, diagnostics);
  if (!prepared || !instance->runner) return prepared;

  llvm::Expected<Runner::Ready> ready = instance->runner->prepare(
      prepared->binding(), prepared->tensorsAt(prepared->buffersOf(call)), diagnostics);
  if (!ready) return ready.takeError();
  prepared->adopt(std::move(ready->recording), instance->gpu);
  return prepared;
}

llvm::Expected<tune::TuneReport>
Callable::tune(const CallArguments &call, tune::TuneOptions options, Diagnostics &diagnostics) {
  if (call.executor.kind != Executor::Kind::Gpu)
    return usageError("tuning measures a kernel, so it needs tensors on a GPU");
  const std::scoped_lock lock(program_->mutex);
  options.path = program_->tuningPath;
  if (!options.path.empty())
    if (llvm::Error error = tune::checkTuningFile(options.path)) return error;
  llvm::Expected<Instance &> instance = instanceFor(call, diagnostics);
  if (!instance) return instance.takeError();
  llvm::Expected<PreparedCall> bound = bind(call, *instance, diagnostics);
  if (!bound) return bound.takeError();

  const launch::Gpu &gpu = *instance->gpu;
  const check::Request request = requestFor(call, gpu.target());
  const std::vector<interp::DeviceTensor> tensors = bound->tensorsAt(bound->buffersOf(call));
  const tune::TuneCall measured{signature_, request,    instance->choices, bound->binding(),
                                tensors,    gpu.card(), gpu.target()};
  tune::TuneReport report;
  if (llvm::Error error = gpu.whileCurrent(
          [&] { return tune::search(measured, options, diagnostics).moveInto(report); }))
    return error;
  if (!report.entry) return report;

  llvm::erase_if(program_->tuning, [&](const tune::TuningEntry &entry) {
    return entry.measured == report.entry->measured;
  });
  program_->tuning.push_back(*report.entry);
  for (auto &known : instances_) retired_.push_back(std::move(known.second));
  instances_.clear();
  return report;
}

} // namespace tkc::calls
