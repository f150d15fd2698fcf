// Writes arithmetic as the language does: operands broadcast, and numbers adapt.
//
//   b.where(b.apply(Lt, {x, 0}), 0, b.mul(x, scale))      where(x < 0, 0, x * scale)
#pragma once

#include "analysis/GridContext.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/SmallVectorExtras.h"

namespace tkc::grad {

using namespace passes;
using enum ir::OpKind;
using ir::ValueMap;

constexpr ElementType kGradientType = ElementType::F32;
/// Of a tensor.
constexpr int kMostAxes = 8;

class Maths : public Builder {
public:
  using Builder::Builder;
  Maths(const Builder &builder) : Builder(builder) {}

  struct Term {
    Term(Value *value) : value(value) {}
    template <class Number>
      requires std::is_arithmetic_v<Number>
    Term(Number number) : number(static_cast<double>(number)) {}

    Value *value = nullptr;
    double number = 0;
  };

  /// An elementwise op. At least one term is a value.
  Value *apply(OpKind kind, llvm::ArrayRef<Term> terms);
  Value *add(Term a, Term b) { return apply(Add, {a, b}); }
  Value *sub(Term a, Term b) { return apply(Sub, {a, b}); }
  Value *mul(Term a, Term b) { return apply(Mul, {a, b}); }
  Value *div(Term a, Term b) { return apply(Div, {a, b}); }
  Value *min(Term a, Term b) { return apply(Min, {a, b}); }
  Value *max(Term a, Term b) { return apply(Max, {a, b}); }
  Value *where(Value *condition, Term a, Term b) { return apply(Select, {condition, a, b}); }

  Value *f32(Value *value) { return cast(value, ElementType::F32); }
  /// A gradient of zero for `value`.
  Value *zerosLike(const Value *value) { return number(value->type.withElement(kGradientType), 0); }
  /// Swaps the last two dims.
  Value *transpose(Value *tile);
  Value *matmul(Value *a, Value *b);
  /// Undoes a splat or a broadcast from `shape`, by adding up the copies.
  Value *sumTo(Value *tile, const Shape &shape);

  Value *load(const Access &place, const Shape &shape);
  /// Converts `data` to the tensor's type.
  Op *store(Access place, Value *data);
  Op *addTo(Access place, Value *data);
  /// `fill` is what it starts with, if anything.
  Value *temp(std::string name, ElementType element, llvm::ArrayRef<Value *> extents,
              std::optional<Bits> fill = std::nullopt);
};

/// The type of a tensor with these i32 extents.
Type tensorType(ElementType element, llvm::ArrayRef<Value *> extents);
inline llvm::ArrayRef<Value *> extentsOf(const Value *tensor) { return tensor->def()->operands(); }
/// The same elements of another tensor, with no data.
Access samePlaceIn(Value *tensor, const Op &access, const ValueMap &map = ValueMap());

inline bool isZero(const Value *value) { return ir::constantNumber(value) == 0; }
/// The scalar that `value` is or repeats; else null.
Value *scalarOf(Value *value);
/// Whether both are computed in the same way from the same things. They may be of two kernels, or
/// of two grids, whose variables then pair up in order.
bool isSame(const Value *a, const Value *b);
/// Whether two accesses have the same indices, windows and mask.
bool hasSamePlace(const Op &a, const Op &b);
inline bool isWrite(const Op &op) { return op.is(Store) || op.is(Atomic); }
/// Gives `value` that name, unless it has one.
Value *named(Value *value, std::string name);

} // namespace tkc::grad
