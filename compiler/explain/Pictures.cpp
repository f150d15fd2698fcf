#include "explain/Pictures.h"

#include "explain/Words.h"
#include "support/Printable.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/raw_ostream.h"

#include <fmt/format.h>

#include <cmath>

namespace tkc::explain {
namespace {

constexpr double kPageWidth = 1000, kCharacterWidth = 6.8;

struct Box {
  double x, y, width, height;
};

class Svg {
public:
  /// `label` shows if it fits, and `tip` under the pointer. `hue` picks one of a round of colours.
  void box(Box at, std::string_view style, std::string_view label, std::string_view tip,
           int64_t hue = -1) {
    body_ += "<g>";
    if (!tip.empty()) body_ += "<title>" + escaped(tip) + "</title>";
    body_ +=
        fmt::format(R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}"{}/>)",
                    style, at.x, at.y, std::max(at.width, 1.0), at.height,
                    hue < 0 ? "" : fmt::format(R"( style="--hue:{}")", (200 + hue * 137) % 360));
    if (!label.empty() && static_cast<double>(label.size()) * kCharacterWidth + 2 <= at.width &&
        at.height >= 12)
      text(at.x + at.width / 2, at.y + at.height / 2, "middle", label);
    body_ += "</g>\n";
  }

  void text(double x, double y, std::string_view anchor, std::string_view content) {
    body_ += fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y + 4,
                         anchor, escaped(content));
  }

  /// A scale from 0 to `extent` along the top of `at`.
  void axis(Box at, double extent, double step, std::string_view unit) {
    for (int tick = 0; tick * step <= extent; ++tick) {
      const double x = at.x + tick * step / extent * at.width;
      body_ += fmt::format(R"(<path class="tick" d="M{:.1f} {:.1f}v5"/>)", x, at.y);
      text(x, at.y + 14, tick == 0 ? "start" : "middle",
           tick == 0 ? fmt::format("0 {}", unit) : fmt::format("{:.0f}", tick * step));
    }
  }

  std::string finish(std::string_view kind, std::string_view description, double width,
                     double height) const {
    return fmt::format(
        R"(<svg class="{0}" role="img" aria-label="{1}" viewBox="0 0 {2:.0f} {3:.0f}" width="{2:.0f}">{4}</svg>)",
        kind, escaped(description), width, height, body_);
  }

private:
  std::string body_;
};

double real(int64_t number) { return static_cast<double>(number); }

/// The last two dims of a tile, at index 0 of the others.
struct Face {
  explicit Face(const Shape &shape)
      : rank(static_cast<int>(shape.size())), rows(rank > 1 ? shape[rank - 2] : 1),
        columns(shape.back()) {}

  int rank;
  int64_t rows, columns;
};

struct Holder {
  int64_t warp = -1, lane = 0, reg = 0, copies = 0;
};

/// The first thread that holds each element of the face, in row-major order.
std::vector<Holder> holdersOf(const Layout &layout, const Face &face) {
  std::vector<Holder> holders(face.rows * face.columns);
  std::vector<Ints> registers;
  for (int64_t reg = 0; reg < layout.registers(); ++reg)
    registers.push_back(evaluate(layout.reg(), reg, face.rank));
  for (int64_t thread = 0; thread < layout.warps() * kLanes; ++thread) {
    const Ints first = layout.coordinate(0, thread % kLanes, thread / kLanes);
    for (auto [reg, step] : llvm::enumerate(registers)) {
      const auto at = [&, &step = step](int dim) { return dim < 0 ? 0 : first[dim] + step[dim]; };
      const int64_t row = at(face.rank - 2), column = at(face.rank - 1);
      if (row >= face.rows || column >= face.columns || at(face.rank - 3) != 0 ||
          at(face.rank - 4) != 0)
        continue;
      Holder &holder = holders[row * face.columns + column];
      if (holder.copies++ == 0)
        holder = {thread / kLanes, thread % kLanes, static_cast<int64_t>(reg), 1};
    }
  }
  return holders;
}

