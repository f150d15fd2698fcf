#include "grad/Maths.h"

namespace tkc::grad {

Value *Maths::apply(OpKind kind, llvm::ArrayRef<Term> terms) {
  Shape shape;
  ElementType element = kGradientType;
  for (auto [position, term] : llvm::enumerate(terms)) {
    if (!term.value) continue;
    const Type &type = term.value->type;
    if (kind != Select || position > 0) element = type.element;
    shape.resize(std::max(shape.size(), type.shape.size()), 1);
    for (auto [extent, other] : llvm::zip(shape, type.shape)) extent = std::max(extent, other);
  }
  Values operands;
  for (const Term &term : terms)
    operands.push_back(term.value ? broadcast(term.value, shape)
                                  : number(Type::tile(element, shape), term.number));
  return elementwise(kind, operands);
}

Value *Maths::transpose(Value *tile) {
  Ints axes = llvm::to_vector<4>(llvm::seq<int64_t>(tile->type.rank()));
  std::swap(axes.back(), axes[axes.size() - 2]);
  return permute(tile, axes);
}

Value *Maths::matmul(Value *a, Value *b) {
  Shape shape = a->type.shape;
  shape.back() = b->type.shape.back();
  return value(Matmul, {a, b}, Type::tile(ElementType::F32, shape));
}

Value *Maths::sumTo(Value *tile, const Shape &shape) {
  for (int axis = tile->type.rank(); axis-- > 0;)
    if (tile->type.shape[axis] > (shape.empty() ? 1 : shape[axis])) tile = reduce(tile, axis, Add);
  return reshape(tile, shape);
}

Value *Maths::load(const Access &place, const Shape &shape) {
  return access(Load, place, Type::tile(place.tensor->type.element, shape))->result();
}

Op *Maths::store(Access place, Value *data) {
  place.data = cast(data, place.tensor->type.element);
  return access(Store, place);
}

Op *Maths::addTo(Access place, Value *data) {
  place.data = data;
  return &access(Atomic, place)->set(Attr::Combine, std::string(ir::info(Add).spelling));
}

Value *Maths::temp(std::string name, ElementType element, llvm::ArrayRef<Value *> extents,
                   std::optional<Bits> fill) {
  Op *op = create(Temp, extents, tensorType(element, extents));
  if (fill) op->set(Attr::Bits, static_cast<int64_t>(*fill));
  return named(op->result(), std::move(name));
}

Type tensorType(ElementType element, llvm::ArrayRef<Value *> extents) {
  Shape shape;
  for (const Value *extent : extents)
    shape.push_back(ir::constantInt(extent).value_or(Type::kDynamic));
  return Type::tensor(element, shape);
}

Access samePlaceIn(Value *tensor, const Op &access, const ValueMap &map) {
  Access place = Access::of(access);
  place.tensor = tensor;
  place.data = nullptr;
  place.mask = ir::lookup(map, place.mask);
  for (ir::AxisIndex &axis : place.axes)
    for (Value **part : {&axis.index, &axis.offset, &axis.begin, &axis.end})
      *part = ir::lookup(map, *part);
  return place;
}

Value *scalarOf(Value *value) {
  if (const Op *splat = value->definedBy(Splat)) return splat->operand(0);
  return value->type.isScalar() ? value : nullptr;
}

namespace {

/// 1 for the index of a grid's first variable, and so on. 0 for any other argument.
int depthAsVariable(const Value *argument) {
  int depth = 0;
  for (const Op *op = argument->block()->parent(); op && op->is(Parallel); op = op->parentOp())
    ++depth;
  return depth;
}

/// `budget` bounds the work, since a value may be reached along many paths.
bool isSameWithin(const Value *a, const Value *b, int &budget) {
  if (a == b) return true;
  const Op *x = a->def(), *y = b->def();
  if (!x && !y)
    return depthAsVariable(a) > 0 && depthAsVariable(a) == depthAsVariable(b) &&
           a->block()->parent()->enclosing(Grid) != b->block()->parent()->enclosing(Grid);
  if (!x || !y || --budget < 0 || x->kind != y->kind || a->type != b->type) return false;
  if (!(x->has(ir::kPure) && x->blocks().empty()) && !x->is(Extent) && !x->is(OpKind::Parameter))
    return false;
  return x->attrs == y->attrs &&
         llvm::equal(x->operands(), y->operands(),
                     [&](const Value *p, const Value *q) { return isSameWithin(p, q, budget); });
}

} // namespace

bool isSame(const Value *a, const Value *b) {
  int budget = 256;
  return isSameWithin(a, b, budget);
}

bool hasSamePlace(const Op &a, const Op &b) {
  const auto placeOf = [](const Op &op) {
    return op.operands().drop_front().drop_back(Access::of(op).data != nullptr);
  };
  return ir::accessShape(a) == ir::accessShape(b) &&
         a.integers(Attr::Dims) == b.integers(Attr::Dims) &&
         a.integers(Attr::Windows) == b.integers(Attr::Windows) &&
         llvm::equal(placeOf(a), placeOf(b), isSame);
}

Value *named(Value *value, std::string name) {
  if (value->name.empty() && !ir::constantBits(value)) value->name = std::move(name);
  return value;
}

} // namespace tkc::grad
