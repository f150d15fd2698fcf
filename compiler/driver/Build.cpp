#include "driver/Build.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::driver {
namespace {

std::string declarationOf(const check::Signature &signature, const ir::Parameter &parameter) {
  const std::string_view element = name(parameter.type.element);
  if (!parameter.type.isTensor()) return std::string(element);
  std::vector<std::string> extents = signature.findParameter(parameter.name)->extents;
  for (auto [text, extent] : llvm::zip_equal(extents, parameter.type.shape))
    if (extent != ir::Type::kDynamic) text = std::to_string(extent);
  return fmt::format("{}[{}]{}", element, fmt::join(extents, ", "),
                     parameter.blocked  ? " blocked"
                     : parameter.across ? " across"
                                        : "");
}

/// The facts that IR text states, if it states any.
std::optional<program::ParameterFacts> statedFacts(const ir::Kernel &kernel) {
  program::ParameterFacts facts;
  for (const ir::Parameter &parameter : kernel.parameters) facts.push_back(parameter.facts);
  if (!program::isLowered(kernel) && facts == program::ParameterFacts(facts.size()))
    return std::nullopt;
  return facts;
}

bool reliesOnFacts(const launch::KernelFamily::Member &member) {
  return llvm::any_of(member.kernel->parameters, [](const ir::Parameter &parameter) {
    return parameter.facts != ir::TensorFacts();
  });
}

} // namespace

llvm::Error Build::add(const check::Signature &signature) {
  auto request = program_.requestFor(signature);
  if (!request) return request.takeError();
  request->arch = kernels_.target->arch;
  llvm::Expected<program::Choices> choices =
      program_.input.instantiate(signature, *request, diagnostics_);
  if (!choices) return choices.takeError();
  if (llvm::Error error = program::checkChoice(*choices, lowering_.choice)) return error;

  launch::KernelFamily &family = kernels_.families.emplace_back();
  for (const ir::Parameter &parameter : choices->front()->parameters)
    family.declarations.push_back(declarationOf(signature, parameter));
  if (!forIr_ || !lowering_.stopAfter.empty() || options_.listChoices) {
    if (llvm::Error error = addVariants(*choices, family)) return error;
    if (!forIr_ && !options_.listChoices && options_.variant != "general" &&
        !choices->front()->reachesPeers())
      addTuned(*choices, family);
    return llvm::Error::success();
  }
  for (int choice = 0; choice < std::ssize(*choices); ++choice)
    if (lowering_.choice.value_or(choice) == choice)
      keep({choice, std::move((*choices)[choice]), {}}, false, family);
  return llvm::Error::success();
}

llvm::Error Build::addVariants(const program::Choices &choices, launch::KernelFamily &family) {
  const std::optional<program::ParameterFacts> stated = statedFacts(*choices.front());
  const std::string &wanted = options_.variant;
  program::LoweringOptions forGeneral = lowering_;
  if (wanted != "general") {
    const program::ParameterFacts facts = stated.value_or(program::usualFacts(*choices.front()));
    auto variants = program::lowerChoices(choices, facts, lowering_, diagnostics_);
    if (!variants) return variants.takeError();
    // All ranks must take the same choice, whatever the layout of their own tensors.
    if (choices.front()->reachesPeers() && !options_.listChoices) {
      variants->erase(variants->begin() + 1, variants->end());
      forGeneral.choice = variants->front().choice;
    }
    const bool onlyThese = wanted == "aligned" || stated || forIr_ || options_.listChoices;
    // They go first, since the others would take their calls too, by a copy.
    if (!onlyThese && !choices.front()->reachesPeers())
      for (program::Variant &variant :
           program::lowerTransposed(choices, variants->front(), lowering_)) {
        variant.diagnostics = {}; // The usual kernel has said the same.
        keep(std::move(variant), false, family);
        family.members.back().transposed = true;
      }
    for (program::Variant &variant : *variants) keep(std::move(variant), false, family);
    if (onlyThese || !llvm::all_of(family.members, reliesOnFacts)) return llvm::Error::success();
  }
  llvm::Expected<std::vector<program::Variant>> general =
      program::lowerGeneral(choices, forGeneral, diagnostics_);
  if (general) {
    if (choices.front()->reachesPeers()) general->erase(general->begin() + 1, general->end());
    for (program::Variant &variant : *general) keep(std::move(variant), true, family);
    return llvm::Error::success();
  }
  if (family.members.empty()) return general.takeError();
  return llvm::joinErrors(general.takeError(),
                          failure(fmt::format("`{}` fits {} only for aligned, row-major tensors",
                                              choices[0]->name, kernels_.target->name),
                                  "`--variant aligned` leaves out the kernel for other tensors"));
}

/// An entry that asks for no more than a choice that is there already adds no device code.
void Build::addTuned(const program::Choices &choices, launch::KernelFamily &family) {
  tune::TunedVariants &variants = tuned_.emplace_back(tuning_, choices, lowering_);
  const program::ParameterFacts usual = program::usualFacts(*choices.front());
  const llvm::ArrayRef<tune::Tuned> all = variants.all(diagnostics_);
  for (const tune::Tuned &tuned : all) {
    const auto plain = llvm::find_if(family.members, [&](const auto &member) {
      return member.choice == tuned.choice && !member.general && !member.tuned &&
             !member.transposed;
    });
    size_t member = plain - family.members.begin();
    if (plain == family.members.end() || tuned.facts != usual || !tuned.entry.hints.empty()) {
      const program::Variant *variant = variants.lower(tuned, diagnostics_);
      if (!variant) continue;
      const ir::Kernel *kernel = variant->kernel.get();
      member = std::ranges::find(family.members, kernel, &launch::KernelFamily::Member::kernel) -
               family.members.begin();
      if (member == family.members.size()) {
        program::append(diagnostics_, variant->diagnostics);
        family.members.push_back({kernel, tuned.choice, false, true});
        variants_.push_back(kernel);
      }
    }
    family.measurements.push_back(
        {member, tuned.entry.measured.card, tuned.entry.measured.sms, tuned.sizes, tuned.facts});
  }
}

void Build::keep(program::Variant variant, bool general, launch::KernelFamily &family) {
  // Hints are for the fast kernels. That the one behind them follows fewer is no news.
  const bool behindOthers = general && !family.members.empty();
  for (const Diagnostic &diagnostic : variant.diagnostics.all())
    if (!behindOthers ||
        (diagnostic.id != "hint-not-followed" && diagnostic.id != "stages-do-not-fit"))
      diagnostics_.add(diagnostic);
  family.members.push_back({variant.kernel.get(), variant.choice, general});
  variants_.push_back(variant.kernel.get());
  owned_.push_back(std::move(variant.kernel));
}

void Build::suffixSymbols() {
  for (const ir::Kernel *kernel : variants_)
    for (ir::Op *grid : ir::collect(kernel->body, ir::OpKind::Grid))
      grid->set(ir::Attr::Symbol,
                fmt::format("{}_{}", grid->text(ir::Attr::Symbol), kernels_.target->name));
}

} // namespace tkc::driver
