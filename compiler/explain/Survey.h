// What is gathered of one grid while it is lowered. The passes erase what they have applied, so
// each fact is read at the last point where it is plain.
#pragma once

#include "explain/Report.h"
#include "explain/Sample.h"
#include "schedule/Price.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::explain {

using ir::Attr;
using ir::HintKind;
using ir::Op;
using ir::OpKind;
using ir::Value;
using passes::GridContext;

/// What the schedule says of one op, before it is known which statement could carry the hint.
struct Decision {
  Location place;
  HintKind kind;
  std::string value;
  std::string subject; ///< "a product", or the tensor that is accessed.
  std::string reason;
  bool given = false;
  bool shown = true; ///< If not, it only keeps a different value off its statement.
};

struct Survey {
  Survey(const GridContext &grid, const Call *call) : grid(grid), call(call) {}

  GridContext grid; ///< After the latest pass.
  const Call *call; ///< Null without the extents.
  Grid report;

  std::vector<Decision> decisions;
  /// An op that the schedule knows by its site, as it was planned.
  struct Subject {
    Location place;
    std::string name; ///< "a product", or the tensor that is accessed.
    llvm::SmallVector<HintKind> hints;

    bool has(HintKind kind) const { return llvm::is_contained(hints, kind); }
  };
  std::map<ir::Site, Subject> subjects;
  /// Those that test their alignment, and may fail that test on the tensors that are assumed.
  std::vector<Location> doubtfulAccesses;
  bool asksForShared = false; ///< The program has a `shared(...)`.
  /// Estimates for the whole grid: its items, what it moves to and from the card's memory, and the
  /// fills and repacks that it waits for.
  double items = 1, memoryBytes = 0, preparingMicroseconds = 0;

  Location shown(const Location &place) const { return codegen::shownPlace(place, *grid.kernel); }
  Line &line(const Location &place) { return report.line(shown(place)); }
  Diagnostic &find(const Location &place, std::string id, std::string text);
  /// An integer's value at the middle item and iteration; nothing if the extents do not give it.
  std::optional<int64_t> typical(const Value *value) const { return sample().integer(value); }
  Sample sample() const { return {call, *grid.target}; }
};

inline bool samePlace(const Location &a, const Location &b) {
  return a.file == b.file && a.offset == b.offset && a.caller == b.caller;
}

/// The program's name for a tile, a buffer or a channel.
std::string nameOf(const Value *value);

// Hints.cpp, in the order of the passes.
void notePlan(Survey &survey);

void noteBands(Survey &survey);
void noteFeatures(Survey &survey);
/// Puts the hints on their statements, and gives each line of the grid an entry.
void placeHints(Survey &survey);
/// One statement may make several grids, as in an unrolled loop or a derived kernel.
void withholdDisputedHints(llvm::MutableArrayRef<Grid> grids);

// These read the item as it is planned.
void findWaste(Survey &survey);
void surveyTraffic(Survey &survey);

// These read the ordered item.
void noteSkippedMasks(Survey &survey);
void surveyCosts(Survey &survey);
Timeline playOut(const Survey &survey, const passes::Price &price);

/// Reads it once vectors are chosen.
void surveyAccesses(Survey &survey);

// These read the finished grid.
void surveyResources(Survey &survey);
void findBound(Survey &survey);        ///< Needs the occupancy.
void estimateDuration(Survey &survey); ///< Needs the bound.
void surveyLines(Survey &survey);

} // namespace tkc::explain
