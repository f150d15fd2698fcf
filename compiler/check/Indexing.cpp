#include "check/Indexing.h"

#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

std::optional<int64_t> tileBound(Emitter &emitter, const Operand &bound, int64_t otherwise,
                                 int64_t extent) {
  if (bound.is<None>()) return otherwise;
  if (bound.value() || bound.is<Span>())
    return emitter
        .error(bound.location, "not-constant", "a tile is indexed by constants, but {}",
               whatIs(bound))
        .help("index the tensor instead, unroll the loop with `const for`, or select with `where`");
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
    const std::optional<int64_t> stride =
        index.step.is<None>() ? 1 : constantInteger(emitter, index.step, "the step of a slice");
    if (!high || !stride) return false;
    if (*stride < 1)
      return emitter.error(index.step.location, "bad-slice",
                           "the step of a slice must be at least 1, not {}", *stride);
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
  for (const Index &index : indices) {
    if (index.addsAxis()) {
      part.shape.push_back(1);
    } else if (!addAxis(emitter, tile, index, part)) {
      return std::nullopt;
    }
  }
  if (!emitter.checkTileShape(part.shape, where)) return std::nullopt;
  return part;
}

ir::Value *readPart(ir::Builder &builder, ir::Value *tile, const TilePart &part) {
  return builder.reshape(builder.slice(tile, part.starts, part.sliced, part.steps), part.shape);
}

ir::Value *replacePart(ir::Builder &builder, ir::Value *tile, const TilePart &part,
                       ir::Value *value) {
  value = builder.reshape(value, part.sliced);
  if (part.sliced == tile->type.shape) return value;
  ir::Op *op = builder.create(ir::OpKind::Insert, {tile, value}, tile->type);
  return op->set(ir::Attr::Starts, part.starts).set(ir::Attr::Steps, part.steps).result();
}

Object indexValue(Emitter &emitter, const Operand &base, Indices indices, Location where) {
  if (base.tuple()) return indexTuple(emitter, base, indices);
  if (const auto *type = base.as<TypeName>(); type && type->shape.empty())
    return tileType(emitter, type->element, indices, where);
  const std::optional<TilePart> part = findPart(emitter, base, std::move(indices), where);
  return part ? emitter.admit(readPart(emitter.at(where), base.value(), *part), where) : Object();
}

} // namespace tkc::check
