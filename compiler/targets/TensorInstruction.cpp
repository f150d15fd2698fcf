#include "targets/TensorInstruction.h"

namespace tkc {
namespace {

using enum ElementType;

bool isFp8(ElementType type) { return type == E4M3 || type == E5M2; }

int64_t typeCode(ElementType type) {
  return type == TF32 ? 2 : type == BF16 || type == E5M2 || type == E2M1 || type == I8 ? 1 : 0;
}

constexpr int64_t bit(bool set, int position) { return int64_t{set} << position; }

} // namespace

bool multipliesScaled(ElementType left, ElementType right, BlockScale scale) {
  if (isFp8(left) && isFp8(right)) return scale.type == E8M0 && scale.block == 32;
  return left == E2M1 && right == E2M1 &&
         (scale.block == 16 ? scale.type == E8M0 || scale.type == E4M3
                            : scale.block == 32 && scale.type == E8M0);
}

std::string_view TensorInstruction::kind() const {
  if (!scale)
    return left == TF32 ? "tf32" : isFp8(left) ? "f8f6f4" : isInteger(left) ? "i8" : "f16";
  return isFp8(left) ? "mxf8f6f4" : scale->block == 32 ? "mxf4" : "mxf4nvf4";
}

uint32_t TensorInstruction::descriptor(int64_t firstScale) const {
  const int64_t common = typeCode(left) << 7 | typeCode(right) << 10 | bit(leftTransposed, 15) |
                         bit(rightTransposed, 16) | columns / 8 << 17 | rows / 16 << 24;
  if (!scale) // It sums in i32, which wraps, or in f32.
    return static_cast<uint32_t>(common | bit(true, isInteger(left) ? 5 : 4) | bit(wide, 29));
  return static_cast<uint32_t>(common | firstScale << 4 | firstScale << 29 |
                               bit(scale->type == E8M0, 23) | bit(wide, isFp8(left) ? 31 : 3));
}

} // namespace tkc
