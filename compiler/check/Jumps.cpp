#include "check/Jumps.h"

#include "check/Choice.h"
#include "check/Conversions.h"
#include "ir/Lowered.h"

namespace tkc::check {
namespace {

using enum ir::OpKind;

/// A reserved word, so that no value of the program is taken for such a flag.
constexpr std::string_view kGoesOnName = "continue";

ir::Value *asValue(ir::Builder builder, const Object &flag) {
  return flag.value() ? flag.value() : builder.constant(ElementType::Bool, *flag.as<bool>());
}

Object joinFlags(Emitter &emitter, ir::Op &branch, const Object &ifTrue, const Object &ifFalse,
                 std::string_view name) {
  if (sameObject(ifTrue, ifFalse)) return ifTrue;
  if (ifTrue.is<bool>() && ifFalse.is<bool>())
    return *ifTrue.as<bool>() ? branch.operand(0)
                              : emitter.at(branch.location).elementwise(Not, branch.operand(0));
  for (const size_t side : {0, 1}) {
    ir::Op *yield = branch.body(side).back();
    yield->addOperand(asValue(ir::Builder(yield), side == 0 ? ifTrue : ifFalse));
  }
  emitter.grow(3, branch.location);
  ir::Value *flag = branch.addResult(ir::Type::scalar(ElementType::Bool));
  flag->name = name;
  return flag;
}

} // namespace

Flow joinFlows(Emitter &emitter, ir::Op &branch, const Flow &ifTrue, const Flow &ifFalse) {
  if (sameObject(ifTrue.goesOn, true) && sameObject(ifFalse.goesOn, true)) return {};
  Flow flow{joinFlags(emitter, branch, ifTrue.goesOn, ifFalse.goesOn, kGoesOnName)};
  const bool onlyBreaks =
      sameObject(ifTrue.goesOn, ifTrue.running) && sameObject(ifFalse.goesOn, ifFalse.running);
  flow.running = onlyBreaks
                     ? flow.goesOn
                     : joinFlags(emitter, branch, ifTrue.running, ifFalse.running, "running");
  const auto onlyYields = [](const ir::Block *block) { return block->front() == block->back(); };
  if (branch.results().empty() && llvm::all_of(branch.blocks(), onlyYields)) emitter.erase(branch);
  return flow;
}

void discard(const Object &flag) {
  const ir::Value *value = flag.value();
  ir::Op *branch =
      value && value->unused() && value->name == kGoesOnName ? value->definedBy(If) : nullptr;
  if (!branch) return;
  const size_t index = value->index();
  branch->eraseResult(index);
  for (const ir::Block *block : branch->blocks()) {
    ir::Value *yielded = block->back()->operand(index);
    block->back()->eraseOperand(index);
    if (yielded->block() == block) discard(yielded);
  }
}

void stopForEarly(ir::Op &loop, const Variable &running) {
  ir::Value *count = loop.operand(0);
  ir::Block &test = loop.body(), &body = loop.addBlock();
  for (ir::Op *op : test.snapshot()) op->moveToEnd(body);
  for (ir::Value *carried : test.arguments().drop_front()) {
    ir::Value *argument = body.addArgument(carried->type);
    argument->name = carried->name;
    carried->replaceUsesWith(argument);
  }
  loop.kind = While;
  loop.eraseOperand(0);

  const auto iteration = ir::Carried::add(loop, ir::Builder(&loop).number(count->type, 0));
  ir::Value *tested = test.arguments().back();
  tested->name = iteration.argument()->name = test.argument(0)->name;
  test.argument(0)->replaceUsesWith(iteration.argument());
  test.eraseArgument(0);
  ir::Builder atEnd(body.back());
  iteration.setNext(atEnd.elementwise(Add, {iteration.argument(), atEnd.number(count->type, 1)}));

  ir::Builder builder(test, loop.location);
  ir::Value *remain = builder.elementwise(Lt, {tested, count});
  builder.create(Condition,
                 builder.elementwise(And, {remain, test.argument(running.value->index())}));
}

void stopWhileEarly(Emitter &emitter, ir::Op &loop, const Variable &running) {
  ir::Block &test = loop.body(0);
  ir::Value *holds = test.back()->operand(0);
  test.back()->erase();
  const std::vector<ir::Op *> own = test.snapshot();
  const Emitter::Into into(emitter, test);
  ir::Op *branch = emitter.at(loop.location).create(If, test.argument(running.value->index()));
  emitter.grow(0, loop.location); // The emitter must not be left pointing at an op that moves.
  for (ir::Op *op : own) op->moveToEnd(branch->body(0));
  const Object both =
      finishChoice(emitter, *branch, {holds, loop.location}, {false, loop.location});
  if (both.valid()) emitter.at(loop.location).create(Condition, both.value());
}

} // namespace tkc::check
