#include "driver/Session.h"

#include "driver/Derived.h"
#include "launch/devices/Cards.h"
#include "passes/Pipeline.h"
#include "support/Files.h"
#include "support/InternalError.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

constexpr std::string_view kDefaultArch = "sm_90a";

llvm::Error checkPassName(const std::string &name) {
  if (llvm::is_contained(passes::passNames(), name)) return llvm::Error::success();
  const std::vector<std::string> names(passes::passNames().begin(), passes::passNames().end());
  return usageError(fmt::format("there is no pass `{}`", name),
                    "the passes are " + listNames(names));
}

} // namespace

void Session::flush() {
  const bool colour = llvm::sys::Process::StandardErrHasColors() &&
                      llvm::StringRef(std::getenv("NO_COLOR")).empty();
  llvm::outs().flush();
  for (; printed_ < diagnostics.all().size(); ++printed_) {
    const Diagnostic &diagnostic = diagnostics.all()[printed_];
    if (diagnostic.severity == Severity::Remark && !showsRemarks) continue;
    const std::string text = render(diagnostic, colour);
    if (seen_.insert(text).second) llvm::errs() << text;
  }
}

int Session::finish(llvm::Error outcome) {
  ExitStatus status = ExitStatus::Success;
  llvm::outs().flush();
  if (const std::error_code error = llvm::outs().error()) {
    llvm::outs().clear_error();
    outcome = llvm::joinErrors(std::move(outcome),
                               failure("cannot write standard output: " + error.message()));
  }
  llvm::handleAllErrors(
      std::move(outcome),
      [&](const Failure &failed) {
        status = std::max(status, failed.status);
        if (!failed.text.empty()) diagnostics.error({}, "", failed.text).help(failed.help);
      },
      [&](const interp::DiagnosticError &failed) { diagnostics.add(failed.diagnostic); },
      [&](const llvm::ErrorInfoBase &failed) { diagnostics.error({}, "", failed.message()); });
  if (diagnostics.hasErrors()) status = std::max(status, ExitStatus::Fault);
  flush();
  return static_cast<int>(status);
}

llvm::Expected<const Target *> chooseTarget(const std::string &arch, Diagnostics &diagnostics) {
  if (arch.empty()) {
    if (const auto cards = llvm::expectedToOptional(launch::findCards()))
      for (const launch::Card &card : *cards) {
        launch::warnOfUnknownCard(card, diagnostics);
        if (const Target *target = targetForCapability(card.capability)) return target;
      }
    return findTarget(kDefaultArch);
  }
  if (const Target *target = findTarget(arch)) return target;
  std::vector<std::string> names;
  for (const Target &target : allTargets()) names.emplace_back(target.name);
  return usageError(fmt::format("tkc has no target `{}`", arch),
                    "`--arch` takes " + listNames(names));
}

llvm::Expected<Selection> openProgram(const SourceOptions &options, Session &session) {
  llvm::Expected<program::Assignments> defines = program::parseAssignments(options.defines, "-D");
  if (!defines) return defines.takeError();
  llvm::Expected<const Target *> target = chooseTarget(options.arch, session.diagnostics);
  if (!target) return target.takeError();
  llvm::Expected<program::Input> input = program::Input::load(options.file, options.includeFolders,
                                                              session.sources, session.diagnostics);
  if (!input) return input.takeError();
  auto kernels = input->select(options.kernel);
  if (!kernels) return kernels.takeError();
  session.loweredInput = input->firstLowered();
  if (session.loweredInput.known()) throwOnInternalErrors();
  Selection program{std::move(*input), *kernels, std::move(*defines), *target, options.ranks};
  if (options.gradients.wanted)
    if (llvm::Error error = selectDerived(program, options.gradients, session.diagnostics))
      return error;
  return program;
}

llvm::Expected<check::Request> Selection::requestFor(const check::Signature &kernel) const {
  llvm::Expected<check::Request> request = program::makeRequest(defines, kernel, target->arch);
  if (request) request->ranks = ranks.value_or(1);
  return request;
}

llvm::Expected<program::LoweringOptions>
loweringOptions(const BuildOptions &options, const Target &target, const std::string &stopAfter) {
  for (const std::string &pass : options.printAfter)
    if (pass != "all")
      if (llvm::Error error = checkPassName(pass)) return error;
  if (!stopAfter.empty())
    if (llvm::Error error = checkPassName(stopAfter)) return error;
  program::LoweringOptions lowering{&target, options.debug, options.choice, stopAfter,
                                    options.printAfter};
  lowering.concurrent = lowering.printAfter.empty();
  return lowering;
}

std::string tuningPath(const SourceOptions &source, const std::string &named) {
  return !named.empty() || source.file == "-" ? named : tune::tuningPathFor(source.file);
}

llvm::Expected<std::vector<tune::TuningEntry>>
readTuning(const SourceOptions &source, const BuildOptions &build, Session &session) {
  const std::string path = tuningPath(source, build.tuning);
  if (build.noTuning || path.empty()) return std::vector<tune::TuningEntry>();
  if (!build.tuning.empty() && !llvm::sys::fs::exists(path))
    return failure(fmt::format("there is no tuning file `{}`", path), "`tkc tune` writes one");
  return tune::readTuningFile(path, session.sources, session.diagnostics);
}

llvm::Error checkNotAnInput(const std::string &output, const Selection &program,
                            const SourceOptions &source, const BuildOptions &build) {
  std::vector<std::string> inputs = {source.file, tuningPath(source, build.tuning)};
  for (const SourceFile *file : program.input.files()) inputs.push_back(file->path());
  if (llvm::none_of(inputs, [&](const std::string &input) { return isSameFile(output, input); }))
    return llvm::Error::success();
  return usageError(fmt::format("the output would replace the input, `{}`", output));
}

void printChoice(int choice, const ir::Kernel &kernel) {
  const std::string constants = ir::describeConstants(kernel);
  llvm::outs() << fmt::format("{} {}{}{}\n", choice, kernel.name, constants.empty() ? "" : " ",
                              constants);
}

} // namespace tkc::driver
