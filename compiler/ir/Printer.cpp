// Writes the IR's text form. It copes with broken IR too, since that is when it is needed most.
#include "ir/ScheduleText.h"
#include "ir/Spelling.h"
#include "ir/Text.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::ir {
namespace {

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (char c : text) {
    if (c == '"' || c == '\\')
      quoted += {'\\', c};
    else if (llvm::isASCII(c) && !llvm::isPrint(c))
      quoted += fmt::format("\\{:02x}", int{c});
    else
      quoted += c;
  }
  return quoted + '"';
}

std::string wordOrQuoted(std::string_view text) {
  return !text.empty() && llvm::all_of(text, isWordCharacter) ? std::string(text) : quote(text);
}

template <class Range, class Print> std::string commas(const Range &items, Print print) {
  return llvm::join(llvm::map_range(items, print), ", ");
}

std::string printAttr(const std::pair<Attr, AttrValue> &entry) {
  const auto &[attr, value] = entry;
  const std::string_view key = info(attr).spelling;
  if (const auto *list = std::get_if<Ints>(&value))
    return fmt::format("{} = [{}]", key, fmt::join(*list, ", "));
  if (const auto *text = std::get_if<std::string>(&value))
    return fmt::format("{} = {}", key, quote(*text));
  const int64_t number = std::get<int64_t>(value);
  if (info(attr).kind == AttrInfo::Kind::Roles)
    return fmt::format("{} = {}", key, RoleSet(number).str());
  const bool bare = number == 1 && info(attr).kind == AttrInfo::Kind::Flag;
  return bare ? std::string(key) : fmt::format("{} = {}", key, number);
}

std::string printHint(const Hint &hint) {
  if (hint.values.size() == 1) return fmt::format("{} = {}", spelling(hint.kind), hint.values[0]);
  return fmt::format("{} = ({})", spelling(hint.kind), fmt::join(hint.values, ", "));
}

std::string printParameter(const Parameter &parameter) {
  std::string text = parameter.direction == Parameter::Direction::InOut    ? "inout "
                     : parameter.direction == Parameter::Direction::Result ? "result "
                                                                           : "";
  text += wordOrQuoted(parameter.name) + ": " + parameter.type.str();
  if (parameter.blocked) text += " blocked";
  if (parameter.across) text += " across";
  if (parameter.facts.unitAxis >= 0) text += fmt::format(" unit_axis {}", parameter.facts.unitAxis);
  if (parameter.facts.aligned) text += " aligned";
  if (parameter.facts.pitched) text += " pitched";
  if (parameter.repacked) text += " repacked";
  if (parameter.initial) text += " = " + printLiteral(*parameter.initial, parameter.type.element);
  return text;
}

class Printer {
public:
  std::string print(const Kernel &kernel) {
    out_ = "kernel " + wordOrQuoted(kernel.name);
    if (!kernel.constants.empty())
      out_ += "<" +
              commas(kernel.constants,
                     [](const auto &constant) {
                       return wordOrQuoted(constant.first) + " = " + wordOrQuoted(constant.second);
                     }) +
              ">";
    out_ += "(";
    for (const Parameter &parameter : kernel.parameters)
      out_ += "\n    " + printParameter(parameter) + ",";
    out_ += kernel.parameters.empty() ? ")" : "\n)";
    if (kernel.ranks != 1) out_ += fmt::format(" ranks {}", kernel.ranks);
    if (!kernel.definitions.empty()) {
      out_ += " using [";
      for (const std::string &definition : kernel.definitions)
        out_ += "\n    " + wordOrQuoted(definition) + ",";
      out_ += "\n]";
    }
    printLowering(kernel.lowering);
    printBlock(kernel.body, 0);
    return std::move(out_) + "\n";
  }

private:
  void printLowering(const Kernel::Lowering &lowering) {
    if (lowering.level == Level::Tile) return;
    out_ += fmt::format(" at {} for {} after {}", spelling(lowering.level),
                        wordOrQuoted(lowering.target), wordOrQuoted(lowering.lastPass));
    for (const Schedule &schedule : lowering.schedules)
      out_ += " schedule [" + printSchedule(schedule) + "\n]";
  }

  std::string uniqueName(const Value &value) {
    std::string base = value.name;
    const bool madeUp = base.empty() || isMadeUp(base, value);
    if (madeUp) base = madeUpName(value);
    if (base.empty()) return std::to_string(unnamed_++);
    std::ranges::replace_if(base, [](char c) { return !isWordCharacter(c); }, '_');
    if (llvm::isDigit(base.front())) base.insert(0, "_");
    std::string name = base;
    // With a suffix, a name such as `c0` could read back as the made-up one of the constant 0.1.
    while ((!madeUp && isMadeUp(name, value)) || !lastSuffixes_.try_emplace(name, 0).second)
      name = fmt::format("{}{}{}", base, madeUp ? '_' : '.', ++lastSuffixes_[base]);
    return name;
  }

  std::string nameOf(const Value *value) {
    const auto [entry, isNew] = names_.try_emplace(value);
    if (isNew) entry->second = "%" + uniqueName(*value);
    return entry->second;
  }

  void printNames(llvm::ArrayRef<Value *> values, bool withTypes = false) {
    llvm::ListSeparator comma;
    for (const Value *value : values) {
      out_ += llvm::StringRef(comma);
      out_ += nameOf(value);
      if (withTypes) out_ += ": " + value->type.str();
    }
  }

  void printBlock(const Block &block, size_t indent) {
    if (!block.arguments().empty()) {
      out_ += " (";
      printNames(block.arguments(), true);
      out_ += ")";
    }
    out_ += " {\n";
    for (const Op &op : block) printOp(op, indent + 2);
    out_.append(indent, ' ') += "}";
  }

  void printOp(const Op &op, size_t indent) {
    out_.append(indent, ' ');
    printNames(op.results());
    if (!op.results().empty()) out_ += " = ";
    out_ += info(op.kind).spelling;
    if (!op.operands().empty()) out_ += " ";
    printNames(op.operands());

    auto attrs = op.attrs;
    if (op.is(OpKind::Const) && op.has(Attr::Bits) && op.results().size() == 1) {
      out_ += " " + printLiteral(op.integer(Attr::Bits), op.result()->type.element);
      llvm::erase_if(attrs, [](const auto &entry) { return entry.first == Attr::Bits; });
    }
    if (!attrs.empty()) out_ += " {" + commas(attrs, printAttr) + "}";
    if (!op.hints.empty()) out_ += " with " + commas(op.hints, printHint);
    if (!op.results().empty())
      out_ += " : " + commas(op.results(), [](const Value *value) { return value->type.str(); });
    for (const Block *block : op.blocks()) {
      if (block != op.blocks().front()) out_ += op.is(OpKind::If) ? " else" : " do";
      printBlock(*block, indent);
    }
    out_ += "\n";
  }

  std::string out_;
  llvm::DenseMap<const Value *, std::string> names_;
  llvm::StringMap<int> lastSuffixes_; ///< Its keys are the names in use.
  int unnamed_ = 0;
};

} // namespace

std::string print(const Kernel &kernel) { return Printer().print(kernel); }

} // namespace tkc::ir
