// Calls: finding the callee, matching arguments to parameters, and inlining.
#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Conversions.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tkc::check {
namespace {

using namespace syntax;

const Builtin *builtinOf(const Object &callee) {
  return callee.is<Function>() ? callee.as<Function>()->builtin : nullptr;
}

/// "`sum(x, axis = None)`"
std::string usageOf(const Object &callee) {
  const auto *function = callee.as<Function>();
  if (!function) return fmt::format("`{}(x)`", spell(callee));
  if (function->builtin)
    return fmt::format("`{}({})`", function->name(), function->builtin->parameters);
  std::string parameters;
  for (const Parameter &parameter : function->declaration->parameters) {
    parameters += fmt::format("{}{}", parameters.empty() ? "" : ", ", parameter.name.text);
    if (parameter.initial)
      parameters += " = " + brief(function->module->file->locate(parameter.initial->range));
  }
  return fmt::format("`{}({})`", function->name(), parameters);
}

/// How PyTorch or Triton would call this built-in, if that differs in the number of arguments.
std::string adviceForArguments(std::string_view name) {
  if (name == "max" || name == "min")
    return fmt::format("`{0}(a, b)` compares two values; to reduce a tile, write `a{0}(x, axis)`",
                       name);
  if (name == "reshape" || name == "permute" || name == "broadcast_to")
    return fmt::format("the second argument is one tuple: `{}(x, (a, b))`", name);
  if (name == "concat") return "the tiles are one tuple: `concat((a, b), axis)`";
  if (name == "arange") return "`arange(SIZE)` counts from 0; add the start to it";
  if (name == "zeros")
    return "write the element type and the extents together: `zeros(f32[BM, BN])`";
  if (name == "full")
    return "write the element type and the extents together: `full(f32[BM, BN], value)`";
  return {};
}

} // namespace

Object Checker::evaluateCall(const CallExpr &call, bool isStatement) {
  if (std::optional<Object> results = evaluateKernelCall(call)) return std::move(*results);
  const Expr *receiver = nullptr;
  const Operand callee = evaluateCallee(*call.callee, receiver);
  const bool callable = checkCallable(callee, *call.callee);
  const Location where =
      locate({receiver ? call.callee->to<MemberExpr>().member.range.begin : call.range.begin,
              call.range.end});
  const Builtin *builtin = builtinOf(callee);

  llvm::SmallVector<NamedExpr, 4> written;
  if (receiver) written.push_back({{}, receiver});
  // What a call of `tl.load` is given was written for another language too.
  if (callable || receiver || !call.callee->as<MemberExpr>())
    llvm::append_range(written, call.arguments);
  llvm::SmallVector<Actual, 0> actuals;
  std::optional<Place> place;
  for (auto [position, argument] : llvm::enumerate(written)) {
    const bool isPlace =
        builtin && builtin->has(Builtin::kTakesPlace) &&
        (argument.name.text.empty() ? position == 0 : argument.name.text == "place");
    if (isPlace) place = evaluatePlace(*argument.value, *builtin);
    actuals.push_back({argument.name, isPlace ? Operand(place ? place->tensor : Object(),
                                                        locate(argument.value->range))
                                              : evaluate(*argument.value)});
  }
  if (!callable) return {};

  if (builtin && builtin->name == "print" && !frame_->function && emitter_.stage == Stage::Host)
    return emitter_
        .error(where, "misplaced-statement",
               "`print` belongs in a `grid`; the rest of a kernel's body runs on the host")
        .help("to print once, write `grid _ in range(1) {{ print(...) }}`");
  const bool hasEffect = builtin ? builtin->has(Builtin::kIsStatement)
                                 : callee.is<Function>() && callee.as<Function>()->declaration;
  Object result = invoke(callee, actuals, where, std::move(place));
  if (!isStatement || hasEffect || !result.valid()) return result;
  return emitter_
      .error(locate(call.range), "unused-value",
             "the value of `{}` is not used, and it changes nothing in place",
             brief(locate(call.range)))
      .help("name it with `let`, assign it to a `var`, or write it to a tensor");
}

