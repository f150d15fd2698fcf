#include "check/Indexing.h"

#include "check/Conversions.h"
#include "check/IndexArithmetic.h"
#include "check/Spans.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

std::optional<int64_t> tileBound(Emitter &emitter, const Operand &bound, int64_t otherwise,
                                 int64_t extent) {
  if (bound.is<None>()) return otherwise;
  if (bound.isIntegerScalar() && bound.value())
    return emitter
        .error(bound.location, "not-constant",
               "the bounds of a slice must be constants, since they size a tile, but {}",
               whatIs(bound))
        .help("write `span(start, SIZE)` for a constant size from a run-time start");
  const std::optional<int64_t> value = constantInteger(emitter, bound, "an index into a tile");
  return value && checkNotNegative(emitter, bound, Integer(extent)) ? value : std::nullopt;
}

bool addAxis(Emitter &emitter, const Operand &tile, const Index &index, TilePart &part) {
  const size_t axis = part.starts.size();
  const int64_t extent = tile.shape()[axis];
  const auto outside = [&](const std::string &what) {
    return emitter.error(index.item.location, "index-out-of-range",
                         "{} is outside axis {} of `{}`, which is {}", what, axis, brief(tile),
                         spellShape(tile.shape()));
  };
  const std::optional<int64_t> low =
      tileBound(emitter, index.isSlice ? index.low : index.item, 0, extent);
  if (!low) return false;
  int64_t count = 1, step = 1;
  if (index.isSlice) {
    const std::optional<int64_t> high = tileBound(emitter, index.high, extent, extent);
    const std::optional<int64_t> stride = checkStep(emitter, index.step, "the step of a slice");
    if (!high || !stride) return false;
    if (*high > extent || *low >= extent) return outside(fmt::format("{}:{}", *low, *high));
    if (*high <= *low)
      return emitter.error(index.item.location, "bad-slice",
                           "the slice {}:{} is empty, and a tile has at least one element", *low,
                           *high);
    count = ((*high - *low - 1) / *stride) + 1;
    step = count > 1 ? *stride : 1;
    part.shape.push_back(count);
  } else if (*low >= extent) {
    return outside(fmt::format("index {}", *low));
  }
  part.starts.push_back(*low);
  part.steps.push_back(step);
  part.sliced.push_back(count);
  return true;
}

/// Takes the next axis whole, for a pick.
void keepAxis(const Operand &tile, TilePart &part) {
  part.sliced.push_back(tile.shape()[part.starts.size()]);
  part.starts.push_back(0);
  part.steps.push_back(1);
}

/// Narrows the axis that was last kept to a span that is known to lie inside it, which moves no
/// data.
bool sliceBySpan(const Span &span, TilePart &part) {
  const int64_t start = ir::constantInt(span.start).value_or(-1);
  if (start < 0 || start >= part.sliced.back() - (span.size - 1) * span.step) return false;
  part.starts.back() = start;
  part.steps.back() = span.size > 1 ? span.step : 1;
  part.sliced.back() = span.size;
  return true;
}

/// Joins index tiles for neighbouring axes into one index, in row-major order.
ir::Value *joinIndices(ir::Builder &builder, llvm::ArrayRef<Operand> tiles, const Shape &shape,
                       llvm::ArrayRef<int64_t> extents) {
  using enum ir::OpKind;
  if (tiles.size() == 1) return asTileIndex(builder, tiles.front().value());
  const ir::Type type = ir::Type::tile(ElementType::I32, shape);
  ir::Value *joined = builder.number(type, 0),
            *inside = builder.number(type.withElement(ElementType::Bool), 1);
  for (auto [tile, extent] : llvm::zip(tiles, extents)) {
    ir::Value *index = builder.broadcast(asTileIndex(builder, tile.value()), shape),
              *end = builder.number(type, static_cast<double>(extent));
    joined = wrapping(builder, Add, wrapping(builder, Mul, joined, end), index);
    inside = builder.elementwise(And, {inside, builder.elementwise(Lt, {index, end})});
    inside = builder.elementwise(
        And, {inside, builder.elementwise(Ge, {index, builder.number(type, 0)})});
  }
  return builder.elementwise(Select, {inside, joined, builder.number(type, -1)});
}

