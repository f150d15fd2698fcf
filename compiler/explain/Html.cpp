// The report as one page. All text from the program goes through `escaped`, none reaches the script
// or the style sheet, and the page's policy forbids it to load anything.
#include "explain/Pictures.h"
#include "explain/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/SHA256.h"

#include <fmt/format.h>

namespace tkc::explain {
namespace {

constexpr llvm::StringLiteral kStyle = R"css(
:root { color-scheme: light dark; --ink: #1c2330; --dim: #5d6778; --paper: #fff; --shade: #f3f5f8; --rule: #d5dae2;
  --hint: #0a6b3d; --warn: #a04a00; --picked: #fff1b8; --tone: 82%; }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e2e6ee; --dim: #9aa4b5; --paper: #14181f; --shade: #1d232d; --rule: #343d4b;
    --hint: #6fd6a0; --warn: #f0a860; --picked: #4a4014; --tone: 30%; }
}
body { margin: 0 auto; padding: 1rem 1.5rem 4rem; max-width: 110rem; color: var(--ink); background: var(--paper);
  font: 15px/1.45 system-ui, sans-serif; }
h1 { margin: 1.5rem 0 .5rem; font-size: 1.6rem; }
h2 { margin: 2rem 0 .75rem; padding-top: .75rem; border-top: 2px solid var(--rule); font-size: 1.25rem; }
h3 { margin: 1.5rem 0 .4rem; font-size: 1rem; }
h3 small, figcaption, dt, .number, .quote { color: var(--dim); font-weight: normal; }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 0 1rem; margin: 0; }
dd { margin: 0; white-space: pre-wrap; overflow-wrap: anywhere; }
code, svg, .pane { font: 11.5px/1.5 ui-monospace, "DejaVu Sans Mono", monospace; }
code { font-size: .9em; }
.beside { display: flex; flex-wrap: wrap; gap: 1rem 3rem; align-items: start; }
figure { margin: 0; max-width: 100%; }
figcaption { font-size: .85rem; }
figcaption b { color: var(--ink); }
svg { display: block; max-width: 100%; }
svg text { fill: var(--ink); pointer-events: none; font-size: 11px; }
rect { fill: hsl(var(--hue) 65% var(--tone)); stroke: var(--paper); }
.transfer { --hue: 210; } .product { --hue: 25; } .arithmetic { --hue: 140; }
rect.wait { fill: var(--shade); stroke: var(--rule); }
.tick { stroke: var(--dim); }
.key span { margin-right: .6rem; padding: 0 .4rem; background: hsl(var(--hue) 65% var(--tone)); color: var(--ink); }
.key .wait { background: var(--shade); }
.finding { margin: .4rem 0; padding: .3rem .7rem; border-left: 3px solid var(--warn); background: var(--shade); }
.panes { display: grid; grid-template-columns: 1fr 1fr; gap: .75rem; }
@media (max-width: 60rem) { .panes { grid-template-columns: minmax(0, 1fr); } }
.pane { position: relative; max-height: 88vh; overflow: auto; border: 1px solid var(--rule); }
.source > div { padding: .15rem .4rem; border-bottom: 1px solid var(--shade); }
.source dl, .source .hints, .source .missed { margin-left: 5rem; }
.source dl { grid-template-columns: 3.2rem 1fr; }
.source code { font: inherit; font-style: italic; }
.beside > dl { flex: 0 1 46rem; }
.source .text { white-space: pre-wrap; overflow-wrap: anywhere; font-weight: bold; }
.source .head { display: grid; grid-template-columns: 2.2rem 2.4rem 1fr; }
.source .file { background: var(--shade); }
.share { align-self: start; background: linear-gradient(to right, hsl(25 65% var(--tone)) var(--share), transparent 0); }
.number { padding-right: .6rem; text-align: right; }
.hints { color: var(--hint); } .missed { color: var(--warn); }
.cuda { background: var(--shade); }
.cuda div { min-width: max-content; padding: 0 .4rem; white-space: pre; }
[data-line] { cursor: pointer; }
.pane .picked { background: var(--picked); }
)css";