Operand Checker::evaluateCallee(const Expr &callee, const Expr *&receiver) {
  const auto *method = callee.as<MemberExpr>();
  if (!method || method->parenthesised || method->member.text == "dtype") return evaluate(callee);
  if (refuseForeignModule(*method)) return {};
  receiver = method->base;
  const Location where = locate(method->member.range);
  const std::string_view name = method->member.text;
  if ((name == "T" || name == "shape") && !lookUpGlobal(method->member, true) &&
      !(frame_->find(name) && frame_->find(name)->object.is<Function>()))
    return {emitter_.error(where, "not-callable", "`.{}` is not a function", name)
                .help("leave out the parentheses"),
            where};
  return {lookUpMethod(method->member), where};
}

bool Checker::checkCallable(const Operand &callee, const Expr &written) {
  const auto *type = callee.as<TypeName>();
  if (callee.is<Function>() || (type && type->shape.empty())) return true;
  if (!callee.valid()) return false;
  const Failure failure =
      emitter_.error(callee.location, "not-callable", "{}, which cannot be called", whatIs(callee));
  if (type)
    return failure.help("make a tile with `zeros({0})` or `full({0}, value)`", brief(callee));
  const auto *name = written.as<NameExpr>();
  const Local *local = name ? frame_->find(name->name.text) : nullptr;
  if (local && lookUpGlobal(name->name, true))
    return failure.note(locate(local->name.range), "this hides the function `{}`", local->name.text)
        .help("rename it, or write `x.{}(...)`, which still finds the function", local->name.text);
  return callee.tensor() || callee.isTile()
             ? failure.help("index it with brackets: `{}[...]`", asBase(callee.location))
             : failure;
}

std::optional<Place> Checker::evaluatePlace(const Expr &expr, const Builtin &builtin) {
  const auto *indexed = expr.as<IndexExpr>();
  const Operand base = evaluate(indexed ? *indexed->base : expr);
  std::optional<Indices> indices = indexed ? evaluateIndices(*indexed) : std::nullopt;
  if (!base.valid() || (indexed && !indices)) return std::nullopt;
  if (indexed && base.tensor())
    return findPlace(emitter_, base, std::move(*indices), locate(expr.range));
  return emitter_
      .error(base.location, "not-a-place",
             "`{}` takes a tensor with its indices, as in `t[m, n]`, but {}", builtin.name,
             whatIs(base))
      .helpText(base.tensor() ? fmt::format("index it right here: `{}[...]`", asBase(base.location))
                              : "");
}

Object Checker::invoke(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where,
                       std::optional<Place> place) {
  if (builtinOf(callee)) return callBuiltin(callee, actuals, where, std::move(place));
  if (const auto *function = callee.as<Function>())
    return function->imported ? callImported(*function->imported, actuals, where)
                              : inlineCall(callee, actuals, where);
  const auto matched = match(callee, {{"x", true}}, actuals, where);
  if (!matched) return {};
  const Operand &x = matched->front()->operand;
  if (x.is<std::string_view>())
    return wrongKind(emitter_, x, "the argument of a cast", "a number or a tile")
        .help("infinity is `inf`, and not-a-number is `nan`");
  return emitter_.admit(castTo(emitter_, x, callee.as<TypeName>()->element, where), where);
}

std::optional<llvm::SmallVector<const Checker::Actual *>>
Checker::match(const Operand &callee, llvm::ArrayRef<Formal> formals,
               llvm::ArrayRef<Actual> actuals, Location where) {
  const auto refuse = [&](Location at, const std::string &what) {
    return emitter_.error(at, "bad-arguments", "{} {}", usageOf(callee), what);
  };
  const auto advice = [&] {
    return builtinOf(callee) ? adviceForArguments(builtinOf(callee)->name) : "";
  };
  llvm::SmallDenseMap<llvm::StringRef, size_t> positions;
  if (!actuals.empty() && !actuals.back().keyword.text.empty())
    for (auto [position, formal] : llvm::enumerate(formals)) positions[formal.name] = position;

  llvm::SmallVector<const Actual *> matched(formals.size());
  bool valid = emitter_.spend(formals.size(), where);
  for (auto [position, actual] : llvm::enumerate(actuals)) {
    const std::string_view keyword = actual.keyword.text;
    if (keyword.empty() && position >= formals.size())
      return refuse(actual.operand.location,
                    fmt::format("takes {}, not {}",
                                counted(formals.size(), "argument", "arguments"), actuals.size()))
          .helpText(advice());
    if (!keyword.empty() && !positions.contains(keyword)) {
      const auto names = llvm::to_vector(
          llvm::map_range(formals, [](const Formal &formal) { return formal.name; }));
      const bool fromLibrary =
          !callee.is<Function>() || builtinOf(callee) || callee.as<Function>()->module->isPrelude();
      const bool compares = builtinOf(callee) && (spell(callee) == "max" || spell(callee) == "min");
      valid = refuse(locate(actual.keyword.range), fmt::format("has no parameter `{}`", keyword))
                  .helpText(didYouMean(keyword, names))
                  .helpText(fromLibrary ? adviceForKeyword(keyword) : "")
                  .helpText(compares ? advice() : "");
      continue;
    }
    const Actual *&slot = matched[keyword.empty() ? position : positions[keyword]];
    if (slot)
      valid = refuse(locate(actual.keyword.range), fmt::format("is given `{}` twice", keyword));
    slot = &actual;
  }
  if (!valid) return std::nullopt;
  for (auto [formal, actual] : llvm::zip(formals, matched))
    if (formal.required && !actual)
      return refuse(where, fmt::format("needs an argument for `{}`", formal.name))
          .helpText(advice());
  return matched;
}

