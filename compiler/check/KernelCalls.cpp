// A kernel's body may call another kernel. The callee is inlined: its grids, temps and `tune` lines
// join the caller's, and a result that the call does not give becomes a temp.
#include "check/Checker.h"
#include "check/Conversions.h"
#include "check/IndexArithmetic.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tkc::check {

using namespace syntax;

bool Checker::meansKernel(const CallExpr &call, std::string_view name) const {
  const Module &module = frame_->module;
  if (frame_->find(name) || module.find(name) ||
      llvm::any_of(module.imports,
                   [&](const Module *import) { return import->findExported(name); }))
    return false;
  // The prelude and the built-ins take no tensors on the host, so those tell the two apart.
  return !isDeclared(name) || llvm::any_of(call.arguments, [&](const NamedExpr &argument) {
    const auto *bare = argument.value->as<NameExpr>();
    const Local *local = bare ? frame_->find(bare->name.text) : nullptr;
    const auto *inner = argument.value->as<CallExpr>();
    const auto *callee = inner ? inner->callee->as<NameExpr>() : nullptr;
    return (local && local->object.tensor()) || argument.value->as<ViewExpr>() ||
           (callee && !findKernels(module, callee->name.text).empty() &&
            meansKernel(*inner, callee->name.text));
  });
}

std::optional<Object> Checker::evaluateKernelCall(const CallExpr &call) {
  const auto *callee = call.callee->as<NameExpr>();
  if (!callee || !frame_->kernel || emitter_.stage != Stage::Host) return std::nullopt;
  const std::string_view name = callee->name.text;
  const llvm::SmallVector<FoundKernel, 1> found = findKernels(frame_->module, name);
  if (found.empty() || !meansKernel(call, name)) return std::nullopt;
  const Location where = locate(call.range);
  const auto declared = [](FoundKernel kernel) {
    return kernel.module->file->locate(kernel.declaration->name.range);
  };
  if (found.size() > 1)
    return Object(emitter_.error(where, "ambiguous-name", "`{}` comes from two imports", name)
                      .note(declared(found[0]), "one is declared here")
                      .note(declared(found[1]), "and the other here"));
  const ir::Op *around = emitter_.at(where).block().parent();
  if (!smCount_ ||
      (around && (around->is(ir::OpKind::Grid) || around->enclosing(ir::OpKind::Grid))))
    return Object(emitter_
                      .error(where, "misplaced-statement",
                             "`{}` is a kernel, and is called only between the grids of another",
                             name)
                      .help("call it before this, and name its result with `let`"));
  for (const Frame *frame = frame_; frame; frame = frame->outer)
    if (frame->kernel == found[0].declaration)
      return Object(emitter_.error(
          where, "recursion",
          "`{}` calls itself, and kernels are inlined, so there is no recursion", name));

  if (namesKnownTo(*found[0].declaration).size() > found[0].declaration->constants.size())
    return Object(emitter_
                      .error(where, "not-callable",
                             "`{}` has an `across` tensor, so only the host can call it", name)
                      .help("move what the two kernels share into a `fn`"));

  llvm::SmallVector<Actual, 0> actuals;
  for (const NamedExpr &argument : call.arguments)
    actuals.push_back({argument.name, evaluate(*argument.value)});
  if (!llvm::all_of(actuals, [](const Actual &actual) { return actual.operand.valid(); }) ||
      !emitter_.spend(kStepsPerExpansion, where))
    return Object();
  return callKernel(found[0], actuals, where);
}