bool addIndices(Emitter &emitter, const Operand &tile, const Indices &indices, TilePart &part) {
  IndexTiles tiles;
  size_t tilePick = 0, tileDim = 0;
  for (auto [position, index] : llvm::enumerate(indices)) {
    const Operand &item = index.item;
    const TilePart::Pick pick{part.starts.size(), 1, nullptr, item.location};
    ir::Builder &builder = emitter.at(item.location);
    if (index.addsAxis()) {
      part.shape.push_back(1);
      continue;
    }
    if (index.isSlice || (!item.value() && !item.is<Span>())) {
      if (!addAxis(emitter, tile, index, part)) return false;
      continue;
    }
    keepAxis(tile, part);
    if (const auto *span = item.as<Span>()) {
      if (!sliceBySpan(*span, part))
        part.picks.emplace_back(pick).index = spanIndices(builder, *span, {span->size}, 0);
      part.shape.push_back(span->size);
    } else if (item.isIntegerScalar()) {
      part.picks.emplace_back(pick).index = asTileIndex(builder, item.value());
    } else if (!tiles.add(emitter, item, position)) {
      return false;
    } else if (tiles.all().size() == 1) {
      tilePick = part.picks.size(), tileDim = part.shape.size();
      part.picks.push_back(pick);
    }
  }
  if (tiles.all().empty()) return true;
  TilePart::Pick &pick = part.picks[tilePick];
  const std::optional<Shape> shape = commonShape(emitter, tiles.all(), pick.location);
  if (!shape) return false;
  pick.axes = tiles.all().size();
  pick.index = joinIndices(emitter.at(pick.location), tiles.all(), *shape,
                           tile.shape().slice(pick.first, pick.axes));
  part.shape.insert(part.shape.begin() + tileDim, shape->begin(), shape->end());
  return true;
}

/// The pick's first axis becomes as long as its index, and its others 1.
ir::Value *applyPick(ir::Builder &builder, ir::Value *tile, const TilePart::Pick &pick) {
  Shape shape = tile->type.shape;
  auto *first = shape.begin() + pick.first;
  *first = product(llvm::ArrayRef(first, pick.axes));
  std::fill(first + 1, first + pick.axes, 1);
  Shape line(shape.size(), 1);
  line[pick.first] = pick.index->type.elements();
  return gatherAlong(builder, builder.reshape(tile, shape), builder.reshape(pick.index, line),
                     static_cast<int>(pick.first));
}

Object sliceTuple(Emitter &emitter, const std::vector<Object> &elements, const Index &slice) {
  const auto size = static_cast<int64_t>(elements.size());
  const auto bound = [&](const Operand &operand, int64_t otherwise) -> std::optional<int64_t> {
    if (operand.is<None>()) return otherwise;
    const std::optional<int64_t> value = constantInteger(emitter, operand, "an index into a tuple");
    if (!value) return std::nullopt;
    return std::clamp<int64_t>(*value < 0 ? *value + size : *value, 0, size);
  };
  if (!slice.step.is<None>())
    return emitter.error(slice.step.location, "bad-slice", "a slice of a tuple has no step");
  const std::optional<int64_t> low = bound(slice.low, 0), high = bound(slice.high, size);
  if (!low || !high || !emitter.spend(elements.size(), slice.item.location)) return {};
  return Object::tupleOf({elements.begin() + *low, elements.begin() + std::max(*low, *high)});
}

