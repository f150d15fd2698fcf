// `tkc tune`
#include "driver/Interruption.h"
#include "driver/Invocation.h"
#include "support/JsonLine.h"
#include "tune/Tuner.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Process.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::driver {
namespace {

constexpr size_t kShownTrials = 8;

/// One line that changes on a terminal; elsewhere, a line for each stage.
class ProgressLine {
public:
  ~ProgressLine() {
    if (live_) llvm::errs() << "\r\x1b[K";
  }

  void show(const tune::TuneProgress &progress) {
    const std::string best =
        progress.bestMicroseconds > 0
            ? fmt::format("; the best takes {:.2f} us", progress.bestMicroseconds)
            : "";
    if (live_)
      llvm::errs() << fmt::format("\r{}: {} {} of {}{}\x1b[K", progress.stage, progress.activity,
                                  progress.done + 1, progress.total, best);
    else if (progress.activity == "compiling" && activity_ != progress.activity)
      llvm::errs() << fmt::format("{}: compiling {}{}\n", progress.stage, progress.total, best);
    activity_ = progress.activity;
  }

private:
  bool live_ = llvm::sys::Process::StandardErrIsDisplayed();
  std::string_view activity_;
};

class Printer {
public:
  Printer(const Invocation &call, const tune::TuneReport &report)
      : call_(call), report_(report), entry_(*report.entry) {}

  void printText(const std::string &path) const {
    const tune::TuningCase &measured = entry_.measured;
    std::vector<std::string> values;
    for (const auto &[name, value] : measured.constants) values.push_back(name + "=" + value);
    for (const auto &[name, extent] : call_.binding.extents)
      values.push_back(fmt::format("{}={}", name, extent));
    llvm::outs() << fmt::format("tuned {} on gpu ({}, {}){}{}\n", measured.kernel, measured.card,
                                measured.arch, values.empty() ? "" : " with ",
                                fmt::join(values, " "))
                 << fmt::format("{:>10}  {:>5}\n", "us", "speed");
    for (const auto [rank, trial] : llvm::enumerate(report_.trials)) {
      const bool won = trial.choice == report_.choice && trial.hints == entry_.hints;
      const bool untuned = trial.choice == report_.untunedChoice && trial.hints.empty();
      if (rank >= kShownTrials && !won && !untuned) continue;
      llvm::outs() << fmt::format("{:10.2f}  {:5.3f}  {}{}{}\n", trial.microseconds,
                                  entry_.untunedMicroseconds / trial.microseconds, describe(trial),
                                  untuned ? "  [untuned]" : "", won ? "  [kept]" : "");
    }
    llvm::outs() << fmt::format(
        "timed {} in {:.1f} s{}{}\n", report_.trials.size(), report_.seconds,
        report_.rejected ? fmt::format(", and rejected {}", report_.rejected) : "",
        path.empty() ? "; nothing is saved" : "; saved in " + path);
  }

  void printJson(const std::string &path) const {
    std::vector<std::string> trials;
    for (const tune::TuneReport::Trial &trial : report_.trials)
      trials.push_back(JsonLine()
                           .add("choice", JsonLine::of(choiceOf(trial)))
                           .add("hints", tune::hintsAsJson(trial.hints))
                           .addFixed("us", trial.microseconds, 2)
                           .str());
    llvm::outs() << JsonLine()
                        .add("version", 1)
                        .addRaw("entry", entry_.json())
                        .addFixed("us", entry_.microseconds, 2)
                        .addFixed("untuned_us", entry_.untunedMicroseconds, 2)
                        .addFixed("seconds", report_.seconds, 2)
                        .add("rejected", report_.rejected)
                        .addFlag("interrupted", report_.interrupted)
                        .add("file", path)
                        .addRaw("trials", fmt::format("[{}]", fmt::join(trials, ", ")))
                        .str()
                 << '\n';
  }

private:
  program::Assignments choiceOf(const tune::TuneReport::Trial &trial) const {
    program::Assignments constants = call_.choices[trial.choice]->constants;
    llvm::erase_if(constants,
                   [&](const auto &pair) { return !entry_.choice.contains(pair.first); });
    return constants;
  }

