// Works out the extents, shapes and scalars of one call of a kernel, and checks that they agree.
#pragma once

#include "ir/Kernel.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/StringMap.h"

namespace tkc::interp {

constexpr int64_t kMaxExtent = (int64_t{1} << 31) - (1 << 20);
/// For an axis that a view cuts at run time.
constexpr int64_t kMaxCutExtent = int64_t{1} << 30;

/// What the caller knows, by name. Names that the kernel lacks are ignored.
struct Given {
  llvm::StringMap<Shape> shapes;    ///< Of any tensor parameters and results.
  llvm::StringMap<Bits> scalars;    ///< In the parameter's type. The rest take their defaults.
  llvm::StringMap<int64_t> extents; ///< Run-time extents, such as M.
};

/// It also fits the kernel after lowering.
struct Binding {
  /// Both have an entry for each of the kernel's parameters, meaningful if it is of that kind.
  std::vector<Shape> shapes;
  std::vector<Bits> scalars;
  /// Each run-time extent, in the kernel's order.
  std::vector<std::pair<std::string, int64_t>> extents;
  int rank = 0; ///< The caller's, among the kernel's ranks.
};

/// The names of the kernel's run-time extents, in order.
std::vector<std::string> extentNames(const ir::Kernel &kernel);

/// Reports every disagreement. The errors "missing-extent" and "missing-scalar" mean that too
/// little was given.
std::optional<Binding> bind(const ir::Kernel &kernel, const Given &given, Diagnostics &diagnostics);

} // namespace tkc::interp
