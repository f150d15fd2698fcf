// What the host does for one call of a lowered kernel: its checks, copies, tensor maps and
// launches.
//
// It is decided here, once. print/ turns each step into a line of a C++ launcher, and Recorder.h
// carries it out for the command line and Python. Both end in the same function of tk/steps.h.
//
//   %y = parameter %N        a result, = 0      =>   CheckLayout y, Fill y
//   %part = temp %S {bits}                           MakeTemp part, Fill part
//   %x_map = tensor_map %x                           MakeMap x_map
//   grid %ctas {symbol, threads, ...}                Launch
//
// Scalar arithmetic, loops and branches stay ops of the host body, so each step belongs to an op.
#pragma once

#include "ir/Kernel.h"

#include "llvm/ADT/DenseMap.h"

#include "tk/steps.h"

#include <variant>

namespace tkc::launch {

namespace step {

/// From here on, `tensor` is a copy in the workspace, unless it is pitched along that axis already.
struct Repack {
  ir::Value *tensor;
  int unitAxis;
};
/// The variant is only for a tensor with this layout.
struct CheckLayout {
  ir::Value *tensor;
  ir::TensorFacts facts;
};
/// A `require`, or an `assert` on the host.
struct Check {
  ir::Value *condition;
};
/// Adds to the estimate by which a `tune` choice is picked.
struct AddTime {
  ir::Value *microseconds;
};
/// Asks the card for the value of a `resident_clusters` op.
struct CountClusters {
  ir::Value *count, *size, *ctasPerSm;
};
struct MakeTemp {
  ir::Value *tensor;
  ir::Values extents;
  int pitchedAxis;     ///< -1 if it is contiguous.
  bool across = false; ///< It lies in the group's memory.
};
/// Finds the word that `group_failed` gives.
struct FindFailure {
  ir::Value *tensor;
};
/// A barrier among the ranks.
struct Meet {
  std::string text;
  bool early;
  ir::Values tensors;
};
struct Fill {
  ir::Value *tensor;
  Bits bits;
};
struct ClearPadding {
  ir::Value *tensor;
};
struct MakeMap {
  ir::Value *map, *tensor;
  tk::MapLayout layout;
  std::string_view elementName; ///< Of `layout.element`, in cuda.h.
};
struct Launch {
  std::string symbol;
  tk::LaunchShape shape;
  ir::Value *ctas;
  ir::Values arguments;
};
struct Print {};

} // namespace step

using Step = std::variant<step::Repack, step::CheckLayout, step::Check, step::AddTime,
                          step::CountClusters, step::MakeTemp, step::FindFailure, step::Meet,
                          step::Fill, step::ClearPadding, step::MakeMap, step::Launch, step::Print>;

class LaunchList {
public:
  /// `lowered` must outlive it.
  explicit LaunchList(const ir::Kernel &lowered);

  const ir::Kernel &kernel() const { return kernel_; }
  /// What happens when the host body reaches `op`, in order.
  llvm::ArrayRef<Step> stepsAt(const ir::Op &op) const;

private:
  void add(const ir::Block &block);

  const ir::Kernel &kernel_;
  llvm::DenseMap<const ir::Op *, std::vector<Step>> steps_;
};

} // namespace tkc::launch
