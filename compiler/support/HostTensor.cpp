#include "support/HostTensor.h"

#include "support/Elements.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstdlib>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <limits>
#include <unistd.h>

namespace tkc {
namespace {

constexpr int64_t kBlockRows = 128, kBlockColumns = 4;
constexpr size_t kAlignment = 256;
constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();

/// `a * b + c` for numbers from 0 up, or `kLargest` if that is less.
int64_t saturating(int64_t a, int64_t b, int64_t c = 0) {
  return static_cast<int64_t>(
      std::min<uint64_t>(llvm::SaturatingMultiplyAdd<uint64_t>(a, b, c), kLargest));
}

/// The extent of `axis` in storage.
int64_t paddedExtent(const TensorGeometry &geometry, int axis) {
  const int64_t extent = geometry.shape[axis];
  const int fromLast = geometry.rank() - 1 - axis;
  if (geometry.blocked && fromLast < 2)
    return roundUp(extent, fromLast == 0 ? kBlockColumns : kBlockRows);
  return isHalfByte(geometry.element) && fromLast == 0 ? roundUp(extent, 2) : extent;
}

/// Whether each row is an aligned array of whole-byte elements.
bool hasPlainRows(const HostTensor &tensor) {
  const TensorGeometry &geometry = tensor.geometry();
  return !geometry.blocked && !isHalfByte(geometry.element) && geometry.rank() > 0 &&
         geometry.strides.back() == 1 &&
         reinterpret_cast<uintptr_t>(tensor.data()) % byteWidth(geometry.element) == 0;
}

int64_t machineMemoryBytes() { return saturating(sysconf(_SC_PHYS_PAGES), sysconf(_SC_PAGESIZE)); }

} // namespace

TensorGeometry TensorGeometry::dense(ElementType element, Shape shape, bool blocked) {
  TensorGeometry geometry = {element, std::move(shape), {}, blocked};
  geometry.strides.resize(geometry.shape.size());
  int64_t stride = 1;
  for (int axis = geometry.rank() - 1; axis >= 0; --axis) {
    geometry.strides[axis] = stride;
    stride = saturating(stride, std::max<int64_t>(paddedExtent(geometry, axis), 1));
  }
  return geometry;
}

int64_t TensorGeometry::elements() const {
  int64_t count = 1;
  for (int64_t extent : shape) count = saturating(count, extent);
  return count;
}

int64_t TensorGeometry::offsetAlong(int axis, int64_t index) const {
  if (!blocked || axis < rank() - 2) return index * strides[axis];
  if (axis == rank() - 1)
    return index / kBlockColumns * kBlockRows * kBlockColumns + index % kBlockColumns;
  const int64_t row = index % kBlockRows;
  return (index - row) * strides[axis] + row % 32 * 16 + row / 32 * kBlockColumns;
}

int64_t TensorGeometry::offset(llvm::ArrayRef<int64_t> index) const {
  int64_t total = 0;
  for (int axis = 0; axis < rank(); ++axis) total += offsetAlong(axis, index[axis]);
  return total;
}

int64_t TensorGeometry::bytes() const {
  if (elements() == 0) return 0;
  int64_t end = 1;
  for (int axis = 0; axis < rank(); ++axis)
    end = saturating(paddedExtent(*this, axis) - 1, std::max<int64_t>(strides[axis], 0), end);
  return isHalfByte(element) ? end / 2 + end % 2 : saturating(end, byteWidth(element));
}

llvm::Expected<HostTensor> HostTensor::allocate(TensorGeometry geometry) {
  const int64_t bytes = geometry.bytes();
  // calloc leaves a large block's pages untouched until they are used.
  void *block = bytes > machineMemoryBytes() ? nullptr : std::calloc(bytes + kAlignment, 1);
  if (!block)
    return llvm::createStringError(fmt::format(
        "{}[{}] takes {}{} bytes, which this machine cannot allocate", name(geometry.element),
        fmt::join(geometry.shape, ", "), bytes == kLargest ? "more than " : "", bytes));
  const size_t padding = -reinterpret_cast<uintptr_t>(block) % kAlignment;
  HostTensor tensor(std::move(geometry), static_cast<std::byte *>(block) + padding);
  tensor.owner_ = std::shared_ptr<void>(block, std::free);
  return tensor;
}

Bits HostTensor::getAt(int64_t offset) const {
  if (isHalfByte(element()))
    return wrapTo(std::to_integer<Bits>(data_[offset >> 1]) >> (offset & 1) * 4, element());
  const Bits bits = readElement(data_, offset, element());
  return element() == ElementType::Bool ? bits != 0 : bits;
}

void HostTensor::setAt(int64_t offset, Bits bits) const {
  if (!isHalfByte(element())) return writeElement(data_, offset, element(), bits);
  const int64_t shift = (offset & 1) * 4;
  std::byte &pair = data_[offset >> 1];
  pair = (pair & ~(std::byte{0xf} << shift)) | static_cast<std::byte>((bits & 0xf) << shift);
}

void HostTensor::fill(Bits bits) const {
  forEachOffset(geometry_, [&](int64_t offset) { setAt(offset, bits); });
}

void HostTensor::assign(const HostTensor &source) const {
  const TensorGeometry &from = source.geometry_, &to = geometry_;
  if (to.rank() == 0) return setAt(0, convert(source.getAt(0), from.element, to.element));
  const int last = to.rank() - 1;
  const bool plain =
      hasPlainRows(source) && hasPlainRows(*this) && from.element != ElementType::Bool;
  forEachRow(to.shape, [&](llvm::ArrayRef<int64_t> index) {
    const int64_t read = from.offset(index), written = to.offset(index);
    if (plain)
      return convertElements(source.data_ + read * byteWidth(from.element), from.element,
                             data_ + written * byteWidth(to.element), to.element, to.shape[last]);
    for (int64_t i = 0; i < to.shape[last]; ++i)
      setAt(written + to.offsetAlong(last, i),
            convert(source.getAt(read + from.offsetAlong(last, i)), from.element, to.element));
  });
}

llvm::Expected<HostTensor> HostTensor::copy(ElementType element, bool blocked) const {
  llvm::Expected<HostTensor> result = allocate(element, shape(), blocked);
  if (result) result->assign(*this);
  return result;
}

void forEachRow(llvm::ArrayRef<int64_t> shape,
                llvm::function_ref<void(llvm::ArrayRef<int64_t> index)> visit) {
  if (llvm::is_contained(shape, 0)) return;
  llvm::SmallVector<int64_t, 8> index(shape.size());
  for (int axis = 0; axis >= 0;) {
    visit(index);
    for (axis = static_cast<int>(shape.size()) - 2; axis >= 0 && ++index[axis] == shape[axis];)
      index[axis--] = 0;
  }
}

void forEachOffset(const TensorGeometry &geometry, llvm::function_ref<void(int64_t)> visit) {
  if (geometry.rank() == 0) return visit(0);
  const int last = geometry.rank() - 1;
  forEachRow(geometry.shape, [&](llvm::ArrayRef<int64_t> index) {
    const int64_t row = geometry.offset(index);
    for (int64_t i = 0; i < geometry.shape[last]; ++i) visit(row + geometry.offsetAlong(last, i));
  });
}

Ints unravel(int64_t position, llvm::ArrayRef<int64_t> shape) {
  Ints index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis])
    index[axis] = position % shape[axis];
  return index;
}

} // namespace tkc