Object Checker::callBuiltin(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where,
                            std::optional<Place> place) {
  const Builtin &builtin = *builtinOf(callee);
  llvm::SmallVector<Operand, 4> arguments;
  if (builtin.has(Builtin::kVariadic)) {
    for (const Actual &actual : actuals) {
      if (!actual.keyword.text.empty())
        return emitter_.error(locate(actual.keyword.range), "bad-arguments",
                              "`{}` has no parameter `{}`", builtin.name, actual.keyword.text);
      arguments.push_back(actual.operand);
    }
  } else {
    llvm::SmallVector<Formal, 4> formals;
    for (const llvm::StringRef parameter : llvm::split(builtin.parameters, ", "))
      formals.push_back({parameter.split(' ').first, !parameter.contains('=')});
    const auto matched = match(callee, formals, actuals, where);
    if (!matched) return {};
    for (const Actual *actual : *matched)
      arguments.push_back(actual ? actual->operand : Operand(None{}, where));
  }
  if (!llvm::all_of(arguments, [](const Operand &argument) { return argument.valid(); })) return {};
  if (builtin.has(Builtin::kTakesPlace) && !place)
    return emitter_.error(where, "not-a-place",
                          "`{}` takes a tensor with its indices, so it cannot be called from here",
                          builtin.name);

  const auto invokeArgument = [&](const Operand &function, llvm::ArrayRef<Operand> operands) {
    llvm::SmallVector<Actual, 2> positional;
    for (const Operand &operand : operands) positional.push_back({{}, operand});
    return invoke(function, positional, where);
  };
  BuiltinCall call{emitter_,       builtin,           where, arguments, std::move(place),
                   invokeArgument, request_.gradients};
  Object result = builtin.check(call);
  // Accesses count themselves.
  return call.place ? result : emitter_.admit(std::move(result), where);
}

Object Checker::inlineCall(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where) {
  const Function &function = *callee.as<Function>();
  const FunctionDecl &declaration = *function.declaration;
  llvm::SmallVector<Formal, 8> formals;
  for (const Parameter &parameter : declaration.parameters)
    formals.push_back({parameter.name.text, !parameter.initial});
  const auto matched = match(callee, formals, actuals, where);
  if (!matched || !emitter_.spend(kStepsPerExpansion, where)) return {};
  if (inlined_.contains(&declaration))
    return emitter_
        .error(where, "recursion",
               "`{}` calls itself, and functions are inlined, so there is no recursion",
               function.name())
        .help("write a loop: `for`, `while`, or `const for` to unroll it");
  if (inlined_.size() == kMaxNesting) {
    refuseNesting(where, "calls");
    return {};
  }

  Frame frame(*function.module, modules_.sources.keep(where), regions_.depth());
  frame.function = &declaration;
  frame.outer = frame_;
  const llvm::SaveAndRestore inFrame(frame_, &frame);
  inlined_.insert(&declaration);
  bindParameters(declaration, *matched);
  if (declaration.value)
    frame.result = evaluate(*declaration.value);
  else
    execute(declaration.body);
  inlined_.erase(&declaration);
  return emitter_.stopped() || frame.resultUnknown ? Object() : frame.result.value_or(None{});
}

} // namespace tkc::check
