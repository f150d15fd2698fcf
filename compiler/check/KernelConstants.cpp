// A kernel's `<>` constants and `tune` choices.
#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Conversions.h"
#include "support/Wording.h"
#include "syntax/Parse.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

namespace tkc::check {
namespace {

using namespace syntax;
using Choice = std::vector<Object>;

std::string spellChoices(llvm::ArrayRef<Choice> choices) {
  constexpr size_t kMostShown = 12;
  std::string text;
  for (const Choice &choice : choices.take_front(kMostShown))
    text += (text.empty() ? "" : ", ") +
            spell(choice.size() == 1 ? choice[0] : Object::tupleOf(choice));
  return choices.size() > kMostShown ? text + ", ..." : text;
}

} // namespace

void Checker::bindConstants(const KernelDecl &kernel) {
  llvm::StringMap<std::vector<TypeNames::Use>> uses;
  for (const TypeNames::Use &use : findConstantUses(frame_->module, kernel).uses)
    uses[use.name.text].push_back(use);

  std::vector<Identifier> missing;
  for (const Parameter &constant : kernel.constants) {
    const std::optional<Object> value = constantValue(kernel, constant, uses[constant.name.text]);
    if (!value) missing.push_back(constant.name);
    declare(Local::Kind::Constant, constant.name, value.value_or(Object()));
    if (value && value->valid())
      attempt_.kernel->constants.emplace_back(constant.name.text, spell(*value));
  }
  if (missing.empty()) return;

  std::string names, flags;
  for (auto [index, name] : llvm::enumerate(missing)) {
    const std::vector<TypeNames::Use> &own = uses[name.text];
    const char *example = "VALUE";
    if (!own.empty()) example = own.front().axis == TypeNames::Use::kElement ? "bf16" : "64";
    if (index > 0) names += index + 1 == missing.size() ? " and " : ", ";
    names += fmt::format("`{}`", name.text);
    appendDefine(flags, name.text, example);
  }
  const Location where = locate(missing.front().range);
  if (session_.skipsMissing)
    emitter_
        .add({Severity::Note, where, "check-skipped",
              fmt::format("skipped what depends on {} in `{}`", names, kernel.name.text)})
        .help("to check that too, add something like `{}`", flags);
  else
    refuseUsage(where, "missing-constant", "`{}` needs a value for {}", kernel.name.text, names)
        .help("add something like `{}`", flags);
}

std::optional<Object> Checker::constantValue(const KernelDecl &kernel, const Parameter &constant,
                                             llvm::ArrayRef<TypeNames::Use> uses) {
  if (std::optional<Object> defined = definedValue(constant.name)) {
    if (!defined->valid() || uses.empty()) return defined;
    const bool isType = uses.front().axis == TypeNames::Use::kElement;
    const Integer least = uses.front().offset ? -kMaxTensorExtent : 0;
    const auto *type = defined->as<TypeName>();
    if (isType ? type && type->shape.empty()
               : defined->is<Integer>() && defined->integer() >= least &&
                     defined->integer() <= kMaxTensorExtent)
      return defined;
    return Object(refuseUsage(locate(uses.front().name.range), "bad-define",
                              "`{}{}={}` is wrong: `{}` must be {}", optionNames().define,
                              constant.name.text, spell(*defined), constant.name.text,
                              isType ? "an element type, such as f32 or bf16"
                                     : fmt::format("an extent, from 0 to {}", kMaxTensorExtent)));
  }
  for (const TypeNames::Use &use : uses) {
    const size_t inputs = kernel.parameters.size();
    if (std::optional<Object> deduced =
            deduce(use.parameter < inputs ? kernel.parameters[use.parameter]
                                          : kernel.results[use.parameter - inputs],
                   use))
      return deduced;
  }
  if (!constant.initial) return std::nullopt;
  const Operand value = evaluate(*constant.initial);
  return checkConstant(emitter_, value, "a default") ? Object(value) : Object();
}

std::optional<Object> Checker::deduce(const Parameter &parameter, const TypeNames::Use &use) {
  const auto found = request_.arguments.find(parameter.name.text);
  if (found == request_.arguments.end()) return std::nullopt;
  const Argument &argument = found->second;
  if (use.axis == TypeNames::Use::kElement)
    return argument.element ? std::optional<Object>(TypeName{*argument.element}) : std::nullopt;
  if (!argument.shape) return std::nullopt;
  if (argument.shape->size() != parameter.type.extents.size())
    return Object(emitter_.error(locate(parameter.name.range), "argument-rank",
                                 "`{}` is declared {}, with {}, but the argument is {}",
                                 parameter.name.text, brief(locate(parameter.type.range)),
                                 counted(parameter.type.extents.size(), "axis", "axes"),
                                 spellShape(*argument.shape)));
  const std::optional<int64_t> offset = evaluateOffset(use);
  return offset ? Object(Integer((*argument.shape)[use.axis] - *offset)) : Object();
}

std::optional<Object> Checker::definedValue(const Identifier &name) {
  const auto found = request_.defines.find(name.text);
  if (found == request_.defines.end()) return std::nullopt;
  const llvm::StringRef text = found->second;
  if (text.equals_insensitive("true") || text.equals_insensitive("false"))
    return Object(text.equals_insensitive("true"));

  // The text is an expression at the top level of the file. Its own errors would point into the
  // command line, so they give way to one that points at the constant.
  File file{&modules_.sources.add("-D", found->second)};
  Diagnostics ignored;
  const Expr *expr =
      text.find_first_of("\"'") == llvm::StringRef::npos ? parseExpression(file, ignored) : nullptr;
  Object value;
  if (expr) {
    ir::Block scratch;
    Frame frame(frame_->module, nullptr, regions_.depth());
    frame.source = file.source;
    const llvm::SaveAndRestore inFrame(frame_, &frame);
    const llvm::SaveAndRestore<Emitter> quietly(emitter_, Emitter(scratch));
    const llvm::SaveAndRestore<decltype(unknownNames_)> afresh(unknownNames_, {});
    const llvm::SaveAndRestore rejected(attempt_.rejected);
    const Operand result = evaluate(*expr);
    if (emitter_.errors() == 0 && result.isConstant()) value = result;
  }
  if (value.valid()) return value;
  return Object(
      refuseUsage(
          locate(name.range), "bad-define",
          "`{}{}={}` is wrong: the value is not a number, true, false, a type or a function",
          optionNames().define, name.text, found->second)
          .helpText(didYouMean(text, visibleNames()))
          .helpText(adviceForName(text)));
}

std::optional<std::vector<Choice>> Checker::evaluateChoices(const TuneStmt &tune) {
  const size_t width = tune.names.size();
  std::vector<Operand> written;
  bool valid = true;
  for (const Expr *choice : tune.choices)
    valid &= checkConstant(emitter_, written.emplace_back(evaluate(*choice)), "a choice of `tune`");
  if (!valid) return std::nullopt;

  // One tuple is the list of choices, unless it can only be a single choice for several names.
  if (const Tuple *list = written.size() == 1 ? written[0].tuple() : nullptr) {
    const auto isChoice = [&](const Object &element) { return width == 1 || element.tuple(); };
    if (llvm::all_of(list->elements, isChoice)) {
      const Operand whole = written[0];
      written.clear();
      for (const Object &element : list->elements) written.emplace_back(element, whole.location);
      if (written.empty())
        return emitter_.error(whole.location, "bad-tune", "`tune` needs at least one choice");
    }
  }
  std::vector<Choice> choices;
  for (const Operand &choice : written) {
    if (width > 1 && (!choice.tuple() || choice.tuple()->elements.size() != width))
      return emitter_.error(choice.location, "bad-tune",
                            "each choice must be a tuple of {}, one value for each name, not {}",
                            width, spell(choice));
    choices.push_back(width > 1 ? choice.tuple()->elements : Choice{choice});
  }
  if (!emitter_.spend(choices.size() * width, locate(tune.first.range))) return std::nullopt;
  return choices;
}

std::string Checker::tunedName(const Identifier &name) const {
  return frame_->outer ? tunedNameOfCallee(*frame_->kernel, name.text) : std::string(name.text);
}

bool Checker::applyPins(const TuneStmt &tune, std::vector<Choice> &choices) {
  const std::string all = spellChoices(choices);
  std::string flags;
  for (auto [position, name] : llvm::enumerate(tune.names)) {
    const std::string full = tunedName(name);
    const std::optional<Object> pin = definedValue({full, name.range});
    if (!pin) continue;
    if (!pin->valid()) return false;
    appendDefine(flags, full, spell(*pin));
    std::erase_if(choices, [&, at = position](const Choice &choice) {
      return !sameConstant(choice[at], *pin);
    });
  }
  if (!choices.empty()) return true;
  refuseUsage(locate(tune.first.range), "bad-define",
              "`{}` is none of the choices of this `tune`: {}", flags, all)
      .help("pin one of those, or add yours to the line, which promises that it is right");
  reject();
  return false;
}

void Checker::executeTune(const TuneStmt &tune) {
  std::optional<std::vector<Choice>> choices = evaluateChoices(tune);
  if (!choices || !applyPins(tune, *choices)) {
    declareInvalid(tune);
    return;
  }
  const bool isNew = !calleeChoices_.contains(&tune);
  const size_t taken = isNew ? choices_.take(choices->size()) : calleeChoices_[&tune];
  if (frame_->outer) calleeChoices_[&tune] = taken;
  const Choice &choice = (*choices)[std::min(taken, choices->size() - 1)];
  if (choices_.combinations() > kMaxTuneChoices) {
    emitter_
        .error(locate(tune.first.range), "too-many-choices",
               "the `tune` lines multiply to {} choices, and the limit is {}",
               choices_.combinations(), kMaxTuneChoices)
        .help("list the combinations that are worth trying on one line, or pin some with {}",
              optionNames().defines);
    emitter_.stop();
  }
  for (auto [name, value] : llvm::zip(tune.names, choice)) {
    declare(Local::Kind::Constant, name, value);
    if (!isNew) continue;
    attempt_.kernel->constants.emplace_back(tunedName(name), spell(value));
    attempt_.choice += fmt::format("{}{} = {}", attempt_.choice.empty() ? "" : ", ",
                                   tunedName(name), spell(value));
  }
}

} // namespace tkc::check
