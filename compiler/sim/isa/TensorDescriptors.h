// The descriptors of tcgen05 (PTX ISA, "Matrix Descriptors"). The assembler checks none of them.
#pragma once

#include "sim/Simulator.h"
#include "sim/ptx/Types.h"

namespace tkc::sim {

/// In the order of `.kind::f16`, `tf32`, `f8f6f4`, `i8`, `mxf8f6f4`, `mxf4` and `mxf4nvf4`.
enum class MmaKind : uint8_t { F16, TF32, F8F6F4, I8, MxF8F6F4, MxF4, NvF4 };

/// What the text of a `tcgen05.mma` says.
struct MmaSpelling {
  MmaKind kind = MmaKind::F16;
  /// 1, or 2 for a pair.
  uint8_t blocks = 1;
  /// How many values of k share a scale, or 0 if there are none.
  uint8_t blockSize = 0;
  bool aInTensorMemory = false;
  uint16_t architecture = 0;
};

/// What its instruction descriptor adds.
struct MmaForm {
  struct Input {
    Type type;
    /// The room that an element takes: 8 bits for an e2m1 that is padded.
    uint32_t storedBits = 0;
    bool negated = false, mnMajor = false;
    /// The byte of its cell at which the scales start.
    uint32_t scaleId = 0;
  };

  static Result<MmaForm> decode(uint32_t bits, const MmaSpelling &spelling);

  Type d, scale;
  Input a, b;
  /// `m` and `n` are a pair's totals.
  uint32_t m = 0, n = 0, k = 0;
  bool saturates = false;
  /// A's scales take 128 lanes, in place of four copies of 32.
  bool scalesOfASpread = false;
};

/// A matrix in shared memory.
struct SharedMatrix {
  static Result<SharedMatrix> decode(uint64_t bits, unsigned architecture);

  /// The address of byte `byte` of a row, if K is contiguous.
  uint32_t kMajor(uint32_t row, uint32_t byte) const;
  /// The address of byte `byte` of the elements that share one `k`, if M or N is contiguous.
  uint32_t mnMajor(uint32_t k, uint32_t byte) const;

  uint32_t start = 0, leading = 0, stride = 0, phase = 0;
  /// The swizzle's width and the pieces that it moves, in bytes. A span of 16 is no swizzle.
  uint32_t span = 16, atom = 16;
};

} // namespace tkc::sim
