// `with_grad(f, df, x...)` is `f(x...)`. Where gradients are derived, `df` stands in for its ops.
//
//   %y = ...f(%x)...
//   %y.1 = own_grad %y, %x (%dy) { ...df(%x, %y, %dy)...; yield %dx }
#include "check/Builtins.h"
#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

bool takesGradient(const Object &object) { return object.value() && isFloat(object.element()); }

/// A tuple's elements, or anything else alone.
llvm::ArrayRef<Object> partsOf(const Object &object) {
  return object.tuple() ? llvm::ArrayRef(object.tuple()->elements) : llvm::ArrayRef(object);
}

/// Whether a gradient could reach something within it that `df` has no way to name.
bool hidesGradients(const Object &object) {
  if (object.tensor()) return isFloat(object.element());
  return object.tuple() && llvm::any_of(partsOf(object), [](const Object &part) {
           return takesGradient(part) || hidesGradients(part);
         });
}

/// The gradient as `f32`, with the argument's shape, or with one that the argument broadcasts to.
ir::Value *checkGradient(BuiltinCall &call, const Operand &gradient, const Operand &argument) {
  if (!checkComputable(call.emitter, gradient, "a gradient")) return nullptr;
  const std::optional<Shape> shape = commonShape(call.emitter, {gradient, argument}, call.location);
  ir::Value *value = shape ? cast(call.emitter, gradient, ElementType::F32) : nullptr;
  return value ? call.builder().broadcast(value, *shape) : nullptr;
}

/// Fills the block of `op` with a call of `df`.
bool inlineDerivative(BuiltinCall &call, ir::Op &op, const Object &result) {
  Emitter &emitter = call.emitter;
  const Emitter::Into inside(emitter, op.body());
  const Operand &df = call[1];
  const llvm::ArrayRef<Operand> inputs = call.arguments.drop_front(2);
  std::vector<Object> given;
  for (const Object &part : partsOf(result))
    given.push_back(takesGradient(part) ? Object(op.body().addArgument(
                                              part.value()->type.withElement(ElementType::F32)))
                                        : Object(None{}));
  llvm::SmallVector<Operand> arguments(inputs);
  arguments.emplace_back(result, call.location);
  arguments.emplace_back(result.tuple() ? Object::tupleOf(given) : given[0], call.location);
  const Object gradients = call.invoke(df, arguments);
  if (!gradients.valid()) return false;
  if (partsOf(gradients).size() != inputs.size())
    return emitter
        .error(df.location, "bad-derivative",
               "`{}` must give a gradient for each of the {} arguments, but it gives {}", brief(df),
               inputs.size(), describe(gradients))
        .help("give `None` for an argument that has no gradient");

  ir::Values yielded;
  for (auto [gradient, input] : llvm::zip(partsOf(gradients), inputs)) {
    if (gradient.is<None>() || !takesGradient(input)) continue;
    op.addOperand(input.value());
    if (!yielded.emplace_back(checkGradient(call, {gradient, df.location}, input))) return false;
  }
  call.builder().yield(yielded);
  return true;
}

} // namespace

Object checkWithGrad(BuiltinCall &call) {
  Emitter &emitter = call.emitter;
  if (call.arguments.size() < 3)
    return emitter.error(call.location, "bad-arguments",
                         "`with_grad(f, df, x...)` takes two functions, and the arguments of `f`");
  for (const Operand &function : call.arguments.take_front(2))
    if (!function.is<Function>())
      return wrongKind(emitter, function, call.role("each of the first two arguments"),
                       "a function");
  const llvm::ArrayRef<Operand> inputs = call.arguments.drop_front(2);
  const size_t writes = emitter.writes;
  Object result = call.invoke(call[0], inputs);
  if (!call.marksGradients || emitter.stage != Stage::Item || !result.valid()) return result;

  for (const Operand &input : inputs)
    if (hidesGradients(input))
      return emitter
          .error(input.location, "bad-derivative",
                 "a derivative gives gradients to scalars and tiles, but {}", whatIs(input))
          .help("pass each tile as an argument of its own");
  if (llvm::any_of(partsOf(result), hidesGradients))
    return emitter.error(call[0].location, "bad-derivative",
                         "`{}` must give a scalar, a tile, or one tuple of those", brief(call[0]));
  ir::Values values;
  for (const Object &part : partsOf(result))
    if (takesGradient(part)) values.push_back(part.value());
  if (values.empty() || llvm::none_of(inputs, takesGradient)) return result;

  ir::Op *op = call.builder().create(ir::OpKind::OwnGrad, values);
  std::vector<Object> parts(partsOf(result).begin(), partsOf(result).end());
  for (Object &part : parts)
    if (takesGradient(part)) part = op->addResult(part.value()->type);
  if (!inlineDerivative(call, *op, result)) return {};
  if (emitter.writes != writes)
    return emitter.error(call.location, "bad-derivative",
                         "neither function of `with_grad` may write to a tensor");
  return result.tuple() ? Object::tupleOf(parts) : parts[0];
}

} // namespace tkc::check
