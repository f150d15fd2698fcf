#include "targets/Target.h"

namespace tkc {
namespace {

using enum ElementType;
constexpr ElementType kAmpereOperands[] = {F16, BF16, TF32, I8, U8};
constexpr ElementType kOperandsWithFp8[] = {F16, BF16, TF32, E4M3, E5M2, I8, U8};

constexpr ElementType kFloatOperands[] = {F16, BF16, TF32, E4M3, E5M2};

/// Measured on an H200. Microsoft's MMA-Sim finds the same on Ada, and no such loss on Blackwell.
constexpr int kShortFp8SumBits = 14;

/// The `mma.sync` targets differ only in these.
Target warpLevel(std::string_view name, int capability, int toolkit, int sms, int warps, int ctas,
                 int64_t sharedKib, int64_t l2Mib, llvm::ArrayRef<ElementType> operands,
                 double macs) {
  return {.name = name,
          .arch = 80,
          .capability = capability,
          .leastToolkit = toolkit,
          .typicalSms = sms,
          .sharedBytesPerCta = (sharedKib - 1) << 10,
          .sharedBytesPerSm = sharedKib << 10,
          .reservedSharedBytes = 1 << 10,
          .l2Bytes = l2Mib << 20,
          .maxWarpsPerSm = warps,
          .maxCtasPerSm = ctas,
          .fp8SumBits = capability == 89 ? kShortFp8SumBits : Target::kF32Bits,
          .mma = {.groupWarps = 1, .rows = 16, .maxColumns = 8, .operandTypes = operands},
          .rates = {.cyclesPerMicrosecond = 1400,
                    .tensorMacs16Bit = macs,
                    .warpMacs16Bit = macs,
                    .sharedBytes = 128,
                    .l2Bytes = 32,
                    .memoryBytes = 11}};
}

const Target kHopper = {
    .name = "sm_90a",
    .arch = 90,
    .capability = 90,
    .leastToolkit = 120,
    .typicalSms = 132,
    .sharedBytesPerCta = 227 << 10,
    .sharedBytesPerSm = 228 << 10,
    .reservedSharedBytes = 1 << 10,
    .l2Bytes = 50 << 20,
    .hasTma = true,
    .hasClusters = true,
    .hasStoreMatrix = true,
    .hasVectorAtomics = true,
    .hasEarlyLaunch = true,
    .movesRegisters = true,
    .fp8SumBits = kShortFp8SumBits,
    .mma = {.groupWarps = 4,
            .rows = 64,
            .maxColumns = 256,
            .operandTypes = kOperandsWithFp8,
            .async = true},
    .rates = {.cyclesPerMicrosecond = 1600,
              .tensorMacs16Bit = 2048,
              .sharedBytes = 128,
              .l2Bytes = 40,
              .memoryBytes = 17},
};

Target blackwell() {
  Target target = kHopper;
  target.name = "sm_100a";
  target.arch = target.capability = 100;
  target.leastToolkit = 129;
  target.typicalSms = 148;
  target.l2Bytes = 126 << 20;
  target.fp8SumBits = Target::kF32Bits;
  target.hasLaunchControl = target.hasPackedF32 = true;
  target.mma = {.groupWarps = 1, .rows = 16, .maxColumns = 8, .operandTypes = kOperandsWithFp8};
  target.tensorMemory = {.mma = {.groupWarps = 4,
                                 .rows = 128,
                                 .maxColumns = 256,
                                 .operandTypes = kOperandsWithFp8,
                                 .async = true,
                                 .inTensorMemory = true,
                                 .takesScales = true},
                         .columns = 512};
  target.rates = {.cyclesPerMicrosecond = 1850,
                  .tensorMacs16Bit = 4096,
                  .warpMacs16Bit = 1024,
                  .sharedBytes = 128,
                  .l2Bytes = 48,
                  .memoryBytes = 25};
  return target;
}

/// The B300 has the B200's limits. NVIDIA gives it twice the rate of exponentials, and no products
/// of integers in tensor memory.
Target blackwellUltra() {
  Target target = blackwell();
  target.name = "sm_103a";
  target.capability = 103;
  target.tensorMemory.mma.operandTypes = kFloatOperands;
  target.rates.exponentialSpeedup = 2;
  return target;
}

/// Jetson Thor has the B200's instructions, on a few smaller SMs.
Target thor() {
  Target target = blackwell();
  target.name = "sm_110a";
  target.capability = 110;
  target.leastToolkit = 130;
  target.typicalSms = 20;
  target.l2Bytes = 32 << 20;
  target.maxWarpsPerSm = 48;
  target.maxCtasPerSm = 24;
  target.rates.cyclesPerMicrosecond = 1575;
  return target;
}

Target rubin() {
  Target target = blackwell();
  target.name = "sm_107a";
  target.alias = "rubin";
  target.arch = target.capability = 107;
  target.leastToolkit = 134;
  target.tensorMemory.mma.operandTypes = kFloatOperands;
  target.typicalSms = 224;
  target.maxWarpsPerSm = 32; // ptxas 13.4 refuses launch bounds beyond these.
  target.maxCtasPerSm = 16;
  target.oversizedSharedBytes = 327 << 10;
  target.tensorMemory.exclusiveColumns = 576;
  target.tensorMemory.hasWideSteps = true;
  target.tensorMemory.hasRightCollector = true;
  target.tensorMemory.releasesLeftEarly = true;
  target.tensorMemory.sharingPairs = 4; // As in the published kernels, at their largest sizes.
  target.rates.cyclesPerMicrosecond = 2200;
  target.rates.l2Bytes = 64;
  target.rates.memoryBytes = 36;
  return target;
}

/// The same card with TMA, a loader and block scales. Such code runs on no other.
Target specificTo(Target target, std::string_view name) {
  target.name = name;
  target.hasTma = target.hasStoreMatrix = target.hasVectorAtomics = true;
  target.hasEarlyLaunch = target.movesRegisters = target.mma.takesScales = true;
  return target;
}

const Target kRtx50 = warpLevel("sm_120", 120, 128, 170, 48, 24, 100, 96, kOperandsWithFp8, 256);
const Target kSpark = warpLevel("sm_121", 121, 129, 48, 48, 24, 100, 24, kOperandsWithFp8, 256);

// By rising capability.
const Target kTargets[] = {
    warpLevel("sm_80", 80, 120, 108, 64, 32, 164, 40, kAmpereOperands, 1024),
    warpLevel("sm_86", 86, 120, 82, 48, 16, 100, 6, kAmpereOperands, 256),
    warpLevel("sm_89", 89, 120, 128, 48, 24, 100, 72, kOperandsWithFp8, 256),
    kHopper,
    blackwell(),
    blackwellUltra(),
    rubin(),
    thor(),
    kRtx50,
    specificTo(kRtx50, "sm_120a"),
    kSpark,
    specificTo(kSpark, "sm_121a"),
};

} // namespace

llvm::ArrayRef<Target> allTargets() { return kTargets; }

const Target *findTarget(std::string_view name) {
  for (const Target &target : kTargets)
    if (name == target.name || std::string(name) + "a" == target.name ||
        (!name.empty() && name == target.alias))
      return &target;
  return nullptr;
}

const Target *targetForCapability(int capability) {
  const Target *best = nullptr;
  for (const Target &target : kTargets)
    if (target.runsOn(capability)) best = &target;
  return best;
}

bool isKnownCard(int capability) {
  const Target *target = targetForCapability(capability);
  return target && target->capability / 10 == capability / 10;
}

} // namespace tkc
