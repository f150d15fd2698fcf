#include "interp/Binding.h"

#include "interp/HostEvaluator.h"
#include "interp/Messages.h"

#include <fmt/format.h>

namespace tkc::interp {
namespace {

using ir::Attr;
using ir::OpKind;

/// An axis of a parameter whose size is an extent plus `offset`.
struct Occurrence {
  int64_t parameter, axis, offset;
};

/// Where `extent` can be read from: first the axis that binds it, then its other bare uses.
llvm::SmallVector<Occurrence> occurrences(const ir::Op &extent) {
  llvm::SmallVector<Occurrence> found = {
      {extent.integer(Attr::Parameter), extent.integer(Attr::Axis), extent.integer(Attr::Offset)}};
  for (const ir::Op *op = extent.next(); op; op = op->next()) {
    if (!op->is(OpKind::Parameter)) continue;
    for (auto [axis, size] : llvm::enumerate(op->operands())) {
      const ir::Op *sum = size->definedBy(OpKind::Add);
      const std::optional<int64_t> offset = size == extent.result() ? 0
                                            : sum && sum->operand(0) == extent.result()
                                                ? ir::constantInt(sum->operand(1))
                                                : std::nullopt;
      if (offset)
        found.push_back({op->integer(Attr::Parameter), static_cast<int64_t>(axis), *offset});
    }
  }
  return found;
}

/// Runs the ops that open a host body. What is missing or wrong gets no value, so that nothing
/// which follows from it is reported.
class Binder : HostEvaluator {
public:
  Binder(const ir::Kernel &kernel, const Given &given, Diagnostics &diagnostics)
      : HostEvaluator(diagnostics), kernel_(kernel), given_(given) {
    binding_.shapes.resize(kernel.parameters.size());
    binding_.scalars.resize(kernel.parameters.size());
  }

  std::optional<Binding> bind() {
    for (const ir::Parameter &parameter : kernel_.parameters) sound_ &= checkRank(parameter);
    if (!sound_) return std::nullopt;
    const ir::Op *last = kernel_.body.back();
    while (last && !last->is(OpKind::Parameter) && !last->is(OpKind::Extent))
      last = last->previous();
    for (const ir::Op *op = kernel_.body.front(); last && op != last->next(); op = op->next())
      sound_ &= run(*op);
    return sound_ ? std::optional(std::move(binding_)) : std::nullopt;
  }

private:
  const Shape *givenShape(const ir::Parameter &parameter) const {
    const auto found = given_.shapes.find(parameter.name);
    return found == given_.shapes.end() || !parameter.type.isTensor() ? nullptr : &found->second;
  }

  bool checkRank(const ir::Parameter &parameter) {
    const Shape *shape = givenShape(parameter);
    if (!shape || std::ssize(*shape) == parameter.type.rank()) return true;
    diagnostics_.error(parameter.location, "wrong-rank",
                       fmt::format("`{}` must have rank {}, but the tensor given has rank {}: its "
                                   "shape is {}",
                                   parameter.name, parameter.type.rank(), shape->size(),
                                   formatIndex(*shape)));
    return false;
  }

  bool runOther(const ir::Op &op) override {
    if (op.is(OpKind::Extent)) return bindExtent(op);
    if (!op.is(OpKind::Parameter)) return true;
    const int64_t index = op.integer(Attr::Parameter);
    return op.result()->type.isScalar() ? bindScalar(op, index) : bindTensor(op, index);
  }

