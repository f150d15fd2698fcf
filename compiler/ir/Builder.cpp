#include "ir/Builder.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::ir {

Value *lookup(const ValueMap &map, Value *value) {
  Value *mapped = map.lookup(value);
  return mapped ? mapped : value;
}

Builder Builder::after(Op *op) {
  Builder builder(op);
  builder.before_ = op->next();
  return builder;
}

Op *Builder::create(OpKind kind, llvm::ArrayRef<Value *> operands, llvm::ArrayRef<Type> results) {
  auto *op = new Op(kind, location);
  block_->insert(op, before_);
  for (Value *operand : operands) op->addOperand(operand);
  for (const Type &type : results) op->addResult(type);
  for (int i = 0; i < info(kind).blocks; ++i) op->addBlock();
  return op;
}

Op *Builder::clone(const Op &op, ValueMap &map) {
  Op *copy = create(op.kind);
  copy->location = op.location;
  copy->attrs = op.attrs;
  copy->hints = op.hints;
  for (Value *operand : op.operands()) copy->addOperand(lookup(map, operand));
  const auto record = [&](const Value *from, Value *to) {
    to->name = from->name;
    map[from] = to;
  };
  for (auto [from, to] : llvm::zip(op.blocks(), copy->blocks())) {
    for (const Value *argument : from->arguments())
      record(argument, to->addArgument(argument->type));
    Builder inner(*to);
    for (const Op &nested : *from) inner.clone(nested, map);
  }
  for (const Value *result : op.results()) record(result, copy->addResult(result->type));
  return copy;
}

Value *Builder::constant(ElementType element, Bits bits) {
  Op *op = create(OpKind::Const, {}, Type::scalar(element));
  return op->set(Attr::Bits, static_cast<int64_t>(bits)).result();
}

Value *Builder::number(const Type &type, double number) {
  Value *scalar = constant(type.element, fromDouble(number, type.element));
  return type.isScalar() ? scalar : value(OpKind::Splat, scalar, type);
}

Value *Builder::elementwise(OpKind kind, llvm::ArrayRef<Value *> operands) {
  const Type &type = operands[kind == OpKind::Select ? 1 : 0]->type;
  const bool compares = kind >= OpKind::Lt && kind <= OpKind::Ne;
  return value(kind, operands, compares ? type.withElement(ElementType::Bool) : type);
}

Value *Builder::cast(Value *from, ElementType element) {
  if (from->type.element == element) return from;
  return value(OpKind::Cast, from, from->type.withElement(element));
}

Value *Builder::broadcast(Value *from, const Shape &shape) {
  if (from->type.shape == shape) return from;
  return value(from->type.isScalar() ? OpKind::Splat : OpKind::Broadcast, from,
               Type::tile(from->type.element, shape));
}

Value *Builder::reshape(Value *from, const Shape &shape) {
  if (from->type.shape == shape) return from;
  if (from->type.isScalar()) return broadcast(from, shape);
  return value(shape.empty() ? OpKind::Extract : OpKind::Reshape, from,
               Type::tile(from->type.element, shape));
}

Value *Builder::permute(Value *from, const Ints &axes) {
  if (llvm::is_sorted(axes)) return from;
  Shape shape;
  for (int64_t axis : axes) shape.push_back(from->type.shape[axis]);
  Op *op = create(OpKind::Permute, from, Type::tile(from->type.element, shape));
  return op->set(Attr::Axes, axes).result();
}

Value *Builder::slice(Value *from, const Ints &starts, const Shape &shape, Ints steps) {
  if (from->type.shape == shape) return from;
  steps.resize(shape.size(), 1);
  Op *op = create(OpKind::Slice, from, Type::tile(from->type.element, shape));
  return op->set(Attr::Starts, starts).set(Attr::Steps, steps).result();
}

Value *Builder::slice(Value *value, const Interval &range) {
  Ints starts(value->type.rank(), 0);
  Shape shape = value->type.shape;
  starts[range.dim] = range.start;
  shape[range.dim] = range.extent;
  return slice(value, starts, shape);
}

Value *Builder::iota(const Shape &shape, int axis) {
  return create(OpKind::Iota, {}, Type::tile(ElementType::I32, shape))
      ->set(Attr::Axis, axis)
      .result();
}

Value *Builder::reduce(Value *from, int axis, OpKind combine) {
  Shape shape = from->type.shape;
  shape[axis] = 1;
  Op *op = create(OpKind::Reduce, from, Type::tile(from->type.element, shape));
  return op->set(Attr::Axis, axis).set(Attr::Combine, std::string(info(combine).spelling)).result();
}

Op *Builder::access(OpKind kind, const Access &access, llvm::ArrayRef<Type> results) {
  Op *op = create(kind, {}, results);
  access.applyTo(*op);
  return op;
}

namespace {

void carry(Op &loop, llvm::ArrayRef<Value *> initial) {
  for (Value *value : initial) {
    loop.addOperand(value);
    loop.addResult(value->type)->name = value->name;
    for (Block *block : loop.blocks()) block->addArgument(value->type)->name = value->name;
  }
}

} // namespace

Op *Builder::forLoop(Value *iterations, llvm::ArrayRef<Value *> initial) {
  Op *loop = create(OpKind::For, iterations);
  loop->body().addArgument(iterations->type);
  carry(*loop, initial);
  return loop;
}

Op *Builder::whileLoop(llvm::ArrayRef<Value *> initial) {
  Op *loop = create(OpKind::While);
  carry(*loop, initial);
  return loop;
}

} // namespace tkc::ir
