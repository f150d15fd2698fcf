// How accesses lie along their tensor's contiguous axis, where vectors move.
#pragma once

#include "analysis/GridContext.h"

namespace tkc::passes {

/// The elements of the widest vector.
inline int64_t vectorOf(ElementType element) {
  constexpr int kVectorBits = 128;
  return kVectorBits / bitWidth(element);
}

/// The most neighbours that one instruction of the access can move.
int64_t widestMove(const GridContext &grid, const Op &access);

/// Whether one dim of the access walks several of the tensor's last axes.
bool mergesAxes(const Op &access);

/// How far the access starts past a multiple of `width`, if a span walks the contiguous axis and
/// that is a constant.
std::optional<int64_t> startInVector(const GridContext &grid, const Op &access, int64_t width);

/// Whether its start along `axis` moves by single elements, as a convolution's taps do, so that it
/// is seldom a multiple of `width`.
bool startsAnywhere(const Op &access, size_t axis, int64_t width);

} // namespace tkc::passes
