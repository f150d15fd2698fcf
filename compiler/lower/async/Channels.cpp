#include "lower/async/Channels.h"

#include "transform/Staging.h"

#include "llvm/ADT/StringRef.h"

namespace tkc::passes {

using enum OpKind;

ir::RoleSet mathRoles(const Schedule &schedule) {
  if (schedule.tasks == 1) return Role::Math;
  ir::RoleSet roles;
  for (int64_t task = 0; task < schedule.tasks; ++task) roles = roles | ir::taskRole(task);
  return roles;
}

bool runsInStep(const GridContext &grid) {
  return grid.schedule.loadsAhead && !grid.target->hasTma;
}

ChannelDeclarer::ChannelDeclarer(const GridContext &grid) : top_(grid.body().front()) {
  ir::walk(grid.body(), [&](const Op &op) { lastSite_ = std::max(lastSite_, ir::siteOf(op)); });
}

Op *ChannelDeclarer::channel(const std::string &name, Role from, ir::RoleSet to,
                             const Location &location, std::optional<Site> site) {
  top_.location = location;
  Op *channel = top_.create(Channel, {}, Type{Type::Kind::Channel});
  channel->set(Attr::From, ir::RoleSet(from).bits).set(Attr::To, to.bits).set(Attr::Stages, 1);
  channel->set(Attr::Site, site ? *site : ++lastSite_).result()->name = name + "_ring";
  return channel;
}

Value *ChannelDeclarer::buffer(Op &channel, const Type &type, const std::string &name) {
  Value *buffer = top_.value(Alloc, channel.result(), type);
  buffer->name = name + "_slots";
  return buffer;
}

Role mathEnd(ChannelOp channel) {
  return channel.producer() == Role::Issuer ? channel.consumers().members().front()
                                            : channel.producer();
}

void lendColumns(Op &lender, Op &borrower) {
  borrower.moveAfter(&lender);
  borrower.addOperand(lender.result());
  for (const Attr attr : {Attr::Columns, Attr::Pair, Attr::Multicast})
    if (lender.has(attr)) borrower.set(attr, lender.integer(attr));
}

std::string stemOf(const Value &value) {
  return llvm::StringRef(value.name).rsplit('_').first.str();
}

Value *takeSlot(Builder &b, OpKind kind, const Op &channel) {
  const Type slot{kind == Acquire ? Type::Kind::EmptySlot : Type::Kind::FullSlot};
  Op *step = b.create(kind, channel.result(), slot);
  step->set(Attr::Site, ir::siteOf(channel)).result()->name = stemOf(*channel.result()) + "_slot";
  return step->result();
}

Op *giveUpSlot(Builder &b, Value *slot) {
  const Op &taken = *slot->def();
  Op *step = b.create(taken.is(Acquire) ? Commit : Release, {taken.operand(0), slot});
  step->attrs = taken.attrs;
  return step;
}

Value *addressIn(Builder &b, Value *buffer, Value *taken) {
  return slot(b, buffer, taken, ir::slotBytes(buffer), buffer->type);
}

Value *readdress(Builder &b, Value *address, const ir::ValueMap &slots) {
  const Op *op = address->def();
  if (slots.contains(address) || !op || !llvm::is_contained({Slot, Subview, Tmem}, op->kind))
    return ir::lookup(slots, address);
  ir::ValueMap changed;
  for (Value *operand : op->operands())
    if (Value *other = readdress(b, operand, slots); other != operand) changed[operand] = other;
  return changed.empty() ? address : b.clone(*op, changed)->result();
}

Value *declareRelay(const GridContext &grid, const std::string &name, Role from, ir::RoleSet to,
                    int64_t stages) {
  ChannelDeclarer declarer(grid);
  Op *channel = declarer.channel(name, from, to, grid.op->location);
  channel->set(Attr::Stages, stages);
  if (from != Role::Loader) channel->set(Attr::Leader, 1);
  return declarer.buffer(*channel,
                         Type::shared(ElementType::I32, denseLayout(ElementType::I32, {1})), name);
}

Value *relay(Builder &b, Value *buffer, Value *number) {
  return b.create(Relay, {buffer->def()->operand(0), buffer, number}, number->type)
      ->set(Attr::Bytes, ir::slotBytes(buffer))
      .result();
}

} // namespace tkc::passes
