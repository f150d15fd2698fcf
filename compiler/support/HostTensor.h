// Tensors in memory: where each element lies, and tensors that the host can read and write.
#pragma once

#include "support/Numbers.h"
#include "support/Shape.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <cstddef>
#include <memory>

namespace tkc {

/// Where each logical element lies, in any memory. Offsets and strides count elements, so a 4-bit
/// element at offset `n` is half `n % 2` of byte `n / 2`, the low half first.
struct TensorGeometry {
  ElementType element = ElementType::F32;
  Shape shape;
  Ints strides;
  /// The last two axes are stored in blocks of 128 rows by 4 columns, padded with zeros. Their
  /// strides are then the padded width and 1, and element (r, c) is at
  ///
  ///   r / 128 * 128 * width + c / 4 * 512 + r % 32 * 16 + r % 128 / 32 * 4 + c % 4
  bool blocked = false;

  /// Row-major with no gaps, except that a row of 4-bit elements fills whole bytes.
  static TensorGeometry dense(ElementType element, Shape shape, bool blocked = false);

  int rank() const { return static_cast<int>(shape.size()); }
  /// Logical elements; at most the largest `int64_t`.
  int64_t elements() const;
  /// What `index` along `axis` adds to an element's offset.
  int64_t offsetAlong(int axis, int64_t index) const;
  int64_t offset(llvm::ArrayRef<int64_t> index) const;
  /// From the first element to the end of the last, padding included; at most the largest
  /// `int64_t`. Axes with negative strides add nothing.
  int64_t bytes() const;

  bool operator==(const TensorGeometry &) const = default;
};

/// A handle: copies share the elements, which a `const` handle may change too.
class HostTensor {
public:
  HostTensor() = default;
  /// Borrows `data`, the address of the element at index zero.
  HostTensor(TensorGeometry geometry, void *data)
      : geometry_(std::move(geometry)), data_(static_cast<std::byte *>(data)) {}
  /// Owns zeroed storage, aligned to 256 bytes. Fails if the machine lacks the memory.
  static llvm::Expected<HostTensor> allocate(TensorGeometry geometry);
  static llvm::Expected<HostTensor> allocate(ElementType element, Shape shape,
                                             bool blocked = false) {
    return allocate(TensorGeometry::dense(element, std::move(shape), blocked));
  }

  const TensorGeometry &geometry() const { return geometry_; }
  ElementType element() const { return geometry_.element; }
  const Shape &shape() const { return geometry_.shape; }
  /// The bytes as a device holds them; `geometry().bytes()` counts them.
  std::byte *data() const { return data_; }

  Bits get(llvm::ArrayRef<int64_t> index) const { return getAt(geometry_.offset(index)); }
  void set(llvm::ArrayRef<int64_t> index, Bits bits) const { setAt(geometry_.offset(index), bits); }
  /// By offset in storage.
  Bits getAt(int64_t offset) const;
  void setAt(int64_t offset, Bits bits) const;

  /// Sets every logical element, and leaves padding alone.
  void fill(Bits bits) const;
  /// Casts each logical element of `source`, which has the same shape and any geometry.
  void assign(const HostTensor &source) const;
  /// A dense copy, cast to `element`, in logical order or in blocks.
  llvm::Expected<HostTensor> copy(ElementType element, bool blocked = false) const;

private:
  TensorGeometry geometry_;
  std::byte *data_ = nullptr;
  std::shared_ptr<void> owner_;
};

/// Visits the index of each row along the last axis, in row-major order; its last entry is 0. A
/// shape with no elements has no rows, and one of rank 0 has one.
void forEachRow(llvm::ArrayRef<int64_t> shape,
                llvm::function_ref<void(llvm::ArrayRef<int64_t> index)> visit);

/// Visits the offset of each logical element, in row-major order.
void forEachOffset(const TensorGeometry &geometry, llvm::function_ref<void(int64_t)> visit);

/// The index of the element at `position` in row-major order.
Ints unravel(int64_t position, llvm::ArrayRef<int64_t> shape);

} // namespace tkc
