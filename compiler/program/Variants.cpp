#include "program/Variants.h"

#include "interp/Overlap.h"
#include "ir/Text.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ThreadPool.h"

#include "tk/choice.h"

#include <fmt/core.h>

namespace tkc::program {
namespace {

/// The kernel's name in C, which always gets a suffix and so cannot be a keyword.
std::string symbolStem(const ir::Kernel &kernel) {
  std::string stem;
  for (const char c : kernel.name)
    stem += llvm::isAlnum(c) || c == '_' ? std::string(1, c) : llvm::toHex(llvm::StringRef(&c, 1));
  // A kernel called `x_general` must not take the symbol of the general variant of `x`.
  const llvm::StringRef ending = llvm::StringRef(stem).rtrim("_0123456789");
  if (ending.ends_with("_general") || ending.ends_with("_choice") || ending.ends_with("_tuned") ||
      ending.ends_with("_transposed"))
    stem += "_0";
  return stem.empty() || llvm::isDigit(stem[0]) ? "kernel_" + stem : stem;
}

/// Passes on why each of `misfits` does not fit: as errors if no other choice does.
void reportMisfits(llvm::ArrayRef<Variant> misfits, size_t choices, bool fatal,
                   Diagnostics &diagnostics) {
  for (const Variant &misfit : misfits) {
    for (Diagnostic diagnostic : misfit.diagnostics.all()) {
      if (diagnostic.severity != Severity::Error) continue;
      if (!fatal) diagnostic.severity = Severity::Remark;
      if (choices > 1)
        diagnostic.note(fmt::format("so choice {} ({}) {}", misfit.choice,
                                    ir::describeConstants(*misfit.kernel),
                                    fatal ? "cannot be used" : "is skipped"));
      diagnostics.add(std::move(diagnostic));
    }
  }
}

/// Whether the tensor cores may be given block scales of the kernel's.
bool takesScales(const ir::Kernel &kernel, const Target &target) {
  return (target.tensorMemory.mma.takesScales || target.mma.takesScales) && !isLowered(kernel) &&
         !ir::collect(kernel.body, ir::OpKind::Scaled).empty();
}

void lowerEach(llvm::MutableArrayRef<Variant> variants, const LoweringOptions &options,
               llvm::function_ref<void(Variant &)> lower) {
  if (!options.concurrent || variants.size() < 2) return void(llvm::for_each(variants, lower));
  llvm::DefaultThreadPool pool;
  std::vector<std::shared_future<void>> lowered;
  lowered.reserve(variants.size());
  for (Variant &variant : variants) lowered.push_back(pool.async([&] { lower(variant); }));
  for (const auto &each : lowered) each.get(); // Passes on an internal error.
}

} // namespace

std::optional<launch::Recording> Variant::record(const launch::BoundCall &call,
                                                 Diagnostics &refusal) const {
  if (!list) list = std::make_unique<launch::LaunchList>(*kernel);
  return launch::record(*list, call, refusal);
}

ParameterFacts usualFacts(const ir::Kernel &kernel) {
  ParameterFacts facts;
  for (const ir::Parameter &parameter : kernel.parameters) {
    ir::TensorFacts &fact = facts.emplace_back();
    if (!parameter.type.isTensor()) continue;
    const int64_t width = parameter.type.shape.back();
    fact.unitAxis = parameter.type.rank() - 1;
    fact.aligned = parameter.blocked || width == ir::Type::kDynamic ||
                   width * bitWidth(parameter.type.element) % 128 == 0;
  }
  return facts;
}

ParameterFacts factsOfTensors(const ir::Kernel &kernel,
                              llvm::ArrayRef<interp::DeviceTensor> tensors) {
  ParameterFacts facts(tensors.size());
  for (auto [parameter, tensor, fact] : llvm::zip_equal(kernel.parameters, tensors, facts)) {
    if (!parameter.type.isTensor()) continue;
    const tk::Geometry geometry = runtimeGeometry(tensor);
    fact.unitAxis = unit_axis(geometry);
    fact.aligned = is_aligned(geometry, fact.unitAxis);
  }
  return facts;
}

Variant lowerVariant(std::unique_ptr<ir::Kernel> kernel, int choice, const ParameterFacts &facts,
                     const std::string &suffix, const LoweringOptions &options) {
  Variant variant{choice, std::move(kernel), {}};
  if (!isLowered(*variant.kernel))
    for (auto [parameter, fact] : llvm::zip_equal(variant.kernel->parameters, facts))
      parameter.facts = fact;

  const auto position = [](std::string_view pass) { return llvm::find(passes::passNames(), pass); };
  if (const std::string &last = variant.kernel->lowering.lastPass;
      position(last) != passes::passNames().end() &&
      position(options.stopAfter) <= position(last)) {
    if (options.stopAfter != last)
      variant.diagnostics.error(
          variant.kernel->location, "invalid-ir",
          fmt::format("this IR is past `{}`: it was printed after `{}`", options.stopAfter, last));
    return variant;
  }

  passes::LowerOptions lowering;
  lowering.debug = options.debug;
  lowering.symbol = symbolStem(*variant.kernel) + suffix;
  lowering.observer = options.observer;
  if (!options.printAfter.empty() || !options.stopAfter.empty())
    lowering.afterPass = [&](std::string_view pass, const ir::Kernel &kernel) {
      if (llvm::is_contained(options.printAfter, pass) ||
          llvm::is_contained(options.printAfter, "all"))
        llvm::errs() << fmt::format("# {} after {}\n{}\n", lowering.symbol, pass,
                                    ir::print(kernel));
      return pass != options.stopAfter;
    };
  std::unique_ptr<ir::Kernel> asWritten = variant.kernel->clone();
  bool grew = false;
  lowering.grew = &grew;
  bool fits = passes::lowerKernel(*variant.kernel, *options.target, lowering, variant.diagnostics);
  if (!fits && grew) {
    variant = {choice, asWritten->clone(), {}};
    lowering.grew = nullptr;
    fits = passes::lowerKernel(*variant.kernel, *options.target, lowering, variant.diagnostics);
  }
  if (!fits && options.mayApplyScalesFirst && takesScales(*asWritten, *options.target)) {
    Variant widened{choice, std::move(asWritten), {}};
    lowering.appliesScalesFirst = true;
    fits = passes::lowerKernel(*widened.kernel, *options.target, lowering, widened.diagnostics);
    if (fits) variant = std::move(widened);
  }
  if (fits == variant.diagnostics.hasErrors())
    internalError("the outcome of lowering disagrees with its diagnostics");
  return variant;
}

llvm::Expected<std::vector<Variant>> lowerChoices(const Choices &choices,
                                                  const ParameterFacts &facts,
                                                  const LoweringOptions &options,
                                                  Diagnostics &diagnostics) {
  if (llvm::Error error = checkChoice(choices, options.choice)) return error;
  std::vector<Variant> all;
  for (int choice = 0; choice < std::ssize(choices); ++choice)
    if (options.choice.value_or(choice) == choice) all.push_back({choice});
  LoweringOptions each = options;
  const auto lower = [&](Variant &variant) {
    const std::string suffix = choices.size() > 1 ? fmt::format("_choice{}", variant.choice) : "";
    variant = lowerVariant(choices[variant.choice]->clone(), variant.choice, facts, suffix, each);
  };
  each.mayApplyScalesFirst = false;
  lowerEach(all, options, lower);
  each = options;
  if (takesScales(*choices.front(), *options.target) &&
      llvm::all_of(all, [](const Variant &variant) { return variant.diagnostics.hasErrors(); }))
    lowerEach(all, options, lower);

  std::vector<Variant> variants, misfits;
  for (Variant &variant : all)
    (variant.diagnostics.hasErrors() ? misfits : variants).push_back(std::move(variant));
  reportMisfits(misfits, choices.size(), variants.empty(), diagnostics);
  if (variants.empty()) return diagnosed();
  return variants;
}

llvm::Expected<std::vector<Variant>>
lowerGeneral(const Choices &choices, const LoweringOptions &options, Diagnostics &diagnostics) {
  if (llvm::Error error = checkChoice(choices, options.choice)) return error;
  const ParameterFacts none(choices.front()->parameters.size());
  std::vector<Variant> left, variants, misfits;
  for (int choice = 0; choice < std::ssize(choices); ++choice)
    if (options.choice.value_or(choice) == choice)
      left.push_back({choice, choices[choice]->clone()});
  const auto lower = [&](Variant &variant) {
    const std::string suffix =
        variants.empty() ? "_general" : fmt::format("_general_choice{}", variant.choice);
    LoweringOptions each = options;
    each.mayApplyScalesFirst &= variants.empty();
    variant = lowerVariant(std::move(variant.kernel), variant.choice, none, suffix, each);
  };
  const auto keepLast = [&] {
    std::vector<Variant> &kept = left.back().diagnostics.hasErrors() ? misfits : variants;
    kept.insert(kept.begin(), std::move(left.back()));
    left.pop_back();
  };
  for (; !left.empty() && variants.empty(); keepLast()) lower(left.back());
  if (!variants.empty() &&
      llvm::any_of(variants.front().kernel->parameters, std::mem_fn(&ir::Parameter::repacked))) {
    lowerEach(left, options, lower);
    while (!left.empty()) keepLast();
  }
  reportMisfits(misfits, choices.size(), variants.empty(), diagnostics);
  if (variants.empty()) return diagnosed();
  return variants;
}

std::vector<Variant> lowerTransposed(const Choices &choices, const Variant &usual,
                                     const LoweringOptions &options) {
  constexpr size_t kMostMatrices = 2;
  llvm::SmallVector<size_t> matrices;
  for (auto [index, parameter] : llvm::enumerate(usual.kernel->parameters))
    if (parameter.repacked) matrices.push_back(index);
  // Matrix instructions read only 16-bit operands both ways.
  if (matrices.size() > kMostMatrices || llvm::any_of(matrices, [&](size_t index) {
        const ir::Type &type = usual.kernel->parameters[index].type;
        return type.rank() != 2 || bitWidth(type.element) != 16;
      }))
    return {};
  std::vector<Variant> variants((size_t{1} << matrices.size()) - 1);
  lowerEach(variants, options, [&](Variant &variant) {
    const size_t set = &variant - variants.data() + 1;
    llvm::SmallVector<size_t> transposed;
    for (auto [bit, index] : llvm::enumerate(matrices))
      if (set >> bit & 1) transposed.push_back(index);
    ParameterFacts facts = usualFacts(*usual.kernel);
    for (const size_t index : transposed) facts[index] = {.unitAxis = 0, .aligned = true};
    variant = lowerVariant(choices[usual.choice]->clone(), usual.choice, facts,
                           fmt::format("_transposed{}", set), options);
    for (const size_t index : transposed) {
      variant.kernel->parameters[index].facts = facts[index];
      variant.kernel->parameters[index].repacked = false;
    }
  });
  llvm::erase_if(variants, [](const Variant &variant) { return variant.diagnostics.hasErrors(); });
  return variants;
}

llvm::Expected<Pick> pickVariant(llvm::ArrayRef<Variant> variants, const launch::BoundCall &call,
                                 Diagnostics &diagnostics) {
  Pick pick;
  Diagnostics firstRefusal;
  for (const Variant &variant : variants) {
    Diagnostics refusal;
    std::optional<launch::Recording> recording = variant.record(call, refusal);
    pick.microseconds.push_back(recording ? std::optional(recording->microseconds) : std::nullopt);
    if (recording &&
        (!pick.variant || tk::beats(recording->microseconds, pick.recording.microseconds))) {
      pick.variant = &variant;
      pick.recording = std::move(*recording);
    }
    if (!firstRefusal.hasErrors()) firstRefusal = std::move(refusal);
  }
  if (pick.variant) return pick;
  append(diagnostics, firstRefusal);
  return diagnosed();
}

llvm::Error checkChoice(const Choices &choices, std::optional<int> choice) {
  if (!choice || (*choice >= 0 && *choice < std::ssize(choices))) return llvm::Error::success();
  return usageError(fmt::format("`{}` has no choice {}; its last is {}", choices.front()->name,
                                *choice, choices.size() - 1),
                    "`--list-choices` shows those that fit");
}

bool isLowered(const ir::Kernel &kernel) { return !kernel.lowering.lastPass.empty(); }

void append(Diagnostics &to, const Diagnostics &from) {
  for (const Diagnostic &diagnostic : from.all()) to.add(diagnostic);
}

} // namespace tkc::program
