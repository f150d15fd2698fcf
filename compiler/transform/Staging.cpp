#include "transform/Staging.h"

#include "layout/Algebra.h"

namespace tkc::passes {
namespace {

void setRegion(Op &op, llvm::ArrayRef<int64_t> starts, llvm::ArrayRef<int64_t> steps) {
  if (llvm::any_of(starts, [](int64_t start) { return start != 0; }))
    op.set(Attr::Starts, Ints(starts));
  if (llvm::any_of(steps, [](int64_t step) { return step != 1; })) op.set(Attr::Steps, Ints(steps));
}

} // namespace

Value *allocShared(Builder &builder, ElementType element, const SharedLayout &layout,
                   const std::string &name) {
  Value *shared = builder.value(OpKind::Alloc, {}, Type::shared(element, layout));
  shared->name = name + "_shared";
  return shared;
}

void writeShared(Builder &builder, Value *shared, Value *tile, llvm::ArrayRef<int64_t> starts,
                 llvm::ArrayRef<int64_t> steps) {
  setRegion(*builder.create(OpKind::Write, {shared, tile}), starts, steps);
}

Value *readShared(Builder &builder, Value *shared, const Type &type, llvm::ArrayRef<int64_t> starts,
                  llvm::ArrayRef<int64_t> steps) {
  Op *read = builder.create(OpKind::Read, shared, type);
  setRegion(*read, starts, steps);
  return read->result();
}

Value *stage(Builder &builder, Value *tile, const SharedLayout &layout) {
  Value *shared = allocShared(builder, tile->type.element, layout, describe(tile));
  writeShared(builder, shared, tile);
  return shared;
}

Value *slot(Builder &builder, Value *shared, Value *index, int64_t strideBytes, const Type &type) {
  return builder.create(OpKind::Slot, {shared, index}, type)
      ->set(Attr::Bytes, strideBytes)
      .result();
}

Value *subview(Builder &builder, Value *shared, int64_t offsetBytes, const Type &type) {
  if (offsetBytes == 0 && type == shared->type) return shared;
  return builder.create(OpKind::Subview, shared, type)->set(Attr::Bytes, offsetBytes).result();
}

Value *coordinates(Builder &builder, const Type &like, int axis) {
  Op *iota = builder.create(OpKind::Iota, {}, like.withElement(ElementType::I32));
  return iota->set(Attr::Axis, axis).result();
}

Value *sliceInRegisters(Builder &builder, Value *tile, const Ints &starts, const Shape &shape,
                        const Ints &steps) {
  const Type type = Type::tile(tile->type.element, shape)
                        .withLayout(*sliced(*tile->type.layout, starts, steps, shape));
  if (type == tile->type) return tile;
  Op *slice = builder.create(OpKind::Slice, tile, type);
  return slice->set(Attr::Starts, starts).set(Attr::Steps, steps).result();
}

SharedLayout denseLayout(ElementType element, const Shape &shape) {
  return {shape, ir::heldBits(element), static_cast<int>(shape.size()) - 1};
}

} // namespace tkc::passes