/// One box for each block of elements that a warp holds.
void drawWarps(Svg &svg, Box at, llvm::ArrayRef<Holder> holders, const Face &face) {
  const auto row = [&](int64_t index) { return holders.slice(index * face.columns, face.columns); };
  const auto sameWarp = [](const Holder &a, const Holder &b) { return a.warp == b.warp; };
  const double width = at.width / real(face.columns), height = at.height / real(face.rows);
  for (int64_t top = 0, bottom = 0; top < face.rows; top = bottom) {
    while (bottom < face.rows && std::ranges::equal(row(top), row(bottom), sameWarp)) ++bottom;
    for (int64_t left = 0, right = 0; left < face.columns; left = right) {
      const int64_t warp = row(top)[left].warp;
      while (right < face.columns && row(top)[right].warp == warp) ++right;
      svg.box({at.x + real(left) * width, at.y + real(top) * height, real(right - left) * width,
               real(bottom - top) * height},
              "cell", std::to_string(warp),
              fmt::format("warp {}: [{}:{}, {}:{}]", warp, top, bottom, left, right), warp);
    }
  }
}

std::string drawRegisters(const Tile &tile) {
  constexpr double kCell = 17, kSide = 200, kTop = 20;
  constexpr int64_t kCorner = 16;
  const Face face(tile.type.shape);
  const std::vector<Holder> holders = holdersOf(*tile.type.layout, face);
  Svg svg;
  const double scale = kSide / real(std::max(face.rows, face.columns));
  const Box whole{0, kTop, std::max(scale * real(face.columns), 2 * kCell),
                  std::max(scale * real(face.rows), kCell)};
  svg.text(0, 8, "start", "warps");
  drawWarps(svg, whole, holders, face);

  const int64_t rows = std::min(face.rows, kCorner), columns = std::min(face.columns, kCorner);
  const double left = std::max(whole.width, 3 * kCell) + kCell;
  svg.text(left, 8, "start", fmt::format("lanes, in [:{}, :{}]", rows, columns));
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t column = 0; column < columns; ++column) {
      const Holder &holder = holders[row * face.columns + column];
      svg.box({left + real(column) * kCell, kTop + real(row) * kCell, kCell, kCell}, "cell",
              std::to_string(holder.lane),
              fmt::format("[{}, {}]: warp {}, lane {}, register {}{}", row, column, holder.warp,
                          holder.lane, holder.reg,
                          holder.copies > 1 ? fmt::format("; {} copies", holder.copies) : ""),
              holder.lane);
    }
  return svg.finish("layout", "The threads that hold " + tile.name,
                    left + std::max(real(columns) * kCell, 140.0) + 1,
                    kTop + std::max(whole.height, real(rows) * kCell) + 1);
}

/// Each 16 bytes of the first rows, by the four banks that they lie in.
std::string drawBanks(const Tile &tile) {
  constexpr double kWidth = 26, kHeight = 17, kTop = 20;
  constexpr int64_t kChunkBytes = 16, kBankGroups = 8, kMostRows = 8, kMostChunks = 16;
  const SharedLayout &memory = *tile.type.sharedLayout;
  const int64_t rowBytes = memory.panelWidth() * memory.elementBits / 8;
  const int64_t rows = std::min(memory.rows(), kMostRows),
                chunks = std::min(ceilDiv(rowBytes * memory.panels(), kChunkBytes), kMostChunks);
  Svg svg;
  svg.text(0, 8, "start", "the first bank of each 16 bytes");
  for (int64_t row = 0; row < rows; ++row)
    for (int64_t chunk = 0; chunk < chunks; ++chunk) {
      const int64_t along = chunk * kChunkBytes;
      const int64_t address =
          memory.swizzle(along / rowBytes * memory.panelStride() * memory.elementBits / 8 +
                         row * rowBytes + along % rowBytes);
      const int64_t bank = address / 4 % (4 * kBankGroups);
      svg.box({real(chunk) * kWidth, kTop + real(row) * kHeight, kWidth, kHeight}, "cell",
              std::to_string(bank), fmt::format("row {}, byte {}: at {}", row, along, address),
              bank / 4);
    }
  return svg.finish("layout", "The banks that hold " + tile.name,
                    std::max(real(chunks) * kWidth, 220.0) + 1, kTop + real(rows) * kHeight + 1);
}

} // namespace

std::string escaped(std::string_view text) {
  std::string html;
  llvm::raw_string_ostream out(html);
  llvm::printHTMLEscaped(printable(text), out);
  return html;
}

