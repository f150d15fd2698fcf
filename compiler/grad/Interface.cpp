#include "grad/Interface.h"

#include "grad/Passes.h"
#include "grad/Signature.h"

#include <fmt/format.h>

namespace tkc::grad {
namespace {

/// The tensors that `names` asks for, among those that are not of the direction `excluded`.
Values selectTensors(const ir::Kernel &kernel, llvm::ArrayRef<std::string> names,
                     Direction excluded, Diagnostics &diagnostics) {
  const char *role = excluded == Direction::Result ? "parameter" : "result or `inout` parameter";
  for (const std::string &name : names) {
    const auto found = llvm::find_if(kernel.parameters, [&](const ir::Parameter &parameter) {
      return parameter.name == name && parameter.direction != excluded;
    });
    if (found == kernel.parameters.end())
      diagnostics.error(kernel.location, "no-gradient",
                        fmt::format("`{}` has no {} `{}`", kernel.name, role, name));
    else if (found->type.isScalar())
      diagnostics
          .error(found->location, "no-gradient",
                 fmt::format("`{}` is a scalar parameter, and only tensors have gradients", name))
          .help("pass it as a tensor of one element");
    else if (!isDifferentiable(*found))
      diagnostics.error(
          found->location, "no-gradient",
          fmt::format("`{}` holds {}, and only tensors of f32, tf32, f16 and bf16 have "
                      "gradients",
                      name, tkc::name(found->type.element)));
  }
  Values tensors;
  for (auto [position, parameter] : llvm::enumerate(kernel.parameters))
    if (parameter.direction != excluded && isDifferentiable(parameter) &&
        (names.empty() || llvm::is_contained(names, parameter.name)))
      tensors.push_back(parameterValue(kernel, position));
  if (tensors.empty() && names.empty())
    diagnostics.error(kernel.location, "no-gradient",
                      fmt::format("`{}` has no {} that can have a gradient", kernel.name, role));
  return tensors;
}

void addTensorTo(Builder &host, Value *from, Value *to) {
  forEachTile(host, to, [&](Maths &b, const Access &place, const Shape &shape) {
    b.addTo(place, b.f32(b.load(movedTo(from, place), shape)));
  });
}

} // namespace

bool isDifferentiable(const ir::Parameter &parameter) {
  const ElementType element = parameter.type.element;
  return parameter.type.isTensor() && isFloat(element) && !isStorage(element);
}

std::optional<Interface> Interface::of(Derivation &derivation) {
  const ir::Kernel &kernel = *derivation.backward;
  Diagnostics &diagnostics = derivation.diagnostics;
  if (kernel.ranks > 1 || kernel.hasAcrossTensors())
    diagnostics
        .error(kernel.location, "no-gradient", "a kernel across ranks has no derived gradient")
        .help("write its backward kernel");
  Interface interface(derivation);
  interface.inputs =
      selectTensors(kernel, derivation.request.inputs, Direction::Result, diagnostics);
  interface.outputs = selectTensors(kernel, derivation.request.outputs, Direction::In, diagnostics);
  for (size_t position = 0; position < kernel.parameters.size(); ++position)
    interface.bindings_[parameterValue(kernel, position)] = {Binding::Kind::Value, position};
  return diagnostics.hasErrors() ? std::nullopt : std::optional(interface);
}

Value *Interface::addGradientOf(Value *tensor, Binding::Kind kind) {
  ir::Kernel &kernel = *derivation_.backward;
  const ir::Parameter of = *kernel.parameterOf(tensor);
  Value *gradient =
      addTensor(kernel, freeName(kernel, {"d" + of.name, "d_" + of.name, "grad_" + of.name}),
                kind == Binding::Kind::InputGradient ? Direction::Result : Direction::In,
                of.type.element, extentsOf(tensor));
  kernel.parameters.back().location = of.location;
  kernel.parameters.back().blocked = of.blocked;
  bindings_[gradient] = {kind, positionOf(tensor)};
  return gradient;
}

void Interface::addGradients(const Activity &active) {
  for (Value *tensor : outputs)
    given_[tensor] = addGradientOf(tensor, Binding::Kind::OutputGradient);
  for (Value *tensor : inputs)
    wanted_[tensor] = addGradientOf(tensor, Binding::Kind::InputGradient);

  ir::Kernel &kernel = *derivation_.backward;
  Maths host(kernel.body, kernel.location);
  for (const Op *op : kernel.body.snapshot()) {
    Value *tensor = op->results().empty() ? nullptr : op->result();
    if (!tensor || !tensor->type.isTensor() || !active(tensor)) continue;
    const bool changes = llvm::any_of(tensor->uses(), [&](ir::Use use) {
      return (use.op->is(Load) && active(use.op->result())) ||
             derivation_.overwrites.contains(use.op) || derivation_.extrema.contains(use.op);
    });
    const bool isInput =
        op->is(OpKind::Parameter) && kernel.parameterOf(tensor)->direction == Direction::In;
    Value *given = given_.lookup(tensor), *&gradient = derivation_.gradients[tensor];
    gradient = isInput ? wanted_.at(tensor) : changes ? nullptr : given;
    if (gradient) continue;
    gradient = host.temp("d" + tensor->name + (op->is(Temp) ? "" : "_now"), kGradientType,
                         extentsOf(tensor), 0);
    if (isFloat(tensor->type.element) && bitWidth(tensor->type.element) == 16)
      mayNarrow(gradient, tensor->type.element);
    if (given) addTensorTo(host, given, gradient);
  }
}

void Interface::finishGradients() {
  Builder host(derivation_.backward->body, derivation_.backward->location);
  for (const Value *tensor : inputs)
    if (Value *gradient = derivation_.gradients.lookup(tensor);
        gradient && gradient != wanted_.at(tensor))
      addTensorTo(host, gradient, wanted_.at(tensor));
  for (ir::Parameter &parameter : derivation_.backward->parameters)
    if (parameter.type.isTensor()) parameter.direction = Direction::In, parameter.initial.reset();
  for (const auto &[tensor, gradient] : wanted_)
    derivation_.backward->parameters[positionOf(gradient)].direction = Direction::Result;
}

std::vector<Binding> Interface::bind() {
  ir::Kernel &kernel = *derivation_.backward;
  Values unread;
  for (auto [position, parameter] : llvm::enumerate(derivation_.forward.front()->parameters))
    if (Value *tensor = parameterValue(kernel, position);
        parameter.type.isTensor() && tensor->unused())
      unread.push_back(tensor);

  for (const Saving &saving : derivation_.savings) {
    Value *saved = saving.parameter;
    if (saved->unused()) {
      unread.push_back(saved);
      continue;
    }
    bindings_[saved] = {Binding::Kind::Value, derivation_.forward.front()->parameters.size()};
    for (auto [choice, forward] : llvm::enumerate(derivation_.forward))
      saving.write(*forward, choice,
                   addTensor(*forward, saved->name, Direction::Result, saved->type.element,
                             extentsOf(saved)));
  }

  for (const Value *tensor : unread) {
    // An extent can come from the tensor's gradient instead.
    bool givesExtent = false;
    for (Op *extent : ir::collect(kernel.body, Extent)) {
      if (positionOf(extent->result()) != positionOf(tensor)) continue;
      const Value *given = given_.lookup(tensor);
      if (const Value *gradient = given ? given : wanted_.lookup(tensor))
        extent->set(Attr::Parameter, static_cast<int64_t>(positionOf(gradient)));
      else
        givesExtent = true;
    }
    if (!givesExtent) removeParameter(kernel, positionOf(tensor));
  }

  std::vector<Binding> bindings;
  for (size_t position = 0; position < kernel.parameters.size(); ++position)
    bindings.push_back(bindings_.at(parameterValue(kernel, position)));
  return bindings;
}

} // namespace tkc::grad
