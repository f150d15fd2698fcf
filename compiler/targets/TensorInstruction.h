// How a tcgen05 product is spelled, and the descriptor that gives its shape and types (PTX ISA,
// "Instruction descriptor").
#pragma once

#include "support/ElementType.h"

#include <optional>
#include <string_view>

namespace tkc {

/// Scales lie in atoms of this many rows and columns, in every memory.
constexpr int64_t kAtomRows = 128, kAtomScales = 4;
/// An atom takes this many columns of tensor memory.
constexpr int64_t kAtomColumns = 4;

struct BlockScale {
  ElementType type;
  int64_t block; ///< Elements along K that share one.
};

bool multipliesScaled(ElementType left, ElementType right, BlockScale scale);

struct TensorInstruction {
  ElementType left, right;
  int64_t rows, columns; ///< Of both CTAs, in a pair.
  bool leftTransposed, rightTransposed, wide;
  std::optional<BlockScale> scale;

  std::string_view kind() const;
  /// For the step whose scales start at byte `firstScale` of their word.
  uint32_t descriptor(int64_t firstScale = 0) const;
};

} // namespace tkc
