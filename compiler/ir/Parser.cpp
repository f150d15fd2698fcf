// Reads the IR's text form, which docs/ir.md describes. Each step returns false after an error.
#include "ir/Lowered.h"
#include "ir/ScheduleText.h"
#include "ir/Spelling.h"
#include "ir/Text.h"
#include "ir/Verifier.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

using llvm::StringRef;

constexpr int kMaxDepth = 2048;

class Parser {
public:
  Parser(const SourceFile &file, Diagnostics &diagnostics)
      : file_(file), diagnostics_(diagnostics), rest_(file.text()) {}

  std::vector<std::unique_ptr<Kernel>> parseFile() {
    std::vector<std::unique_ptr<Kernel>> kernels;
    for (skipLines(); !rest_.empty(); skipLines()) {
      Kernel &kernel = *kernels.emplace_back(std::make_unique<Kernel>());
      if (!parseKernel(kernel)) return {};
      if (const std::optional<Violation> violation = verifyAll(kernel)) {
        diagnostics_.error(violation->op ? violation->op->location : kernel.location, "invalid-ir",
                           violation->text);
        return {};
      }
    }
    return kernels;
  }

private:
  // ---- Tokens. Spaces and comments are skipped before each; ends of lines are not. ----

  void skipSpaces() {
    rest_ = rest_.ltrim(" \t\r");
    if (rest_.starts_with("#")) rest_ = rest_.substr(rest_.find('\n'));
  }
  void skipLines() {
    while (accept("\n")) {
    }
  }
  bool at(StringRef text) {
    skipSpaces();
    return rest_.starts_with(text);
  }
  bool accept(StringRef text) { return at(text) && rest_.consume_front(text); }
  bool expect(StringRef text) { return accept(text) || expected("`" + text.str() + "`"); }
  bool atLineEnd() { return at("\n") || rest_.empty(); }

  StringRef peekWord() {
    skipSpaces();
    return rest_.take_while(isWordCharacter);
  }
  StringRef takeWord() {
    const StringRef word = peekWord();
    rest_ = rest_.drop_front(word.size());
    return word;
  }
  bool acceptWord(StringRef word) { return peekWord() == word && accept(word); }

  bool fail(StringRef where, std::string text) {
    diagnostics_.error(locationOf(file_, where), "ir-syntax", std::move(text));
    return false;
  }
  bool expected(const std::string &what) { return fail(peekWord(), "expected " + what); }

  /// Items and commas up to `close`, over any number of lines.
  bool parseList(StringRef close, llvm::function_ref<bool()> parseItem) {
    for (skipLines(); !accept(close); skipLines()) {
      if (!parseItem()) return false;
      skipLines();
      if (!at(close) && !accept(",")) return expected("`,` or `" + close.str() + "`");
    }
    return true;
  }

  /// One or more items, with commas between them.
  bool parseSeveral(llvm::function_ref<bool()> parseItem) {
    do {
      if (!parseItem()) return false;
    } while (accept(","));
    return true;
  }

  template <class T> bool parseInteger(T &value) {
    const StringRef word = takeWord();
    return !word.getAsInteger(10, value) || fail(word, "expected an integer");
  }

  bool parseIntegers(StringRef close, Ints &values) {
    return parseList(close, [&] { return parseInteger(values.emplace_back()); });
  }

  /// A word, or text in quotes.
  bool parseText(std::string &text) {
    if (!accept("\"")) {
      text = takeWord();
      return !text.empty() || expected("a word, or text in quotes");
    }
    while (!rest_.consume_front("\"")) {
      const bool escaped = rest_.consume_front("\\");
      if (rest_.empty() || rest_.front() == '\n')
        return fail(rest_.take_front(0), "the text in quotes does not end");
      uint8_t code = 0;
      const bool isHex =
          escaped && rest_.size() >= 2 && llvm::tryGetHexFromNibbles(rest_[0], rest_[1], code);
      text += isHex ? static_cast<char>(code) : rest_.front();
      rest_ = rest_.drop_front(isHex ? 2 : 1);
    }
    return true;
  }