Object indexTuple(Emitter &emitter, const Operand &tuple, const Indices &indices) {
  const std::vector<Object> &elements = tuple.tuple()->elements;
  if (indices.size() > 1)
    return emitter.error(indices[1].item.location, "too-many-indices",
                         "a tuple takes one index, and {}", whatIs(tuple));
  if (indices[0].isSlice) return sliceTuple(emitter, elements, indices[0]);
  const std::optional<int64_t> index =
      constantInteger(emitter, indices[0].item, "an index into a tuple");
  if (!index) return {};
  const auto size = static_cast<int64_t>(elements.size());
  if (*index < -size || *index >= size)
    return emitter.error(indices[0].item.location, "index-out-of-range",
                         "index {} is outside `{}`, which has {}", *index, brief(tuple),
                         counted(size, "element", "elements"));
  return elements[*index < 0 ? *index + size : *index];
}

Object tileType(Emitter &emitter, ElementType element, const Indices &indices, Location where) {
  Shape shape;
  for (const Index &index : indices) {
    if (index.isSlice)
      return emitter.error(index.item.location, "bad-extent",
                           "a tile's extent is a number, not a slice");
    const std::optional<int64_t> extent = tileExtent(emitter, index.item, "a tile's extent");
    if (extent) shape.push_back(*extent);
  }
  if (shape.size() != indices.size() || !emitter.checkTileShape(shape, where)) return {};
  return TypeName{element, shape};
}

} // namespace

bool IndexTiles::add(Emitter &emitter, const Operand &tile, size_t position) {
  if (!tile.isIntegerTile()) {
    const Failure failure = emitter.error(
        tile.location, "bad-index",
        "an index is an integer, a span, a slice, an integer tile or None, but {}", whatIs(tile));
    if (tile.tensor())
      return failure.help("to gather, read a tile of it first: `{}[m]`", asBase(tile.location));
    if (tile.element() == ElementType::Bool)
      return failure.help(
          "for a mask, write `load(t[...], mask = m)` or `store(t[...], value, mask = m)`");
    return isFloat(tile.element())
               ? failure.help(
                     "convert it with `i32(...)`; `//` divides integers, and `/` gives a float")
               : failure;
  }
  if (!tiles_.empty() && position != last_ + 1)
    return emitter
        .error(tile.location, "bad-index",
               "index tiles must stand side by side, but `{}` and `{}` do not",
               brief(tiles_.back()), brief(tile))
        .help("make the indices between them tiles too, as with `s.rows` for a span `s`");
  last_ = position;
  tiles_.push_back(tile);
  return true;
}

bool completeIndices(Emitter &emitter, const Operand &base, size_t rank, Indices &indices,
                     Location where) {
  const size_t given =
      indices.size() - llvm::count_if(indices, [](const Index &index) { return index.addsAxis(); });
  if (given > rank)
    return emitter.error(where, "too-many-indices", "{} for {}: {}",
                         counted(given, "index", "indices"), counted(rank, "axis", "axes"),
                         whatIs(base));
  indices.append(rank - given, Index{{None{}, where}, true});
  return true;
}

bool checkNotNegative(Emitter &emitter, const Operand &index, const Object &extent) {
  if (!index.is<Integer>() || index.integer() >= 0) return true;
  const Failure failure =
      emitter.error(index.location, "negative-index",
                    "the index {} is negative, and indices do not wrap around", spell(index));
  if (extent.is<Integer>() && extent.integer() + index.integer() >= 0)
    return failure.help("to count from the end, write `{}`",
                        spell(extent.integer() + index.integer()));
  if (extent.value() && !extent.value()->name.empty())
    return failure.help("to count from the end, write `{} - {}`", spell(extent),
                        spell(-index.integer()));
  return failure;
}

