// How the MMAs of a loop overlap its other work: issued ahead, run late, or issued in turns.
#include "lower/async/TensorMemory.h"
#include "lower/pipeline/Opportunities.h"
#include "schedule/Choices.h"

#include <fmt/format.h>

namespace tkc::passes {

using enum OpKind;

void chooseLookahead(GridContext &grid) {
  if (!grid.schedule.tensorMemory || !TensorMemoryPlan(grid).fits()) return;
  constexpr const char *kNothingToIssue =
      "no product of loaded operands is followed by one that waits for its result";
  for (Op *loop : ir::collect(grid.body(), For)) {
    if (!containsOp(loop->body(), Issue) && !loop->hint(HintKind::Ahead)) continue;
    const bool wanted = hinted(*loop, HintKind::Ahead).value_or(grid.schedule.issuesAhead),
               possible = canIssueAhead(*loop);
    grid.schedule.loops[ir::siteOf(*loop)].issuesAhead = wanted && possible;
    grid.explain(*loop, HintKind::Ahead, possible ? "it was priced both ways" : kNothingToIssue);
    if (wanted && !possible && loop->hint(HintKind::Ahead))
      grid.refuse(*loop->hint(HintKind::Ahead), kNothingToIssue);
  }
}

void chooseParts(GridContext &grid) {
  if (!grid.schedule.tensorMemory) return;
  constexpr const char *kNothingToSend =
      "no loop computes a left operand into tensor memory, with four steps of K and a row for each "
      "thread";
  const ir::Hint *hint = grid.op->hint(HintKind::Parts);
  const bool wanted = hint ? hint->values.front() != 0 : grid.schedule.operandsInParts,
             possible = canSendParts(grid);
  grid.schedule.operandsInParts = wanted && possible;
  grid.explain(*grid.op, HintKind::Parts, possible ? "it was priced both ways" : kNothingToSend);
  if (wanted && !possible && hint) grid.refuse(*hint, kNothingToSend);
}

/// The barriers are the grid's, so a hint on any of its loops speaks for all.
void chooseStagger(GridContext &grid) {
  if (!grid.schedule.tensorMemory) return;
  const std::vector<Op *> loops = ir::collect(grid.body(), For);
  bool &staggers = grid.schedule.staggers;
  for (const Op *loop : loops) staggers = hinted(*loop, HintKind::Turns).value_or(staggers);
  const Obstacle obstacle =
      TensorMemoryPlan(grid).fits() ? whyNotStagger(grid) : "the results do not fit";
  staggers &= !obstacle;
  for (const Op *loop : loops)
    grid.explain(*loop, HintKind::Turns, obstacle ? obstacle.why : "it was priced both ways");
}

void checkRotations(GridContext &grid) {
  for (const Op *mma : ir::collect(grid.body(), Mma))
    if (const ir::Hint *hint = mma->hint(HintKind::Late); hint && mma->has(Attr::Late))
      if (const Obstacle obstacle = whyNotRotate(*mma->parentOp()))
        grid.refuse(*hint, obstacle.why);
}

/// Groups that do vector work between MMAs hide it under each other's if they keep apart.
void choosePingPong(GridContext &grid) {
  if (!grid.mma().async || !containsOp(grid.body(), Mma)) return;
  const ir::Fusion fusion(grid.body());
  for (const Op *loop : ir::collect(grid.body())) {
    if (!ir::isLoop(*loop) || !containsOp(*loop->blocks().back(), Mma)) continue;
    const Block &body = *loop->blocks().back();
    const bool vectorWork = llvm::any_of(
        body, [&](const Op &op) { return op.has(ir::kElementwise) && fusion.stored(op.result()); });
    const char *idle =
        !vectorWork ? "there is no vector work to hide"
        : findBursts(body, fusion).size() != 1
            ? "with several turns in an iteration, the groups would mostly wait for each other"
            : nullptr;
    const ir::Hint *hint = loop->hint(HintKind::Turns);
    const Obstacle obstacle = whyNoPingPong(grid, *loop);
    const bool wanted = hint ? hint->values.front() != 0 : !idle;
    bool &chosen = grid.schedule.loops[ir::siteOf(*loop)].pingPong;
    chosen |= wanted && !obstacle; // The copies that rotation leaves of an inner loop share a site.
    grid.explain(*loop, HintKind::Turns,
                 chosen     ? "each group's vector work can run under another's products"
                 : idle     ? idle
                 : obstacle ? obstacle.why
                            : "");
    if (!wanted || !obstacle) continue;
    if (hint)
      grid.refuse(*hint, obstacle.why);
    else if (grid.groups() > 1)
      grid.remark(*loop, "no-turns",
                  fmt::format("the groups of warps do not take turns at the tensor cores: {}",
                              obstacle.why))
          .help(obstacle.fix);
  }
}

} // namespace tkc::passes
