#include "check/Check.h"

#include "check/Checker.h"
#include "support/Wording.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/thread.h"

#include <future>

namespace tkc::check {
namespace {

/// Enough for `kMaxDepth` levels in a sanitized build. Only the pages that are used cost anything.
constexpr unsigned kStackBytes = 256U << 20;
/// Over all `tune` choices of a kernel.
constexpr int64_t kMaxTotalSteps = 4 * kMaxSteps;
/// Making an op takes about as long as this many steps.
constexpr int64_t kStepsPerOp = 8;

/// The checker recurses as deep as the program nests, whatever stack its caller has.
void runOnLargeStack(llvm::function_ref<void()> work) {
  std::packaged_task<void()> task(work);
  llvm::thread(std::optional(kStackBytes), [&] { task(); }).join();
  task.get_future().get(); // Passes on an internal error.
}

/// Gathers the results of the attempts at one request.
class Verdict {
public:
  Verdict(Modules &modules, bool skipsMissing) : session_{modules, skipsMissing} {
    reporter_.prelude = modules.prelude->file->source;
  }

  /// Comes first. False if it was cut short, so that kernels would find constants missing.
  bool checkConstants(const Request &request) {
    std::shared_ptr<const FileConstants> &known =
        session_.modules.constants[{request.arch, request.ranks, request.gradients}];
    if (known && !request.observer) {
      session_.constants = known;
      return true;
    }
    TuneChoices none;
    Attempt attempt = Checker(session_, request, none).checkConstants();
    const bool complete = !attempt.exhausted && !attempt.rejected;
    if (complete && attempt.diagnostics.empty()) known = session_.constants;
    record(std::move(attempt));
    return complete;
  }

  /// Tries the choices of `kernel`, and keeps the IR of those that survive. If every choice is
  /// rejected, gives the first instead of reporting it.
  std::optional<Attempt> search(const syntax::KernelDecl &kernel, const Request &request) {
    TuneChoices choices;
    std::optional<Attempt> rejection;
    int64_t attempts = 0, rejections = 0, steps = 0;
    do {
      Attempt attempt = Checker(session_, request, choices).checkKernel(kernel);
      ++attempts;
      steps += attempt.steps + (kStepsPerOp * attempt.size);
      if (attempt.rejected) {
        ++rejections;
        // A failed `require` under a choice that matches the pins says more than a mismatch.
        if (!rejection || (rejection->wrongUsage && !attempt.wrongUsage))
          rejection = std::move(attempt);
      } else {
        const bool last =
            attempt.exhausted || attempt.wrongUsage || request.firstChoiceOnly || stopped();
        record(std::move(attempt), attempts > 1);
        if (last) break;
      }
      if (attempts > kMaxTuneChoices || steps > kMaxTotalSteps) {
        reporter_
            .error(
                session_.modules.main().file->locate(kernel.name.range), "too-many-choices",
                "the `tune` choices of `{}` are too many, or too large together; stopped after {}",
                kernel.name.text, attempts)
            .help("list fewer, or pin some with {}", optionNames().defines);
        exhausted_ = true;
        break;
      }
    } while (choices.advance());
    if (rejections < attempts || stopped()) return std::nullopt;
    if (attempts > 1 && !rejection->wrongUsage)
      rejection->diagnostics.back().note(
          fmt::format("none of the {} `tune` choices passes; this is the first, with {}", attempts,
                      rejection->choice));
    return rejection;
  }

  void record(Attempt attempt, bool namesChoice = false) {
    for (Diagnostic &diagnostic : attempt.diagnostics) {
      if (namesChoice && diagnostic.location.known())
        diagnostic.note(fmt::format("under the `tune` choice {}", attempt.choice));
      reporter_.add(std::move(diagnostic));
    }
    wrongUsage_ |= attempt.wrongUsage;
    exhausted_ |= attempt.exhausted;
    if (!attempt.kernel) return;
    session_.keptSize += attempt.size;
    kernels_.push_back(std::move(attempt.kernel));
  }

  /// After too many errors.
  bool stopped() const { return reporter_.stopped(); }
  /// Reaching a limit takes seconds, so once is enough.
  bool exhausted() const { return exhausted_; }

