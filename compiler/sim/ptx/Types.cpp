#include "sim/ptx/Types.h"

#include "llvm/ADT/StringSwitch.h"

namespace tkc::sim {

std::optional<Type> parseType(llvm::StringRef name) {
  unsigned bits = 0;
  const size_t integer =
      name.empty() ? llvm::StringRef::npos : llvm::StringRef("bus").find(name[0]);
  if (integer != llvm::StringRef::npos && !name.drop_front().getAsInteger(10, bits) &&
      (bits == 8 || bits == 16 || bits == 32 || bits == 64))
    return Type{Type::Kind(integer), uint8_t(bits)};
  return llvm::StringSwitch<std::optional<Type>>(name)
      .Case("pred", pred)
      .Case("f32", Type{Type::F32, 32})
      .Case("f32x2", Type{Type::F32, 64, 2})
      .Case("f64", Type{Type::F64, 64})
      .Case("tf32", Type{Type::TF32, 32})
      .Case("f16", Type{Type::F16, 16})
      .Case("f16x2", Type{Type::F16, 32, 2})
      .Case("bf16", Type{Type::BF16, 16})
      .Case("bf16x2", Type{Type::BF16, 32, 2})
      .Case("e4m3", Type{Type::E4M3, 8})
      .Case("e4m3x2", Type{Type::E4M3, 16, 2})
      .Case("e5m2", Type{Type::E5M2, 8})
      .Case("e5m2x2", Type{Type::E5M2, 16, 2})
      .Case("e2m1x2", Type{Type::E2M1, 8, 2})
      .Case("ue8m0x2", Type{Type::UE8M0, 16, 2})
      .Case("s16x2", Type{Type::Signed, 32, 2})
      .Case("u16x2", Type{Type::Unsigned, 32, 2})
      .Default(std::nullopt);
}

} // namespace tkc::sim
