#include "check/Tensors.h"

#include "check/Conversions.h"
#include "check/CrossedAxes.h"
#include "check/Spans.h"
#include "check/Views.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

/// Turns indices into a place, one after another.
class PlaceFinder {
public:
  PlaceFinder(Emitter &emitter, const Operand &tensor, Location where)
      : emitter_(emitter), tensor_(*tensor.tensor()), place_{tensor, {tensor_.root}, {}, where} {
    for (const Tensor::Cut &cut : tensor_.cuts)
      place_.access.axes.push_back({cut.fixed, -1, cut.offset, cut.begin, cut.end});
  }

  std::optional<Place> find(const Indices &indices) {
    bool valid = true;
    const Tensor::Axis *axis = tensor_.axes.begin();
    for (auto [position, index] : llvm::enumerate(indices)) {
      if (index.addsAxis()) {
        place_.shape.push_back(1);
        continue;
      }
      if (index.isSlice) {
        valid &= addSlice(index, *axis);
      } else if (const auto *span = index.item.as<Span>()) {
        walk(*axis, narrowStart(emitter_.at(index.item.location), *span), span->size, span->step);
      } else if (index.item.isIntegerScalar()) {
        indexOf(*axis).index = scalarIndex(emitter_, index.item, axis->extent);
        valid &= indexOf(*axis).index != nullptr;
      } else {
        valid &= addGather(index.item, position, *axis);
      }
      ++axis;
    }
    if (!valid || !finishShape()) return std::nullopt;
    return std::move(place_);
  }

private:
  ir::AxisIndex &indexOf(const Tensor::Axis &axis) { return place_.access.axes[axis.rootAxis]; }

  void walk(const Tensor::Axis &axis, ir::Value *start, int64_t size, int64_t step) {
    if (step > 1 && size > 1) stepped_.emplace_back(&indexOf(axis), Span{start, size, false, step});
    indexOf(axis).index = start;
    indexOf(axis).dim = static_cast<int>(place_.shape.size());
    place_.shape.push_back(size);
  }

  /// The 64 of `k : k + 64`.
  static std::string sizeOf(const Index &slice) {
    const ir::Op *sum =
        slice.high.value() ? slice.high.value()->definedBy(ir::OpKind::Add) : nullptr;
    const std::optional<int64_t> size = sum && sum->operand(0) == slice.low.value()
                                            ? ir::constantInt(sum->operand(1))
                                            : std::nullopt;
    return size > 0 ? std::to_string(*size) : "SIZE";
  }

  bool addSlice(const Index &slice, const Tensor::Axis &axis) {
    const Location where = slice.item.location;
    for (const Operand *bound : {&slice.low, &slice.high}) {
      if (bound->is<None>()) continue;
      if (!checkIntegerScalar(emitter_, *bound, "a bound of a slice") ||
          !checkNotNegative(emitter_, *bound, axis.extent))
        return false;
      if (bound->value())
        return emitter_
            .error(bound->location, "not-constant",
                   "the bounds of a slice must be constants, since they size a tile, but {}",
                   whatIs(*bound))
            .help("write `span({}, {})` for a constant size from a run-time start, or name the "
                  "window with `view`",
                  slice.low.is<None>() ? "0" : brief(slice.low), sizeOf(slice));
    }
    const std::optional<int64_t> step = checkStep(emitter_, slice.step, "the step of a slice");
    if (!step) return false;
    if (slice.high.is<None>() && axis.extent.value()) return refuseWholeAxis(where, axis);
    const Object low = slice.lowOrZero();
    const Object &high = slice.high.is<None>() ? axis.extent : slice.high;
    const Integer size = high.integer() - low.integer();
    if (size < 1)
      return emitter_.error(where, "bad-slice",
                            "the slice {}:{} is empty, and a tile has at least one element",
                            spell(low), spell(high));
    const std::optional<int64_t> count =
        tileExtent(emitter_, {(size - 1) / *step + 1, where}, "the size of a slice");
    if (!count || !checkReach(emitter_, *count, *step, where)) return false;
    // Every start beyond an i32 is equally outside.
    walk(axis,
         emitter_.at(where).i32(
             static_cast<int64_t>(std::min(low.integer(), rangeOf(ElementType::I32).second))),
         *count, *step);
    return true;
  }

  Failure refuseWholeAxis(Location where, const Tensor::Axis &axis) {
    const ir::Value *extent = axis.extent.value();
    const Failure failure =
        emitter_.error(where, "not-constant",
                       "this takes axis {} of `{}` to its end, but a tile's extents are constants, "
                       "and {} is known only at run time",
                       &axis - tensor_.axes.begin(), brief(place_.tensor),
                       extent->name.empty() ? "its extent" : "`" + extent->name + "`");
    if (!extent->definedBy(ir::OpKind::Extent))
      return failure.help(
          "index it with a span from `tiles(...)`, or write `view` before it to pass on a window");
    return failure.help("index it with a span from `tiles({0}, SIZE)`, fix `{0}` with `kernel "
                        "name<{0}>(...)`, or write `view` before it to pass on a window",
                        extent->name);
  }

  bool addGather(const Operand &tile, size_t position, const Tensor::Axis &axis) {
    if (!gathers_.add(emitter_, tile, position)) return false;
    if (gathers_.all().size() == 1) {
      gatherDim_ = place_.shape.size();
      place_.shape.append(tile.shape().size(), 1);
    }
    indexOf(axis).index = tile.value();
    return true;
  }

