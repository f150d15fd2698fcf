// Why a tile moves between registers and its tensor in narrow pieces.
#include "analysis/AsyncLoads.h"
#include "analysis/Ranges.h"
#include "analysis/Runs.h"
#include "explain/Survey.h"
#include "layout/Algebra.h"
#include "lower/async/StorePieces.h"

namespace tkc::explain {
namespace {

using enum OpKind;
using passes::Obstacle;

const Obstacle kOddRows = {"its rows are not multiples of 16 bytes",
                           "pad them in the tensor that you pass"};

class AccessSurveyor {
public:
  AccessSurveyor(Survey &survey, const Op &op)
      : survey_(survey), op_(op), access_(ir::Access::of(op)),
        tile_((op.is(Load) ? op.result() : access_.data)->type),
        tensor_(survey.grid.facts(access_.tensor)), vector_(op.integer(Attr::Vector, 1)),
        dim_(tensor_.unitAxis < 0 ? -1 : access_.axes[tensor_.unitAxis].dim) {}

  void run() {
    if (!tile_.isTile()) return;
    const bool doubtful = op_.has(Attr::Guarded) && (hasOddRows() || !startsAligned());
    if (doubtful) survey_.doubtfulAccesses.push_back(op_.location);
    if (op_.is(Atomic) && access_.gathers() && dim_ < 0) findOutgrownCopy();
    if (passes::tileBytes(tile_) <= passes::kSmallTileBytes || op_.is(Atomic)) return;
    if (const Obstacle obstacle = whyNoVectors())
      find("an element at a time", obstacle);
    else if (doubtful && hasOddRows())
      find("an element at a time wherever it is not aligned", kOddRows);
    else if (doubtful && sampleStartsUnaligned())
      find("an element at a time wherever it is not aligned",
           {"its start along the rows is not always a multiple of 16 bytes",
            "start at such multiples, or store the tensor so that another axis is contiguous"});
    else if (!survey_.grid.schedule.multiplies()) // Else `not-bulk` has the reason.
      findShortRuns();
  }

private:
  const ir::AxisIndex &inner() const { return access_.axes[tensor_.unitAxis]; }
  bool hasOddRows() const {
    if (tensor_.aligned || access_.axes.size() == 1 || passes::mergesAxes(op_)) return false;
    if (!access_.tensor->definedBy(Temp)) return true;
    // As of a parameter's, the best is assumed of a length that is not given.
    const int64_t length = survey_.typical(access_.extent(tensor_.unitAxis)).value_or(0);
    return length * bitWidth(tile_.element) % 128 != 0;
  }

  bool startsAligned() const {
    passes::Ranges ranges;
    return ranges.of(inner().index).divisor % vector_ == 0 &&
           (!inner().windowed() || ranges.of(inner().offset).divisor % vector_ == 0);
  }

  /// In the first item and iteration, or in the second.
  bool sampleStartsUnaligned() const {
    for (const int64_t index : {0, 1}) {
      Sample sample = survey_.sample();
      for (const Op *outer = op_.parentOp(); outer; outer = outer->parentOp())
        if (outer->is(For) || outer->is(Parallel)) sample.place(*outer, index);
      const std::optional<int64_t> start = sample.integer(inner().index),
                                   offset = inner().windowed() ? sample.integer(inner().offset) : 0;
      if (start && offset && (*start % vector_ + *offset % vector_) % vector_ != 0) return true;
    }
    return false;
  }

  Obstacle whyNoVectors() const {
    constexpr int64_t kWordBits = 32;
    if (tensor_.unitAxis < 0)
      return {"nothing is known of its strides", "pass a tensor that has an axis of stride 1"};
    if (inner().gathers())
      return {"a tile of indices picks each element within its rows",
              "where the indices run on, use a span; a step of 2 or 4 moves as vectors too, if the "
              "rows are multiples of 16 bytes"};
    if (dim_ < 0 || tile_.shape[dim_] == 1)
      return {"the tile does not run along its contiguous axis",
              "index that axis with a span, or store the tensor transposed"};
    if (vector_ > 1 || ir::heldBits(tile_.element) >= kWordBits) return {};
    const bool holdsNeighbours = registerRun(*tile_.layout, dim_) > 1;
    if (hasOddRows()) return kOddRows;
    if (tile_.shape[dim_] % 2 != 0)
      return {"the tile's rows are of odd length",
              "make them multiples of 16 bytes; the tensor clips what is over"};
    if (access_.gathers() && holdsNeighbours)
      return {"its indices may vary along the rows", "gather one row at a time, by a scalar index"};
    if (access_.mask && holdsNeighbours)
      return {"its mask varies along the rows", "move whole rows, and apply `where` to the tile"};
    return {"no thread holds neighbours along its contiguous axis", remedyForLayout()};
  }

  /// Where the planner did not know the extents, the launcher decides whether the copy is used.
  void findOutgrownCopy() const {
    const int64_t capacity = survey_.grid.schedule.access(op_).privateElements;
    int64_t reached = 1;
    for (auto [position, axis] : llvm::enumerate(access_.axes)) {
      const int64_t size = axis.gathers()  ? survey_.typical(access_.extent(position)).value_or(1)
                           : axis.dim >= 0 ? tile_.shape[axis.dim]
                                           : 1;
      reached = std::min(reached * size, capacity + 1);
    }
    if (capacity > 0 && reached > capacity)
      survey_
          .find(op_.location, "not-private",
                fmt::format("each update of `{}` is an atomic of its own in global memory: with "
                            "these extents, it may reach more than the {} elements of a CTA's copy",
                            access_.tensor->name, capacity))
          .help("make those extents constants, or give each item more updates");
  }

  /// Memory moves in sectors, so a warp that touches less at once wastes the rest.
  void findShortRuns() const {
    constexpr int64_t kSectorBits = 256;
    const int64_t bits = bitWidth(tile_.element), run = warpRun(*tile_.layout, dim_) * bits;
    if (run < kSectorBits && tile_.shape[dim_] * bits >= kSectorBits)
      find(fmt::format("in runs of {} bytes, though memory moves 32 at a time", run / 8),
           {"each warp holds a narrow strip of the tile", remedyForLayout()});
  }

  const char *remedyForLayout() const {
    constexpr int64_t kWideBits = 512;
    if (tile_.shape[dim_] * bitWidth(tile_.element) < kWideBits)
      return "use a tile that is wider along the tensor's contiguous axis";
    return "if the tile is transposed, pass it through shared memory: `shared(tile).T`";
  }

  void find(std::string_view how, const Obstacle &obstacle) const {
    survey_
        .find(op_.location, "narrow-access",
              fmt::format("`{}` is {} {}: {}", access_.tensor->name,
                          op_.is(Load) ? "loaded" : "stored", how, obstacle.why))
        .help(obstacle.fix);
  }

  Survey &survey_;
  const Op &op_;
  const ir::Access access_;
  const ir::Type &tile_;
  const ir::TensorFacts tensor_;
  const int64_t vector_;
  const int dim_; ///< Of the tile, along the contiguous axis; or -1.
};

} // namespace

void surveyAccesses(Survey &survey) {
  ir::walk(survey.grid.body(), [&](const Op &op) {
    if (ir::isAccess(op) && !passes::leavesInPieces(op)) AccessSurveyor(survey, op).run();
  });
}

} // namespace tkc::explain
