// PTX's fundamental types and state spaces.
#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>

namespace tkc::sim {

/// `Shared` is the executing block's; `Cluster` is the shared memory of any block of its cluster.
enum class Space : uint8_t { Generic, Global, Shared, Cluster, Local, Param };

struct Type {
  // clang-format off
  enum Kind : uint8_t {
    Bits, Unsigned, Signed, Pred, F16, BF16, TF32, F32, F64, E4M3, E5M2, E2M1, UE8M0,
  };
  // clang-format on

  Kind kind = Bits;
  /// Of the whole value: `f16x2` has 32.
  uint8_t bits = 32;
  uint8_t count = 1;

  bool isFloat() const { return kind >= F16; }
  bool isInteger() const { return kind <= Signed; }
  bool isSigned() const { return kind == Signed; }
  bool isHalf() const { return kind == F16 || kind == BF16; }
  bool isWide() const { return bits == 64; }
  unsigned bytes() const { return bits / 8; }
  unsigned elementBits() const { return bits / count; }
  bool operator==(const Type &) const = default;

  /// Keeps this type's bits of `value`, and extends them by its sign.
  uint64_t extend(uint64_t value) const {
    const unsigned unused = 64 - bits;
    return isSigned() ? uint64_t(int64_t(value << unused) >> unused) : value << unused >> unused;
  }
};

constexpr Type b32{Type::Bits, 32}, b64{Type::Bits, 64}, pred{Type::Pred, 32};

/// `name` has no leading dot.
std::optional<Type> parseType(llvm::StringRef name);

} // namespace tkc::sim
