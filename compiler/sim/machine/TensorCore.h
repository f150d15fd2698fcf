// The arithmetic of one warp's matrix instruction, and the registers that its operands live in.
//
// The model matches an H200 bit for bit on normal inputs. For each output, the terms are the old
// accumulator and the exact products, whose exponents are the sums of their factors'. Each term is
// truncated to a fixed number of bits below the largest exponent; they are added exactly; and the
// sum is truncated too.
#pragma once

#include "sim/machine/Kernel.h"

namespace tkc::sim {

/// D = A B + D, for A of 16 x k and B of k x n.
class Product {
public:
  static constexpr unsigned m = 16, maxN = 256, maxK = 32;

  struct Form {
    Type d, a, b;
    uint16_t n = 0, k = 0;
    /// Integer sums clamp instead of wrapping.
    bool saturates = false;
    /// The narrow adder that wgmma uses for fp8.
    bool narrow = false;

    unsigned aRegisters() const { return m * k * a.bits / 32 / warpSize; }
    unsigned bRegisters() const { return n * k * b.bits / 32 / warpSize; }
    unsigned dRegisters() const { return m * n * d.bits / 32 / warpSize; }
    /// Whether the types go together, with no more than 32 bytes of k.
    bool isValid() const;
  };

  explicit Product(const Form &form) : form(form) {}

  /// Decodes `count` elements of `type` that are adjacent in memory, into every `stride`th float.
  static void decode(const uint8_t *from, Type type, unsigned count, float *to, size_t stride);

  void readA(const Warp &warp, llvm::ArrayRef<Operand> registers);
  void readB(const Warp &warp, llvm::ArrayRef<Operand> registers);
  /// With no registers, the accumulators are zero.
  void readD(const Warp &warp, llvm::ArrayRef<Operand> registers);
  void negateA();
  void multiply();
  void writeD(Warp &warp, llvm::ArrayRef<Operand> registers) const;

  /// Row-major, with rows of `k` and of `n`.
  alignas(64) float a[m * maxK];
  alignas(64) float b[maxK * maxN];

private:
  void multiplyIntegers();
  void multiplyFloats();
  float sumExactly(unsigned row, unsigned column) const;

  Form form;
  /// The bits of f32 or s32 values, with rows of `n`.
  alignas(64) uint32_t d[m * maxN];
};

} // namespace tkc::sim