  bool readLiteral(StringRef word, ElementType type, Bits &bits) {
    const std::optional<Bits> parsed = parseLiteral(word, type);
    bits = parsed.value_or(0);
    return parsed || fail(word, fmt::format("expected a value of type {}", name(type)));
  }

  // ---- Types. ----

  bool parseElementAndShape(Type &type) {
    const StringRef word = takeWord();
    const std::optional<ElementType> element = parseElementType(word);
    if (!element) return fail(word, "expected a type");
    type.element = *element;
    return !accept("[") || parseList("]", [&] {
      int64_t &extent = type.shape.emplace_back(Type::kDynamic);
      return (type.isTensor() && accept("?")) || parseInteger(extent);
    });
  }

  StringRef takeLayoutText() {
    const StringRef text = rest_.take_until([](char c) { return c == '>' || c == '\n'; });
    rest_ = rest_.drop_front(text.size());
    return text.trim();
  }

  bool parseType(Type &type) {
    using enum Type::Kind;
    for (const Type::Kind kind : {Channel, TensorMap, EmptySlot, FullSlot})
      if (acceptWord(Type{kind}.str())) {
        type.kind = kind;
        return true;
      }
    if (acceptWord("tensor")) {
      type.kind = Type::Kind::Tensor;
      return expect("<") && parseElementAndShape(type) && expect(">");
    }
    if (acceptWord("tmem")) {
      type.kind = Type::Kind::Tmem;
      return expect("<") && parseElementAndShape(type) && expect(">");
    }
    if (acceptWord("shared")) {
      type.kind = Type::Kind::Shared;
      if (!expect("<") || !parseElementAndShape(type) || !expect(",")) return false;
      StringRef text = takeLayoutText();
      const int bits =
          text.consume_back("unpacked") ? heldBits(type.element) : bitWidth(type.element);
      const std::optional<SharedLayout> layout = SharedLayout::parse(text, bits);
      if (!layout) return fail(text, "this is not a valid layout for shared memory");
      type.sharedLayout = std::make_shared<SharedLayout>(*layout);
      return expect(">");
    }
    if (!parseElementAndShape(type)) return false;
    if (type.shape.empty()) return true;
    type.kind = Type::Kind::Tile;
    if (!accept("<")) return true;
    const StringRef text = takeLayoutText();
    const std::optional<Layout> layout = Layout::parse(text, type.rank());
    if (!layout) return fail(text, "this is not a valid layout for the tile");
    type = type.withLayout(*layout);
    return expect(">");
  }

  // ---- Values. ----

  bool parseValueName(StringRef &name) {
    if (!expect("%")) return false;
    name = takeWord();
    return !name.empty() || expected("a value's name");
  }

  bool define(StringRef name, Value *value) {
    if (!visible_.try_emplace(name, value).second)
      return fail(name, "`%" + name.str() + "` is already defined");
    defined_.push_back(name);
    if (llvm::isDigit(name.front()) || isMadeUp(name, *value)) return true;
    const auto [stem, suffix] = name.rsplit('.'); // The printer numbers values of the same name.
    value->name = !suffix.empty() && llvm::all_of(suffix, llvm::isDigit) ? stem : name;
    return true;
  }

  bool parseOperand(Op &op) {
    StringRef name;
    if (!parseValueName(name)) return false;
    Value *value = visible_.lookup(name);
    if (!value) return fail(name, "`%" + name.str() + "` is not defined here");
    op.addOperand(value);
    return true;
  }

  // ---- Ops and blocks. ----

  bool parseRoles(int64_t &bits) {
    do {
      const StringRef word = takeWord();
      const std::optional<Role> role = parseRole(word);
      if (!role) return fail(word, "expected a role");
      bits |= RoleSet(*role).bits;
    } while (accept("|"));
    return true;
  }

