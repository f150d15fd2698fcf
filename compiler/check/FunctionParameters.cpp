// Binds a function's parameters, and the new names in their types, to the arguments of a call.
#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/IndexArithmetic.h"
#include "check/Operators.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using namespace syntax;

size_t rankOf(const Object &argument) {
  return argument.tensor() ? argument.tensor()->axes.size() : argument.shape().size();
}

Object extentOf(const Object &argument, size_t axis) {
  return argument.tensor() ? argument.tensor()->axes[axis].extent
                           : Object(Integer(argument.shape()[axis]));
}

/// Whether it is an optional argument that was left out.
bool isAbsent(const Parameter &parameter, const Object &argument) {
  return argument.is<None>() && parameter.initial;
}

} // namespace

void Checker::bindParameters(const FunctionDecl &function, llvm::ArrayRef<const Actual *> actuals) {
  const auto [entry, added] = typeNames_.try_emplace(&function);
  if (added) {
    entry->second = findTypeNames(frame_->module, function.parameters);
    entry->second.sortUses([](const TypeNames::Use &use) { return use.parameter; });
  }
  const TypeNames &names = entry->second;

  // A default may use the names that earlier arguments bound.
  llvm::SmallVector<std::pair<Local *, Location>> bound;
  auto use = names.uses.begin();
  for (auto [position, parameter, actual] : llvm::enumerate(function.parameters, actuals)) {
    Operand argument = actual ? actual->operand : evaluate(*parameter.initial);
    if (!checkArgumentRank(parameter, argument)) argument = {};
    for (; use != names.uses.end() && use->parameter == position; ++use) {
      Local *name = frame_->find(use->name.text);
      if (!name)
        declare(Local::Kind::Parameter, use->name, bindTypeName(*use, argument));
      else if (name->object.is<None>())
        name->object = bindTypeName(*use, argument);
    }
    bound.emplace_back(&declare(Local::Kind::Parameter, parameter.name, argument),
                       argument.location);
  }
  for (const auto &[text, mention] : names.mentions)
    if (!frame_->find(text)) declare(Local::Kind::Parameter, mention, refuseUnboundName(mention));
  for (auto [parameter, binding] : llvm::zip(function.parameters, bound))
    binding.first->object = checkArgumentType(parameter, {binding.first->object, binding.second});
}

bool Checker::checkArgumentRank(const Parameter &parameter, const Operand &argument) {
  if (!parameter.type.element || !argument.valid() || isAbsent(parameter, argument)) return true;
  if (!argument.value() && !argument.tensor() && !argument.isNumber())
    return refuseArgument(parameter, argument);
  // A bare name may be a constant that holds a tile type, so it is checked later.
  const size_t rank = parameter.type.extents.size();
  if (rank == 0 || rank == rankOf(argument)) return true;
  return refuseArgument(parameter, argument, fmt::format("with {}", counted(rank, "axis", "axes")));
}

Object Checker::bindTypeName(const TypeNames::Use &use, const Operand &argument) {
  if (use.axis == TypeNames::Use::kElement) {
    // `x: float` would bind `float` to any type at all.
    if (const std::string advice = adviceForName(use.name.text);
        use.name.text.size() > 1 && !advice.empty())
      return emitter_
          .error(locate(use.name.range), "unknown-name", "unknown type `{}`", use.name.text)
          .helpText(advice);
  }
  if (!argument.valid() || argument.is<None>()) return argument;
  if (use.axis == TypeNames::Use::kElement) return TypeName{argument.element()};
  Operand extent(extentOf(argument, use.axis), locate(use.name.range));
  if (!use.offset) return extent;
  const Operation undo{use.subtracts ? ir::OpKind::Add : ir::OpKind::Sub, "+", extent.location};
  return binary(emitter_, undo, extent, evaluate(*use.offset));
}

Object Checker::checkArgumentType(const Parameter &parameter, const Operand &argument) {
  if (!parameter.type.element || !argument.valid() || argument.is<None>()) return argument;
  const Operand element = evaluate(*parameter.type.element);
  const auto *type = element.as<TypeName>();
  const bool isWhole = type && parameter.type.extents.empty();
  if (!isWhole && !elementType(emitter_, element, "the type of a parameter")) return {};
  if (argument.isNumber() && type->shape.empty())
    return convertForVariable(emitter_, argument, type->element,
                              fmt::format("the parameter `{}`", parameter.name.text));
  if (argument.element() != type->element) {
    const Failure failure =
        refuseArgument(parameter, argument,
                       brief(element) == spell(element)
                           ? ""
                           : fmt::format("where `{}` is {}", brief(element), spell(element)));
    return argument.value()
               ? failure.help("convert it: `{}({})`", name(type->element), brief(argument))
               : failure;
  }
  if (isWhole && (argument.tensor() || argument.shape() != llvm::ArrayRef(type->shape)))
    return refuseArgument(parameter, argument,
                          type->shape.empty() ? "a scalar" : "which is " + spell(element))
        .help("to take any value, leave the parameter's type out");

  for (auto [axis, written] : llvm::enumerate(parameter.type.extents)) {
    const Operand wanted = evaluate(*written);
    const Object given = extentOf(argument, axis);
    if (!checkIntegerScalar(emitter_, wanted, "an extent")) return {};
    if (wanted.isNumber() && given.isNumber()) {
      if (sameConstant(wanted, given)) continue;
      return refuseArgument(parameter, argument,
                            written->as<IntegerExpr>()
                                ? ""
                                : fmt::format("where `{}` is {}", brief(wanted), spell(wanted)));
    }
    const auto *bare = written->as<NameExpr>();
    if (wanted.value() == given.value() && bare) continue;
    // Only the running program can compare extents that are not constants.
    ir::Builder &builder = emitter_.at(wanted.location);
    ExactArithmetic exact(builder);
    ir::Value *same =
        builder.elementwise(ir::OpKind::Eq, {exact.wrap(exact.of(wanted), ElementType::I64),
                                             exact.wrap(exact.of(given), ElementType::I64)});
    builder.create(emitter_.stage == Stage::Host ? ir::OpKind::Require : ir::OpKind::Assert, same)
        ->set(ir::Attr::Text, fmt::format("axis {} of `{}` must be `{}`", axis, parameter.name.text,
                                          brief(wanted)));
  }
  return argument;
}

Failure Checker::refuseArgument(const Parameter &parameter, const Operand &argument,
                                std::string_view detail) {
  const Location type = locate(parameter.type.range);
  return emitter_
      .error(argument.location, "argument-type", "`{}` of `{}` must be {}{}{}, but {}",
             parameter.name.text, frame_->function->name.text, brief(type),
             detail.empty() ? "" : ", ", detail, whatIs(argument))
      .note(type, "the parameter is declared here");
}

Failure Checker::refuseUnboundName(const Identifier &name) {
  const Failure failure = emitter_.error(locate(name.range), "unbound-extent",
                                         "no argument gives `{}` a value", name.text);
  if (isDeclared(name.text))
    return failure
        .note({},
              "in a parameter's type, only this file's own constants and earlier names are known")
        .help("copy it into a constant of this file, under another name: `const MY_{0} = {0}`",
              name.text);
  return failure.help(
      "use it alone as an extent, or as `{} + constant`; or declare it earlier in the signature",
      name.text);
}

} // namespace tkc::check