Object Checker::callKernel(FoundKernel kernel, llvm::ArrayRef<Actual> actuals, Location where) {
  const KernelDecl &declaration = *kernel.declaration;
  const Signature signature = describeKernel(*kernel.module, declaration);
  const std::vector<Parameter> all = parametersAndResults(declaration);
  const size_t inputs = declaration.parameters.size(), errors = emitter_.errors();

  // Constants and extents are given by name. The rest is matched as for a function.
  llvm::StringMap<const Actual *> settings;
  llvm::SmallVector<Actual, 0> arguments;
  for (const Actual &actual : actuals) {
    const std::string_view name = actual.keyword.text;
    const auto isNamed = [&](const Parameter &constant) { return constant.name.text == name; };
    if (llvm::any_of(declaration.constants, isNamed) ||
        llvm::is_contained(signature.extents, name)) {
      if (!settings.try_emplace(name, &actual).second)
        return emitter_.error(locate(actual.keyword.range), "bad-arguments",
                              "`{}` is given `{}` twice", signature.name, name);
    } else {
      arguments.push_back(actual);
    }
  }
  FunctionDecl function{declaration.range, declaration.name, all};
  llvm::SmallVector<Formal, 8> formals;
  for (auto [index, parameter] : llvm::enumerate(all))
    formals.push_back({parameter.name.text, index < inputs && !parameter.initial});
  const auto given =
      match({Function{nullptr, &function, kernel.module}, where}, formals, arguments, where);
  if (!given) return {};

  Frame frame(*kernel.module, modules_.sources.keep(where), regions_.depth());
  frame.kernel = &declaration;
  frame.outer = frame_;
  const llvm::SaveAndRestore inFrame(frame_, &frame);
  for (auto [parameter, described] : llvm::zip(all, signature.parameters))
    checkParameterForm(parameter, described);
  if (emitter_.errors() > errors) return {};

  std::vector<Parameter> bound;
  llvm::SmallVector<const Actual *> boundActuals;
  for (auto [index, parameter, actual] : llvm::enumerate(all, *given)) {
    if (index >= inputs && !actual) continue;
    const Signature::Parameter &described = signature.parameters[index];
    const Operand argument = actual ? actual->operand : Operand(None{}, where);
    if (actual &&
        (described.isTensor() ? !argument.tensor() && !(described.optional && argument.is<None>())
                              : argument.tensor() || argument.is<None>()))
      return wrongKind(emitter_, argument,
                       fmt::format("`{}` of `{}`", described.name, signature.name),
                       described.isTensor() ? "a tensor" : "a number");
    bound.push_back(parameter);
    boundActuals.push_back(actual);
  }
  function.parameters = bound;
  frame.function = &function; // Only for the messages about its arguments.
  bindCalleeConstants(declaration, *given, settings, where);
  for (const auto &[name, actual] : settings)
    if (!frame.find(name) && checkIntegerScalar(emitter_, actual->operand, "an extent"))
      declare(Local::Kind::Parameter, {actual->keyword.text, declaration.name.range},
              actual->operand);
  TypeNames &names = typeNames_[&function] =
      findTypeNames(frame.module, bound, declaration.constants);
  names.sortUses([](const TypeNames::Use &use) { return use.parameter; });
  if (emitter_.errors() == errors) bindParameters(function, boundActuals);
  typeNames_.erase(&function);
  frame.function = nullptr;
  if (emitter_.errors() == errors) bindCalleeExtents(signature, where);
  if (emitter_.errors() > errors) return {};

  std::vector<Object> results;
  for (auto [index, parameter, actual] : llvm::enumerate(all, *given)) {
    if (actual && actual->operand.tensor())
      adoptTensor(parameter, actual->operand, index >= inputs || parameter.inout);
    if (index < inputs) continue;
    if (!actual) {
      results.push_back(makeTemp(parameter.name, parameter.type, parameter.initial));
      declare(Local::Kind::Parameter, parameter.name, results.back());
      continue;
    }
    results.push_back(actual->operand);
    if (parameter.initial && emitter_.errors() == errors)
      if (const std::optional<Bits> bits =
              evaluateInitial(*parameter.initial, parameter.name, actual->operand.element()))
        fillTensor(actual->operand, *bits);
  }
  if (emitter_.errors() > errors) return {};
  execute(declaration.body);
  if (emitter_.stopped()) return {};
  return results.empty()       ? None{}
         : results.size() == 1 ? results.front()
                               : Object::tupleOf(results);
}

void Checker::bindCalleeConstants(const KernelDecl &kernel, llvm::ArrayRef<const Actual *> given,
                                  const llvm::StringMap<const Actual *> &settings, Location where) {
  const TypeNames names = findConstantUses(frame_->module, kernel);
  const std::vector<Parameter> parameters = parametersAndResults(kernel);
  for (const Parameter &constant : kernel.constants) {
    const std::string role = fmt::format("`{}` of `{}`", constant.name.text, kernel.name.text);
    std::optional<Operand> value;
    if (const Actual *setting = settings.lookup(constant.name.text)) value = setting->operand;
    // An extent that is known only at run time gives no constant, but a default may agree with it.
    for (const TypeNames::Use &use : names.uses) {
      const Actual *actual = given[use.parameter];
      if ((value && value->isConstant()) || use.name.text != constant.name.text || !actual ||
          actual->operand.is<None>() || settings.contains(use.name.text))
        continue;
      const bool fits = checkArgumentRank(parameters[use.parameter], actual->operand);
      value = {fits ? bindTypeName(use, actual->operand) : Object(), actual->operand.location};
    }
    if (constant.initial && !settings.contains(constant.name.text) && (!value || value->value()))
      value = evaluate(*constant.initial);
    if (!value || (value->value() && !settings.contains(constant.name.text)))
      emitter_
          .error(where, "missing-constant", "{} is a constant, and {}", role,
                 value ? "the argument has that extent only at run time" : "needs a value")
          .help("give it by name: `{} = ...`", constant.name.text);
    else if (!checkConstant(emitter_, *value, role))
      value.reset();
    declare(Local::Kind::Constant, constant.name, value && value->isConstant() ? *value : Object());
  }
}