  bool bindExtent(const ir::Op &op) {
    const std::string &name = op.result()->name;
    const Location home = kernel_.parameters[op.integer(Attr::Parameter)].location;
    if (const auto found = given_.extents.find(name); found != given_.extents.end())
      return setExtent(op, found->second,
                       {home, fmt::format("`{}` was given as {}", name, found->second)});
    for (const auto [index, axis, offset] : occurrences(op)) {
      const ir::Parameter &parameter = kernel_.parameters[index];
      const Shape *shape = givenShape(parameter);
      if (!shape) continue;
      const int64_t size = (*shape)[axis], value = size - offset;
      return setExtent(op, value,
                       {parameter.location, fmt::format("`{}` is {} because axis {} of `{}` is {}",
                                                        name, value, axis, parameter.name, size)});
    }
    diagnostics_.error(home, "missing-extent", fmt::format("nothing gives the extent `{}`", name))
        .about(name)
        .help(fmt::format("give `{}` a value, or give the tensor `{}`", name,
                          kernel_.parameters[op.integer(Attr::Parameter)].name));
    return false;
  }

  bool setExtent(const ir::Op &op, int64_t value, Diagnostic::Note origin) {
    if (value < 0) {
      diagnostics_.error(origin.location, "negative-extent",
                         origin.text + "; an extent cannot be negative");
      return false;
    }
    if (value > kMaxExtent) {
      diagnostics_.error(origin.location, "extent-too-large",
                         fmt::format("{}; the limit is {} (2^31 - 2^20)", origin.text, kMaxExtent));
      return false;
    }
    origins_[op.result()] = std::move(origin);
    binding_.extents.emplace_back(op.result()->name, value);
    return set(op.result(), static_cast<Bits>(value));
  }

  bool bindScalar(const ir::Op &op, int64_t index) {
    const ir::Parameter &parameter = kernel_.parameters[index];
    const auto found = given_.scalars.find(parameter.name);
    const std::optional<Bits> value =
        found == given_.scalars.end() ? parameter.initial : found->second;
    if (!value) {
      diagnostics_
          .error(parameter.location, "missing-scalar",
                 fmt::format("the scalar `{}` has no value and no default", parameter.name))
          .about(parameter.name);
      return false;
    }
    binding_.scalars[index] = *value;
    return set(op.result(), *value);
  }

  bool bindTensor(const ir::Op &op, int64_t index) {
    const ir::Parameter &parameter = kernel_.parameters[index];
    const Shape *given = givenShape(parameter);
    bool fits = true;
    for (int axis = 0; axis < parameter.type.rank(); ++axis) {
      const int64_t extent = binding_.shapes[index].emplace_back(integer(op.operand(axis)));
      if (!checkExtent(op.result(), axis, extent, parameter.name, parameter.location, diagnostics_))
        fits = false;
      else if (given && (*given)[axis] != extent)
        fits = reportMismatch(parameter, axis, op.operand(axis));
    }
    return fits;
  }

  bool reportMismatch(const ir::Parameter &parameter, int axis, ir::Value *wanted) {
    const Shape &given = *givenShape(parameter);
    const std::string expression = ir::constantBits(wanted) ? "" : describeExpression(wanted);
    Diagnostic &diagnostic = diagnostics_.error(
        parameter.location, "wrong-shape",
        fmt::format("axis {} of `{}` is {}, but it must be {}{}", axis, parameter.name, given[axis],
                    expression.empty() ? "" : "`" + expression + "`, which is ", integer(wanted)));
    for (const ir::Value *input : namedInputs(wanted))
      if (const auto origin = origins_.find(input); origin != origins_.end())
        diagnostic.notes.push_back(origin->second);
    diagnostic.note(
        fmt::format("the tensor given for `{}` has shape {}", parameter.name, formatIndex(given)));
    return false;
  }

  const ir::Kernel &kernel_;
  const Given &given_;
  Binding binding_;
  llvm::DenseMap<const ir::Value *, Diagnostic::Note> origins_; ///< Why each extent has its value.
  bool sound_ = true;
};

} // namespace

std::vector<std::string> extentNames(const ir::Kernel &kernel) {
  std::vector<std::string> names;
  for (const ir::Op &op : kernel.body)
    if (op.is(OpKind::Extent)) names.push_back(op.result()->name);
  return names;
}

std::optional<Binding> bind(const ir::Kernel &kernel, const Given &given,
                            Diagnostics &diagnostics) {
  return Binder(kernel, given, diagnostics).bind();
}

} // namespace tkc::interp