  Instances finish(Diagnostics &diagnostics) {
    for (Diagnostic &diagnostic : reporter_.diagnostics) diagnostics.add(std::move(diagnostic));
    if (reporter_.errors() == 0) return {Outcome::Success, std::move(kernels_)};
    return {wrongUsage_ ? Outcome::Usage : Outcome::Fault};
  }

private:
  Session session_;
  Reporter reporter_;
  std::vector<std::unique_ptr<ir::Kernel>> kernels_;
  bool wrongUsage_ = false, exhausted_ = false;
};

/// Checks a kernel with none of its optional tensors and with all, unless the request gives some.
/// A `require` may rule out either, or both if there are more ways to give them.
void checkKernel(Verdict &verdict, const syntax::KernelDecl &kernel, const Signature &signature,
                 Request request) {
  request.firstChoiceOnly = false;
  request.gradients = true; // So that the derivatives of `with_grad` are checked too.
  std::vector<std::string> optional;
  for (const Signature::Parameter &parameter : signature.parameters)
    if (parameter.optional) optional.push_back(parameter.name);
  if (llvm::any_of(optional,
                   [&](const std::string &name) { return request.arguments.contains(name); }))
    optional.clear();

  std::optional<Attempt> rejection = verdict.search(kernel, request);
  const auto tryWith = [&](llvm::ArrayRef<std::string> given) {
    if (verdict.exhausted()) return;
    Request other = request;
    for (const std::string &name : given) other.arguments[name] = {};
    if (!verdict.search(kernel, other)) rejection.reset();
  };
  if (!optional.empty()) tryWith(optional);
  if (rejection && optional.size() > 1)
    for (const std::string &name : optional) tryWith(name);
  if (rejection) verdict.record(std::move(*rejection));
}

} // namespace

bool Signature::hasConstant(std::string_view wanted) const {
  return llvm::is_contained(tuned, wanted) ||
         llvm::any_of(constants, [&](const Constant &constant) { return constant.name == wanted; });
}

const Signature::Parameter *Signature::findParameter(std::string_view wanted) const {
  const auto found = std::ranges::find(parameters, wanted, &Parameter::name);
  return found == parameters.end() ? nullptr : &*found;
}

Program::Program(std::unique_ptr<Modules> modules) : modules_(std::move(modules)) {
  for (const syntax::KernelDecl &kernel : modules_->main().file->kernels)
    kernels_.push_back(describeKernel(modules_->main(), kernel));
}

Program::~Program() = default;

std::unique_ptr<Program> Program::load(const std::string &path, const LoadOptions &options,
                                       Sources &sources, Diagnostics &diagnostics) {
  std::unique_ptr<Modules> modules =
      Modules::load(path, std::nullopt, options, sources, diagnostics);
  return std::unique_ptr<Program>(modules ? new Program(std::move(modules)) : nullptr);
}

std::unique_ptr<Program> Program::fromText(std::string path, std::string text,
                                           const LoadOptions &options, Sources &sources,
                                           Diagnostics &diagnostics) {
  std::unique_ptr<Modules> modules =
      Modules::load(std::move(path), std::move(text), options, sources, diagnostics);
  return std::unique_ptr<Program>(modules ? new Program(std::move(modules)) : nullptr);
}

std::vector<const SourceFile *> Program::files() const { return modules_->filesFromDisk; }

size_t Program::indexOf(const Signature &kernel) const {
  // The caller may hold a copy, so go by where it is declared.
  return std::ranges::lower_bound(kernels_, kernel.location.offset, {},
                                  [](const Signature &each) { return each.location.offset; }) -
         kernels_.begin();
}

Instances Program::instantiate(const Signature &kernel, const Request &request,
                               Diagnostics &diagnostics) {
  Verdict verdict(*modules_, false);
  runOnLargeStack([&] {
    if (!verdict.checkConstants(request)) return;
    if (std::optional<Attempt> rejection =
            verdict.search(modules_->main().file->kernels[indexOf(kernel)], request))
      verdict.record(std::move(*rejection));
  });
  return verdict.finish(diagnostics);
}

Outcome Program::check(const Signature *kernel, const Request &request, Diagnostics &diagnostics) {
  Verdict verdict(*modules_, true);
  runOnLargeStack([&] {
    if (!verdict.checkConstants(request)) return;
    for (const Signature &each : kernel ? llvm::ArrayRef(*kernel) : kernels())
      if (!verdict.stopped() && !verdict.exhausted())
        checkKernel(verdict, modules_->main().file->kernels[indexOf(each)], each, request);
  });
  return verdict.finish(diagnostics).outcome;
}

} // namespace tkc::check