/// Picking a line in one pane marks what matches it in both, and scrolls the other pane there.
/// Picking it again goes on to its next stretch of CUDA.
constexpr llvm::StringLiteral kScript = R"js(
for (const panes of document.querySelectorAll(".panes")) {
  let visits = 0;
  const pick = (target) => {
    const row = target?.closest("[data-line]");
    if (!row) return;
    visits = row.classList.contains("picked") ? visits + 1 : 0;
    for (const other of panes.querySelectorAll("[data-line]"))
      other.classList.toggle("picked", other.dataset.line === row.dataset.line);
    const pane = [...panes.children].find((child) => !child.contains(row));
    const starts = pane.querySelectorAll(":not(.picked) + .picked, .picked:first-child");
    if (starts.length) pane.scrollTop = starts[visits % starts.length].offsetTop - pane.clientHeight / 4;
  };
  panes.addEventListener("click", (event) => pick(event.target));
  panes.addEventListener("keydown", (event) => event.key === "Enter" && pick(event.target));
  const share = (cell) => parseInt(cell.textContent) || 0;
  pick([...panes.querySelectorAll(".share")].sort((a, b) => share(b) - share(a))[0]);
}
)js";

/// Text in backquotes becomes code.
std::string prose(llvm::StringRef text) {
  std::string html;
  bool code = false;
  for (const llvm::StringRef part : llvm::split(text, '`'))
    html += std::exchange(code, !code) ? "<code>" + escaped(part) + "</code>" : escaped(part);
  return html;
}

class Page {
public:
  void add(const Kernel &kernel) {
    write("<h1>{} <small class=\"number\">{}</small></h1>", escaped(kernel.name),
          escaped(spellPlace(kernel.location)));
    table(summarise(kernel));
    findings(kernel.findings);
    for (const Grid &grid : kernel.grids) add(grid);
  }

  std::string html;

private:
  template <class... Args> void write(fmt::format_string<Args...> format, Args &&...args) {
    html += fmt::format(format, std::forward<Args>(args)...) + '\n';
  }

  void heading(std::string_view title, std::string_view aside) {
    write("<h3>{} <small>{}</small></h3>", escaped(title), escaped(aside));
  }

  void table(const Rows &rows) {
    if (rows.empty()) return;
    write("<dl>");
    for (const auto &[label, text] : rows)
      write("<dt>{}</dt><dd>{}</dd>", escaped(label), prose(text));
    write("</dl>");
  }

  void findings(llvm::ArrayRef<Diagnostic> all) {
    for (const Diagnostic &finding : all) {
      write(R"(<p class="finding"><b>{}</b> {} <code>[{}]</code>)",
            finding.location.known() ? escaped(spellPlace(finding.location)) : "",
            prose(finding.text), escaped(finding.id));
      for (const Diagnostic::Note &note : finding.notes) write("<br>Note: {}", prose(note.text));
      write("{}</p>", finding.fix.empty() ? "" : "<br>Fix: " + prose(finding.fix));
    }
  }

  void add(const Grid &grid) {
    write("<h2>The grid at {}</h2>\n<div class=\"beside\">", escaped(spellPlace(grid.location)));
    table(summarise(grid));
    if (!grid.costs.empty())
      write("<figure><figcaption>Cycles of each unit in {}</figcaption>{}</figure>",
            escaped(spellPart(grid.costs.front(), grid)), drawUnits(grid.costs.front()));
    write("</div>");
    heading("Missed fast paths", grid.findings.empty() ? "none" : "");
    findings(grid.findings);
    timeline(grid);
    for (const Memory &memory : grid.memories) {
      if (memory.used * 100 < memory.limit) continue; // Too little to see.
      heading("Map of " + memory.name, "");
      write("{}", drawMemory(memory));
    }
    heading("Source and CUDA", "click a line to find what it became, and again for the next place");
    write("<div class=\"panes\">");
    source(grid);
    cuda(grid);
    write("</div>");
    layouts(grid);
  }

