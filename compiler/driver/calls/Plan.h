// What one call asks of a device, with the tensors' addresses left open.
#pragma once

#include "driver/Device.h"

namespace tkc::driver {

/// A place in a buffer that each call brings: that of a parameter, or after those the workspace.
struct Address {
  size_t buffer = 0;
  int64_t offset = 0;

  uint64_t in(llvm::ArrayRef<uint64_t> buffers) const { return buffers[buffer] + offset; }
};

/// Sets `rows` runs, `pitchBytes` apart, of `words` words each.
struct Fill {
  Address start;
  uint32_t word = 0;
  int wordBytes = 1; ///< 1, 2 or 4.
  int64_t words = 0, rows = 1, pitchBytes = 0;
};

struct Start {
  /// A parameter that holds an address: a tensor, which begins with it, or a tensor map.
  struct Patch {
    size_t parameter;
    Address address;
    std::optional<tk::MapDescription> map;
  };

  Device::Launch launch;
  std::vector<Patch> patches;
  void *function = nullptr; ///< Set by the card that links the plan.
};

/// A variant's compiled code, which plans share.
struct CompiledCode {
  DeviceCode code;
  // Set by the card that links a plan.
  void *module = nullptr;
  llvm::StringMap<void *> functions;
};

/// Carries out a plan's steps, in order.
class Queue {
public:
  virtual ~Queue() = default;

  virtual llvm::Error fill(const Fill &fill, uint64_t address) = 0;
  virtual llvm::Error encode(const tk::MapDescription &map, tk::EncodedMap &encoded) = 0;
  /// `parameters` points at the bytes of each, which are as long as those of `start.launch`.
  virtual llvm::Error start(const Start &start, void **parameters) = 0;
};

/// It serves every call with the same shapes, strides and scalars, and the same addresses modulo
/// 16. Replaying it evaluates nothing, allocates nothing and waits for nothing.
struct Plan {
  static constexpr int64_t kWorkspaceAlignment = 256;

  std::shared_ptr<CompiledCode> compiled;
  std::vector<std::variant<Fill, Start>> steps;
  int64_t workspaceBytes = 0;

  /// With `zeroed`, the workspace holds zeros already.
  llvm::Error replay(llvm::ArrayRef<uint64_t> buffers, Queue &queue, bool zeroed = false) const;
};

} // namespace tkc::driver
