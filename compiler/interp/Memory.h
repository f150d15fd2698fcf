// A tensor as work items see it: its loads, stores and atomics, and the faults in them.
#pragma once

#include "interp/Elementwise.h"
#include "interp/Shadow.h"

namespace tkc::interp {

/// One execution of a load, store or atomic.
struct Request {
  const ir::Op &op;
  const Shape &shape;
  const Footprint &footprint;
  int64_t item;
  /// Such as "the work item m = 1, n = 0".
  llvm::function_ref<std::string(int64_t item)> describeItem;
};

class Memory {
public:
  enum class Start : uint8_t { ReadOnly, Written, Unwritten };

  /// Fails if memory runs out.
  static llvm::Expected<std::unique_ptr<Memory>> create(std::string name, const HostTensor &tensor,
                                                        Start start);

  /// Never blocked; footprints are found in it.
  const TensorGeometry &geometry() const { return working_.geometry(); }
  void beginGrid(bool willWrite);

  /// Leaves the outside elements of `result` alone.
  MaybeFault load(const Request &request, void *result);
  MaybeFault store(const Request &request, const void *data);
  /// `old` may be null.
  MaybeFault atomic(const Request &request, const void *data, void *old);

  /// Brings the caller's tensor up to date.
  void writeBack() const;
  /// Of a writable tensor.
  const Shadow &shadow() const { return *shadow_; }
  /// As `c[3, 0]`, for a writable tensor.
  std::string describeElement(int64_t offset) const;

private:
  bool isCopy() const { return working_.data() != original_.data(); }

  MaybeFault record(const Request &request);
  MaybeFault checkRepeats(const Request &request, const void *data) const;
  MaybeFault checkWholeBytes(const Request &request) const;

  std::string name_;
  HostTensor original_;
  /// `original_`, or a copy of it. A 4-bit element takes a whole byte here, and a writable tensor
  /// is dense.
  HostTensor working_;
  std::optional<Shadow> shadow_; ///< None for a read-only tensor.
};

} // namespace tkc::interp
