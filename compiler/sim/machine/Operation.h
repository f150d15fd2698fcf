// One entry of a GPU's stream: a launch, or a write by the caller.
#pragma once

#include "sim/machine/Kernel.h"

namespace tkc::sim {

struct Operation {
  uint32_t gpu = 0;
  /// Its place in the stream, from 1.
  uint32_t number = 1;
  /// Whether messages must say which GPU and kernel they mean.
  bool isQueued = false;

  /// Null for a write.
  const Kernel *kernel = nullptr;
  Launch launch;
  /// In a queue, this stands for `launch.overlapsPrevious`, since what it overlaps is known.
  bool startsEarly = false;
  /// The address of each of the module's global variables.
  const std::vector<Address> *variables = nullptr;

  /// A write sets these bytes, or without a `byte` only counts as doing so.
  Address address = 0;
  uint64_t bytes = 0;
  std::optional<uint8_t> byte;

  /// Such as "block 2".
  std::string blockName(Dim3 block) const;
  /// Such as "role `math` (warp 5 of block 2)".
  std::string actor(Dim3 block, unsigned warp) const;
};

} // namespace tkc::sim