  void timeline(const Grid &grid) {
    const std::string picture = drawTimeline(grid.timeline);
    if (picture.empty()) return;
    heading("Timeline",
            fmt::format("{}, on one CTA, at best, by the planner's costs; not a measurement",
                        grid.timeline.loop.known()
                            ? fmt::format("{} iterations of the loop at {}",
                                          grid.timeline.iterations, spellPlace(grid.timeline.loop))
                            : "one item"));
    write(
        R"(<figure>{}<figcaption class="key"><span class="transfer">transfer</span><span class="mma">product</span>)"
        R"(<span class="arithmetic">arithmetic</span><span class="wait">waiting for</span></figcaption></figure>)",
        picture);
  }

  void source(const Grid &grid) {
    write("<div class=\"pane source\">");
    const SourceFile *file = nullptr;
    for (auto [index, line] : llvm::enumerate(grid.lines)) {
      if (std::exchange(file, line.file) != line.file)
        write("<div class=\"file\">{}</div>", escaped(llvm::sys::path::filename(file->path())));
      write(
          R"(<div data-line="{}" tabindex="0"><div class="head"><span class="share" style="--share:{:.0f}%">{}</span>)"
          R"(<span class="number">{}</span><span class="text">{}</span></div>)",
          index, 100 * line.share,
          line.share >= 0.005 ? fmt::format("{:.0f}%", 100 * line.share) : "", line.number,
          escaped(file->lineText(line.number).substr(commonIndent(grid, file))));
      if (!line.hints.empty()) write("<div class=\"hints\">{}</div>", escaped(spellHints(line)));
      table(spellReasons(line));
      table(summarise(line));
      for (const Diagnostic &finding : grid.findings)
        if (finding.location.file == file && finding.location.line() == line.number)
          write("<div class=\"missed\">{}</div>", prose(finding.text));
      write("</div>");
    }
    write("</div>");
  }

  void cuda(const Grid &grid) {
    write("<div class=\"pane cuda\">");
    for (const codegen::ListedLine &listed : grid.cuda) {
      const auto line = llvm::find_if(grid.lines, [&](const Line &candidate) {
        return candidate.file == listed.location.file && candidate.number == listed.location.line();
      });
      write("<div{}{}>{}</div>",
            line == grid.lines.end() ? ""
                                     : fmt::format(" data-line=\"{}\"", line - grid.lines.begin()),
            listed.quotesSource ? " class=\"quote\"" : "", escaped(listed.text));
    }
    write("</div>");
  }

  /// Tiles of one shape and layout share a picture.
  void layouts(const Grid &grid) {
    struct Figure {
      const Tile *tile;
      std::vector<std::string> names;
    };
    std::vector<Figure> figures;
    for (const Line &line : grid.lines)
      for (const Tile &tile : line.tiles) {
        if (!tile.type.layout && !tile.type.sharedLayout) continue;
        auto figure = llvm::find_if(figures, [&](const Figure &other) {
          return other.tile->type.withElement(tile.type.element) == tile.type;
        });
        if (figure == figures.end()) figure = figures.insert(figure, {&tile});
        if (!llvm::is_contained(figure->names, tile.name)) figure->names.push_back(tile.name);
      }
    if (figures.empty()) return;
    heading("Layouts", "point at a cell for its place");
    write("<div class=\"beside\">");
    for (const auto &[tile, names] : figures) {
      const std::string type = spellType(*tile);
      write("<figure><figcaption><b>{}</b> {} in {}<br><code>{}</code></figcaption>{}</figure>",
            escaped(llvm::join(names, ", ")), escaped(type.substr(type.find('['))),
            escaped(tile->home), escaped(spellLayout(*tile)), drawLayout(*tile));
    }
    write("</div>");
  }
};

} // namespace

std::string printHtml(llvm::ArrayRef<Kernel> kernels) {
  Page page;
  std::vector<std::string> names;
  for (const Kernel &kernel : kernels) {
    page.add(kernel);
    names.push_back(kernel.name);
  }
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{}'">
<title>{} - tkc explain</title>
<style>{}</style>
</head>
<body>
{}<script>{}</script>
</body>
</html>
)",
                     llvm::encodeBase64(llvm::SHA256::hash(llvm::arrayRefFromStringRef(kScript))),
                     escaped(llvm::join(names, ", ")), kStyle.str(), page.html, kScript.str());
}

} // namespace tkc::explain
