#include "interp/Overlap.h"

#include "tk/overlap.h"

namespace tkc::interp {

tk::Geometry runtimeGeometry(const DeviceTensor &tensor) {
  tk::Geometry geometry;
  geometry.address = tensor.address;
  geometry.bits = bitWidth(tensor.geometry.element);
  geometry.rank = tensor.geometry.rank();
  geometry.blocked = tensor.geometry.blocked;
  llvm::copy(tensor.geometry.shape, geometry.shape);
  llvm::copy(tensor.geometry.strides, geometry.strides);
  return geometry;
}

bool overlap(const DeviceTensor &a, const DeviceTensor &b) {
  return tk::overlap(runtimeGeometry(a), runtimeGeometry(b));
}

bool overlapsItself(const TensorGeometry &geometry) {
  return tk::overlaps_itself(runtimeGeometry({geometry}));
}

} // namespace tkc::interp
