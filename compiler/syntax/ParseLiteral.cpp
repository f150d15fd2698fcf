// Numbers and strings, as Python writes them.
#include "syntax/Parser.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Error.h"

#include <fmt/format.h>

namespace tkc::syntax {
namespace {

constexpr size_t kLongestNumber = 1024;

/// A number, split into what Python's grammar accepts and the rest.
struct Numeral {
  std::string digits; ///< Without the radix prefix and underscores.
  unsigned radix = 10;
  bool isFloat = false;
  llvm::StringRef suffix;

  explicit Numeral(llvm::StringRef text) : suffix(text) {
    for (const auto &[prefix, base] : {std::pair{"0x", 16}, {"0o", 8}, {"0b", 2}}) {
      if (!suffix.consume_front_insensitive(prefix)) continue;
      radix = base;
      suffix.consume_front("_");
      takeDigits();
      return;
    }
    takeDigits();
    if (takeMark(".")) takeDigits();
    const size_t signs = suffix.size() > 1 && (suffix[1] == '+' || suffix[1] == '-') ? 1 : 0;
    if (suffix.starts_with_insensitive("e") && isDigit(1 + signs)) {
      takeMark(suffix.take_front(1 + signs));
      takeDigits();
    }
  }

  bool isDigit(size_t at) const {
    return at < suffix.size() && llvm::hexDigitValue(suffix[at]) < radix;
  }

  void takeDigits() {
    while (isDigit(0)) {
      digits += suffix.front();
      suffix = suffix.drop_front();
      if (suffix.starts_with("_") && isDigit(1)) suffix = suffix.drop_front();
    }
  }

  bool takeMark(llvm::StringRef mark) {
    if (!suffix.consume_front(mark)) return false;
    digits += mark;
    isFloat = true;
    return true;
  }
};

/// What the escape at the start of `text` stands for. Takes it off `text`.
std::optional<std::string> takeEscape(llvm::StringRef &text) {
  constexpr std::string_view kLetters = "ntr\\\"'", kMeanings = "\n\t\r\\\"'";
  if (const size_t index = kLetters.find(text[1]); index != std::string_view::npos) {
    text = text.drop_front(2);
    return std::string(1, kMeanings[index]);
  }
  for (const auto &[prefix, length] : {std::pair{"\\x", 2U}, {"\\u", 4U}, {"\\U", 8U}}) {
    const llvm::StringRef digits = text.substr(2, length);
    llvm::UTF32 code = 0;
    std::string encoded;
    if (!text.starts_with(prefix) || digits.size() != length || digits.getAsInteger(16, code) ||
        code == 0 || !llvm::convertUTF32ToUTF8String(llvm::ArrayRef(code), encoded))
      continue;
    text = text.drop_front(2 + length);
    return encoded;
  }
  return std::nullopt;
}

} // namespace

Expr *Parser::parseNumber() {
  const Token token = peek();
  const llvm::StringRef written = text(token);
  const auto refuse = [&](std::string what, std::string help = {}) {
    if (!explainTrailingComment())
      error(token.range, "bad-number", std::move(what)).help(std::move(help));
    return nullptr;
  };
  if (written.size() > kLongestNumber)
    return refuse(fmt::format("this number has more than {} digits", kLongestNumber));
  const Numeral numeral(written);
  if (numeral.digits.empty() || !numeral.suffix.empty()) {
    const bool fromC = !numeral.digits.empty() &&
                       numeral.suffix.find_first_not_of("fFuUlL") == llvm::StringRef::npos;
    return refuse(fmt::format("`{}` is not a number", written.str()),
                  fromC ? fmt::format("write `{}`: a constant takes the type of the other operand",
                                      written.drop_back(numeral.suffix.size()).str())
                        : "");
  }
  if (numeral.isFloat) {
    llvm::APFloat value(llvm::APFloat::IEEEdouble());
    const bool failed = llvm::errorToBool(
        value.convertFromString(numeral.digits, llvm::APFloat::rmNearestTiesToEven).takeError());
    if (failed || value.isInfinity())
      return refuse(fmt::format("`{}` is too large for a float constant", written.str()),
                    "write `inf` for infinity");
    auto *literal = make<FloatExpr>(take().range);
    literal->value = value.convertToDouble();
    return literal;
  }
  uint64_t value = 0;
  if (llvm::StringRef(numeral.digits).getAsInteger(numeral.radix, value))
    return refuse(fmt::format("`{}` does not fit in 64 bits", written.str()));
  if (numeral.radix == 10 && value != 0 && written.front() == '0')
    return refuse("a decimal number has no leading zeros",
                  fmt::format("write `{}`, or start an octal number with `0o`", value));
  auto *literal = make<IntegerExpr>(take().range);
  literal->value = value;
  return literal;
}

StringExpr *Parser::parseString() {
  const Token token = take();
  llvm::StringRef rest = llvm::StringRef(text(token)).drop_front().drop_back();
  std::string value;
  while (!rest.empty()) {
    const std::optional<std::string> escape =
        rest.front() == '\\' ? takeEscape(rest) : std::nullopt;
    if (escape) {
      value += *escape;
    } else { // As in Python, an unknown escape keeps its backslash.
      value += rest.front();
      rest = rest.drop_front();
    }
  }
  auto *literal = make<StringExpr>(token.range);
  literal->value = llvm::StringRef(value).copy(file_.arena);
  return literal;
}

} // namespace tkc::syntax
