// Calls of a CUDA header's functions: picking the overload, and applying it to each element.
#include "check/Checker.h"
#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using enum ElementType;

/// How far the arguments are from an overload. The least wins, by the first field that differs.
struct Distance {
  int widening = 0;  ///< In bits, over the run-time values.
  int constants = 0; ///< So a constant adapts to what the values choose.
  bool isTemplate = false;

  auto operator<=>(const Distance &) const = default;
};

/// Whether `argument` may be passed as a `type`: a value only widens, as for a `var`.
bool addDistance(const Operand &argument, ElementType type, Distance &distance) {
  const ElementType own = argument.element();
  if (argument.value()) {
    distance.widening += bitWidth(type) - bitWidth(own);
    return widens(own, type);
  }
  if (argument.is<bool>()) return type == Bool;
  if (isFloat(type)) {
    distance.constants += (argument.is<Integer>() ? 3 : 0) + (type == F32 ? 0 : 1);
    return true;
  }
  distance.constants += type == I32 ? 0 : type == I64 ? 1 : 2;
  return argument.is<Integer>() && isInteger(type) && fits(argument.integer(), type);
}

struct Candidate {
  const Overload *overload;
  llvm::SmallVector<Operand, 4> arguments; ///< In the order of the parameters.
  Distance distance;
};

/// `keywords` has an entry for each of `given`, empty if it is positional.
std::optional<Candidate> consider(const Overload &overload, llvm::ArrayRef<Operand> given,
                                  llvm::ArrayRef<std::string_view> keywords) {
  const std::vector<Overload::Parameter> &parameters = overload.parameters;
  // C++ can leave out only the last arguments.
  if (given.empty() || given.size() > parameters.size() ||
      (given.size() < parameters.size() && !parameters[given.size()].optional))
    return std::nullopt;
  Candidate candidate{&overload, {}, {.isTemplate = !overload.instance.empty()}};
  candidate.arguments.resize(given.size());
  for (auto [index, argument, keyword] : llvm::enumerate(given, keywords)) {
    const size_t position =
        keyword.empty() ? index
                        : std::ranges::find(parameters, keyword, &Overload::Parameter::name) -
                              parameters.begin();
    if (position >= given.size() || candidate.arguments[position].valid() ||
        !addDistance(argument, parameters[position].element, candidate.distance))
      return std::nullopt;
    candidate.arguments[position] = argument;
  }
  return candidate;
}

/// As `f(long)` and `f(long long)` have. The first of those is taken.
bool takeSameTypes(const Candidate &a, const Candidate &b) {
  return std::ranges::equal(a.overload->parameters, b.overload->parameters, {},
                            &Overload::Parameter::element, &Overload::Parameter::element);
}

/// "f32, alpha = 0.5"
std::string describeArguments(llvm::ArrayRef<Operand> given,
                              llvm::ArrayRef<std::string_view> keywords) {
  std::string text;
  for (auto [argument, keyword] : llvm::zip_equal(given, keywords))
    text += fmt::format("{}{}{}{}", text.empty() ? "" : ", ", keyword, keyword.empty() ? "" : " = ",
                        argument.value() ? std::string(name(argument.element())) : spell(argument));
  return text;
}

Failure refuseArguments(Emitter &emitter, const ImportedFunction &function,
                        const std::string &arguments, Location where) {
  constexpr size_t kMostListed = 12;
  const Failure failure =
      emitter.error(where, "no-overload", "`{}` does not take ({})", function.name, arguments);
  for (const Overload &overload : llvm::ArrayRef(function.overloads).take_front(kMostListed))
    failure.note(overload.location, "this is `{}`", function.describe(overload));
  for (const Diagnostic::Note &problem : llvm::ArrayRef(function.problems).take_front(kMostListed))
    failure.note(problem.location, "{}", problem.text);
  return failure.help("an argument only widens by itself; convert it with a cast, as in `{}(x)`",
                      name(function.overloads.front().parameters.front().element));
}

std::optional<Candidate> resolve(Emitter &emitter, const ImportedFunction &function,
                                 llvm::ArrayRef<Operand> given,
                                 llvm::ArrayRef<std::string_view> keywords, Location where) {
  std::vector<Candidate> candidates;
  for (const Overload &overload : function.overloads)
    if (std::optional<Candidate> candidate = consider(overload, given, keywords))
      candidates.push_back(std::move(*candidate));
  if (candidates.empty())
    return refuseArguments(emitter, function, describeArguments(given, keywords), where);
  const Candidate &best = *std::ranges::min_element(candidates, {}, &Candidate::distance);
  for (const Candidate &rival : candidates)
    if (rival.distance == best.distance && !takeSameTypes(rival, best))
      return emitter
          .error(where, "ambiguous-call", "two overloads of `{}` suit ({}) equally well",
                 function.name, describeArguments(given, keywords))
          .note(best.overload->location, "one is `{}`", function.describe(*best.overload))
          .note(rival.overload->location, "the other is `{}`", function.describe(*rival.overload))
          .help("convert the arguments to the types of one, with casts");
  return best;
}

} // namespace

Object Checker::callImported(const ImportedFunction &function, llvm::ArrayRef<Actual> actuals,
                             Location where) {
  llvm::SmallVector<Operand, 4> given;
  llvm::SmallVector<std::string_view, 4> keywords;
  bool valid = emitter_.spend(function.overloads.size(), where);
  for (const Actual &actual : actuals) {
    valid &=
        checkNumeric(emitter_, actual.operand, fmt::format("an argument of `{}`", function.name));
    given.push_back(actual.operand);
    keywords.push_back(actual.keyword.text);
  }
  if (!valid) return {};
  if (emitter_.stage != Stage::Item)
    return emitter_
        .error(where, "device-call-on-host",
               "`{}` is a CUDA device function, so it can be called only in the body of a `grid`",
               function.name)
        .help("move the call there");
  const std::optional<Candidate> chosen = resolve(emitter_, function, given, keywords, where);
  const std::optional<Shape> shape = chosen ? commonShape(emitter_, given, where) : std::nullopt;
  if (!chosen || !shape) return {};

  const Overload &overload = *chosen->overload;
  ir::Values operands;
  for (auto [argument, parameter] : llvm::zip(chosen->arguments, overload.parameters)) {
    ir::Value *value = cast(emitter_, argument, parameter.element);
    if (!value) return {};
    operands.push_back(emitter_.at(where).broadcast(value, *shape));
  }
  ir::Op *call = emitter_.at(where).create(ir::OpKind::Call, operands,
                                           ir::Type::tile(overload.result.element, *shape));
  call->set(ir::Attr::Symbol, function.define(overload, operands.size(), *attempt_.kernel));
  return emitter_.admit(call->result(), where);
}

} // namespace tkc::check
