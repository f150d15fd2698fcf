#include "check/Object.h"

#include "check/Builtins.h"
#include "check/Header.h"

#include <algorithm>

namespace tkc::check {

std::string_view Function::name() const {
  if (imported) return imported->name;
  return builtin ? builtin->name : declaration->name.text;
}

Object Object::tupleOf(std::vector<Object> elements) {
  auto tuple = std::make_shared<Tuple>();
  for (const Object &element : elements) {
    if (!element.valid()) return {};
    const Tuple *inner = element.tuple();
    tuple->constant &= element.isConstant();
    tuple->depth = std::max(tuple->depth, inner ? inner->depth + 1 : 1);
    tuple->leaves += inner ? std::max<size_t>(inner->leaves, 1) : 1;
  }
  tuple->elements = std::move(elements);
  Object object;
  object.content_ = std::shared_ptr<const Tuple>(std::move(tuple));
  return object;
}

bool Object::isConstant() const {
  if (tuple()) return tuple()->constant;
  return valid() && !value() && !tensor() && !is<Span>();
}

ElementType Object::element() const {
  if (value()) return value()->type.element;
  if (tensor()) return tensor()->root->type.element;
  if (is<bool>()) return ElementType::Bool;
  return is<double>() ? ElementType::F32 : ElementType::I32;
}

llvm::ArrayRef<int64_t> Object::shape() const {
  return value() ? llvm::ArrayRef<int64_t>(value()->type.shape) : llvm::ArrayRef<int64_t>();
}

bool sameConstant(const Object &a, const Object &b) {
  if (a.isNumber() && b.isNumber())
    return a.is<double>() || b.is<double>() ? a.real() == b.real() : a.integer() == b.integer();
  if (a.tuple() && b.tuple())
    return std::ranges::equal(a.tuple()->elements, b.tuple()->elements, sameConstant);
  if (const auto *x = a.as<TypeName>(), *y = b.as<TypeName>(); x && y)
    return x->element == y->element && x->shape == y->shape;
  if (const auto *x = a.as<Function>(), *y = b.as<Function>(); x && y)
    return x->builtin == y->builtin && x->declaration == y->declaration &&
           x->imported == y->imported;
  if (const auto *x = a.as<std::string_view>(), *y = b.as<std::string_view>(); x && y)
    return *x == *y;
  return a.is<None>() && b.is<None>();
}

std::pair<Integer, Integer> rangeOf(ElementType type) {
  if (type == ElementType::Bool) return {0, 1};
  const Integer count = Integer(1) << bitWidth(type);
  if (isSigned(type)) return {-count / 2, (count / 2) - 1};
  return {0, count - 1};
}

bool fits(Integer integer, ElementType type) {
  const auto [least, greatest] = rangeOf(type);
  return least <= integer && integer <= greatest;
}

} // namespace tkc::check
