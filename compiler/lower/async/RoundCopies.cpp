// Rounds the `tf32` that is read from a buffer which `cp.async` fills. Every other way out of a
// tensor rounds by itself, but that instruction only moves bytes.
//
//   copy %x, ..., %slot {async}        copy %x, ..., %slot {async}
//   %t = read %slot               =>   %t = bitcast (bitcast (read %slot) : u32) : tf32
//
// Needs: no MMA reads such a buffer by itself. Ensures: all `tf32` in registers is rounded.
#include "lower/Lowerings.h"

namespace tkc::passes {

void roundCopies(GridContext &grid) {
  using enum OpKind;
  llvm::SmallPtrSet<const Op *, 4> buffers;
  for (const Op *copy : ir::collect(grid.body(), Copy))
    if (const Value *to = copy->operands().back();
        copy->has(Attr::Async) && to->type.element == ElementType::TF32)
      buffers.insert(ir::allocOf(to));
  for (Op *read : ir::collect(grid.body(), Read)) {
    if (!buffers.contains(ir::allocOf(read->operand(0)))) continue;
    Value *raw = read->result();
    Type words = raw->type;
    words.element = ElementType::U32;
    Builder b = Builder::after(read);
    Value *bits = b.value(Bitcast, raw, words), *rounded = b.value(Bitcast, bits, raw->type);
    rounded->name = raw->name;
    raw->replaceUsesIf(rounded, [&](ir::Use use) { return use.op != bits->def(); });
  }
}

} // namespace tkc::passes