std::optional<TilePart> findPart(Emitter &emitter, const Operand &tile, Indices indices,
                                 Location where) {
  if (!tile.isTile()) {
    const Failure failure =
        emitter.error(tile.location, "not-indexable", "{}, which cannot be indexed", whatIs(tile));
    if (tile.is<Span>())
      return failure.help("its indices as a column are `{0}.rows`, and as a row `{0}.cols`",
                          asBase(tile.location));
    if (tile.is<None>())
      return failure.help("if it is optional, use it under `if {} is not None {{ ... }}`",
                          brief(tile));
    if (tile.is<Function>())
      return failure.help("call it with parentheses: `{}(...)`", brief(tile));
    return tile.isScalar() || tile.isNumber()
               ? failure.help("a scalar broadcasts to any shape as it is")
               : failure;
  }
  if (!completeIndices(emitter, tile, tile.shape().size(), indices, where)) return std::nullopt;
  TilePart part;
  if (!addIndices(emitter, tile, indices, part) || !emitter.checkTileShape(part.shape, where))
    return std::nullopt;
  // No tile on the way is larger than the slice or the part, if the picks that shrink come first.
  std::ranges::stable_partition(part.picks, [&](const TilePart::Pick &pick) {
    return pick.index->type.elements() <= product(tile.shape().slice(pick.first, pick.axes));
  });
  return part;
}

ir::Value *readPart(ir::Builder &builder, ir::Value *tile, const TilePart &part) {
  tile = builder.slice(tile, part.starts, part.sliced, part.steps);
  for (const TilePart::Pick &pick : part.picks) tile = applyPick(builder, tile, pick);
  return builder.reshape(tile, part.shape);
}

bool checkAssignable(Emitter &emitter, const TilePart &part) {
  for (const TilePart::Pick &pick : part.picks)
    if (pick.index->type.isTile())
      return emitter
          .error(pick.location, "bad-assignment",
                 "a part of a `var` is assigned by integers, slices and constant spans only")
          .help("choose the elements with `where`, or scatter to a tensor");
  return true;
}

ir::Value *replacePart(ir::Builder &builder, ir::Value *tile, const TilePart &part,
                       ir::Value *value) {
  Shape shape = part.sliced;
  for (const TilePart::Pick &pick : part.picks) shape[pick.first] = 1;
  value = builder.broadcast(builder.reshape(value, shape), part.sliced);
  for (const TilePart::Pick &pick : part.picks) {
    ir::Value *picked = builder.elementwise(
        ir::OpKind::Eq, {builder.iota(part.sliced, static_cast<int>(pick.first)),
                         builder.broadcast(pick.index, part.sliced)});
    value = builder.elementwise(
        ir::OpKind::Select,
        {picked, value, builder.slice(tile, part.starts, part.sliced, part.steps)});
  }
  if (part.sliced == tile->type.shape) return value;
  ir::Op *op = builder.create(ir::OpKind::Insert, {tile, value}, tile->type);
  return op->set(ir::Attr::Starts, part.starts).set(ir::Attr::Steps, part.steps).result();
}

ir::Value *asTileIndex(ir::Builder &builder, ir::Value *index) {
  const ir::Type &type = index->type;
  if (bitWidth(type.element) == 64) {
    index = builder.elementwise(ir::OpKind::Min, {index, builder.number(type, INT32_MAX)});
    if (isSigned(type.element))
      index = builder.elementwise(ir::OpKind::Max, {index, builder.number(type, -1)});
  }
  return builder.cast(index, ElementType::I32);
}

ir::Value *gatherAlong(ir::Builder &builder, ir::Value *tile, ir::Value *indices, int axis) {
  ir::Type type = tile->type;
  type.shape[axis] = indices->type.shape[axis];
  ir::Op *op =
      builder.create(ir::OpKind::Gather, {tile, builder.broadcast(indices, type.shape)}, type);
  return op->set(ir::Attr::Axis, axis).result();
}

Object indexValue(Emitter &emitter, const Operand &base, Indices indices, Location where) {
  if (base.tuple()) return indexTuple(emitter, base, indices);
  if (const auto *type = base.as<TypeName>(); type && type->shape.empty())
    return tileType(emitter, type->element, indices, where);
  const std::optional<TilePart> part = findPart(emitter, base, std::move(indices), where);
  return part ? emitter.admit(readPart(emitter.at(where), base.value(), *part), where) : Object();
}

} // namespace tkc::check
