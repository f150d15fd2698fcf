// What the compiler did with a kernel, as plain data. Text.cpp, Json.cpp and Html.cpp print it.
#pragma once

#include "codegen/Device.h"
#include "support/Diagnostics.h"

namespace tkc::explain {

/// A choice, as the hint that would pin it.
struct Hint {
  std::string name, value;
  bool given = false; ///< The program has this hint already.
  std::string reason; ///< Why the planner chose so. It may be empty.
};

struct Tile {
  std::string name;
  ir::Type type;
  std::string home;      ///< "registers", or a memory's name. Empty if it never exists whole.
  int64_t registers = 0; ///< In each thread.
};

/// Something that a line became.
struct Action {
  std::string kind, instruction, text;
  int64_t count = 0; ///< Of the instruction, each time that the line runs; 0 if it is not counted.
};

struct Line {
  const SourceFile *file = nullptr;
  int number = 0;
  std::vector<Hint> hints;
  std::vector<Action> actions;
  std::vector<Tile> tiles;
  double share = 0; ///< Of an item's work.
};

struct Role {
  std::string name;
  int64_t firstWarp = 0, warps = 0;
  int64_t registers = 0; ///< The most that each thread may have.
};

struct Channel {
  std::string name, from, to;
  int64_t stages = 0, stageBytes = 0;
  int64_t multicast = 1;
};

struct Buffer {
  std::string name, holds;
  int64_t offset = 0, size = 0; ///< In its memory's unit. `size` is that of one stage.
  int64_t stages = 1;
};

struct Memory {
  std::string name, unit;
  int64_t used = 0, limit = 0;
  std::vector<Buffer> buffers;
};

struct Occupancy {
  int64_t ctas = 0, warps = 0;
  std::string limit; ///< What there is too little of for one more CTA.
};

/// The time of one iteration of a loop, or of an item without its loops.
struct Cost {
  struct Unit {
    std::string name;
    double cycles = 0;
  };
  Location loop; ///< Unknown for the item.
  double cycles = 0, runs = 1;
  bool guessed = false;    ///< `runs` is.
  double share = 0;        ///< Of the item's time.
  std::vector<Unit> units; ///< The busiest first.
};

/// A few iterations of the costliest part, played out with the planner's costs.
struct Timeline {
  enum class Kind : uint8_t { Transfer, Product, Arithmetic, Wait };
  struct Bar {
    size_t lane = 0;
    Kind kind = Kind::Wait;
    double begin = 0, end = 0;
    std::string label;
    Location location;
  };
  std::vector<std::string> lanes;
  std::vector<Bar> bars;
  double cycles = 0;
  Location loop; ///< Unknown if it shows an item.
  int iterations = 0;
};

struct Grid {
  Location location;
  std::string symbol;
  std::vector<std::string>
      written; ///< Its tensors, which tell the grids of a derived kernel apart.
  int64_t threads = 0;
  int64_t tileRegisters = 0; ///< At the peak, in each math thread.
  std::optional<int64_t> assembledRegisters;
  std::optional<int64_t> items, ctas; ///< Known only with the extents.
  std::optional<double> microseconds; ///< So is this estimate.
  std::vector<Role> roles;
  std::vector<Channel> channels;
  std::vector<Memory> memories;
  Occupancy occupancy;
  std::vector<Cost> costs; ///< The costliest first.
  std::string advice;      ///< About what bounds it; may be empty.
  Timeline timeline;
  std::vector<Line> lines;
  /// The warnings, and each missed fast path.
  std::vector<Diagnostic> findings;
  std::vector<codegen::ListedLine> cuda;

  /// The entry for that place's line, made if there is none.
  Line &line(const Location &place);
};

struct Kernel {
  struct Choice {
    int number = 0;
    std::string constants;
    std::optional<double> microseconds;
  };
  std::string name;
  Location location;
  const Target *target = nullptr;
  std::vector<std::pair<std::string, std::string>> constants;
  std::vector<std::pair<std::string, int64_t>> extents;
  bool lacksExtents = false;
  std::string assumes;         ///< Of the tensors.
  std::vector<Choice> choices; ///< Those that fit.
  int choice = 0;
  std::vector<Grid> grids;
  /// Why other choices were skipped, and what the tuning file says.
  std::vector<Diagnostic> findings;
};

std::string printText(llvm::ArrayRef<Kernel> kernels, bool colour);
std::string printJson(llvm::ArrayRef<Kernel> kernels);
/// One page that needs no other file.
std::string printHtml(llvm::ArrayRef<Kernel> kernels);

} // namespace tkc::explain
