#include "passes/Pipeline.h"

#include "ir/Text.h"
#include "ir/Verifier.h"
#include "passes/Passes.h"
#include "passes/analysis/Facts.h"

#include <fmt/format.h>

namespace tkc::passes {
namespace {

constexpr Pass kPasses[] = {
    {"simplify", simplify},
    {"count-by-trips", countByTrips},
    {"simplify-accesses", simplifyAccesses},
    {"reuse-loads", reuseLoads},
    {"factor-scales", factorScales},
    {"promote-sums", promoteSums},
    {"legalize", legalize},
    {"slice", slice},
    {"guard-masks", guardMasks},
    {"hoist", hoist},
    {"plan", plan}, // Decides; the passes below apply.

    {"assign-tasks", assignTasks},
    {"orient", orient},
    {"infer-layouts", inferLayouts},
    {"defer-sums", deferSums}, // Needs layouts, and precedes the exchanges that it saves.
    {"skip-rescales", skipRescales},
    {"exchange", exchange},
    {"form-channels", formChannels}, // Before rotation, so that no buffer need be carried.
    {"place-products", placeProducts},
    {"hand-over", handOver},
    {"issue-ahead", issueAhead},
    {"split-tasks", splitTasks},
    {"rotate", rotate},
    {"order", order},
    {"share-rings", shareRings}, // Once no step of a ring moves any more.

    {"estimate", estimate},
    {"mask-pairs", maskPairs}, // With the registers that the plan has left.
    {"vectorize", vectorize},  // While the grid's variables still show their divisors.
    {"schedule-items", scheduleItems},
    {"prefetch-tiles", prefetchTiles},
    {"store-in-bulk", storeInBulk},
    {"allocate", allocate},
    {"slice-products", sliceProducts},
    {"load-ahead", loadAhead},
    {"run-in-step", runInStep},
    {"synchronize", synchronize},  // The last that sees one sequential program.
    {"round-copies", roundCopies}, // Once every read of a slot is there.
    {"split-roles", splitRoles},
    {"narrow-tasks", narrowTasks},
    {"spread-items", spreadItems},
    {"split-loops", splitLoops}, // After roles, since only the math role gains.
    {"finish", finish},
};

const Pass *findPass(void (*run)(GridContext &)) {
  return llvm::find_if(kPasses, [&](const Pass &pass) { return pass.run == run; });
}

/// The launcher need test only the alignment that some access relies on.
void dropUnusedFacts(ir::Kernel &kernel) {
  for (const Op *op : ir::collect(kernel.body, OpKind::Parameter)) {
    const bool relied = llvm::any_of(op->result()->uses(), [](ir::Use use) {
      const Op &user = *use.op;
      return user.is(OpKind::TensorMap) ||
             (user.integer(Attr::Vector) > 1 &&
              (user.is(OpKind::Copy) ? user.has(Attr::Async) : !user.has(Attr::Guarded)));
    });
    kernel.parameters[op->integer(Attr::Parameter)].facts.aligned &= relied;
  }
}

} // namespace

void finish(GridContext &grid) {
  simplify(grid);
  markExact(grid.body());
}

llvm::ArrayRef<Pass> itemPasses() { return {findPass(assignTasks), findPass(shareRings) + 1}; }

llvm::ArrayRef<std::string_view> passNames() {
  static const auto names =
      llvm::to_vector(llvm::map_range(kPasses, [](const Pass &pass) { return pass.name; }));
  return names;
}

bool lowerKernel(ir::Kernel &kernel, const Target &target, const LowerOptions &options,
                 Diagnostics &diagnostics) {
  Diagnostics own; // The caller's may already hold errors.
  std::vector<GridContext> grids;
  for (Op *op : ir::collect(kernel.body, OpKind::Grid)) {
    op->set(Attr::Symbol, fmt::format("{}_grid{}", options.symbol, grids.size()));
    grids.emplace_back(*op, kernel, target, own);
    if (!options.debug) dropDebugging(grids.back());
  }
  for (const Pass &pass : kPasses) {
    for (GridContext &grid : grids) pass.run(grid);
    if (own.hasErrors()) break;
    if (pass.run == finish) {
      simplifyHost(kernel);
      dropUnusedFacts(kernel);
    }
    if (const std::optional<ir::Violation> violation = ir::verify(kernel))
      internalError(
          fmt::format("after `{}`: {}\n{}", pass.name, violation->text, ir::print(kernel)));
    if (options.observer)
      for (const GridContext &grid : grids) options.observer(pass.name, grid);
    if (options.afterPass && !options.afterPass(pass.name, kernel)) break;
  }
  for (const Diagnostic &diagnostic : own.all()) diagnostics.add(diagnostic);
  return !own.hasErrors();
}

} // namespace tkc::passes