  /// With hints as they would be written in the source.
  std::string describe(const tune::TuneReport::Trial &trial) const {
    std::vector<std::string> parts;
    for (const auto &[name, value] : choiceOf(trial)) parts.push_back(name + "=" + value);
    std::string text = llvm::join(parts, " ");
    const ir::Kernel &kernel = *call_.choices[trial.choice];
    const ir::Op *last = nullptr;
    for (const tune::HintSetting &hint : trial.hints) {
      const ir::Op *op = tune::findSite(kernel, hint);
      const Location &where = op->location;
      if (std::exchange(last, op) == op)
        text += ", ";
      else
        text += fmt::format("{}{}{} with ", text.empty() ? "" : "; ",
                            !where.known() || where.file == kernel.location.file
                                ? "line "
                                : where.file->path() + ":",
                            where.line());
      text += hint.source();
    }
    return text.empty() ? "as written" : text;
  }

  const Invocation &call_;
  const tune::TuneReport &report_;
  const tune::TuningEntry &entry_;
};

llvm::Error tuneCase(const TuneCommandOptions &options, const std::string &path,
                     const Selection &program, const Invocation &call, const launch::Card &card,
                     Session &session) {
  auto device = launch::Gpu::open(card, *program.target);
  if (!device) return device.takeError();
  auto tensors = call.uploadInputs(**device, options.seed);
  if (!tensors) return tensors.takeError();

  std::optional<ProgressLine> line(std::in_place);
  llvm::Expected<tune::TuneReport> report = tune::search(
      {*call.signature, call.request, call.choices, call.binding, *tensors, card, *program.target},
      {path, options.search != "choices", options.jobs, static_cast<double>(options.seconds),
       [&](const tune::TuneProgress &progress) {
         line->show(progress);
         return !wasInterrupted();
       }},
      session.diagnostics);
  line.reset();
  if (!report) return report.takeError();
  session.flush();
  if (report->entry && options.json) Printer(call, *report).printJson(path);
  if (report->entry && !options.json) Printer(call, *report).printText(path);
  llvm::outs().flush();
  return llvm::Error::success();
}

/// `-D`, and one `--case`.
llvm::Expected<program::Assignments> definesOf(const TuneCommandOptions &options,
                                               llvm::StringRef text) {
  std::vector<std::string> all = options.source.defines;
  for (const llvm::StringRef part : llvm::split(text, ','))
    if (!part.trim().empty()) all.push_back(part.trim().str());
  return program::parseAssignments(all, "-D");
}

} // namespace

llvm::Error execute(const TuneCommandOptions &options, Session &session) {
  watchForInterruption();
  llvm::Expected<Selection> program = openProgram(options.source, session);
  if (!program) return program.takeError();
  const std::string path = options.dryRun ? "" : tuningPath(options.source, options.tuning);
  if (path.empty() && !options.dryRun)
    return usageError("a program on standard input has no tuning file beside it",
                      "add `--tuning FILE`, or `--dry-run`");
  if (!path.empty())
    if (llvm::Error error = tune::checkTuningFile(path)) return error;

  // A mistake in the last case should not wait for the first.
  std::vector<Invocation> calls;
  for (const std::string &text :
       options.cases.empty() ? std::vector<std::string>(1) : options.cases) {
    if (llvm::Error error = definesOf(options, text).moveInto(program->defines)) return error;
    if (llvm::Error error =
            calls.emplace_back().prepare(*program, options.inputs, session.diagnostics))
      return error;
  }
  session.flush();
  llvm::Expected<launch::Card> card = findCardToTime(*program->target);
  if (!card) return card.takeError();
  // This keeps the card's context, which is slow to make, from one case to the next.
  auto keeper = launch::Gpu::open(*card, *program->target);
  if (!keeper) return keeper.takeError();

  deferInterruption();
  for (const Invocation &call : calls) {
    if (llvm::Error error = tuneCase(options, path, *program, call, *card, session)) return error;
    if (!wasInterrupted()) continue;
    llvm::errs() << "interrupted" << (path.empty() ? "\n" : "; what was measured is saved\n");
    endByInterruption();
  }
  return llvm::Error::success();
}

} // namespace tkc::driver
