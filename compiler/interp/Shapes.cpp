// The ops of TileOps.h that only move elements.
#include "interp/TileOps.h"
#include "support/Elements.h"
#include "support/HostTensor.h"

#include "llvm/Support/MathExtras.h"

#include <numeric>

namespace tkc::interp {
namespace {

using ir::Attr;

/// Part of an array: the element at `index` is at `start + index . strides`.
struct Walk {
  int64_t start = 0;
  Ints strides;

  static Walk whole(const Shape &shape) {
    return {0, TensorGeometry::dense(ElementType::U8, shape).strides};
  }
  /// The {starts, steps} of `op` within a tile of `shape`.
  static Walk slice(const ir::Op &op, const Shape &shape) {
    Walk walk = whole(shape);
    for (auto [stride, extent, start, step] :
         llvm::zip(walk.strides, shape, op.integers(Attr::Starts), op.integers(Attr::Steps))) {
      walk.start += start * stride;
      stride *= std::min(step, extent); // A longer step is never taken.
    }
    return walk;
  }

  int64_t at(llvm::ArrayRef<int64_t> index) const {
    return std::inner_product(index.begin(), index.end(), strides.begin(), start);
  }
};

template <class T>
void copyRow(const T *source, int64_t sourceStep, T *target, int64_t targetStep, int64_t count) {
  if (targetStep == 1 && sourceStep == 1)
    std::copy_n(source, count, target);
  else if (targetStep == 1 && sourceStep == 0)
    std::fill_n(target, count, *source);
  else
    for (int64_t i = 0; i < count; ++i) target[i * targetStep] = source[i * sourceStep];
}

/// Copies a tile of `type`.
void copy(const ir::Type &type, const void *source, const Walk &from, void *target,
          const Walk &to) {
  withStorageOf(type.element, [&]<class T>(T) {
    forEachRow(type.shape, [&](llvm::ArrayRef<int64_t> row) {
      copyRow(static_cast<const T *>(source) + from.at(row), from.strides.back(),
              static_cast<T *>(target) + to.at(row), to.strides.back(), type.shape.back());
    });
  });
}

} // namespace

void fillElements(void *result, ElementType element, Bits bits, int64_t count) {
  withStorageOf(element, [&]<class T>(T) {
    std::fill_n(static_cast<T *>(result), count, static_cast<T>(bits));
  });
}

void iota(const ir::Op &op, void *result) {
  const ir::Type &type = op.result()->type;
  const int64_t axis = op.integer(Attr::Axis);
  std::vector<uint32_t> line(type.shape[axis]);
  std::iota(line.begin(), line.end(), 0);
  Walk along = {0, Ints(type.rank())};
  along.strides[axis] = 1;
  copy(type, line.data(), along, result, Walk::whole(type.shape));
}

void rearrange(const ir::Op &op, const void *operand, void *result) {
  const Shape &shape = op.operand(0)->type.shape;
  const Walk whole = Walk::whole(shape);
  Walk from = op.is(ir::OpKind::Slice) ? Walk::slice(op, shape) : whole;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (op.is(ir::OpKind::Permute))
      from.strides[dim] = whole.strides[op.integers(Attr::Axes)[dim]];
    else if (shape[dim] == 1)
      from.strides[dim] = 0;
  }
  copy(op.result()->type, operand, from, result, Walk::whole(op.result()->type.shape));
}

void insertPart(const ir::Op &op, const void *part, void *whole) {
  const ir::Type &type = op.operand(1)->type;
  copy(type, part, Walk::whole(type.shape), whole, Walk::slice(op, op.result()->type.shape));
}

void concat(const ir::Op &op, llvm::ArrayRef<const void *> operands, void *result) {
  const int64_t axis = op.integer(Attr::Axis);
  Walk to = Walk::whole(op.result()->type.shape);
  for (auto [part, elements] : llvm::zip(op.operands(), operands)) {
    copy(part->type, elements, Walk::whole(part->type.shape), result, to);
    to.start += part->type.shape[axis] * to.strides[axis];
  }
}

void repack(const ir::Op &op, const void *operand, void *result) {
  const ElementType from = op.operand(0)->type.element, to = op.result()->type.element;
  const int fromBits = bitWidth(from), toBits = bitWidth(to);
  for (int64_t position = 0; position < op.result()->type.elements(); ++position) {
    Bits bits = 0;
    for (int filled = 0; filled < toBits; filled += fromBits) {
      const int64_t bit = position * toBits + filled;
      const Bits part = readElement(operand, bit / fromBits, from);
      bits |= (part & llvm::maskTrailingOnes<Bits>(fromBits)) >> bit % fromBits << filled;
    }
    writeElement(result, position, to, wrapTo(bits, to));
  }
}

} // namespace tkc::interp
