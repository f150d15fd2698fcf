// The number formats: how an element's bits stand for a value, and how values round.
#pragma once

#include "support/ElementType.h"

namespace tkc {

/// One element. A float is its encoding, in the low bits. A signed integer is sign-extended, an
/// unsigned one zero-extended, and a bool is 0 or 1.
using Bits = uint64_t;

/// The value of any element; exact except for large 64-bit integers.
double toDouble(Bits bits, ElementType type);

/// Rounds once to `type`, by the language's rules for a cast.
Bits fromDouble(double value, ElementType type);

/// Keeps the low bits of `value` that `type` has, and extends them as `Bits` requires.
Bits wrapTo(uint64_t value, ElementType type);

/// The language's cast between any two types.
Bits convert(Bits bits, ElementType from, ElementType to);

} // namespace tkc
