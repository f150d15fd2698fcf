// The built-in functions. Builtins.cpp has the table.
#pragma once

#include "check/Fold.h"
#include "check/Tensors.h"

namespace tkc::check {

struct BuiltinCall;

struct Builtin {
  enum Trait : uint8_t {
    kTakesPlace = 1, ///< Its first argument is `tensor[...]`, which is not read.
    kIsStatement = 2,
    kVariadic = 4,
  };

  std::string_view name;
  /// As the manual writes them. One that has a default is None if it is not given.
  std::string_view parameters;
  Object (*check)(BuiltinCall &call);
  ir::OpKind kind{}; ///< For a `check` that serves several.
  unsigned traits = 0;

  bool has(Trait trait) const { return (traits & trait) != 0; }
};

struct BuiltinCall {
  Emitter &emitter;
  const Builtin &builtin;
  Location location;
  /// All valid, in the order of the parameters.
  llvm::ArrayRef<Operand> arguments;
  std::optional<Place> place;
  /// Inlines a call of a function that was passed as an argument.
  llvm::function_ref<Object(const Operand &function, llvm::ArrayRef<Operand> arguments)> invoke;
  /// Whether a backward kernel may be derived from this one.
  bool marksGradients = false;

  const Operand &operator[](size_t index) const { return arguments[index]; }
  ir::Builder &builder() const { return emitter.at(location); }
  Operation operation() const { return {builtin.kind, builtin.name, location}; }
  /// "the argument of `sum`", to begin a message.
  std::string role(std::string_view what = "the argument") const;
  /// An axis of a tile, counted from the end if it is negative.
  std::optional<int> axis(const Operand &index, const Operand &tile) const;
  /// A constant bool, which may be left out.
  std::optional<bool> flag(const Operand &given, std::string_view name, bool otherwise) const;
};

llvm::ArrayRef<Builtin> builtins();
const Builtin *findBuiltin(std::string_view name);

/// `type(x)` and `x.to(type)`.
Object castTo(Emitter &emitter, const Operand &x, ElementType type, Location where);

// BuiltinsShape.cpp
Object checkFull(BuiltinCall &call);
Object checkArange(BuiltinCall &call);
Object checkPermute(BuiltinCall &call);
Object checkReshape(BuiltinCall &call);
Object checkConcat(BuiltinCall &call);
Object checkBroadcastTo(BuiltinCall &call);
Object checkScaled(BuiltinCall &call);

// BuiltinsReduce.cpp
Object checkReduce(BuiltinCall &call);
Object checkArgmax(BuiltinCall &call);
Object checkCumsum(BuiltinCall &call);
Object checkScan(BuiltinCall &call);

// BuiltinsGradient.cpp
Object checkWithGrad(BuiltinCall &call);

// BuiltinsOrder.cpp
Object checkSort(BuiltinCall &call);
Object checkTopk(BuiltinCall &call);
Object checkGather(BuiltinCall &call);

} // namespace tkc::check
