#include "syntax/Encoding.h"

#include "syntax/Limits.h"

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/ConvertUTF.h"

#include <fmt/format.h>

namespace tkc::syntax {
namespace {

/// With or without a byte order mark: in ASCII text, every other byte is zero.
bool looksLikeUtf16(llvm::StringRef text) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) return true;
  if (text.size() < 4) return false;
  const auto zero = [&](size_t i) { return text[i] == '\0'; };
  return zero(0) == zero(2) && zero(1) == zero(3) && zero(0) != zero(1);
}

struct LookAlike {
  std::u32string_view characters;
  std::string_view what, help;
};

constexpr LookAlike kLookAlikes[] = {
    {U"\u201C\u201D\u201E\u2018\u2019", "a curly quote", "write a straight quote, `\"`"},
    {U"\u00A0\u202F\u2007", "a no-break space", "write an ordinary space"},
    {U"\u2002\u2003\u2009\u3000", "a typographic space", "write an ordinary space"},
    {U"\u200B\u200C\u200D\u2060\uFEFF", "an invisible character", "delete it"},
    {U"\u2010\u2011\u2013\u2014\u2212", "a typographic dash", "write a plain `-`"},
    {U"\u00D7\u00B7\u2217", "a multiplication sign", "write `*`, or `@` for a matrix product"},
    {U"\u2264", "a less-or-equal sign", "write `<=`"},
    {U"\u2265", "a greater-or-equal sign", "write `>=`"},
    {U"\u2260", "a not-equal sign", "write `!=`"},
    {U"\u2192", "an arrow", "write `->`"},
    {U"\uFF08\uFF09\uFF0C\uFF1A\uFF1B", "full-width punctuation", "write its ASCII form"},
};

} // namespace

bool checkEncoding(const SourceFile &source, Diagnostics &diagnostics) {
  const llvm::StringRef text = source.text();
  if (text.size() > kMaxSourceBytes) {
    diagnostics
        .error({}, "file-too-large",
               fmt::format("{} is larger than the limit of {} MiB for a source file", source.path(),
                           kMaxSourceBytes >> 20))
        .help("split it, and `import` the parts");
    return false;
  }
  if (looksLikeUtf16(text)) {
    diagnostics
        .error({&source, 0, 0}, "bad-encoding", "this file is UTF-16, and .tk files are UTF-8")
        .help("save it as UTF-8, or convert it with `iconv -f UTF-16 -t UTF-8`");
    return false;
  }
  if (const size_t zero = text.find('\0'); zero != llvm::StringRef::npos) {
    diagnostics.error({&source, static_cast<uint32_t>(zero), 1}, "bad-encoding",
                      "this file holds a NUL byte: it is binary data, not .tk source");
    return false;
  }
  const llvm::UTF8 *cursor = text.bytes_begin();
  if (llvm::isLegalUTF8String(&cursor, text.bytes_end())) return true;
  diagnostics
      .error(
          {&source, static_cast<uint32_t>(cursor - text.bytes_begin()), 1}, "bad-encoding",
          fmt::format("the byte 0x{:02X} is not UTF-8; the file may be in Latin-1 or Windows-1252",
                      *cursor))
      .help("save it as UTF-8");
  return false;
}

Diagnostic explainStrayCharacter(Location where) {
  const llvm::StringRef text = where.file->text().substr(where.offset, where.length);
  const llvm::UTF8 *cursor = text.bytes_begin();
  llvm::UTF32 code = 0;
  llvm::convertUTF8Sequence(&cursor, text.bytes_end(), &code, llvm::strictConversion);

  Diagnostic error{Severity::Error, where, "stray-character"};
  for (const auto &[characters, what, help] : kLookAlikes) {
    if (characters.find(code) == std::u32string_view::npos) continue;
    error.text =
        fmt::format("this is {} (U+{:04X}), as word processors and web pages write", what, code);
    return error.help(std::string(help));
  }
  if (code == '?') {
    error.id = "foreign-operator";
    error.text = "there is no `c ? a : b`";
    return error.help("write `a if c else b`, or `where(c, a, b)` for tiles");
  }
  if (code < ' ' || code == 0x7F) {
    error.text = fmt::format("stray control character U+{:04X}", code);
    return error.help("delete it");
  }
  error.text = fmt::format("stray character `{}`", text.str());
  if (code > 0x7F)
    error.help(
        "names are ASCII letters, digits and `_`; other text belongs in comments and strings");
  return error;
}

} // namespace tkc::syntax
