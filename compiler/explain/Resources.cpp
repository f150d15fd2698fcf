// A finished grid's roles, channels and memory, and how many of its CTAs an SM holds.
#include "analysis/RegisterPressure.h"
#include "explain/Survey.h"
#include "targets/Registers.h"
#include "transform/CutSums.h"
#include "transform/Staging.h"

namespace tkc::explain {
namespace {

using enum OpKind;

void surveyRoles(Survey &survey) {
  const passes::Schedule &schedule = survey.grid.schedule;
  std::vector<explain::Role> &roles = survey.report.roles;
  for (const Op *role : ir::collect(survey.grid.body(), OpKind::RoleBody)) {
    const ir::WarpRange warps = ir::WarpRange::of(*role);
    const Op *group = role->enclosing(OpKind::RoleBody); // Its roles have its registers.
    if (role->has(Attr::Role))
      roles.push_back({std::string(ir::spelling(ir::roleOf(*role))), warps.first, warps.active,
                       (group ? group : role)->integer(Attr::Registers, schedule.registers)});
  }
  if (roles.empty()) roles.push_back({"math", 0, schedule.warps, schedule.registers});
  llvm::sort(roles, [](const auto &a, const auto &b) { return a.firstWarp < b.firstWarp; });
}

void surveyChannels(Survey &survey) {
  for (const Op *op : ir::collect(survey.grid.body(), OpKind::Channel)) {
    explain::Channel channel{.name = nameOf(op->result()),
                             .stages = op->integer(Attr::Stages),
                             .multicast = op->integer(Attr::Multicast, 1)};
    for (const ir::Use use : op->result()->uses())
      if (use.op->is(Alloc) && use.op->result()->type.isShared())
        channel.stageBytes += ir::slotBytes(use.op->result());
    const ir::ChannelOp ends{*op};
    std::vector<std::string_view> to;
    for (const ir::Role role : ends.consumers().members()) to.push_back(ir::spelling(role));
    llvm::sort(to);
    channel.from = ir::spelling(
        ends.loads() && !survey.grid.schedule.hasLoader() ? ir::Role::Math : ends.producer());
    channel.to = fmt::format("{}", fmt::join(to, " and "));
    survey.report.channels.push_back(channel);
  }
}

/// In order of address, and once, though each role has its copy of the op.
void addBuffer(Memory &memory, const Buffer &buffer) {
  const auto key = [](const Buffer &each) { return std::tie(each.offset, each.name, each.size); };
  const auto next = llvm::partition_point(
      memory.buffers, [&](const Buffer &other) { return key(other) < key(buffer); });
  if (next == memory.buffers.end() || key(*next) != key(buffer))
    memory.buffers.insert(next, buffer);
}

void surveySharedMemory(Survey &survey) {

  const GridContext &grid = survey.grid;
  Memory memory{"shared memory", "bytes", grid.op->integer(Attr::SharedBytes),
                grid.target->sharedBytesPerCta};
  if (memory.used > memory.limit) memory.limit = grid.target->oversizedSharedBytes;
  Buffer barriers{"barriers", "mbarriers", memory.used};
  ir::walk(grid.body(), [&](const Op &op) {
    if (op.is(OpKind::Channel)) {
      barriers.offset = std::min(barriers.offset, op.integer(Attr::Offset));
      barriers.size += ir::ChannelOp{op}.barrierBytes() * op.integer(Attr::Stages);
    }
    if (!op.is(Alloc) || !op.has(Attr::Offset) || !op.result()->type.isShared()) return;
    const ir::Type &type = op.result()->type;
    const Buffer buffer{nameOf(op.result()),
                        op.has(Attr::Outgoing) ? "stores on their way out"
                                               : ir::Type::tile(type.element, type.shape).str(),
                        op.integer(Attr::Offset), ir::slotBytes(op.result()),
                        op.operands().empty() ? 1 : op.operand(0)->def()->integer(Attr::Stages)};
    addBuffer(memory, buffer);
  });
  if (barriers.size > 0) addBuffer(memory, barriers);
  survey.report.memories.push_back(memory);
}

void surveyTensorMemory(Survey &survey) {
  const GridContext &grid = survey.grid;
  const Target::TensorMemory &target = grid.target->tensorMemory;
  Memory memory{"tensor memory", "columns", grid.op->integer(Attr::Columns),
                grid.op->has(Attr::Exclusive) ? target.exclusiveColumns : target.columns};
  for (const Op *op : ir::collect(grid.body(), Tmem)) {
    const Op *owner = op->operands().empty() ? op : op->operand(0)->def();
    const ir::Type &type = op->result()->type;
    addBuffer(memory, {nameOf(op->result()), ir::Type::tile(type.element, type.shape).str(),
                       op->integer(Attr::Offset), owner->integer(Attr::Columns),
                       owner->integer(Attr::Stages, 1)});
  }
  survey.report.memories.push_back(memory);
}

void surveyOccupancy(Survey &survey) {
  const Target &target = *survey.grid.target;
  const passes::Schedule &schedule = survey.grid.schedule;
  explain::Grid &report = survey.report;
  const int64_t warps = report.threads / kLanes;
  // Registers can move between roles only if the CTA starts with all that it may have.
  const int64_t estimate =
      schedule.movesRegisters()
          ? target.registersPerSm / (report.threads * schedule.ctas)
          : std::min(schedule.registers,
                     roundUp(report.tileRegisters + passes::kRegistersBesideTiles, kRegisterUnit));
  const int64_t registers =
      report.assembledRegisters
          ? roundUp(std::max<int64_t>(*report.assembledRegisters, 1), kRegisterUnit)
          : estimate;
  const int64_t columns = survey.grid.op->integer(Attr::Columns);
  const std::pair<int64_t, const char *> limits[] = {
      {target.sharedBytesPerSm / (report.memories.front().used + target.reservedSharedBytes),
       "shared memory"},
      {target.registersPerSm / (registers * kLanes * warps), "registers"},
      {columns > 0 ? report.memories.back().limit / columns : INT64_MAX, "tensor memory"},
      {target.maxWarpsPerSm / warps, "warps"},
      {target.maxCtasPerSm, "CTAs"}};
  const auto [fit, limit] = *llvm::min_element(limits, llvm::less_first());
  // Oversized shared memory is more than an SM usually has.
  const int64_t ctas = std::max<int64_t>(fit, 1);
  report.occupancy = {ctas, ctas * warps, limit};
}

void findShortages(Survey &survey) {
  const passes::Schedule &schedule = survey.grid.schedule;
  const explain::Grid &report = survey.report;
  if (const int64_t needed = report.tileRegisters + passes::kRegistersBesideTiles;
      needed > schedule.registers && !report.assembledRegisters)
    survey
        .find(report.location, "may-spill",
              fmt::format("each thread needs about {} registers, and has {}", needed,
                          schedule.registers))
        .help("use smaller tiles, or keep fewer alive at once; `--ptxas-report` counts the spills");

  for (const Op *channel : ir::collect(survey.grid.body(), OpKind::Channel)) {
    const auto ring = schedule.rings.find(ir::siteOf(*channel));
    if (ring == schedule.rings.end() || ring->second.stages > 1 ||
        ring->second.loop == ir::kGridSite)
      continue;
    const Survey::Subject &loop = survey.subjects.at(ring->second.loop);
    survey
        .find(loop.place, "one-stage",
              fmt::format("the ring of `{}` has one stage, so its next load waits for this "
                          "iteration's readers",
                          nameOf(channel->result())))
        .help(loop.has(HintKind::Stages) ? "raise `stages`"
                                         : "use smaller tiles, so that two fit in shared memory");
  }

  // A grid without products seldom needs every slot of an SM, so only whole SMs count.
  const int64_t sms = survey.grid.target->typicalSms;
  if (!survey.call || survey.call->binding.extents.empty() || report.items.value_or(0) == 0 ||
      schedule.dynamic)
    return;
  const int64_t items = *report.items * schedule.spread * passes::sharesOf(survey.grid),
                waves = ceilDiv(items, sms);
  if (items * 4 < waves * sms * 3)
    survey
        .find(report.location, "idle-sms",
              fmt::format("{} item{} on {} SMs leave{} them idle {}% of the time", *report.items,
                          *report.items == 1 ? "" : "s", sms, *report.items == 1 ? "s" : "",
                          100 - items * 100 / (waves * sms)))
        .help("add a `tune` choice with smaller tiles, or make part of a loop a grid variable");
}

} // namespace

void surveyResources(Survey &survey) {
  const Op &op = *survey.grid.op;
  survey.report.threads = op.integer(Attr::Threads);
  survey.report.ctas = survey.typical(op.operand(0));
  surveyRoles(survey);
  surveyChannels(survey);
  surveySharedMemory(survey);
  if (op.has(Attr::Columns)) surveyTensorMemory(survey);
  surveyOccupancy(survey);
  findShortages(survey);
}

} // namespace tkc::explain
