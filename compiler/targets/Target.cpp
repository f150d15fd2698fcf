#include "targets/Target.h"

namespace tkc {
namespace {

using enum ElementType;
constexpr ElementType kHopperOperands[] = {F16, BF16, TF32, E4M3, E5M2, I8, U8};

const Target kTargets[] = {{
    .name = "sm_90a",
    .arch = 90,
    .capability = 90,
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
    .mma = {.groupWarps = 4, .rows = 64, .maxColumns = 256, .operandTypes = kHopperOperands},
    .rates = {.cyclesPerMicrosecond = 1600,
              .tensorMacs16Bit = 2048,
              .sharedBytes = 128,
              .l2Bytes = 40,
              .dramBytes = 13},
}};

} // namespace

llvm::ArrayRef<Target> allTargets() { return kTargets; }

const Target *findTarget(std::string_view name) {
  for (const Target &target : kTargets)
    if (name == target.name || std::string(name) + "a" == target.name) return &target;
  return nullptr;
}

const Target *targetForCapability(int capability) {
  for (const Target &target : kTargets)
    if (target.capability == capability) return &target;
  return nullptr;
}

} // namespace tkc
