// Watches kernels being lowered, and reports on them. It reads the IR, the schedule and the price,
// and decides nothing.
#pragma once

#include "explain/Report.h"
#include "interp/Binding.h"
#include "passes/Pipeline.h"

namespace tkc::explain {

struct Survey;

class Explainer {
public:
  /// With a `binding`, loops and items are counted. It must outlive the explainer.
  explicit Explainer(const interp::Binding *binding);
  ~Explainer();

  /// For `passes::LowerOptions`.
  passes::GridObserver observer();

  /// Of a kernel that was lowered under `observer()`. `said` holds its warnings and remarks, and
  /// `registers` what ptxas gave each device function, if it ran.
  std::vector<Grid> report(const ir::Kernel &kernel, const Diagnostics &said,
                           const llvm::StringMap<int64_t> &registers);

private:
  const interp::Binding *binding_;
  std::vector<std::unique_ptr<Survey>> surveys_;
};

} // namespace tkc::explain
