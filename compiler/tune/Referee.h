// Compares what each candidate writes with what the untuned kernel wrote.
#pragma once

#include "tune/Workbench.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::tune {

class Referee {
public:
  Referee(Workbench &bench, const ir::Kernel &kernel) : bench_(bench), kernel_(kernel) {}

  /// Runs `trusted` for the reference, and then again. A tensor that differs between the two, as
  /// one ordered by atomics may, gives a warning and is not compared from then on.
  llvm::Error learn(const launch::Recording &trusted, double tolerance, Diagnostics &diagnostics);

  /// Runs `candidate`, and says how its results are wrong. Empty if they are right.
  llvm::Expected<std::string> judge(const launch::Recording &candidate, double tolerance);

private:
  struct Tensor {
    Workbench::Written place;
    HostTensor reference, latest; ///< Bytes.
    /// For each piece, the hashes of the contents that are known to agree. Most schedules give the
    /// same bits as some other, and hashing is many times faster than comparing.
    std::vector<llvm::SmallDenseSet<uint64_t, 4>> agreeing;
  };

  llvm::Expected<std::string> judge(Tensor &tensor, double tolerance);

  Workbench &bench_;
  const ir::Kernel &kernel_;
  std::vector<Tensor> tensors_;
};

} // namespace tkc::tune
