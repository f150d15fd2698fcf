#include "support/Diagnostics.h"

#include "support/Printable.h"

#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/Unicode.h"

#include <fmt/format.h>

#include <algorithm>

namespace tkc {
namespace {

constexpr size_t kTabWidth = 4;
/// A longer line is cut down to the part round the caret.
constexpr size_t kBytesBeforeCaret = 120, kBytesFromCaret = 120;
/// Of a longer chain of calls, only the two ends are shown.
constexpr size_t kCallsAtEachEnd = 5;

constexpr std::string_view kBold = "1", kRed = "1;31", kGreen = "1;32", kBlue = "1;34",
                           kMagenta = "1;35", kCyan = "1;36";

/// Source text made safe for a terminal, with its width in cells.
struct Shown {
  std::string text;
  size_t width = 0;

  void append(std::string_view source) {
    while (!source.empty()) {
      const auto *bytes = reinterpret_cast<const llvm::UTF8 *>(source.data());
      const size_t size = std::max(1U, llvm::getUTF8SequenceSize(bytes, bytes + source.size()));
      appendCharacter(source.substr(0, size));
      source.remove_prefix(size);
    }
  }

  void appendCharacter(std::string_view character) {
    const int cells = llvm::sys::unicode::columnWidthUTF8(character);
    if (character == "\t") {
      const size_t spaces = kTabWidth - (width % kTabWidth);
      text.append(spaces, ' ');
      width += spaces;
    } else {
      text += cells < 0 ? "\xEF\xBF\xBD" : character; // U+FFFD, the replacement character.
      width += cells < 0 ? 1 : cells;
    }
  }
};

size_t startOfCodePoint(std::string_view text, size_t offset) {
  while (offset > 0 && offset < text.size() &&
         (static_cast<unsigned char>(text[offset]) & 0xC0) == 0x80)
    --offset;
  return offset;
}

class Renderer {
public:
  explicit Renderer(bool colour) : colour_(colour) {}

  void message(Location where, std::string_view label, std::string_view style,
               std::string_view text) {
    if (where.known())
      paint(kBold, fmt::format("{}:{}:{}: ", where.file->path(), where.line(),
                               where.file->columnOf(where.offset)));
    paint(style, fmt::format("{}: ", label));
    out += text;
    out += '\n';
    if (where.known()) excerpt(where);
  }

  void calls(const Location &inner) {
    std::vector<const Location *> chain;
    for (const Location *call = inner.caller; call; call = call->caller) chain.push_back(call);
    const size_t hidden = chain.size() - std::min(chain.size(), 2 * kCallsAtEachEnd);
    for (size_t i = 0; i < chain.size(); ++i) {
      if (i == kCallsAtEachEnd && hidden > 1) {
        message({}, "note", kCyan, fmt::format("by way of {} more calls", hidden));
        i += hidden;
      }
      message(*chain[i], "note", kCyan, "called from here");
    }
  }

  std::string out;

private:
  void paint(std::string_view style, std::string_view text) {
    out += colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", style, text) : std::string(text);
  }

  void excerpt(Location where) {
    const int line = where.line();
    const std::string_view text = where.file->lineText(line);
    const size_t caret = std::min<size_t>(where.offset - where.file->lineStart(line), text.size());
    const size_t first = startOfCodePoint(text, caret - std::min(caret, kBytesBeforeCaret));
    const size_t last = startOfCodePoint(text, std::min(text.size(), caret + kBytesFromCaret));
    const size_t end = std::clamp<size_t>(caret + where.length, caret, std::max(caret, last));

    Shown shown;
    if (first > 0) shown.append("...");
    shown.append(text.substr(first, caret - first));
    const size_t indent = shown.width;
    shown.append(text.substr(caret, end - caret));
    const size_t marked = std::max<size_t>(shown.width - indent, 1);
    if (last > end) shown.append(text.substr(end, last - end));
    if (last < text.size()) shown.append("...");

    const std::string number = fmt::format("{:5}", line);
    out += fmt::format("{} | {}\n{:{}} | {:{}}", number, shown.text, "", number.size(), "", indent);
    paint(kGreen, "^" + std::string(marked - 1, '~'));
    out += '\n';
  }

  bool colour_;
};

std::pair<std::string_view, std::string_view> labelAndStyle(Severity severity) {
  switch (severity) {
  case Severity::Error: return {"error", kRed};
  case Severity::Warning: return {"warning", kMagenta};
  case Severity::Note: return {"note", kCyan};
  case Severity::Remark: break;
  }
  return {"remark", kBlue};
}

} // namespace

std::string printable(std::string_view text) {
  Shown shown;
  shown.append(text);
  return shown.text;
}

std::string render(const Diagnostic &diagnostic, bool colour) {
  Renderer renderer(colour);
  const auto [label, style] = labelAndStyle(diagnostic.severity);
  renderer.message(diagnostic.location, label, style,
                   diagnostic.id.empty() ? diagnostic.text
                                         : fmt::format("{} [{}]", diagnostic.text, diagnostic.id));
  renderer.calls(diagnostic.location);
  for (const Diagnostic::Note &note : diagnostic.notes)
    renderer.message(note.location, "note", kCyan, note.text);
  if (!diagnostic.fix.empty()) renderer.message({}, "help", kGreen, diagnostic.fix);
  return std::move(renderer.out);
}

} // namespace tkc
