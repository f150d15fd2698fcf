// Watches kernels being lowered, and reports on them. It reads the IR, the schedule and the price,
// and decides nothing.
#pragma once

#include "explain/Report.h"
#include "explain/Sample.h"
#include "passes/Pipeline.h"

namespace tkc::explain {

struct Survey;

class Explainer {
public:
  /// With a `call`, loops and items are counted. It must outlive the explainer.
  explicit Explainer(const Call *call);
  ~Explainer();

  /// For `passes::LowerOptions`.
  passes::GridObserver observer();

  /// Of a kernel that was lowered under `observer()`. `said` holds its warnings and remarks, and
  /// `registers` what ptxas gave each device function, if it ran.
  std::vector<Grid> report(const ir::Kernel &kernel, const Diagnostics &said,
                           const llvm::StringMap<int64_t> &registers);

private:
  const Call *call_;
  std::vector<std::unique_ptr<Survey>> surveys_;
};

} // namespace tkc::explain
