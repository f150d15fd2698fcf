// The simulator as a device.
#pragma once

#include "launch/devices/Device.h"

namespace tkc::launch {

/// With no `smCount`, the simulator's own. On a terminal, a long launch shows its progress.
std::unique_ptr<Device> openSimulator(const Target &target, uint64_t seed,
                                      std::optional<int> smCount);

} // namespace tkc::launch
