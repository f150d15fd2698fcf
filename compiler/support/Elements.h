// Arrays of elements, each in whole bytes: here a 4-bit one takes a byte of its own.
#pragma once

#include "support/Numbers.h"

#include <cstddef>
#include <string>

namespace tkc {

inline int byteWidth(ElementType type) { return (bitWidth(type) + 7) / 8; }

Bits readElement(const void *array, int64_t position, ElementType type);
void writeElement(void *array, int64_t position, ElementType type, Bits bits);

/// `convert` on each element, but faster; a NaN may differ in its sign and payload. The arrays are
/// aligned for their types and do not overlap.
void convertElements(const void *source, ElementType from, void *target, ElementType to,
                     int64_t count);

/// As the language spells it: `3`, `3.0`, `-inf`, `True`. A float has the fewest digits that tell
/// it from every other f32.
std::string formatElement(Bits bits, ElementType type);

} // namespace tkc
