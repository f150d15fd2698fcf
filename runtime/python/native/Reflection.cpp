// What Python can learn of a kernel without running it.
#include "native/Bridge.h"
#include "native/Kernel.h"
#include "native/Unlocked.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::python {
namespace {

using ir::Attr;
using ir::OpKind;

/// Past this depth a formula is of no use, and a shared operand could double it at each level.
constexpr int kDeepestFormula = 12;

/// An integer; ("extent", name, parameter, axis, offset); ("scalar", name, default); an op's
/// spelling and its operands; or ("unknown",).
Object formula(const ir::Kernel &kernel, const ir::Value *value, int depth = 0) {
  if (!value->def() || isFloat(value->type.element) || depth > kDeepestFormula)
    return makeTuple("unknown");
  if (const std::optional<Bits> bits = ir::constantBits(value))
    return toPython(static_cast<int64_t>(*bits));
  const ir::Op &op = *value->def();
  if (op.is(OpKind::Extent))
    return makeTuple("extent", value->name, kernel.parameters[op.integer(Attr::Parameter)].name,
                     op.integer(Attr::Axis), op.integer(Attr::Offset));
  if (op.is(OpKind::Parameter)) {
    const ir::Parameter &scalar = kernel.parameters[op.integer(Attr::Parameter)];
    return makeTuple("scalar", scalar.name, static_cast<int64_t>(scalar.initial.value_or(0)));
  }
  if (!op.has(ir::kElementwise)) return makeTuple("unknown");
  return makeTuple(ir::info(op.kind).spelling,
                   tupleOf(op.operands(), [&](const ir::Value *operand) {
                     return formula(kernel, operand, depth + 1);
                   }));
}

bool readTensor(PyObject *fields, calls::CallArgument &argument) {
  if (fields == Py_None) return true;
  const char *element = nullptr;
  PyObject *shape = nullptr;
  if (!PyArg_ParseTuple(fields, "sO", &element, &shape)) return false;
  auto &tensor = argument.emplace<calls::StoredTensor>();
  tensor.element = parseElementType(element).value_or(ElementType::U8);
  return readIntegers(shape, tensor.shape);
}

Object defaultOf(const ir::Parameter &scalar) {
  const ElementType element = scalar.type.element;
  const Bits bits = *scalar.initial;
  if (element == ElementType::Bool) return toPython(bits != 0);
  if (isFloat(element)) return Object(PyFloat_FromDouble(toDouble(bits, element)));
  return isSigned(element) ? toPython(static_cast<int64_t>(bits))
                           : Object(PyLong_FromUnsignedLongLong(bits));
}

} // namespace

Object Kernel::signature() const {
  const check::Signature &signature = callable_.signature();
  constexpr const char *kDirections[] = {"in", "inout", "result"};
  size_t index = 0;
  Object parameters = tupleOf(signature.parameters, [&](const check::Signature::Parameter &each) {
    return makeTuple(each.name, kDirections[static_cast<int>(each.direction)], each.element,
                     tupleOf(each.extents), each.optional || each.hasDefault,
                     tupleOf(callable_.constantAxes(index++)), each.across);
  });
  return makeTuple(signature.name, std::move(parameters),
                   tupleOf(signature.constants, [](const auto &each) { return each.name; }),
                   tupleOf(signature.tuned), tupleOf(signature.extents));
}

bool Kernel::describe(PyObject *tensors, PyObject *settings, int ordinal,
                      calls::CallArguments &call) const {
  uint64_t seed = 0;
  if (!chooseExecutor(ordinal, call.executor, seed)) return false;
  call.arguments.resize(callable_.signature().parameters.size());
  for (auto [index, argument] : llvm::enumerate(call.arguments))
    if (PyObject *fields = PyTuple_GetItem(tensors, index);
        !fields || !readTensor(fields, argument))
      return false;
  for (const auto [position, name] : llvm::enumerate(callable_.settings())) {
    PyObject *value = PyDict_GetItemString(settings, name.c_str());
    if (!value) continue;
    const std::optional<std::string_view> text = textOf(value);
    if (!text) return false;
    call.settings.emplace_back(position, *text);
  }
  return true;
}

const ir::Kernel *Kernel::instantiate(PyObject *tensors, PyObject *settings, int ordinal) {
  calls::CallArguments call;
  if (!describe(tensors, settings, ordinal, call)) return nullptr;
  Diagnostics diagnostics;
  llvm::Expected<const ir::Kernel &> kernel =
      withoutInterpreterLock([&] { return callable_.kernelFor(call, diagnostics); });
  return report(kernel.takeError(), diagnostics, Stage::Compiling) ? &*kernel : nullptr;
}

Object Kernel::derive(PyObject *tensors, PyObject *settings, int ordinal,
                      const grad::Request &wanted) {
  calls::CallArguments call;
  if (!describe(tensors, settings, ordinal, call)) return {};
  Diagnostics diagnostics;
  llvm::Expected<calls::Callable::Derived> derived =
      withoutInterpreterLock([&] { return callable_.derive(call, wanted, diagnostics); });
  if (!report(derived.takeError(), diagnostics, Stage::Compiling)) return {};
  constexpr const char *kKinds[] = {"value", "given", "wanted"};
  return makeTuple(tupleOf(derived->program->input->kernels(),
                           [&](const check::Signature &signature) {
                             return wrap(
                                 std::make_unique<Kernel>(derived->program, signature, target_));
                           }),
                   tupleOf(derived->bindings,
                           [&](const grad::Binding &binding) {
                             return makeTuple(kKinds[static_cast<int>(binding.kind)],
                                              static_cast<int64_t>(binding.forwardParameter));
                           }),
                   derived->overridesDerivatives,
                   derived->axesOfView ? tupleOf(*derived->axesOfView) : Object::borrow(Py_None));
}

Object Kernel::impliedValues(PyObject *tensors, PyObject *settings, int ordinal) {
  const ir::Kernel *kernel = instantiate(tensors, settings, ordinal);
  if (!kernel) return {};
  std::vector<Object> pairs;
  for (const auto &[name, value] : kernel->constants)
    if (!llvm::is_contained(callable_.signature().tuned, name))
      pairs.push_back(makeTuple(name, value));
  for (const ir::Parameter &parameter : kernel->parameters)
    if (!parameter.type.isTensor() && parameter.initial)
      pairs.push_back(makeTuple(parameter.name, defaultOf(parameter)));
  for (const ir::Op &op : kernel->body)
    if (op.is(OpKind::Extent))
      pairs.push_back(makeTuple(op.result()->name, formula(*kernel, op.result())));
  return tupleOf(pairs, [](Object &pair) { return std::move(pair); });
}

Object Kernel::resultFormulas(PyObject *tensors, PyObject *settings, int ordinal) {
  const ir::Kernel *kernel = instantiate(tensors, settings, ordinal);
  if (!kernel) return {};
  std::vector<const ir::Op *> results;
  for (const ir::Op &op : kernel->body)
    if (op.is(OpKind::Parameter) && kernel->parameters[op.integer(Attr::Parameter)].direction ==
                                        ir::Parameter::Direction::Result)
      results.push_back(&op);
  return tupleOf(results, [&](const ir::Op *op) {
    const ir::Parameter &result = kernel->parameters[op->integer(Attr::Parameter)];
    return makeTuple(
        name(result.type.element), result.blocked,
        tupleOf(op->operands(), [&](const ir::Value *extent) { return formula(*kernel, extent); }));
  });
}

} // namespace tkc::python
