#include "ir/Spelling.h"

#include "support/Elements.h"

#include "llvm/ADT/StringExtras.h"

namespace tkc::ir {
namespace {

constexpr AttrInfo kAttrs[] = {
#define TK_ATTR(Name, spelling, kind, level) {spelling, AttrInfo::Kind::kind, Level::level},
#include "ir/Attrs.def"
#undef TK_ATTR
};

constexpr std::string_view kLevelSpellings[] = {"tile", "canonical", "placed", "async", "roles"};

constexpr HintKind kHintKinds[] = {
#define TK_HINT(Name, ...) HintKind::Name,
#include "ir/Hints.def"
#undef TK_HINT
};

} // namespace

const AttrInfo &info(Attr attr) { return kAttrs[static_cast<size_t>(attr)]; }

std::optional<Attr> parseAttr(std::string_view spelling) {
  for (size_t i = 0; i < std::size(kAttrs); ++i)
    if (kAttrs[i].spelling == spelling) return static_cast<Attr>(i);
  return std::nullopt;
}

std::optional<HintKind> parseHintKind(std::string_view text) {
  for (HintKind kind : kHintKinds)
    if (spelling(kind) == text) return kind;
  return std::nullopt;
}

std::string_view spelling(Level level) { return kLevelSpellings[static_cast<size_t>(level)]; }

std::optional<Level> parseLevel(std::string_view text) {
  const auto *found = llvm::find(kLevelSpellings, text);
  if (found == std::end(kLevelSpellings)) return std::nullopt;
  return static_cast<Level>(found - kLevelSpellings);
}

std::string printLiteral(Bits bits, ElementType type) {
  std::string text = formatElement(bits, type);
  return parseLiteral(text, type) == bits ? text : "0x" + llvm::utohexstr(bits, true);
}

std::optional<Bits> parseLiteral(std::string_view text, ElementType type) {
  llvm::StringRef rest = text;
  Bits bits = 0;
  if (rest.consume_front("0x")) {
    if (rest.getAsInteger(16, bits)) return std::nullopt;
  } else if (type == ElementType::Bool) {
    if (text != "True" && text != "False") return std::nullopt;
    bits = text == "True";
  } else if (isFloat(type)) {
    double value = 0;
    if (rest.getAsDouble(value)) return std::nullopt;
    bits = fromDouble(value, type);
  } else if (isSigned(type)) {
    int64_t value = 0;
    if (rest.getAsInteger(10, value)) return std::nullopt;
    bits = static_cast<Bits>(value);
  } else if (rest.getAsInteger(10, bits)) {
    return std::nullopt;
  }
  return wrapTo(bits, type) == bits ? std::optional(bits) : std::nullopt;
}

std::vector<std::string> printedWords(const Op &print) {
  std::vector<std::string> words(1);
  for (llvm::StringRef rest = print.text(Attr::Text); !rest.empty();) {
    if (rest.consume_front("{}")) {
      words.emplace_back();
      continue;
    }
    words.back() += rest.front();
    rest = rest.drop_front(rest.starts_with("{{") || rest.starts_with("}}") ? 2 : 1);
  }
  return words;
}

bool isWordCharacter(char c) {
  return llvm::isAlnum(c) || !llvm::isASCII(c) || llvm::StringRef("_.+-").contains(c);
}

std::string madeUpName(const Value &value) {
  const Op *op = value.definedBy(OpKind::Const);
  if (!op) return "";
  const std::string text = formatElement(op->integer(Attr::Bits), value.type.element);
  return llvm::isAlpha(text.front()) ? text : "c" + text;
}

bool isMadeUp(std::string_view name, const Value &value) {
  const auto [base, suffix] = llvm::StringRef(name).split('_');
  return !base.empty() && base == madeUpName(value) && llvm::all_of(suffix, llvm::isDigit);
}

} // namespace tkc::ir
