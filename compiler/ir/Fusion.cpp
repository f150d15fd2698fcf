#include "ir/Fusion.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallPtrSet.h"

namespace tkc::ir {

bool isView(const Op &op) {
  using enum OpKind;
  return llvm::is_contained({Splat, Iota, Broadcast, Reshape, Permute, Slice, Convert, Piece},
                            op.kind);
}

Fusion::Fusion(const Block &block) { analyse(block); }

void Fusion::analyse(const Block &block) {
  constexpr int kMostFused = 256; // Bounds the depth of an expression.
  llvm::DenseMap<const Op *, int> sizes;
  for (const Op &op : llvm::reverse(block)) {
    for (const Block *inner : op.blocks()) analyse(*inner);
    if (!op.has(kElementwise) || !op.result()->type.isTile() || op.has(Attr::Vote)) continue;
    const Op *root = nullptr;
    const bool endsInOne = llvm::all_of(op.result()->uses(), [&](Use use) {
      if (use.op->parent() != &block || !use.op->has(kElementwise) || use.op->has(Attr::Vote))
        return false;
      const Op *end = roots_.lookup_or(use.op->result(), use.op);
      if (!root) root = end;
      return root == end;
    });
    if (endsInOne && root && ++sizes[root] < kMostFused) roots_[op.result()] = root;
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
