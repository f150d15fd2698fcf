#include "check/Regions.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::check {
namespace {

ir::Value *named(ir::Value *value, const Variable &variable) {
  value->name = variable.name;
  return value;
}

/// `body` is the last block of `loop`.
void carry(ir::Op &loop, ir::Block &body, const Regions::Uses &uses) {
  // The yield comes first, since one variable may end as another's placeholder.
  ir::Op *yield = ir::Builder(body, loop.location).create(ir::OpKind::Yield);
  for (const Regions::Use &use : uses)
    if (use.assigned()) yield->addOperand(use.atEnd);
  for (const Regions::Use &use : uses) {
    if (!use.assigned()) {
      use.atStart->replaceUsesWith(use.outside);
      continue;
    }
    loop.addOperand(use.outside);
    use.atStart->replaceUsesWith(named(body.addArgument(use.outside->type), *use.variable));
    use.variable->value = named(loop.addResult(use.outside->type), *use.variable);
  }
}

} // namespace

Regions::Uses Regions::leave() {
  Uses uses = std::move(open_.back().uses);
  open_.pop_back();
  for (Use &use : uses) {
    use.atEnd = std::exchange(use.variable->value, use.outside);
    use.variable->depth = depth();
  }
  return uses;
}

ir::Value *Regions::read(Variable &variable) {
  for (; variable.depth < depth(); ++variable.depth) {
    Region &region = open_[variable.depth];
    ir::Value *outside = variable.value;
    if (region.repeats) variable.value = named(placeholders_.addArgument(outside->type), variable);
    region.uses.push_back({&variable, outside, variable.value, nullptr});
  }
  return variable.value;
}

void Regions::assign(Variable &variable, ir::Value *value) {
  read(variable);
  variable.value = value;
}

void finishFor(ir::Op &loop, const Regions::Uses &body) { carry(loop, loop.body(), body); }

void finishWhile(ir::Op &loop, const Regions::Uses &condition, const Regions::Uses &body) {
  llvm::DenseMap<const Variable *, ir::Value *> carried;
  for (const Regions::Use &use : body)
    if (use.assigned())
      carried[use.variable] = named(loop.body(0).addArgument(use.outside->type), *use.variable);
  for (const Regions::Use &use : condition) {
    ir::Value *argument = carried.lookup(use.variable);
    use.atStart->replaceUsesWith(argument ? argument : use.outside);
  }
  carry(loop, loop.body(1), body);
}

void finishIf(ir::Op &branch, const Regions::Uses &ifTrue, const Regions::Uses &ifFalse) {
  llvm::MapVector<Variable *, std::array<ir::Value *, 2>> merged;
  for (const size_t side : {0, 1})
    for (const Regions::Use &use : side == 0 ? ifTrue : ifFalse)
      if (use.assigned())
        merged.insert({use.variable, {use.outside, use.outside}}).first->second[side] = use.atEnd;
  for (const size_t side : {0, 1}) {
    ir::Op *yield = ir::Builder(branch.body(side), branch.location).create(ir::OpKind::Yield);
    for (const auto &[variable, values] : merged) yield->addOperand(values[side]);
  }
  for (const auto &[variable, values] : merged)
    variable->value = named(branch.addResult(values[0]->type), *variable);
}

} // namespace tkc::check
