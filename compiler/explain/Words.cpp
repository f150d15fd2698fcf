#include "explain/Words.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::explain {
namespace {

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

/// Adds rows under one label.
struct Section {
  Rows &rows;
  std::string label;

  void add(std::string text) { rows.emplace_back(std::exchange(label, ""), std::move(text)); }
};

void addCosts(Rows &rows, const Grid &grid) {
  constexpr size_t kMostParts = 4;
  if (grid.costs.empty()) return;
  const Cost &most = grid.costs.front();
  rows.emplace_back("bound by",
                    fmt::format("{}, in {}", most.units.front().name, spellPart(most, grid)));
  if (!grid.advice.empty()) rows.emplace_back("", grid.advice);
  Section time{rows, "cycles"};
  for (const Cost &cost : llvm::ArrayRef(grid.costs).take_front(kMostParts)) {
    time.add(fmt::format("{:.0f}% in {}: {:.0f}{}", 100 * cost.share, spellPart(cost, grid),
                         cost.cycles,
                         !cost.loop.known() ? ""
                                            : fmt::format(" an iteration, {}{:.0f} iteration{}",
                                                          cost.guessed ? "assuming " : "",
                                                          cost.runs, cost.runs == 1 ? "" : "s")));
    std::vector<std::string> units;
    for (const Cost::Unit &unit : cost.units)
      units.push_back(fmt::format("{} {:.0f}", unit.name, unit.cycles));
    if (&cost == &most) time.add(fmt::format("  {}", fmt::join(units, ", ")));
  }
}

void addResources(Rows &rows, const Grid &grid) {
  Section roles{rows, "roles"};
  for (const Role &role : grid.roles)
    roles.add(fmt::format(
        "{}: {}, up to {} registers a thread{}", role.name,
        role.warps == 1
            ? fmt::format("warp {}", role.firstWarp)
            : fmt::format("warps {}-{}", role.firstWarp, role.firstWarp + role.warps - 1),
        role.registers,
        role.name == "math" ? fmt::format("; tiles take {}", grid.tileRegisters) : ""));
  Section channels{rows, "channels"};
  for (const Channel &channel : grid.channels)
    channels.add(fmt::format(
        "{}: {}{}, {} to {}{}", channel.name, counted(channel.stages, "stage"),
        channel.stageBytes > 0 ? " of " + spellAmount(channel.stageBytes, "bytes") : "",
        channel.from, channel.to,
        channel.multicast > 1 ? fmt::format(", shared by {} CTAs", channel.multicast) : ""));
  for (const Memory &memory : grid.memories) {
    Section buffers{rows, memory.name};
    buffers.add(memory.used == 0 ? "none"
                                 : fmt::format("{} of {}", spellAmount(memory.used, memory.unit),
                                               spellAmount(memory.limit, memory.unit)));
    for (const Buffer &buffer : memory.buffers)
      if (buffer.size * buffer.stages * 100 >= memory.limit)
        buffers.add(fmt::format(
            "  {}: {}, {}{}", buffer.name, spellAmount(buffer.size * buffer.stages, memory.unit),
            buffer.stages > 1 ? fmt::format("{} x ", buffer.stages) : "", buffer.holds));
  }
  rows.emplace_back(
      "occupancy",
      fmt::format("{} of {} threads on an SM, limited by {}{}", counted(grid.occupancy.ctas, "CTA"),
                  grid.threads, grid.occupancy.limit,
                  grid.assembledRegisters ? fmt::format("; ptxas gave each thread {} registers",
                                                        *grid.assembledRegisters)
                                          : ""));
  if (grid.items && grid.ctas)
    rows.emplace_back("launch", fmt::format("{} on {}", counted(*grid.items, "item"),
                                            counted(*grid.ctas, "CTA")));
}

} // namespace

size_t commonIndent(const Grid &grid, const SourceFile *file) {
  size_t indent = std::string_view::npos;
  for (const Line &line : grid.lines)
    if (line.file == file)
      indent = std::min(
          indent, llvm::StringRef(file->lineText(line.number)).take_while(llvm::isSpace).size());
  return indent;
}

std::string spellPlace(const Location &place) {
  return fmt::format("{}:{}", llvm::sys::path::filename(place.file->path()).str(), place.line());
}

