// The report for a terminal.
#include "explain/Words.h"
#include "support/Printable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <fmt/format.h>

namespace tkc::explain {
namespace {

class TextPrinter {
public:
  explicit TextPrinter(bool colour) : colour_(colour) {}

  void print(const Kernel &kernel) {
    if (!text.empty()) text += '\n';
    line(paint(kBold, fmt::format("kernel {}, at {}", kernel.name, spellPlace(kernel.location))));
    table(summarise(kernel), "  ", kLabelWidth);
    for (const Diagnostic &finding : kernel.findings) text += '\n' + render(finding, colour_);
    for (const Grid &grid : kernel.grids) print(grid);
  }

  std::string text;

private:
  static constexpr const char *kBold = "1", *kDim = "2", *kGreen = "32";
  static constexpr size_t kLabelWidth = 15, kKindWidth = 9;

  std::string paint(const char *style, std::string_view content) const {
    const std::string safe = printable(content);
    return colour_ ? fmt::format("\x1b[{}m{}\x1b[0m", style, safe) : safe;
  }
  void line(llvm::StringRef content) { text += content.rtrim().str() + '\n'; }

  void table(const Rows &rows, const std::string &margin, size_t width) {
    for (const auto &[label, content] : rows)
      line(margin + paint(kDim, fmt::format("{:{}}", label, width)) + printable(content));
  }

  void print(const Grid &grid) {
    line("\n" + paint(kBold, "grid at " + spellPlace(grid.location)));
    table(summarise(grid), "  ", kLabelWidth);
    const SourceFile *file = nullptr;
    int previous = 0;
    for (const Line &entry : grid.lines) {
      const bool jumps = std::exchange(previous, entry.number) + 2 < entry.number;
      if (std::exchange(file, entry.file) != entry.file)
        line("\n" + paint(kDim, "  work line | " + llvm::sys::path::filename(file->path()).str()));
      else if (jumps)
        line("");
      print(entry, commonIndent(grid, file));
    }
    if (grid.findings.empty()) line("\nThis grid misses no fast path.");
    for (const Diagnostic &finding : grid.findings) text += '\n' + render(finding, colour_);
  }

  void print(const Line &entry, size_t indent) {
    const llvm::StringRef source = entry.file->lineText(entry.number).substr(indent);
    line(fmt::format("  {:>4} {:>4} | {}",
                     entry.share >= 0.005 ? fmt::format("{:.0f}%", 100 * entry.share) : "",
                     entry.number, paint(kBold, source)));
    const std::string margin =
        fmt::format("{:11} | {}  ", "", printable(source.take_while(llvm::isSpace)));
    if (!entry.hints.empty()) line(margin + paint(kGreen, spellHints(entry)));
    table(spellReasons(entry), margin, kKindWidth);
    table(summarise(entry), margin, kKindWidth);
  }

  bool colour_;
};

} // namespace

std::string printText(llvm::ArrayRef<Kernel> kernels, bool colour) {
  TextPrinter printer(colour);
  for (const Kernel &kernel : kernels) printer.print(kernel);
  return printer.text;
}

} // namespace tkc::explain
