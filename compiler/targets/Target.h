// What a GPU has, as data. Passes ask for features and limits, never for a name.
#pragma once

#include "support/ElementType.h"

#include "llvm/ADT/ArrayRef.h"

#include <string>

namespace tkc {

/// What one SM does in a cycle. The cost model ranks schedules by these.
struct Rates {
  double cyclesPerMicrosecond = 0;
  double tensorMacs16Bit = 0; ///< Halved for 32-bit operands, doubled for 8-bit ones.
  double warpMacs16Bit = 0;   ///< The same for `mma.sync`.
  double sharedBytes = 0;
  double l2Bytes = 0;            ///< With every SM loading at once.
  double memoryBytes = 0;        ///< The same from the card's memory.
  double exponentialSpeedup = 1; ///< Over the other special functions.
};

struct Target {
  std::string_view name; ///< As `--arch` and NVIDIA's tools spell it.
  std::string_view alias;
  int arch = 0;         ///< The language's `arch`.
  int capability = 0;   ///< Ten times the compute capability.
  int leastToolkit = 0; ///< Ten times the first version of CUDA that knows it.
  int typicalSms = 0;

  int64_t sharedBytesPerCta = 0;
  int64_t sharedBytesPerSm = 0;
  /// What a CTA may have if it gives up most of L1; 0 if it cannot.
  int64_t oversizedSharedBytes = 0;
  int64_t reservedSharedBytes = 0; ///< What the system takes for each CTA.
  int64_t l2Bytes = 0;
  int registersPerSm = 65536;
  int maxRegistersPerThread = 255;
  int maxWarpsPerCta = 32;
  int maxWarpsPerSm = 64;
  int maxCtasPerSm = 32;

  bool hasTma = false;
  bool hasClusters = false;
  bool hasStoreMatrix = false;
  bool hasVectorAtomics = false;
  bool hasEarlyLaunch = false;   ///< Programmatic dependent launch.
  bool movesRegisters = false;   ///< setmaxnreg.
  bool hasLaunchControl = false; ///< A cluster can cancel one that has not started.
  bool hasPackedF32 = false;     ///< It adds and multiplies two f32 with one instruction.

  static constexpr int kF32Bits = 24;
  /// The significant bits that the tensor cores keep of a sum of FP8 products.
  int fp8SumBits = kF32Bits;

  /// The matrix instruction. A group of warps runs one, on 32 bytes of K.
  struct Mma {
    int groupWarps = 0;
    int rows = 0;
    int maxColumns = 0;
    llvm::ArrayRef<ElementType> operandTypes;
    /// It reads shared memory by itself, and runs while its warps go on.
    bool async = false;
    /// One thread issues it, and its result lies in tensor memory. The group only reads that.
    bool inTensorMemory = false;
    bool takesScales = false; ///< It applies block scales by itself.
  } mma;

  /// A faster instruction beside `mma`, which stays as the general path.
  struct TensorMemory {
    Mma mma;
    int columns = 0;
    int exclusiveColumns = 0;  ///< For a CTA that shuts all others out; 0 if none can.
    bool hasWideSteps = false; ///< 64 bytes of K, for operands of 8 bits or fewer.
    bool hasRightCollector = false;
    bool releasesLeftEarly = false;
    /// How many pairs should share their left operands, where MMAs take those fastest.
    int sharingPairs = 1;
  } tensorMemory;

  Rates rates;

  /// Code for a name that ends in `a` runs on that one kind of card; other code on later ones too.
  bool isSpecific() const { return name.ends_with('a'); }
  bool runsOn(int cardCapability) const {
    return isSpecific() ? cardCapability == capability : cardCapability >= capability;
  }
};

/// By any spelling that `--arch` takes; null if unknown.
const Target *findTarget(std::string_view name);
/// The latest target that a card of this capability runs; null if there is none.
const Target *targetForCapability(int capability);
/// Whether that target was made for the card's generation, and so uses its matrix instructions.
bool isKnownCard(int capability);
llvm::ArrayRef<Target> allTargets();

} // namespace tkc
