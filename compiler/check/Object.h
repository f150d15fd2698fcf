// What an expression stands for while a program is checked.
#pragma once

#include "ir/IR.h"
#include "syntax/Tree.h"

#include <variant>

namespace tkc::check {

struct Builtin;
struct ImportedFunction;
struct Module;
struct Tensor;
struct Tuple;

/// An integer constant, from the least i64 to the greatest u64.
__extension__ using Integer = __int128;

/// The result of an error that has been reported, or of a constant that `tkc check` was not given.
/// Whatever uses it is invalid too, and says nothing.
struct Invalid {};
struct None {};

/// `f32`, or with a shape `f32[128, 64]`.
struct TypeName {
  ElementType element;
  Shape shape;
};

/// A built-in, a declaration in a module, or a function of a CUDA header.
struct Function {
  const Builtin *builtin = nullptr;
  const syntax::FunctionDecl *declaration = nullptr;
  const Module *module = nullptr;
  const ImportedFunction *imported = nullptr;

  std::string_view name() const;
};

struct Span {
  ir::Value *start = nullptr; ///< i32, or i64 if it came from wider integers.
  int64_t size = 0;
  bool constantStart = false; ///< As in a `const for`: `.start` is a constant, not a scalar.
  int64_t step = 1;
};

class Object {
public:
  Object() = default;
  Object(None none) : content_(none) {}
  template <std::same_as<bool> Bool> Object(Bool flag) : content_(flag) {}
  Object(Integer integer) : content_(integer) {}
  Object(double number) : content_(number) {}
  Object(std::string_view text) : content_(text) {}
  Object(TypeName type) : content_(std::move(type)) {}
  Object(Function function) : content_(function) {}
  Object(Span span) : content_(span) {}
  Object(std::shared_ptr<const Tensor> tensor) : content_(std::move(tensor)) {}
  /// Invalid if null.
  Object(ir::Value *value) {
    if (value) content_ = value;
  }
  /// Invalid if any element is.
  static Object tupleOf(std::vector<Object> elements);

  template <class T> const T *as() const { return std::get_if<T>(&content_); }
  template <class T> bool is() const { return std::holds_alternative<T>(content_); }
  /// These give null for any other kind. A value is a scalar or a tile.
  ir::Value *value() const { return is<ir::Value *>() ? *as<ir::Value *>() : nullptr; }
  const Tuple *tuple() const { return shared<Tuple>(); }
  const Tensor *tensor() const { return shared<Tensor>(); }

  bool valid() const { return !is<Invalid>(); }
  bool isScalar() const { return value() && value()->type.isScalar(); }
  bool isTile() const { return value() && value()->type.isTile(); }
  bool isConstant() const;
  /// A constant integer, float or bool.
  bool isNumber() const { return is<Integer>() || is<double>() || is<bool>(); }
  /// An integer constant, or a scalar of an integer type that has arithmetic.
  bool isIntegerScalar() const { return is<Integer>() || (isScalar() && holdsIntegers()); }
  bool isIntegerTile() const { return isTile() && holdsIntegers(); }

  /// Of a value, a tensor, or a number standing alone.
  ElementType element() const;
  /// Of a tile; empty for anything else.
  llvm::ArrayRef<int64_t> shape() const;
  /// Of a number; a bool is 0 or 1, and `integer` is not for floats.
  Integer integer() const { return is<bool>() ? Integer(*as<bool>()) : *as<Integer>(); }
  double real() const { return is<double>() ? *as<double>() : static_cast<double>(integer()); }

private:
  bool holdsIntegers() const { return isInteger(element()) && !isStorage(element()); }
  template <class T> const T *shared() const {
    const auto *pointer = as<std::shared_ptr<const T>>();
    return pointer ? pointer->get() : nullptr;
  }

  std::variant<Invalid, None, bool, Integer, double, std::string_view, TypeName, Function, Span,
               ir::Value *, std::shared_ptr<const Tuple>, std::shared_ptr<const Tensor>>
      content_;
};

struct Tuple {
  std::vector<Object> elements;
  bool constant = true;
  size_t depth = 1;
  size_t leaves = 0; ///< Counting through nested tuples.
};

/// A parameter, result or `temp`, or a view of one.
struct Tensor {
  /// What the views so far have done to one axis of `root`. See ir::AxisIndex.
  struct Cut {
    ir::Value *fixed = nullptr; ///< The index that dropped this axis.
    ir::Value *offset = nullptr, *begin = nullptr, *end = nullptr;
  };
  struct Axis {
    size_t rootAxis = 0;
    Object extent; ///< An integer constant or an i32 scalar.
  };

  ir::Value *root = nullptr;
  Location declared; ///< Of `root`.
  bool writable = false;
  llvm::SmallVector<Cut, 4> cuts;
  llvm::SmallVector<Axis, 4> axes; ///< Those still to be indexed.
};

/// An object with the source text that gave it, so that messages can use the user's words.
struct Operand : Object {
  Operand() = default;
  Operand(Object object, Location location) : Object(std::move(object)), location(location) {}

  Location location;
};

/// Whether two constants are the same, as `==` sees it.
bool sameConstant(const Object &a, const Object &b);
/// Whether they are the same constant, or the same value of the IR.
inline bool sameObject(const Object &a, const Object &b) {
  return a.value() ? a.value() == b.value() : sameConstant(a, b);
}

/// The least and greatest values of an integer type, or of bool.
std::pair<Integer, Integer> rangeOf(ElementType type);
bool fits(Integer integer, ElementType type);

} // namespace tkc::check