std::string spellAmount(int64_t amount, const std::string &unit) {
  constexpr double kKib = 1024;
  if (unit != "bytes" || amount < 1024) return fmt::format("{} {}", amount, unit);
  return fmt::format("{:.{}f} KiB", static_cast<double>(amount) / kKib, amount % 1024 == 0 ? 0 : 1);
}

std::string spellPart(const Cost &cost, const Grid &grid) {
  if (!cost.loop.known()) return grid.costs.size() > 1 ? "the item outside its loops" : "the item";
  if (cost.loop.file != grid.location.file) return "the loop at " + spellPlace(cost.loop);
  return fmt::format("the loop at line {}", cost.loop.line());
}

std::string spellHints(const Line &line) {
  std::string text;
  for (const Hint &hint : line.hints)
    text += fmt::format("{}{} = {}", text.empty() ? "with " : ", ", hint.name, hint.value);
  return text;
}

Rows spellReasons(const Line &line) {
  llvm::MapVector<llvm::StringRef, std::vector<std::string>> names;
  for (const Hint &hint : line.hints)
    if (!hint.reason.empty()) names[hint.reason].push_back(hint.name);
  Rows rows;
  for (const auto &[reason, hints] : names)
    rows.emplace_back(rows.empty() ? "why" : "",
                      fmt::format("{}: {}", fmt::join(hints, ", "), reason.str()));
  return rows;
}

std::string spellType(const Tile &tile) {
  return ir::Type::tile(tile.type.element, tile.type.shape).str();
}

std::string spellLayout(const Tile &tile) {
  if (tile.type.layout) return tile.type.layout->str();
  const SharedLayout *memory = tile.type.sharedLayout.get();
  if (!memory) return "";
  return fmt::format("axis {} contiguous, {}", memory->inner,
                     memory->swizzled() ? fmt::format("{}-byte swizzle", memory->panelBytes)
                                        : "dense");
}

Rows summarise(const Kernel &kernel) {
  Rows rows = {{"for", fmt::format("{}, on {}", kernel.target->name, kernel.assumes)}};
  std::vector<std::string> values;
  for (const auto &[name, value] : kernel.constants) values.push_back(name + "=" + value);
  for (const auto &[name, value] : kernel.extents)
    values.push_back(fmt::format("{}={}", name, value));
  if (!values.empty()) rows.emplace_back("with", llvm::join(values, " "));
  if (kernel.lacksExtents)
    rows.emplace_back("extents",
                      "not given, so items and iterations are neither counted nor checked");
  Section choices{rows, "choices"};
  for (const Kernel::Choice &choice : kernel.choices)
    if (kernel.choices.size() > 1)
      choices.add(fmt::format(
          "{}: {}{}{}", choice.number, choice.constants,
          choice.microseconds ? fmt::format(", about {:.1f} us", *choice.microseconds) : "",
          choice.number == kernel.choice ? " (shown)" : ""));
  return rows;
}

Rows summarise(const Grid &grid) {
  Rows rows;
  if (!grid.written.empty())
    rows.emplace_back("writes", fmt::format("{}", fmt::join(grid.written, ", ")));
  addCosts(rows, grid);
  addResources(rows, grid);
  if (grid.microseconds)
    rows.emplace_back("time", fmt::format("about {:.1f} us", *grid.microseconds));
  return rows;
}

Rows summarise(const Line &line) {
  Rows rows;
  for (const Action &action : line.actions)
    rows.emplace_back(
        action.kind,
        fmt::format("{}{}{}{}", action.count > 0 ? fmt::format("{} x ", action.count) : "",
                    action.instruction, action.instruction.empty() ? "" : ": ", action.text));
  for (const Tile &tile : line.tiles) {
    const std::string home = tile.registers > 0 ? counted(tile.registers, "register") : tile.home,
                      layout = spellLayout(tile);
    rows.emplace_back("tile", fmt::format("{}: {} {}{}", tile.name, spellType(tile),
                                          home.empty() ? "computed where it is used" : "in " + home,
                                          layout.empty() ? "" : ", " + layout));
  }
  return rows;
}

} // namespace tkc::explain
