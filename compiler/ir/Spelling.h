// The spellings that the IR's printer, parser and verifier share.
#pragma once

#include "ir/IR.h"

namespace tkc::ir {

struct AttrInfo {
  enum class Kind : uint8_t { Int, Ints, Text, Flag, Roles };
  std::string_view spelling;
  Kind kind;
  Level level; ///< The first that may have it.

  /// Which of `AttrValue`'s alternatives holds it.
  size_t alternative() const { return kind <= Kind::Text ? static_cast<size_t>(kind) : 0; }
};
const AttrInfo &info(Attr attr);
std::optional<Attr> parseAttr(std::string_view spelling);
std::optional<HintKind> parseHintKind(std::string_view spelling);

std::string_view spelling(Level level);
std::optional<Level> parseLevel(std::string_view spelling);

/// By value; or as bits in hexadecimal, where no value would read back as them.
std::string printLiteral(Bits bits, ElementType type);
std::optional<Bits> parseLiteral(std::string_view text, ElementType type);

/// The plain text before, between and after the `{}`s of a `print`, which doubles other braces.
std::vector<std::string> printedWords(const Op &print);

/// What may follow `%`, or make up a word or a literal.
bool isWordCharacter(char c);

/// What the text calls a value with no name of its own: `c128` for that constant, else nothing.
std::string madeUpName(const Value &value);
/// Whether `name` is the made-up name of `value`, perhaps with a suffix.
bool isMadeUp(std::string_view name, const Value &value);

} // namespace tkc::ir