  bool parseAttribute(Op &op) {
    const StringRef key = takeWord();
    const std::optional<Attr> attr = parseAttr(key);
    if (!attr) return fail(key, "expected the name of an attribute");
    if (op.has(*attr)) return fail(key, "`" + key.str() + "` is given twice");
    AttrValue value = int64_t{1};
    bool parsed = false;
    switch (info(*attr).kind) {
    case AttrInfo::Kind::Roles: parsed = expect("=") && parseRoles(value.emplace<int64_t>()); break;
    case AttrInfo::Kind::Flag:
    case AttrInfo::Kind::Int:
      parsed = !accept("=") || parseInteger(value.emplace<int64_t>());
      break;
    case AttrInfo::Kind::Ints:
      parsed = expect("=") && expect("[") && parseIntegers("]", value.emplace<Ints>());
      break;
    case AttrInfo::Kind::Text: parsed = expect("=") && parseText(value.emplace<std::string>());
    }
    op.set(*attr, std::move(value));
    return parsed;
  }

  bool parseHint(Op &op) {
    const StringRef key = takeWord();
    const std::optional<HintKind> kind = parseHintKind(key);
    if (!kind) return fail(key, "expected the name of a hint");
    Ints &values = op.hints.emplace_back(Hint{*kind, {}, locationOf(file_, key)}).values;
    return expect("=") &&
           (accept("(") ? parseIntegers(")", values) : parseInteger(values.emplace_back()));
  }

  /// A brace that ends its line opens a block; any other opens attributes.
  bool acceptAttributeBrace() {
    const StringRef before = rest_;
    if (accept("{") && !atLineEnd()) return true;
    rest_ = before;
    return false;
  }

  bool parseResultTypes(Op &op) {
    return parseSeveral([&] { return parseType(op.addResult({})->type); });
  }

  bool parseOp(Block &block, int depth) {
    llvm::SmallVector<StringRef, 2> names;
    if (at("%") &&
        !(parseSeveral([&] { return parseValueName(names.emplace_back()); }) && expect("=")))
      return false;
    const StringRef word = takeWord();
    const std::optional<OpKind> kind = parseOpKind(word);
    if (!kind)
      return fail(word, word.empty() ? "expected an op" : "unknown op `" + word.str() + "`");
    Op &op = *new Op(*kind, locationOf(file_, word));
    block.insert(&op, nullptr);

    const StringRef literal = op.is(OpKind::Const) ? takeWord() : StringRef();
    if (at("%") && !parseSeveral([&] { return parseOperand(op); })) return false;
    if (acceptAttributeBrace() && !parseList("}", [&] { return parseAttribute(op); })) return false;
    if (acceptWord("with") && !parseSeveral([&] { return parseHint(op); })) return false;
    if (accept(":") && !parseResultTypes(op)) return false;
    if (names.size() != op.results().size())
      return fail(word, fmt::format("each result needs a name and a type; these are {} and {}",
                                    names.size(), op.results().size()));
    if (!literal.empty() && names.size() == 1) {
      Bits bits = 0;
      if (!readLiteral(literal, op.result()->type.element, bits)) return false;
      op.set(Attr::Bits, static_cast<int64_t>(bits));
    }
    for (bool more = at("(") || at("{"); more; more = acceptWord("else") || acceptWord("do"))
      if (!parseBlock(op.addBlock(), depth + 1)) return false;

    for (auto [name, value] : llvm::zip(names, op.results()))
      if (!define(name, value)) return false;
    return atLineEnd() || expected("the end of the line");
  }

  bool parseArgument(Block &block) {
    StringRef name;
    Value *value = block.addArgument({});
    return parseValueName(name) && expect(":") && parseType(value->type) && define(name, value);
  }

  bool parseBlock(Block &block, int depth) {
    if (depth > kMaxDepth)
      return fail(peekWord(), fmt::format("blocks nest more than {} deep", kMaxDepth));
    const size_t outer = defined_.size();
    if (accept("(") && !parseList(")", [&] { return parseArgument(block); })) return false;
    if (!expect("{")) return false;
    for (skipLines(); !accept("}"); skipLines())
      if (rest_.empty() ? !expect("}") : !parseOp(block, depth)) return false;
    while (defined_.size() > outer) visible_.erase(defined_.pop_back_val());
    return true;
  }

