// A warp's wgmmas in flight, and the checks on the registers that they hold.
//
// The product itself is computed at issue. That is sound because any use of its registers or its
// shared operands before the wait is reported.
#pragma once

#include "sim/machine/Kernel.h"
#include "sim/machine/Shadow.h"

#include <deque>

namespace tkc::sim {

class MmaQueue {
public:
  void reset(size_t rows);

  void fence() { ++fences; }
  void commit() { ++openGroup; }
  void wait(Warp &warp, uint32_t newest);

  /// Checks and takes hold of the accumulators and the A registers. `shape` tells shapes apart.
  bool issue(Warp &warp, llvm::ArrayRef<Operand> accumulators, llvm::ArrayRef<Operand> a,
             uint32_t shape, AccessId sharedReads);
  /// Checks the registers of any other instruction.
  bool check(Warp &warp, const Instruction &instruction);

private:
  struct Register {
    /// The last groups to write it and to read it. Groups count from 1.
    uint32_t writer = 0, reader = 0;
    uint32_t shape = 0, mmaPc = 0;
    /// The fences that came before its last ordinary write, and that write.
    uint32_t fencesAtWrite = 0, writePc = 0;
  };

  bool reportInFlight(Warp &warp, const Register &held, const char *verb) const;
  bool checkFenced(Warp &warp, const Register &used) const;

  std::vector<Register> registers;
  std::deque<std::pair<uint32_t, AccessId>> reads;
  uint32_t fences = 0, openGroup = 1, retired = 0;
};

} // namespace tkc::sim
