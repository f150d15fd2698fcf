// `tkc explain`
#include "driver/Invocation.h"
#include "driver/Session.h"
#include "explain/Explainer.h"
#include "toolchain/Folders.h"
#include "toolchain/Nvrtc.h"
#include "toolchain/PtxasReport.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/Support/Process.h"

#include <fmt/format.h>

namespace tkc::driver {
namespace {

/// Contiguous ones of these shapes.
std::vector<interp::DeviceTensor> tensorsFor(const ir::Kernel &kernel,
                                             const interp::Binding &binding) {
  std::vector<interp::DeviceTensor> tensors(kernel.parameters.size());
  for (auto [parameter, shape, tensor] :
       llvm::zip_equal(kernel.parameters, binding.shapes, tensors))
    if (parameter.type.isTensor())
      tensor.geometry = TensorGeometry::dense(
          parameter.type.element, interp::ownShape(parameter, shape), parameter.blocked);
  return tensors;
}

/// Whether a shape, a `require` or a count depends on a scalar.
bool decidesLaunch(const ir::Value *scalar) {
  using enum ir::OpKind;
  llvm::SetVector<const ir::Value *> reached;
  reached.insert(scalar);
  for (size_t next = 0; next < reached.size(); ++next)
    for (const ir::Use use : reached[next]->uses()) {
      const ir::Op &user = *use.op;
      if (user.has(ir::kElementwise))
        reached.insert(user.result());
      else if (!user.enclosing(Grid) || user.is(Parallel) || (user.is(For) && use.index == 0))
        return true;
    }
  return false;
}

std::string describeTuned(const ir::Kernel &kernel, llvm::ArrayRef<std::string> tuned) {
  std::string text;
  for (const auto &[name, value] : kernel.constants)
    if (llvm::is_contained(tuned, name))
      text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, value);
  return text;
}

class Explanation {
public:
  Explanation(const ExplainOptions &options, Session &session, const Selection &program,
              std::vector<tune::TuningEntry> tuning)
      : options_(options), diagnostics_(session.diagnostics), program_(program),
        tuning_(std::move(tuning)) {}

  llvm::Expected<explain::Kernel> of(const check::Signature &signature) {
    auto request = program_.requestFor(signature);
    if (!request) return request.takeError();
    llvm::Expected<program::Choices> choices =
        program_.input.instantiate(signature, *request, diagnostics_);
    if (!choices) return choices.takeError();
    const ir::Kernel &first = *choices->front();
    if (const llvm::StringRef path = program_.input.path();
        path.ends_with(".tkir") || path.ends_with(".ir"))
      return usageError("`tkc explain` reads a .tk program, not IR");
    if (llvm::Error error = bind(first)) return error;
    if (call_) tensors_ = tensorsFor(first, call_->binding);

    explain::Kernel report{
        .name = signature.name, .location = signature.location, .target = &target()};
    explain::Explainer explainer(call_ ? &*call_ : nullptr);
    const program::LoweringOptions lowering{
        .target = &target(), .choice = options_.build.choice, .observer = explainer.observer()};
    Diagnostics aboutChoices;
    llvm::Expected<std::vector<program::Variant>> variants =
        lower(*choices, lowering, report, aboutChoices);
    if (!variants) {
      program::append(diagnostics_, aboutChoices);
      return variants.takeError();
    }
    llvm::Expected<const program::Variant &> estimated =
        pick(*variants, signature.tuned, explainer, report);
    if (!estimated) return estimated.takeError();
    tune::TunedVariants tuned(tuning_, *choices, lowering);
    const program::Variant *measured =
        call_ && options_.build.variant != "general"
            ? tuned.variantFor({call_->binding, tensors_, card_},
                               program::factsOfTensors(first, tensors_), "", aboutChoices)
            : nullptr;
    const program::Variant &variant = measured ? *measured : *estimated;
    llvm::append_range(report.findings, aboutChoices.all());

    Diagnostics said = variant.diagnostics;
    llvm::StringMap<int64_t> registers;
    if (options_.build.ptxasReport)
      if (llvm::Error error = assemble(variant.kernel.get(), registers, said)) return error;
    report.choice = variant.choice;
    report.constants = variant.kernel->constants;
    if (call_) report.extents = call_->binding.extents;
    report.lacksExtents = !call_;
    report.grids = explainer.report(*variant.kernel, said, registers);
    return report;
  }

private:
  const Target &target() const { return *program_.target; }

  /// The extents are optional, but one calls for all.
  llvm::Error bind(const ir::Kernel &kernel) {
    call_.reset();
    interp::Given given;
    if (llvm::Error error = program::addRunTimeValues(program_.defines, kernel, given))
      return error;
    llvm::DenseSet<int64_t> unknown;
    for (const ir::Op *op : ir::collect(kernel.body, ir::OpKind::Parameter)) {
      const int64_t index = op->integer(ir::Attr::Parameter);
      const ir::Parameter &parameter = kernel.parameters[index];
      // A float seldom decides a count, and a 1 passes most tests of it.
      if (!parameter.type.isScalar() || parameter.initial ||
          (!isFloat(parameter.type.element) && decidesLaunch(op->result())))
        continue;
      const Bits one = isFloat(parameter.type.element) ? fromDouble(1, parameter.type.element) : 1;
      if (given.scalars.try_emplace(parameter.name, one).second) unknown.insert(index);
    }
    Diagnostics found;
    if (std::optional<interp::Binding> binding = interp::bind(kernel, given, found))
      call_ = {std::move(*binding), std::move(unknown)};
    if (call_ || given.extents.empty()) return llvm::Error::success();
    bool onlyTooLittle = true;
    for (Diagnostic diagnostic : found.all()) {
      if (diagnostic.id == "missing-extent" || diagnostic.id == "missing-scalar")
        diagnostic.help(fmt::format("add `-D {}=VALUE`, or leave out all the run-time extents",
                                    diagnostic.subject));
      else
        onlyTooLittle = false;
      diagnostics_.add(std::move(diagnostic));
    }
    return diagnosed(onlyTooLittle ? ExitStatus::Usage : ExitStatus::Fault);
  }