  // ---- Kernels. ----

  bool parseParameter(Parameter &parameter) {
    const StringRef before = rest_;
    const StringRef first = takeWord();
    if ((first == "inout" || first == "result") && !at(":"))
      parameter.direction =
          first == "inout" ? Parameter::Direction::InOut : Parameter::Direction::Result;
    else
      rest_ = before;
    parameter.location = locationOf(file_, peekWord());
    if (!parseText(parameter.name) || !expect(":") || !parseType(parameter.type)) return false;
    parameter.blocked = acceptWord("blocked");
    parameter.across = acceptWord("across");
    if (acceptWord("unit_axis") && !parseInteger(parameter.facts.unitAxis)) return false;
    parameter.facts.aligned = acceptWord("aligned");
    parameter.facts.pitched = acceptWord("pitched");
    parameter.repacked = acceptWord("repacked");
    return !accept("=") ||
           readLiteral(takeWord(), parameter.type.element, parameter.initial.emplace());
  }

  bool parseScheduleField(Schedule &schedule, ScheduleField field) {
    const StringRef name = takeWord();
    field.name = name;
    if (!accept("=")) {
      field.values = {1};
    } else if (accept("[")) {
      if (!parseIntegers("]", field.values)) return false;
    } else if (const StringRef word = takeWord();
               word.getAsInteger(10, field.values.emplace_back())) {
      field.word = word;
    }
    return setField(schedule, field) ||
           fail(name, "this is no field of the schedule, or its value is out of range");
  }

  bool parseScheduleRecord(Schedule &schedule) {
    const StringRef word = takeWord();
    ScheduleField field{word};
    if (word != "grid" && !parseInteger(field.site)) return false;
    if (word != "grid" && !addRecord(schedule, word, field.site))
      return fail(word, "expected `grid`, `mma`, `access`, `loop` or `ring`");
    return expect("{") && parseList("}", [&] { return parseScheduleField(schedule, field); });
  }

  bool parseLowering(Kernel::Lowering &lowering) {
    if (!acceptWord("at")) return true;
    const StringRef word = takeWord();
    lowering.level = parseLevel(word).value_or(Level::Tile);
    if (lowering.level == Level::Tile) return fail(word, "expected a level of lowered IR");
    if (!expect("for") || !parseText(lowering.target) || !expect("after") ||
        !parseText(lowering.lastPass))
      return false;
    while (acceptWord("schedule")) {
      Schedule &schedule = lowering.schedules.emplace_back();
      if (!expect("[") || !parseList("]", [&] { return parseScheduleRecord(schedule); }))
        return false;
    }
    return true;
  }

  bool parseKernel(Kernel &kernel) {
    if (!acceptWord("kernel")) return expected("`kernel`");
    kernel.location = locationOf(file_, peekWord());
    const auto parseConstant = [&] {
      auto &[name, value] = kernel.constants.emplace_back();
      return parseText(name) && expect("=") && parseText(value);
    };
    const auto parseDefinition = [&] { return parseText(kernel.definitions.emplace_back()); };
    return parseText(kernel.name) && (!accept("<") || parseList(">", parseConstant)) &&
           expect("(") &&
           parseList(")", [&] { return parseParameter(kernel.parameters.emplace_back()); }) &&
           (!acceptWord("ranks") || parseInteger(kernel.ranks)) &&
           (!acceptWord("using") || (expect("[") && parseList("]", parseDefinition))) &&
           parseLowering(kernel.lowering) && parseBlock(kernel.body, 0);
  }

  const SourceFile &file_;
  Diagnostics &diagnostics_;
  StringRef rest_;
  llvm::StringMap<Value *> visible_;
  llvm::SmallVector<StringRef> defined_; ///< The keys of `visible_`, oldest first.
};

} // namespace

std::vector<std::unique_ptr<Kernel>> parse(const SourceFile &file, Diagnostics &diagnostics) {
  return Parser(file, diagnostics).parseFile();
}

} // namespace tkc::ir
