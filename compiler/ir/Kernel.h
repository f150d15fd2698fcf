// One kernel, with all its constants and one `tune` choice fixed.
#pragma once

#include "ir/Schedule.h"

namespace tkc::ir {

/// What a variant may assume of a tensor argument. The default assumes nothing.
struct TensorFacts {
  /// The axis whose stride is 1, or -1.
  int unitAxis = -1;
  /// The base, the other strides and the length of `unitAxis` are all multiples of 16 bytes.
  bool aligned = false;
  /// The base and the other strides are, whatever the length. That is all that TMA needs to load.
  bool pitched = false;

  bool operator==(const TensorFacts &) const = default;
};

struct Parameter {
  enum class Direction : uint8_t { In, InOut, Result };

  std::string name;
  Location location;
  Type type; ///< A scalar or a tensor.
  Direction direction = Direction::In;
  bool blocked = false;
  /// Its first axis has a slice on each rank.
  bool across = false;
  /// A scalar's default, or what a result is filled with before the first grid.
  std::optional<Bits> initial;
  /// Set before lowering, which then drops `aligned` where no code relies on it.
  TensorFacts facts;
  /// A tensor that lacks those facts is not refused, but copied to the workspace in that layout.
  bool repacked = false;
};

constexpr int kMaxRanks = 128;

struct Kernel {
  std::string name;
  Location location;
  /// Each `<>` constant and `tune` choice, with its value as `-D` spells it.
  std::vector<std::pair<std::string, std::string>> constants;
  /// How many GPUs run it together.
  int ranks = 1;
  /// Parameters, then results. An optional tensor that was not given is absent.
  std::vector<Parameter> parameters;
  /// The CUDA C++ that `call` ops need, in order. Kernels in one file share the equal pieces.
  std::vector<std::string> definitions;
  /// How far it has been lowered. All of it is empty as the checker leaves a kernel.
  struct Lowering {
    Level level = Level::Tile;
    std::string target, lastPass;
    std::vector<Schedule> schedules; ///< For each grid in order, once they are planned.
  } lowering;
  /// Runs on the host.
  Block body;

  std::unique_ptr<Kernel> clone() const;
  /// The parameter that `tensor` is; null for a `temp`.
  const Parameter *parameterOf(const Value *tensor) const;
  /// Whether a parameter or a `temp` is declared `across`.
  bool isAcross(const Value *tensor) const;
  bool hasAcrossTensors() const;
  /// Whether other ranks hold some of `tensor`. With one rank, every tensor is an ordinary one.
  bool reachesPeers(const Value *tensor) const { return ranks > 1 && isAcross(tensor); }
  bool reachesPeers() const { return ranks > 1 && hasAcrossTensors(); }
};

/// What the device function of a lowered grid takes, in order: the host values that it uses,
/// constants aside. A scalar goes by value (a bool or narrow float as its bits in memory). A tensor
/// map is 128 bytes, aligned to 64. A tensor is a `tk::Tensor<T, rank>`: a pointer, then one int64
/// stride for each axis, in elements. A `temp` is contiguous and aligned to 256 bytes.
///
/// A tensor that reaches peers is a `tk::Across`, which ends in the address of each rank's slice.
/// Its tensor map is one for each rank.
Values deviceArguments(const Op &grid);

} // namespace tkc::ir
