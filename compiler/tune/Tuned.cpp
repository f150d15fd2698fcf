#include "tune/Tuned.h"

#include "interp/Host.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/core.h>

namespace tkc::tune {
namespace {

/// Nothing unless the entry has exactly this kernel's tensors.
std::optional<program::ParameterFacts> factsOf(const TuningCase &measured,
                                               const ir::Kernel &kernel) {
  program::ParameterFacts facts;
  size_t tensors = 0;
  for (const ir::Parameter &parameter : kernel.parameters) {
    facts.emplace_back();
    if (!parameter.type.isTensor()) continue;
    const auto found = measured.tensors.find(parameter.name);
    if (found == measured.tensors.end() || found->second.unitAxis >= parameter.type.rank())
      return std::nullopt;
    facts.back() = found->second;
    ++tensors;
  }
  return tensors == measured.tensors.size() ? std::optional(facts) : std::nullopt;
}

/// Nothing unless the kernel has each size.
std::optional<std::vector<launch::SizeTest>> testsOf(const TuningCase &measured,
                                                     const ir::Kernel &kernel) {
  std::vector<launch::SizeTest> tests;
  for (const ir::Op *extent : ir::collect(kernel.body, ir::OpKind::Extent)) {
    const auto found = measured.sizes.find(extent->result()->name);
    if (found == measured.sizes.end() || found->second < 0 || found->second > interp::kMaxExtent)
      return std::nullopt;
    tests.push_back({static_cast<size_t>(extent->integer(ir::Attr::Parameter)),
                     static_cast<int>(extent->integer(ir::Attr::Axis)),
                     found->second + extent->integer(ir::Attr::Offset)});
  }
  for (const auto [index, parameter] : llvm::enumerate(kernel.parameters))
    if (const auto found = measured.sizes.find(parameter.name); found != measured.sizes.end() &&
                                                                parameter.type.isScalar() &&
                                                                !isFloat(parameter.type.element))
      tests.push_back({index, -1, found->second});
  return tests.size() == measured.sizes.size() ? std::optional(tests) : std::nullopt;
}

} // namespace

bool Tuned::holdsFor(const interp::Binding &binding, const program::ParameterFacts &given,
                     int smCount) const {
  return entry.measured.sms == smCount && facts == given &&
         llvm::all_of(sizes, [&](const launch::SizeTest &test) {
           return test.value == (test.axis < 0
                                     ? static_cast<int64_t>(binding.scalars[test.parameter])
                                     : binding.shapes[test.parameter][test.axis]);
         });
}

TunedVariants::TunedVariants(llvm::ArrayRef<TuningEntry> entries, const program::Choices &choices,
                             program::LoweringOptions options)
    : choices_(choices), options_(std::move(options)), fingerprints_(choices.size()) {
  for (const TuningEntry &entry : entries)
    if (entry.measured.kernel == choices.front()->name &&
        entry.measured.arch == options_.target->name && !program::isLowered(*choices.front()))
      match(entry);
  llvm::stable_sort(tuned_, [](const Tuned &a, const Tuned &b) {
    return a.entry.microseconds < b.entry.microseconds;
  });
}

void TunedVariants::match(const TuningEntry &entry) {
  Constants wanted = entry.measured.constants;
  wanted.insert(entry.choice.begin(), entry.choice.end());
  for (int choice = 0; choice < std::ssize(choices_); ++choice) {
    const ir::Kernel &kernel = *choices_[choice];
    if (options_.choice.value_or(choice) != choice ||
        Constants(kernel.constants.begin(), kernel.constants.end()) != wanted)
      continue;
    const std::optional<program::ParameterFacts> facts = factsOf(entry.measured, kernel);
    if (!facts) return;
    if (fingerprints_[choice].empty()) fingerprints_[choice] = fingerprint(kernel);
    const auto sizes = testsOf(entry.measured, kernel);
    if (sizes && entry.program == fingerprints_[choice])
      tuned_.push_back({entry, choice, *facts, *sizes});
    else
      stale_.push_back(entry.location);
    return;
  }
}

llvm::ArrayRef<Tuned> TunedVariants::all(Diagnostics &diagnostics) {
  if (const std::vector<Location> stale = std::exchange(stale_, {}); !stale.empty()) {
    const ir::Kernel &kernel = *choices_.front();
    Diagnostic &warning = diagnostics.warning(
        kernel.location, "tuning-stale",
        fmt::format("`{}` has changed since it was tuned, so {} not used", kernel.name,
                    stale.size() == 1 ? "1 entry is"
                                      : fmt::format("{} entries are", stale.size())));
    if (stale.front().known())
      warning.note(
          fmt::format("see line {} of `{}`", stale.front().line(), stale.front().file->path()));
    warning.help("run `tkc tune` again, or delete the entries");
  }
  return tuned_;
}

const Tuned *TunedVariants::find(const interp::Binding &binding,
                                 const program::ParameterFacts &facts, int smCount,
                                 std::string_view card, Diagnostics &diagnostics) {
  const Tuned *found = nullptr;
  for (const Tuned &tuned : all(diagnostics)) {
    if (!tuned.holdsFor(binding, facts, smCount)) continue;
    if (tuned.entry.measured.card == card) return &tuned;
    if (!found) found = &tuned;
  }
  return found;
}

const program::Variant *TunedVariants::lower(const Tuned &tuned, Diagnostics &diagnostics) {
  for (const Lowered &known : lowered_)
    if (known.first->choice == tuned.choice && known.first->facts == tuned.facts &&
        known.first->entry.hints == tuned.entry.hints)
      return known.variant ? &*known.variant : nullptr;
  const std::string suffix = fmt::format("_tuned{}", lowered_.size());
  std::optional<program::Variant> &variant = lowered_.emplace_back(&tuned).variant;
  const ir::Kernel &plain = *choices_[tuned.choice];
  if (std::unique_ptr<ir::Kernel> hinted = applyHints(plain, tuned.entry.hints))
    variant = program::lowerVariant(std::move(hinted), tuned.choice, tuned.facts, suffix, options_);
  if (variant && !variant->diagnostics.hasErrors() && !ignoresHints(*variant, plain)) {
    variant->tuned = true;
    return &*variant;
  }
  variant.reset();
  Diagnostic &warning = diagnostics.warning(
      plain.location, "tuning-stale",
      fmt::format("`{}` does not compile as it was tuned, so an entry is not used", plain.name));
  if (const Location where = tuned.entry.location; where.known())
    warning.note(fmt::format("see line {} of `{}`", where.line(), where.file->path()));
  warning.help("run `tkc tune` again, or delete the entry");
  return nullptr;
}

const program::Variant *TunedVariants::variantFor(const launch::BoundCall &call,
                                                  const program::ParameterFacts &facts,
                                                  std::string_view card, Diagnostics &diagnostics) {
  const Tuned *tuned = find(call.binding, facts, call.card.smCount(), card, diagnostics);
  const program::Variant *variant = tuned ? lower(*tuned, diagnostics) : nullptr;
  Diagnostics refusal;
  if (!variant || !variant->record(call, refusal)) return nullptr;
  const TuningEntry &entry = tuned->entry;
  Diagnostic &remark =
      diagnostics.remark(variant->kernel->location, "tune-choice",
                         fmt::format("picked choice {}, which `tkc tune` timed at {:.2f} us on {}",
                                     tuned->choice, entry.microseconds, entry.measured.card));
  for (const HintSetting &hint : entry.hints)
    remark.note(findSite(*choices_[tuned->choice], hint)->location, "with " + hint.source());
  return variant;
}

bool ignoresHints(const program::Variant &variant, const ir::Kernel &plain) {
  // A hint from outside has the place of its op, and one in the source has its own.
  const auto isInSource = [&](const Location &where) {
    return llvm::any_of(ir::collect(plain.body), [&](const ir::Op *op) {
      return llvm::any_of(op->hints, [&](const ir::Hint &hint) {
        return hint.location.file == where.file && hint.location.offset == where.offset;
      });
    });
  };
  return llvm::any_of(variant.diagnostics.all(), [&](const Diagnostic &diagnostic) {
    return diagnostic.id == "hint-not-followed" && !isInSource(diagnostic.location);
  });
}

} // namespace tkc::tune