  /// Gives every index tile the shape of the whole place.
  bool finishShape() {
    const std::optional<Shape> gathered = commonShape(emitter_, gathers_.all(), place_.location);
    if (!gathered) return false;
    llvm::copy(*gathered, place_.shape.begin() + gatherDim_);
    if (!emitter_.checkTileShape(place_.shape, place_.location)) return false;
    ir::Builder &builder = emitter_.at(place_.location);
    for (ir::AxisIndex &axis : place_.access.axes) {
      if (!axis.gathers()) continue;
      Shape aligned(place_.shape.size(), 1);
      llvm::copy(axis.index->type.shape, aligned.begin() + gatherDim_);
      axis.index = builder.broadcast(builder.reshape(axis.index, aligned), place_.shape);
    }
    // A span with a step gathers too, but along a dim of its own.
    for (auto [axis, span] : stepped_) {
      Shape line(place_.shape.size(), 1);
      line[axis->dim] = span.size;
      axis->index = builder.broadcast(spanIndices(builder, span, line, axis->dim), place_.shape);
      axis->dim = -1;
    }
    return true;
  }

  Emitter &emitter_;
  const Tensor &tensor_;
  Place place_;
  IndexTiles gathers_;
  size_t gatherDim_ = 0;
  llvm::SmallVector<std::pair<ir::AxisIndex *, Span>, 0> stepped_;
};

std::string targetName(const Place &place) { return fmt::format("`{}`", brief(place.tensor)); }

} // namespace

std::optional<Place> findPlace(Emitter &emitter, const Operand &tensor, Indices indices,
                               Location where) {
  if (emitter.stage == Stage::Host)
    return emitter
        .error(where, "tensor-on-host",
               "the elements of `{}` are on the GPU, and this runs on the host", brief(tensor))
        .help("read it in the body of a `grid`, or right in a range: `grid i in range(t[0])`");
  if (!completeIndices(emitter, tensor, tensor.tensor()->axes.size(), indices, where))
    return std::nullopt;
  return PlaceFinder(emitter, tensor, where).find(indices);
}

bool applyMask(Emitter &emitter, Place &place, const Operand &mask) {
  if (mask.is<None>() || (mask.is<bool>() && *mask.as<bool>())) return true;
  if (!checkMask(emitter, mask, "a mask")) return false;
  place.access.mask = broadcastToPlace(emitter, cast(emitter, mask, ElementType::Bool),
                                       mask.location, place.shape, place.location);
  return place.access.mask != nullptr;
}

bool applyFill(Emitter &emitter, Place &place, const Operand &fill) {
  if (fill.is<None>() || (fill.is<Integer>() && fill.integer() == 0)) return true;
  if (fill.isTile())
    return wrongKind(emitter, fill, "`fill`", "one number")
        .help("to fill from a tile, write `where(mask, loaded, other)`");
  place.access.data = convertForWrite(emitter, fill, place.element(), targetName(place));
  return place.access.data != nullptr;
}

Object load(Emitter &emitter, const Place &place) {
  ir::Op *op =
      emitter.at(place.location)
          .access(ir::OpKind::Load, place.access, ir::Type::tile(place.element(), place.shape));
  op->hints = emitter.statementHints;
  return emitter.admit(op->result(), place.location);
}

bool checkMayWrite(Emitter &emitter, const Place &place) {
  const Tensor &tensor = *place.tensor.tensor();
  if (!tensor.writable)
    return emitter
        .error(place.location, "read-only", "this writes to `{}`, which is read-only",
               tensor.root->name)
        .note(tensor.declared, "it is declared here")
        .help("declare it `inout {}`, or make it a result, after `->`", tensor.root->name);
  if (emitter.stage == Stage::Range)
    return emitter.error(place.location, "bad-grid-range",
                         "a grid's ranges cannot write to a tensor");
  return true;
}

void checkRangeReads(Emitter &emitter, const ir::Op &grid) {
  const auto checkRead = [&](const ir::Op &read) {
    if (!read.is(ir::OpKind::Load)) return;
    const auto uses = read.operand(0)->uses();
    const auto *write = llvm::find_if(
        uses, [&](ir::Use use) { return use.op->has(ir::kWrites) && grid.contains(use.op); });
    if (write != uses.end())
      emitter
          .error(read.location, "bad-grid-range",
                 "a grid's ranges cannot read `{}`, since the same grid writes it",
                 read.operand(0)->name)
          .note(write->op->location, "it is written here")
          .help("write it in an earlier grid, or range over an upper bound and test the value in "
                "the body");
  };
  const std::vector<ir::Op *> levels = ir::collect(grid.body(), ir::OpKind::Parallel);
  if (levels.size() > 1)
    ir::walk(grid.body(), [&](const ir::Op &op) {
      if (op.enclosing(ir::OpKind::Parallel) != levels.back()) checkRead(op);
    });
}

ir::Op *write(Emitter &emitter, ir::OpKind kind, Place place, const Operand &value) {
  ir::Value *converted = convertForWrite(emitter, value, place.element(), targetName(place));
  place.access.data =
      broadcastToPlace(emitter, converted, value.location, place.shape, place.location);
  if (!place.access.data) return nullptr;
  warnOfCrossedWrite(emitter, place, value);
  ir::Op *op = emitter.at(place.location).access(kind, place.access);
  op->hints = emitter.statementHints;
  emitter.countOperation(place.location);
  ++emitter.writes;
  return op;
}

} // namespace tkc::check