  llvm::Expected<std::vector<program::Variant>> lower(const program::Choices &choices,
                                                      const program::LoweringOptions &lowering,
                                                      explain::Kernel &report,
                                                      Diagnostics &skipped) const {
    if (options_.build.variant == "general") {
      report.assumes = "tensors of any strides and alignment";
      return program::lowerGeneral(choices, lowering, skipped);
    }
    const ir::Kernel &kernel = *choices.front();
    const program::ParameterFacts facts =
        call_ ? program::factsOfTensors(kernel, tensors_) : program::usualFacts(kernel);
    std::vector<std::string> odd;
    for (auto [parameter, fact] : llvm::zip_equal(kernel.parameters, facts))
      if (parameter.type.rank() > 1 && !fact.aligned) odd.push_back(parameter.name);
    report.assumes = "row-major tensors whose rows are multiples of 16 bytes";
    if (!odd.empty()) report.assumes += ", except for " + listNames(odd);
    return program::lowerChoices(choices, facts, lowering, skipped);
  }

  /// As the launcher would. Without the extents, the first.
  llvm::Expected<const program::Variant &> pick(llvm::ArrayRef<program::Variant> variants,
                                                llvm::ArrayRef<std::string> tuned,
                                                explain::Explainer &explainer,
                                                explain::Kernel &report) {
    program::Pick pick{
        &variants.front(), {}, std::vector<std::optional<double>>(variants.size(), 0)};
    if (call_)
      if (llvm::Error error =
              program::pickVariant(variants, {call_->binding, tensors_, card_}, diagnostics_)
                  .moveInto(pick))
        return error;
    for (const auto [variant, time] : llvm::zip_equal(variants, pick.microseconds))
      if (time) {
        std::optional<double> total;
        if (call_)
          for (const explain::Grid &grid : explainer.report(*variant.kernel, {}, {}))
            total = total.value_or(0) + grid.microseconds.value_or(0);
        report.choices.push_back({variant.choice, describeTuned(*variant.kernel, tuned), total});
      }
    return *pick.variant;
  }

  llvm::Error assemble(const ir::Kernel *kernel, llvm::StringMap<int64_t> &registers,
                       Diagnostics &said) const {
    llvm::Expected<toolchain::DeviceCode> code =
        toolchain::compileWithNvrtc({kernel->name + ".cu",
                                     codegen::printDevice(kernel, target(), {}),
                                     {std::string(target().name)}});
    if (!code) return code.takeError();
    toolchain::warnOfSlowCode(code->log, kernel, said);
    for (const toolchain::FunctionReport &function : toolchain::parsePtxasReport(code->log))
      registers[function.symbol] = function.registers;
    return llvm::Error::success();
  }

  const ExplainOptions &options_;
  Diagnostics &diagnostics_;
  const Selection &program_;
  std::vector<tune::TuningEntry> tuning_;
  std::optional<explain::Call> call_;
  std::vector<interp::DeviceTensor> tensors_; ///< Of that call.
  launch::Capacity card_{target().typicalSms};
};

} // namespace

llvm::Error execute(const ExplainOptions &options, Session &session) {
  if (options.json && options.page == "-")
    return usageError("`--json` and `--html -` would both write to standard output");
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  if (program->kernels.empty())
    return failure(fmt::format("`{}` has no kernel to explain", program->input.path()));
  if (llvm::Error error = program::checkDefines(program->defines, program->kernels, true))
    return error;
  if (!options.page.empty()) {
    if (llvm::Error error = checkNotAnInput(options.page, *program, options.source, options.build))
      return error;
    if (llvm::Error error = OutputFiles::checkWritable(options.page)) return error;
  }

  auto tuning = readTuning(options.source, options.build, session);
  if (!tuning) return tuning.takeError();
  Explanation explanation(options, session, *program, std::move(*tuning));
  std::vector<explain::Kernel> kernels;
  for (const check::Signature &signature : program->kernels)
    if (llvm::Error error = explanation.of(signature).moveInto(kernels.emplace_back()))
      return error;
  session.flush();
  if (!options.page.empty())
    if (llvm::Error error = writeFile(options.page, explain::printHtml(kernels))) return error;
  if (options.json)
    llvm::outs() << explain::printJson(kernels);
  else if (options.page.empty())
    llvm::outs() << explain::printText(kernels,
                                       llvm::sys::Process::StandardOutHasColors() &&
                                           llvm::StringRef(std::getenv("NO_COLOR")).empty());
  return llvm::Error::success();
}

} // namespace tkc::driver
