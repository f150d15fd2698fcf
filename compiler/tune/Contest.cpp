#include "tune/Contest.h"

#include "codegen/Device.h"
#include "ir/Text.h"
#include "program/Comparison.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/ThreadPool.h"
#include "llvm/Support/xxhash.h"

#include <fmt/core.h>

#include <cmath>

namespace tkc::tune {
namespace {

/// After each round of a race, how far behind the leader a candidate may be.
constexpr double kMargins[] = {1.15, 1.05, 1.025, 1};
constexpr size_t kFinalRounds = 7;
/// A candidate's turn in a round is about this long.
constexpr double kTurnMicroseconds = 1500;
constexpr int kMostLaunchesInTurn = 5;

/// The same for two lowered kernels if they differ only in the hints that led to them.
std::string codeOf(const ir::Kernel &lowered) {
  const std::unique_ptr<ir::Kernel> copy = lowered.clone();
  copy->lowering.schedules.clear();
  return ir::print(*copy);
}

} // namespace

Contest::Contest(const TuneCall &call, const TuneOptions &options, Workbench &bench,
                 Diagnostics &diagnostics)
    : call_(call), options_(options), bench_(bench), diagnostics_(diagnostics),
      referee_(bench, *call.choices.front()),
      facts_(program::factsOfTensors(*call.choices.front(), call.tensors)) {}

double Contest::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

bool Contest::report(std::string_view activity, size_t done, size_t total) {
  progress_.activity = activity;
  progress_.done = done;
  progress_.total = total;
  if (!interrupted_ && options_.onProgress && !options_.onProgress(progress_)) interrupted_ = true;
  return !interrupted_;
}

llvm::Error Contest::inParallel(std::string_view activity, size_t count,
                                llvm::function_ref<void(size_t)> work,
                                llvm::function_ref<llvm::Error(size_t)> then) {
  std::atomic<bool> failed = false;
  llvm::DefaultThreadPool pool(llvm::hardware_concurrency(options_.jobs));
  std::vector<std::shared_future<void>> finished;
  for (size_t i = 0; i < count; ++i)
    finished.push_back(pool.async([&, i] {
      if (!interrupted_ && !failed) work(i);
    }));
  for (size_t i = 0; i < count; ++i) {
    while (report(activity, i, count) &&
           finished[i].wait_for(std::chrono::milliseconds(100)) != std::future_status::ready) {
    }
    if (interrupted_) break;
    finished[i].get(); // Passes on an internal error.
    if (llvm::Error error = then(i)) {
      failed = true;
      return error;
    }
  }
  return llvm::Error::success();
}

Candidates Contest::plan(llvm::ArrayRef<Proposal> proposals) {
  std::vector<Candidate> drafts;
  for (const auto &[choice, hints] : proposals)
    drafts.push_back({choice, hints, {choice, applyHints(*call_.choices[choice], hints)}});
  std::vector<std::string> codes(drafts.size());
  const auto lower = [&](size_t i) {
    Candidate &draft = drafts[i];
    program::Variant &variant = draft.variant;
    if (!variant.kernel) return;
    variant =
        program::lowerVariant(std::move(variant.kernel), draft.choice, facts_, "", {&call_.target});
    if (variant.diagnostics.hasErrors() || ignoresHints(variant, *call_.choices[draft.choice]))
      return;
    Diagnostics refusal;
    const auto recording = variant.record(bench_.call(), refusal);
    if (!recording) return;
    draft.estimate = recording->microseconds;
    codes[i] = codeOf(*variant.kernel);
  };
  Candidates planned(drafts.size());
  llvm::cantFail(inParallel("planning", drafts.size(), lower, [&](size_t i) {
    if (codes[i].empty()) return llvm::Error::success();
    Candidate *&first = byCode_[codes[i]];
    if (!first) first = &candidates_.emplace_back(std::move(drafts[i]));
    planned[i] = first;
    return llvm::Error::success();
  }));
  return planned;
}

std::string Contest::describe(const Candidate &candidate) const {
  std::string text = fmt::format("choice {}", candidate.choice);
  if (const std::string constants = ir::describeConstants(*candidate.variant.kernel);
      !constants.empty())
    text += " (" + constants + ")";
  for (const auto [index, hint] : llvm::enumerate(candidate.hints))
    text += fmt::format("{} `{}` on line {}", index == 0 ? " with" : ",", hint.source(),
                        findSite(*call_.choices[candidate.choice], hint)->location.line());
  return text;
}

llvm::Error Contest::check(Candidate &candidate, const toolchain::DeviceCode &code) {
  const ir::Kernel &source = *call_.choices[candidate.choice];
  llvm::Expected<launch::Recording> recording =
      bench_.prepare(*candidate.variant.kernel, code, diagnostics_);
  if (!recording) return recording.takeError();
  if (!referenceTolerance_) {
    referenceTolerance_ = program::toleranceOf(source);
    candidate.recording = std::move(*recording);
    return referee_.learn(*candidate.recording, *referenceTolerance_, diagnostics_);
  }

  llvm::Expected<std::string> wrong =
      referee_.judge(*recording, std::max(*referenceTolerance_, program::toleranceOf(source)));
  if (wrong && wrong->empty()) {
    candidate.recording = std::move(*recording);
    return llvm::Error::success();
  }
  ++rejected_;
  if (wrong) {
    diagnostics_
        .warning(source.location, "tune-rejected",
                 describe(candidate) + " does not give the results of the untuned kernel")
        .note(*wrong)
        .help(fmt::format("`tkc run --check --choice {}` on a small case shows which of them is "
                          "wrong; a hint that changes a result is a bug in tkc",
                          candidate.choice));
    return llvm::Error::success();
  }
  // A launch that is refused does no harm, but a fault ends all work on the card.
  const std::string why = llvm::toString(wrong.takeError());
  if (llvm::errorToBool(bench_.device().synchronize()))
    return failure(fmt::format("{}: {}", describe(candidate), why));
  diagnostics_.warning(source.location, "tune-rejected", describe(candidate) + " does not run")
      .note(why);
  return llvm::Error::success();
}

llvm::Expected<Candidates> Contest::admit(llvm::ArrayRef<Candidate *> candidates) {
  Candidates fresh;
  for (Candidate *candidate : candidates)
    if (candidate && compiled_.insert(candidate).second) fresh.push_back(candidate);
  const toolchain::Destination destination = bench_.device().destination();
  const bool mayStop = referenceTolerance_.has_value();
  std::vector<std::optional<llvm::Expected<toolchain::DeviceCode>>> codes(fresh.size());
  llvm::Error outcome = inParallel(
      "compiling", fresh.size(),
      [&](size_t i) {
        if (mayStop && outOfTime()) return;
        const ir::Kernel *kernel = fresh[i]->variant.kernel.get();
        codes[i] = toolchain::compileWithNvrtc(
            {kernel->name + ".cu", codegen::printDevice(kernel, call_.target, {}), destination});
      },
      [&](size_t i) -> llvm::Error {
        if (!codes[i]) return llvm::Error::success();
        llvm::Expected<toolchain::DeviceCode> &code = *codes[i];
        if (code) return check(*fresh[i], *code);
        if (!referenceTolerance_) return code.takeError();
        ++rejected_;
        diagnostics_
            .warning(fresh[i]->variant.kernel->location, "tune-rejected",
                     describe(*fresh[i]) + " does not compile")
            .note(llvm::toString(code.takeError()));
        return llvm::Error::success();
      });
  for (auto &code : codes)
    if (code) llvm::consumeError(code->takeError());
  if (outcome) return outcome;
  llvm::erase_if(fresh, [](const Candidate *candidate) { return !candidate->recording; });
  return fresh;
}

llvm::Error Contest::timeEach(Candidates &field, Samples &samples, size_t round, size_t rounds) {
  llvm::shuffle(field.begin(), field.end(), [&] {
    ++shuffles_;
    return llvm::xxh3_64bits({reinterpret_cast<const uint8_t *>(&shuffles_), sizeof shuffles_});
  });
  for (Candidate *candidate : field) {
    if (!report("timing", round, rounds)) break;
    const double best = progress_.bestMicroseconds;
    const int launches = best == 0 ? 2 : static_cast<int>(kTurnMicroseconds / std::max(best, 1.0));
    auto times = bench_.time(*candidate->recording, std::clamp(launches, 1, kMostLaunchesInTurn));
    if (!times) return times.takeError();
    llvm::append_range(samples[candidate], *times);
  }
  return llvm::Error::success();
}

llvm::Error Contest::race(Candidates field, Candidate &pacer) {
  if (!llvm::is_contained(field, &pacer)) field.push_back(&pacer);
  // The card has idled while the host compiled.
  if (llvm::Error error = bench_.time(*pacer.recording, 2).takeError()) return error;
  Samples samples;
  for (const auto [round, margin] : llvm::enumerate(kMargins)) {
    if (llvm::Error error = timeEach(field, samples, round, std::size(kMargins))) return error;
    if (interrupted_) break;
    double lead = INFINITY;
    for (Candidate *candidate : field) lead = std::min(lead, median(samples[candidate]));
    llvm::erase_if(field, [&, margin = margin](Candidate *candidate) {
      return candidate != &pacer && median(samples[candidate]) > lead * margin;
    });
  }
  if (!samples.contains(&pacer)) return llvm::Error::success();
  const double pace = median(samples[&pacer]);
  const double scale = pacer.microseconds > 0 && pace > 0 ? pacer.microseconds / pace : 1;
  double &best = progress_.bestMicroseconds;
  for (const auto &[candidate, times] : samples) {
    // An empty call can take less than the events resolve.
    candidate->microseconds = std::max(median(times) * scale, 0.01);
    if (best == 0 || candidate->microseconds < best) best = candidate->microseconds;
  }
  return llvm::Error::success();
}

llvm::Error Contest::raceToTheEnd(Candidates field) {
  Samples samples;
  for (size_t round = 0; round < kFinalRounds; ++round)
    if (llvm::Error error = timeEach(field, samples, round, kFinalRounds)) return error;
  if (interrupted_) return llvm::Error::success();
  for (const auto &[candidate, times] : samples)
    candidate->microseconds = std::max(median(times), 0.01);
  return llvm::Error::success();
}

} // namespace tkc::tune