void Checker::bindCalleeExtents(const Signature &signature, Location where) {
  for (const std::string &name : signature.extents) {
    Local *local = frame_->find(name);
    if (!local) {
      emitter_
          .error(where, "bad-arguments", "`{}` needs a value for the extent `{}`", signature.name,
                 name)
          .help("give it by name, `{} = ...`, or give the result that has it", name);
    } else if (local->object.isIntegerScalar()) {
      // The callee was written for an i32, which mixes with other types unlike a constant.
      ExactArithmetic exact(emitter_.at(where));
      local->object = exact.saturate(exact.of(local->object), ElementType::I32);
    }
  }
}

void Checker::adoptTensor(const Parameter &parameter, const Operand &argument, bool written) {
  auto tensor = std::make_shared<Tensor>(*argument.tensor());
  if (written && !tensor->writable)
    emitter_
        .error(argument.location, "read-only", "`{}` writes to `{}`, but `{}` is read-only",
               frame_->kernel->name.text, parameter.name.text, tensor->root->name)
        .note(tensor->declared, "it is declared here");
  tensor->writable = written;
  if (!written) tensor->declared = locate(parameter.name.range);
  for (auto [axis, extent] : llvm::zip(tensor->axes, parameter.type.extents))
    if (const Operand declared = evaluate(*extent); declared.isNumber())
      axis.extent = declared;
    else if (axis.extent.isNumber())
      axis.extent = cast(emitter_, {axis.extent, declared.location}, ElementType::I32);
  frame_->find(parameter.name.text)->object = std::shared_ptr<const Tensor>(tensor);
}

/// A grid of its own, whose items each store a tile of the last two axes.
void Checker::fillTensor(const Operand &tensor, Bits bits) {
  constexpr int64_t kTileElements = 2048;
  const llvm::ArrayRef<Tensor::Axis> axes = tensor.tensor()->axes;
  Ints sizes(axes.size(), 1);
  const Object &columns = axes.back().extent;
  sizes.back() =
      columns.isNumber()
          ? std::clamp<int64_t>(static_cast<int64_t>(llvm::PowerOf2Ceil(columns.integer())), 2,
                                kTileElements)
      : axes.size() > 1 ? kTileElements / 8
                        : kTileElements;
  if (axes.size() > 1) sizes[axes.size() - 2] = kTileElements / sizes.back();

  const Location where = tensor.location;
  ir::Block *block = &emitter_.at(where).create(ir::OpKind::Grid)->body();
  Indices indices;
  for (auto [index, axis, size] : llvm::enumerate(axes, sizes)) {
    ir::Builder builder(*block, where);
    ir::Value *extent = axis.extent.value()
                            ? axis.extent.value()
                            : builder.i32(static_cast<int64_t>(axis.extent.integer()));
    ir::Op *parallel = builder.create(
        ir::OpKind::Parallel,
        builder.elementwise(ir::OpKind::TripCount, {builder.i32(0), extent, builder.i32(size)}));
    parallel->set(ir::Attr::Variable, fmt::format("axis{}", index));
    builder.yield();
    block = &parallel->body();
    ir::Builder inside(*block, where);
    ir::Value *start =
        wrapping(inside, ir::OpKind::Mul, block->addArgument(extent->type), inside.i32(size));
    indices.push_back(
        {{index + 2 < axes.size() ? Object(start) : Object(Span{start, size}), where}});
  }
  const Emitter::Into into(emitter_, *block);
  const llvm::SaveAndRestore inItem(emitter_.stage, Stage::Item);
  if (const std::optional<Place> place = findPlace(emitter_, tensor, indices, where))
    write(emitter_, ir::OpKind::Store, *place,
          {emitter_.at(where).constant(tensor.element(), bits), where});
  emitter_.at(where).yield();
}

} // namespace tkc::check
