// The report for programs. docs/explain.md lists the keys; within a version they are only added to.
#include "explain/Words.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/JSON.h"

namespace tkc::explain {
namespace {

constexpr int kVersion = 1;

class JsonPrinter {
public:
  explicit JsonPrinter(llvm::raw_ostream &out) : json_(out, 2) {}

  void print(llvm::ArrayRef<Kernel> kernels) {
    json_.object([&] {
      put("version", kVersion);
      list("kernels", kernels);
    });
  }

private:
  void put(llvm::StringRef key, std::string_view text) {
    json_.attribute(key, llvm::json::isUTF8(text) ? std::string(text) : llvm::json::fixUTF8(text));
  }
  void put(llvm::StringRef key, int64_t number) { json_.attribute(key, number); }
  void flag(llvm::StringRef key, bool value) { json_.attribute(key, value); }
  template <class T> void maybe(llvm::StringRef key, const std::optional<T> &value) {
    json_.attribute(key, value ? llvm::json::Value(*value) : nullptr);
  }
  /// Estimates deserve no more digits.
  void real(llvm::StringRef key, double number) {
    json_.attributeBegin(key);
    json_.rawValue([&](llvm::raw_ostream &out) { out << llvm::format("%.3f", number); });
    json_.attributeEnd();
  }
  void place(const SourceFile *file, int line) {
    put("file", file->path());
    put("line", line);
  }
  template <class Range> void list(llvm::StringRef key, const Range &items) {
    json_.attributeArray(key, [&] {
      for (const auto &item : items) json_.object([&] { members(item); });
    });
  }

  void members(const Kernel &kernel) {
    put("name", kernel.name);
    place(kernel.location.file, kernel.location.line());
    put("arch", kernel.target->name);
    put("assumes", kernel.assumes);
    json_.attributeObject("constants", [&] {
      for (const auto &[name, value] : kernel.constants) put(name, value);
    });
    json_.attributeObject("extents", [&] {
      for (const auto &[name, value] : kernel.extents) put(name, value);
    });
    put("choice", kernel.choice);
    list("choices", kernel.choices);
    list("findings", kernel.findings);
    list("grids", kernel.grids);
  }

  void putTime(std::optional<double> microseconds) {
    if (microseconds)
      real("microseconds", *microseconds);
    else
      json_.attribute("microseconds", nullptr);
  }

  void members(const Kernel::Choice &choice) {
    put("choice", choice.number);
    put("constants", choice.constants);
    putTime(choice.microseconds);
  }

  void members(const Grid &grid) {
    place(grid.location.file, grid.location.line());
    put("symbol", grid.symbol);
    json_.attribute("written", llvm::json::Array(grid.written));
    put("threads", grid.threads);
    put("tile_registers", grid.tileRegisters);
    maybe("ptxas_registers", grid.assembledRegisters);
    maybe("items", grid.items);
    maybe("ctas", grid.ctas);
    putTime(grid.microseconds);
    maybe("bound",
          grid.costs.empty() ? std::nullopt : std::optional(grid.costs.front().units.front().name));
    json_.attributeObject("occupancy", [&] {
      put("ctas", grid.occupancy.ctas);
      put("warps", grid.occupancy.warps);
      put("limit", grid.occupancy.limit);
    });
    list("roles", grid.roles);
    list("channels", grid.channels);
    list("memories", grid.memories);
    list("costs", grid.costs);
    list("lines", grid.lines);
    list("findings", grid.findings);
  }

  void members(const Role &role) {
    put("name", role.name);
    put("first_warp", role.firstWarp);
    put("warps", role.warps);
    put("registers", role.registers);
  }

  void members(const Channel &channel) {
    put("name", channel.name);
    put("from", channel.from);
    put("to", channel.to);
    put("stages", channel.stages);
    put("stage_bytes", channel.stageBytes);
    put("multicast", channel.multicast);
  }

  void members(const Memory &memory) {
    put("name", memory.name);
    put("unit", memory.unit);
    put("used", memory.used);
    put("limit", memory.limit);
    list("buffers", memory.buffers);
  }

  void members(const Buffer &buffer) {
    put("name", buffer.name);
    put("holds", buffer.holds);
    put("offset", buffer.offset);
    put("size", buffer.size);
    put("stages", buffer.stages);
  }

  void members(const Cost &cost) {
    if (cost.loop.known()) place(cost.loop.file, cost.loop.line());
    real("cycles", cost.cycles);
    real("runs", cost.runs);
    flag("guessed", cost.guessed);
    real("share", cost.share);
    list("units", cost.units);
  }

  void members(const Cost::Unit &unit) {
    put("name", unit.name);
    real("cycles", unit.cycles);
  }

  void members(const Line &line) {
    place(line.file, line.number);
    put("text", line.file->lineText(line.number));
    real("share", line.share);
    list("hints", line.hints);
    list("actions", line.actions);
    list("tiles", line.tiles);
  }

  void members(const Hint &hint) {
    put("name", hint.name);
    put("value", hint.value);
    flag("given", hint.given);
    put("reason", hint.reason);
  }

  void members(const Action &action) {
    put("kind", action.kind);
    put("instruction", action.instruction);
    put("count", action.count);
    put("text", action.text);
  }

  void members(const Tile &tile) {
    put("name", tile.name);
    put("type", spellType(tile));
    put("home", tile.home);
    put("layout", spellLayout(tile));
    put("registers", tile.registers);
  }

  void members(const Diagnostic &finding) {
    if (finding.location.known()) place(finding.location.file, finding.location.line());
    put("id", finding.id);
    put("severity", finding.severity == Severity::Warning ? "warning" : "remark");
    put("text", finding.text);
    put("fix", finding.fix);
  }

  llvm::json::OStream json_;
};

} // namespace

std::string printJson(llvm::ArrayRef<Kernel> kernels) {
  std::string text;
  llvm::raw_string_ostream out(text);
  JsonPrinter(out).print(kernels);
  return text + '\n';
}

} // namespace tkc::explain