std::string drawTimeline(const Timeline &timeline) {
  constexpr double kLeft = 110, kLane = 32, kWidth = kPageWidth - kLeft - 20;
  constexpr const char *kStyles[] = {"transfer", "product", "arithmetic", "wait"};
  if (timeline.cycles <= 0) return "";
  Svg svg;
  for (auto [lane, name] : llvm::enumerate(timeline.lanes))
    svg.text(kLeft - 8, (real(lane) + 0.4) * kLane, "end", name);
  for (const Timeline::Bar &bar : timeline.bars) {
    const char *style = kStyles[static_cast<size_t>(bar.kind)];
    svg.box({kLeft + bar.begin / timeline.cycles * kWidth, real(bar.lane) * kLane,
             (bar.end - bar.begin) / timeline.cycles * kWidth, 0.8 * kLane},
            style, bar.label,
            fmt::format("{}: {}, {:.0f} cycles{}", style, bar.label, bar.end - bar.begin,
                        bar.location.known() ? ", at " + spellPlace(bar.location) : ""));
  }
  const double bottom = real(timeline.lanes.size()) * kLane;
  const double decade = std::pow(10, std::floor(std::log10(std::max(timeline.cycles / 2, 1.0))));
  svg.axis({kLeft, bottom, kWidth, 0}, timeline.cycles,
           timeline.cycles > 10 * decade ? 2 * decade : decade, "cycles");
  return svg.finish("timeline", "The pipeline's timeline", kPageWidth, bottom + 24);
}

std::string drawUnits(const Cost &cost) {
  constexpr double kLeft = 130, kRow = 22, kWidth = 260;
  Svg svg;
  for (auto [index, unit] : llvm::enumerate(cost.units)) {
    const double top = real(index) * kRow, width = unit.cycles / cost.units.front().cycles * kWidth;
    svg.text(kLeft - 8, top + 8, "end", unit.name);
    svg.box({kLeft, top, width, 16}, index == 0 ? "product" : "transfer", "", "");
    svg.text(kLeft + width + 6, top + 8, "start", fmt::format("{:.0f}", unit.cycles));
  }
  return svg.finish("units", "The cycles of each unit", kLeft + kWidth + 70,
                    real(cost.units.size()) * kRow);
}

std::string drawMemory(const Memory &memory) {
  constexpr double kRow = 34, kWidth = kPageWidth - 20;
  const double scale = kWidth / real(memory.limit);
  // Buffers whose lives are apart share addresses, and get rows of their own.
  std::vector<int64_t> ends = {0};
  std::vector<size_t> rows;
  for (const Buffer &buffer : memory.buffers) {
    rows.push_back(llvm::find_if(ends, [&](int64_t end) { return end <= buffer.offset; }) -
                   ends.begin());
    ends.resize(std::max(ends.size(), rows.back() + 1));
    ends[rows.back()] = buffer.offset + buffer.size * buffer.stages;
  }
  Svg svg;
  const double bottom = real(ends.size()) * kRow;
  svg.box({0, 0, kWidth, bottom}, "wait", "", "free");
  for (auto [index, buffer] : llvm::enumerate(memory.buffers))
    for (int64_t stage = 0; stage < buffer.stages; ++stage) {
      const int64_t offset = buffer.offset + stage * buffer.size;
      const std::string name =
          buffer.stages > 1 ? fmt::format("{} {}", buffer.name, stage) : buffer.name;
      svg.box({real(offset) * scale, real(rows[index]) * kRow, real(buffer.size) * scale, kRow},
              "cell", name,
              fmt::format("{}: {}, {} at {}", name, buffer.holds,
                          spellAmount(buffer.size, memory.unit), offset),
              index);
    }
  const bool inKib = memory.unit == "bytes";
  svg.axis({0, bottom, kWidth, 0}, real(memory.limit) / (inKib ? 1024 : 1), inKib ? 32 : 64,
           inKib ? "KiB" : memory.unit);
  return svg.finish("memory", "The map of " + memory.name, kPageWidth, bottom + 24);
}

std::string drawLayout(const Tile &tile) {
  if (tile.type.layout) return drawRegisters(tile);
  return tile.type.sharedLayout ? drawBanks(tile) : "";
}

} // namespace tkc::explain
