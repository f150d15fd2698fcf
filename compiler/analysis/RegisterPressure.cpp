#include "analysis/RegisterPressure.h"

namespace tkc::passes {

namespace {

constexpr int64_t kStreamed = 8;

/// The assembler computes a reduction's terms as it adds them. With no MMAs to fix the order of
/// its work, it also computes the results as they are used, and fetches what is cached as needed.
bool passesThrough(const Value *tile, bool plain) {
  if (tile->uses().size() != 1) return false;
  const Op *def = tile->def(), *user = tile->uses().front().op;
  if (isCommonLoad(tile)) return plain && user->parent() == def->parent();
  return def && user == def->next() &&
         ((def->has(ir::kElementwise) && user->is(OpKind::Reduce)) ||
          (plain && def->is(OpKind::Reduce) && user->has(ir::kElementwise)));
}

/// Whether its block only stretches it, perhaps after adding to it if it is an index.
bool isOnlyStretched(const Value *tile, bool mayAdd = true) {
  return !tile->unused() && llvm::all_of(tile->uses(), [&](ir::Use use) {
    const bool adds = mayAdd && isInteger(tile->type.element) &&
                      (use.op->is(OpKind::Add) || use.op->is(OpKind::Sub));
    return use.op->parent() == tile->block() &&
           (use.op->is(OpKind::Broadcast) || (adds && isOnlyStretched(use.op->result(), false)));
  });
}

} // namespace

bool isCommonLoad(const Value *tile) {
  const Op *load = tile->definedBy(OpKind::Load);
  const auto isConstant = [](const Value *index) { return ir::constantBits(index).has_value(); };
  return load && llvm::all_of(load->operands().drop_front(), isConstant);
}

bool isWrittenAsMade(const Value *tile) {
  constexpr int64_t kLeastBits = int64_t{32} * 32;
  return tile->definedBy(OpKind::Cast) && tile->uses().size() == 1 &&
         tile->uses().front().op->is(OpKind::Write) &&
         tile->uses().front().op->parent() == tile->block() &&
         tile->type.layout->registers() * ir::heldBits(tile->type.element) >= kLeastBits;
}

int64_t registersOf(const Value *tile) {
  constexpr int64_t kMostHeldParts = 32;
  constexpr int64_t kMostStreamed = 64;
  const int64_t whole =
      ceilDiv(tile->type.layout->registers() * ir::heldBits(tile->type.element), 32);
  // What is made of it counts. But the assembler was seen to spill with more.
  if (tile->def() && tile->def()->has(Attr::Streamed) && whole <= kMostStreamed) return 0;
  if (isWrittenAsMade(tile)) return kStreamed;
  if (tile->definedBy(OpKind::Repack)) return std::min(whole, registersOf(tile->def()->operand(0)));
  // A concatenation holds only the parts that it has so far.
  int64_t parts = 0;
  const Value *first = tile;
  for (; first->definedBy(OpKind::Insert) && parts < whole; first = first->def()->operand(0))
    parts += registersOf(first->def()->operand(1));
  if (first->definedBy(OpKind::Undefined)) return std::min(parts, whole);
  // The warps' parts of a reduction are added as they are read.
  if (tile->definedBy(OpKind::Read) && tile->uses().size() == 1 &&
      tile->uses().front().op->is(OpKind::Reduce) && whole > kMostHeldParts)
    return kStreamed;
  // The assembler fetches and prepares a factor for each column as it is needed.
  const bool streams = isOnlyStretched(tile);
  const bool vector =
      tile->definedBy(OpKind::Read) && llvm::is_contained(tile->type.shape, tile->type.elements());
  if (streams && !isFloat(tile->type.element)) return 1; // Indices are sums with constants.
  // Not so where each thread has a row, and with it every column.
  if (whole > kMostStreamed && tile->type.layout->lane().front() == Digit::copies(kLanes))
    return whole;
  return streams || vector ? std::min(whole, kStreamed) : whole;
}

int64_t RegisterPressure::Live::size(const Value *tile) const {
  return passesThrough(tile, plain) ? std::min(registersOf(tile), kStreamed) : registersOf(tile);
}

RegisterPressure::RegisterPressure(const Block &block, const ir::Fusion &fusion) : fusion_(fusion) {
  Live live{.plain = !containsOp(block, OpKind::Mma)};
  visit(block, live);
}

void RegisterPressure::visit(const Block &block, Live &live) {
  int64_t peak = live.registers;
  for (const Op &op : llvm::reverse(block)) {
    if (op.results().size() == 1 && op.result()->type.isTile() && !fusion_.stored(op.result()))
      continue;
    if (ir::isMarked(op, Role::Loader)) continue;
    for (const Value *result : op.results()) live.remove(result);
    if (ir::isLoop(op))
      for (const Value *tile : fusion_.leaves(ir::capturedValues(op))) live.add(tile);
    const Live after = op.blocks().empty() ? Live() : live;
    for (const Block *inner : op.blocks()) {
      Live inside = after;
      visit(*inner, inside);
      for (const Value *tile : inside.tiles) live.add(tile);
    }
    for (const Value *tile : fusion_.leaves(op.operands())) live.add(tile);
    peak = std::max(peak, live.registers);
  }
  atStart_[&block] = live.registers;
  peaks_[&block] = peak;
  peak_ = std::max(peak_, peak);
  for (const Value *argument : block.arguments()) live.remove(argument);
}

} // namespace tkc::passes
