#include "ir/Fusion.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace tkc::ir {
namespace {

bool repeatsVector(const Op &op) {
  return op.is(OpKind::Read) && llvm::is_contained(op.integers(Attr::Steps), 0);
}

bool endsReads(const Op &op) {
  using enum OpKind;
  return !op.blocks().empty() || llvm::is_contained({Release, TmemWrite, Write, Barrier}, op.kind);
}

/// Such an op makes two elements with each instruction, and so a tile of its own.
bool worksInPairs(const Op &op) {
  using enum OpKind;
  return isHalfFloat(op.result()->type.element) &&
         !llvm::is_contained({Select, Bitcast, Call}, op.kind) && op.has(kElementwise);
}

bool takesElements(Use use) {
  if (use.op->is(OpKind::TmemWrite))
    return use.index == 1 && bitWidth(use.op->operand(1)->type.element) == 32;
  return use.op->has(kElementwise) && !use.op->has(Attr::Vote);
}

} // namespace

bool isView(const Op &op) {
  using enum OpKind;
  return llvm::is_contained({Splat, Iota, Broadcast, Reshape, Permute, Slice, Convert, Piece},
                            op.kind);
}

Fusion::Fusion(const Block &block) { analyse(block); }

void Fusion::analyse(const Block &block) {
  constexpr int kMostFused = 256; // Bounds the depth of an expression.
  llvm::DenseMap<const Op *, int> sizes;
  llvm::SmallPtrSet<const Op *, 16> reachable; // By a read that is put off.
  for (const Op &op : llvm::reverse(block)) {
    for (const Block *inner : op.blocks()) analyse(*inner);
    if (endsReads(op)) reachable.clear();
    const bool reads = op.is(OpKind::TmemRead) || repeatsVector(op);
    if (op.is(OpKind::TmemWrite)) reachable.insert(&op);
    if (!(reads || op.has(kElementwise)) || !op.result()->type.isTile() || op.has(Attr::Vote))
      continue;
    const Op *root = nullptr;
    const bool endsInOne = llvm::all_of(op.result()->uses(), [&](Use use) {
      if (use.op->parent() != &block || !takesElements(use)) return false;
      const Op *end =
          use.op->results().empty() ? use.op : roots_.lookup_or(use.op->result(), use.op);
      if (!root) root = end;
      return root == end;
    });

    if (endsInOne && root && !worksInPairs(op) && !op.has(Attr::Unfused) &&
        (!reads || reachable.contains(root)) && ++sizes[root] < kMostFused)
      roots_[op.result()] = root;
    else
      reachable.insert(&op);
  }
}

bool Fusion::stored(const Value *value) const {
  return value->type.isTile() && !fused(value) && !(value->def() && isView(*value->def()));
}

Values Fusion::leaves(llvm::ArrayRef<Value *> values) const {
  Values found, open(values);
  llvm::SmallPtrSet<Value *, 8> seen;
  while (!open.empty()) {
    Value *value = open.pop_back_val();
    if (!value->type.isTile() || !seen.insert(value).second) continue;
    if (stored(value))
      found.push_back(value);
    else
      llvm::append_range(open, value->def()->operands());
  }
  return found;
}

} // namespace tkc::ir
