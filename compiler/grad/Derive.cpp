// The steps of a derivation, in order. `differentiate` is the general path, which is right for
// every program that it does not refuse. `optimise` only makes that faster.
#include "grad/Derive.h"

#include "grad/Interface.h"
#include "grad/Keep.h"
#include "grad/Passes.h"
#include "ir/Text.h"
#include "ir/Verifier.h"

namespace tkc::grad {
namespace {

/// One for each `tune` choice of the backward kernel. The first fills the registers of 8 warps, and
/// the last fits a card with 99 KiB of shared memory.
constexpr std::array kBudgets = {
    Budget{.widest = 256, .registers = 49152, .bytes = 48 << 10, .products = INT64_MAX},
    Budget{.widest = 128,
           .registers = 40960,
           .bytes = 32 << 10,
           .products = INT64_MAX,
           .usesShares = true},
    Budget{.widest = 64, .registers = 24576, .bytes = 16 << 10, .products = 5, .usesShares = true}};

/// Gives the models their final form: what the backward kernel will compute from, and how.
void buildModels(Derivation &derivation) {
  const bool isOnlyChoice = derivation.forward.size() == 1;
  std::vector<std::vector<Keepable>> choices;
  for (const auto &forward : derivation.forward)
    choices.push_back(findKeepables(*forward, addFixedReferences(*forward), isOnlyChoice));

  ir::Kernel &kernel = *derivation.backward;
  const std::vector<Rescaling> rescalings = addFixedReferences(kernel);
  const std::vector<Keepable> keepables = findKeepables(kernel, rescalings, isOnlyChoice);
  llvm::for_each(rescalings, makePlainSums);
  prepareModels(kernel);
  derivation.models = gridsOf(kernel);
  recordHistory(derivation);
  readKeptValues(derivation, keepables, choices);
}

/// Gives a backward kernel that adds every gradient to its tensor by an atomic.
std::optional<std::vector<Binding>> differentiate(Derivation &derivation) {
  ir::Kernel &kernel = *derivation.backward;
  Diagnostics &diagnostics = derivation.diagnostics;
  std::optional<Interface> interface = Interface::of(derivation);
  if (!interface) return std::nullopt;
  const auto activityOf = [&](llvm::ArrayRef<Op *> grids) {
    return Activity(grids, interface->inputs, interface->outputs);
  };
  refuseWhatHasNoGradient(gridsOf(kernel), activityOf(gridsOf(kernel)), diagnostics);
  if (diagnostics.hasErrors()) return std::nullopt;

  buildModels(derivation);
  const Activity original = activityOf(derivation.models);
  for (Op *model : derivation.models) {
    sinkIntoLoops(*model, original);
    separateSplats(*model);
  }
  const Activity active = activityOf(derivation.models);
  findOverwrites(derivation, active, interface->inputs);
  interface->addGradients(active);
  reverseGrids(derivation, active);
  interface->finishGradients();
  if (diagnostics.hasErrors()) return std::nullopt;

  dropOwnGradients(kernel.body); // Those in the ranges of grids are left.
  tidy(kernel);                  // Only now is it known which savings, tapes and replays are read.
  refuseLostReads(kernel, diagnostics);
  if (diagnostics.hasErrors()) return std::nullopt;
  giveTapesToWorkers(kernel);
  return interface->bind();
}

void finish(ir::Kernel &kernel, const char *suffix) {
  kernel.name += suffix;
  ir::walk(kernel.body, [](Op &op) { op.unset(kMirrorsStore); });
  if (const std::optional<ir::Violation> violation = ir::verify(kernel))
    internalError("a derived kernel is not valid: " + violation->text + "\n" + ir::print(kernel));
}

/// Gives the backward kernel's choices.
Kernels optimise(ir::Kernel &general, bool deterministic) {
  const auto run = [](ir::Kernel &kernel, auto pass, auto... options) {
    pass(kernel, options...);
    tidy(kernel);
  };
  run(general, liftLoops);
  run(general, splitPhases);
  run(general, fuseAdditions);
  Kernels choices;
  for (const Budget &budget : kBudgets) {
    std::unique_ptr<ir::Kernel> kernel = general.clone();
    run(*kernel, cutIntoStages, budget.products);
    run(*kernel, regroup, budget, deterministic);
    run(*kernel, fuseAdditions); // Shifted additions now have the same tiles.
    run(*kernel, accumulate);
    run(*kernel, settleGradients);
    // These two hide which elements an item owns, so they come last.
    run(*kernel, cutIntoShares, deterministic);
    if (budget.products == INT64_MAX) run(*kernel, specialiseSingleGroups);
    finish(*kernel, "_backward");
    if (choices.empty() || ir::print(*kernel) != ir::print(*choices.back()))
      choices.push_back(std::move(kernel));
    if (!containsOp(general.body, Matmul)) break;
  }
  return choices;
}

} // namespace

std::optional<Derived> derive(const Kernels &choices, const Request &request,
                              Diagnostics &diagnostics) {
  Diagnostics own;
  Derivation derivation(request, own);
  for (const auto &choice : choices)
    simplifyKernel(*derivation.forward.emplace_back(choice->clone()));
  derivation.backward = derivation.forward.front()->clone();
  unguardMasks(derivation.backward->body);
  std::optional<std::vector<Binding>> bindings = differentiate(derivation);
  for (const Diagnostic &diagnostic : own.all()) diagnostics.add(diagnostic);
  if (!bindings) return std::nullopt;

  for (const auto &forward : derivation.forward) {
    dropOwnGradients(forward->body);
    simplifyKernel(*forward);
    finish(*forward, "_forward");
  }
  return Derived{std::move(derivation.forward),
                 optimise(*derivation.backward, request.deterministic), std::move(*bindings)};
}

} // namespace tkc::grad
