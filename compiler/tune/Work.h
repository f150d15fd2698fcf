// How much a call computes and moves, from its tile IR.
#pragma once

#include "interp/Binding.h"
#include "support/HostTensor.h"

#include <map>

namespace tkc::tune {

struct Work {
  /// Two for each multiply-add of a product, by the operands' type. What lies past a tensor's edge
  /// does not count, and what a `where` masks does. Nothing if it depends on what the kernel
  /// computes.
  std::optional<std::map<ElementType, double>> flops;
  /// Each element of a parameter that is read or written, once; twice if it is both.
  double bytes = 0;
  /// False if only a sample of the work items was followed, or a branch could not be.
  bool exact = true;
};

/// Follows the scalars of a checked kernel through every work item. `inputs` has an entry for each
/// parameter; one with data lets it follow the counts that are read from that tensor.
Work countWork(const ir::Kernel &kernel, const interp::Binding &binding,
               llvm::ArrayRef<HostTensor> inputs, int smCount);

} // namespace tkc::tune
