// A launch list, carried out for one call's sizes, with the tensors' addresses left open.
#pragma once

#include "launch/devices/Device.h"

#include <variant>

namespace tkc::launch {

/// The address of each of a kernel's parameters, and then of each temp. Those of scalars are
/// ignored.
using Buffers = llvm::SmallVector<uint64_t, 24>;

/// How one rank reaches the others.
struct Peers {
  using Addresses = llvm::SmallVector<uint64_t, 8>; ///< One for each rank.

  int rank = 0;
  /// These have the meanings of the fields of `tk_group`.
  Addresses memory;
  uint64_t failure = 0;
  double timeoutSeconds = 0;
  /// For each buffer, where its slices are; empty if it does not lie across the ranks.
  std::vector<Addresses> slices;
};

/// It serves every call with the same shapes, strides and scalars, and the same addresses modulo
/// 16. Replaying it evaluates nothing, allocates nothing and waits for nothing.
struct Recording {
  struct Address {
    size_t buffer = 0;
    int64_t offset = 0;

    uint64_t in(llvm::ArrayRef<uint64_t> buffers) const { return buffers[buffer] + offset; }
  };

  struct SetBytes {
    Address start;
    uint8_t byte;
    size_t bytes;
  };

  struct Launch {
    /// An argument that holds an address: a tensor map, or else one that has it at that word.
    struct Patch {
      size_t argument;
      Address address;
      std::optional<tk::MapDescription> map;
      /// It is in the slice of this rank, if it is not in the caller's own.
      std::optional<int> rank;
      size_t offset = 0; ///< Within the argument.
    };

    Function function;
    unsigned ctas;
    bool early;
    /// The arguments' bytes, and where each starts. A tensor map is aligned as the driver needs.
    std::vector<uint8_t> bytes;
    llvm::SmallVector<uint32_t, 16> offsets;
    std::vector<Patch> patches;
  };

  struct Meet {
    Function function;
    uint32_t signature;
    bool early;
  };

  struct Print {
    std::string line;
  };

  struct Temp {
    std::string name;
    size_t offset, bytes; ///< In the workspace, or in the group's memory.
    bool across = false;
  };

  std::vector<std::variant<SetBytes, Launch, Meet, Print>> commands;
  std::vector<Temp> temps;
  /// The parameters that no kernel ahead of the call writes, by its caller's word.
  llvm::SmallVector<size_t> constants;
  size_t workspaceBytes = 0, groupBytes = 0;
  /// The sum of the kernel's estimates; 0 if it has none.
  double microseconds = 0;

  /// Finds each function on `device`. `module` is the compiled kernel.
  llvm::Error link(Device &device, const std::shared_ptr<Module> &module);

  /// Adds the temps' addresses to those of the parameters.
  void placeTemps(Buffers &buffers, uint64_t workspace) const {
    for (const Temp &temp : temps) buffers.push_back(workspace + temp.offset);
  }
  /// Then moves those that lie across the ranks to the group's memory, and lists their slices.
  void placeAcross(Buffers &buffers, Peers &peers) const;

  /// Queues the commands, once they are linked. With `zeroed`, the temps hold zeros already.
  llvm::Error replay(Device &device, llvm::ArrayRef<uint64_t> buffers, CUstream stream = nullptr,
                     bool zeroed = false, const Peers *peers = nullptr) const;

  /// Replays on the default stream. Each temp is an allocation of its own, so that the simulator
  /// can name it and guard its ends.
  llvm::Error runWithNewTemps(Device &device, Buffers parameters) const;
};

} // namespace tkc::launch
