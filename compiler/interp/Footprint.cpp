#include "interp/Footprint.h"

#include "support/Elements.h"

namespace tkc::interp {
namespace {

using ElementsOf = llvm::function_ref<const void *(const ir::Value *)>;

/// Past every tensor, and safe to add to.
constexpr int64_t kFar = int64_t{1} << 40;

int64_t readIndex(const void *array, int64_t position, ElementType type) {
  const Bits bits = readElement(array, position, type);
  return isSigned(type) ? std::clamp(static_cast<int64_t>(bits), -kFar, kFar)
                        : static_cast<int64_t>(std::min<Bits>(bits, kFar));
}

/// Index `i` is inside if `begin <= i < end`, and is then at `shift + i`.
struct Window {
  int64_t shift = 0, begin = 0, end;

  Window(const ir::AxisIndex &axis, int64_t extent, ElementsOf elementsOf) : end(extent) {
    if (!axis.windowed()) return;
    const auto read = [&](const ir::Value *value) {
      return readIndex(elementsOf(value), 0, ElementType::I32);
    };
    shift = read(axis.offset);
    begin = std::max(read(axis.begin), -shift);
    end = std::min(read(axis.end), extent - shift);
  }
};

/// The part of the tile that the scalar indices leave inside the tensor.
struct Box {
  Ints low, sizes;
  Ints strides;       ///< In the tensor, for each dim of the tile.
  int64_t offset = 0; ///< In the tensor, of the element at `low`.

  explicit Box(const Shape &shape) : low(shape.size()), sizes(shape), strides(shape.size()) {}

  /// Returns whether anything is left.
  bool clip(int64_t index, int dim, const Window &window, int64_t stride) {
    const int64_t first = std::max(index, window.begin);
    const int64_t size = std::min(index + (dim < 0 ? 1 : sizes[dim]), window.end) - first;
    if (size <= 0) return false;
    offset += (window.shift + first) * stride;
    if (dim < 0) return true;
    low[dim] = first - index;
    sizes[dim] = size;
    strides[dim] = stride;
    return true;
  }
};

struct Gather {
  const void *indices;
  ElementType type;
  Window window;
  int64_t stride;
  /// The dim that adds to the index has this stride and extent in the tile; with none, both are 1.
  int64_t dimStride = 1, dimExtent = 1;

  /// Moves `offset` to the element, and returns whether that is inside.
  bool apply(int64_t position, int64_t &offset) const {
    int64_t index = readIndex(indices, position, type);
    if (dimExtent > 1) index += position / dimStride % dimExtent;
    if (index < window.begin || index >= window.end) return false;
    offset += (window.shift + index) * stride;
    return true;
  }
};

/// Adds what `mask` and `gathers` leave of `row`, joining neighbours again.
void addElements(const Run &row, const uint8_t *mask, llvm::ArrayRef<Gather> gathers,
                 Footprint &footprint) {
  std::vector<Run> &runs = footprint.runs;
  for (int64_t i = 0; i < row.length; ++i) {
    const int64_t position = row.position + i;
    int64_t offset = row.offset + i * footprint.stride;
    if ((mask && !mask[position]) || !llvm::all_of(gathers, [&](const Gather &gather) {
          return gather.apply(position, offset);
        }))
      continue;
    if (!runs.empty() && runs.back().position + runs.back().length == position &&
        runs.back().offset + runs.back().length * footprint.stride == offset)
      ++runs.back().length;
    else
      runs.push_back({position, offset, 1});
  }
}

} // namespace

void findFootprint(const ir::Access &access, const Shape &tileShape, const TensorGeometry &tensor,
                   ElementsOf elementsOf, Footprint &footprint) {
  footprint.runs.clear();
  const Shape shape = tileShape.empty() ? Shape{1} : tileShape;
  Box box(shape);
  llvm::SmallVector<Gather, 2> gathers;
  for (auto [axis, extent, stride] : llvm::zip(access.axes, tensor.shape, tensor.strides)) {
    const Window window(axis, extent, elementsOf);
    const void *indices = elementsOf(axis.index);
    const ElementType type = axis.index->type.element;
    if (!axis.gathers()) {
      if (!box.clip(readIndex(indices, 0, type), axis.dim, window, stride)) return;
      continue;
    }
    Gather &gather = gathers.emplace_back(Gather{indices, type, window, stride});
    if (axis.dim < 0) continue;
    gather.dimStride = product(llvm::ArrayRef(shape).drop_front(axis.dim + 1));
    gather.dimExtent = shape[axis.dim];
  }

  footprint.stride = box.strides.back();
  footprint.mayRepeat = !gathers.empty();
  for (auto [size, stride] : llvm::zip(box.sizes, box.strides))
    footprint.mayRepeat |= size > 1 && stride == 0;
  const auto *mask = static_cast<const uint8_t *>(access.mask ? elementsOf(access.mask) : nullptr);
  forEachRow(box.sizes, [&](llvm::ArrayRef<int64_t> index) {
    Run row = {0, box.offset, box.sizes.back()};
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      row.position = row.position * shape[dim] + box.low[dim] + index[dim];
      row.offset += index[dim] * box.strides[dim];
    }
    if (mask || !gathers.empty())
      addElements(row, mask, gathers, footprint);
    else
      footprint.runs.push_back(row);
  });
}

} // namespace tkc::interp
