// The scalar arithmetic and control flow of a host body. Its subclasses add the rest.
#pragma once

#include "interp/Host.h"

#include "llvm/ADT/DenseMap.h"

namespace tkc::interp {

/// Each step returns false after an error.
class HostEvaluator {
public:
  explicit HostEvaluator(Diagnostics &diagnostics) : diagnostics_(diagnostics) {}
  virtual ~HostEvaluator() = default;

  /// An op with an operand that has no value is skipped, so its results have none either.
  bool run(const ir::Op &op);
  bool run(const ir::Block &block);

protected:
  /// Any op but a constant, scalar arithmetic, control flow and `require`.
  virtual bool runOther(const ir::Op &op) = 0;

  bool known(const ir::Value *value) const { return values_.contains(value); }
  const HostValue &get(const ir::Value *value) const { return values_.at(value); }
  Bits bits(const ir::Value *value) const { return std::get<Bits>(get(value)); }
  int64_t integer(const ir::Value *value) const { return static_cast<int64_t>(bits(value)); }
  bool set(const ir::Value *value, HostValue contents) {
    values_[value] = std::move(contents);
    return true;
  }
  /// Whether the condition of an `assert` or a `require` holds.
  bool check(const ir::Op &op);

  Diagnostics &diagnostics_;

private:
  void assign(llvm::ArrayRef<ir::Value *> targets, llvm::ArrayRef<ir::Value *> sources);
  bool fail(Diagnostic diagnostic, llvm::ArrayRef<ir::Value *> causes);
  bool runElementwise(const ir::Op &op);
  bool runFor(const ir::Op &op);
  bool runWhile(const ir::Op &op);

  llvm::DenseMap<const ir::Value *, HostValue> values_;
};

/// For one call. It knows the extents and the scalars, and leaves the work on tensors to a
/// subclass.
class CallEvaluator : public HostEvaluator {
public:
  CallEvaluator(const Binding &binding, int smCount, Diagnostics &diagnostics)
      : HostEvaluator(diagnostics), binding_(binding), smCount_(smCount) {}

protected:
  /// Any op that is not about scalars alone: a tensor parameter, a temp, a grid, a `print`...
  virtual bool runWork(const ir::Op &op) = 0;

  /// The shape of a `temp`; nothing after an error.
  std::optional<Shape> shapeOfTemp(const ir::Op &temp);
  std::string printedLine(const ir::Op &print) const;
  /// Turns a failure into an error at `where`, unless it has a place of its own.
  bool report(llvm::Error error, Location where, const std::string &context = {});

private:
  bool runOther(const ir::Op &op) final;

  const Binding &binding_;
  int smCount_;
};

/// Whether `extent` is within the language's limits for that axis of a parameter or a `temp`.
bool checkExtent(const ir::Value *tensor, int axis, int64_t extent, llvm::StringRef name,
                 Location where, Diagnostics &diagnostics);

} // namespace tkc::interp
