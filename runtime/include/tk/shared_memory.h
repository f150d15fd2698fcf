// How a device function is allowed the dynamic shared memory that its launches ask for.
#pragma once

namespace tk {

/// A `CUfunction_attribute`, and what to set it to.
struct FunctionAttribute {
  int id, value;
};

/// Rubin gives a CTA more than 227 KiB only in a mode of its own, which shrinks L1 to 8 KiB.
constexpr bool is_oversized(unsigned shared_bytes) { return shared_bytes > 227 * 1024; }

constexpr FunctionAttribute shared_memory_attribute(unsigned shared_bytes) {
  // The values of cuda.h. The mode, new in CUDA 13.4, takes the place of the limit.
  constexpr int kMaxDynamicBytes = 8, kMode = 17, kAllowOversized = 3;
  if (is_oversized(shared_bytes)) return {kMode, kAllowOversized};
  return {kMaxDynamicBytes, static_cast<int>(shared_bytes)};
}

/// The dynamic shared memory that lets exactly `ctas` CTAs share an SM. The driver is asked how
/// many clusters of an empty kernel fit with this much, so the answer needs no compiled variant.
constexpr int bytes_of_one_share(int bytes_per_sm, int ctas) {
  constexpr int kReservedPerCta = 1024, kAllocationUnit = 128;
  return (bytes_per_sm / ctas - kReservedPerCta) / kAllocationUnit * kAllocationUnit;
}

} // namespace tk
