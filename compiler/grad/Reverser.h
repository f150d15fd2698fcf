// Turns the ops of a model round. A block is first made again without its writes, and then visited
// from its last op to its first.
//
//   let s = exp(x[m])          let s = exp(x[m])
//   y[m] = s * w[m]      =>    let dy = dy[m]
//                              atomic_add(dw[m], dy * s)
//                              atomic_add(dx[m], dy * w[m] * s)
//
// Reverse.cpp has blocks and branches, and ReverseLoops.cpp, ReverseAccesses.cpp and
// ReverseScans.cpp have the rest. Rules.cpp has the ops without blocks.
#pragma once

#include "grad/Adjoint.h"
#include "grad/Derivation.h"

#include "llvm/ADT/MapVector.h"

namespace tkc::grad {

/// The gradient so far of each value of a model.
using Adjoints = llvm::MapVector<Value *, Adjoint>;

/// Where the reversed ops of one block go.
struct Scope {
  Maths b;
  Adjoints adjoints;

  void add(Value *value, const Adjoint &gradient);
};

class Reverser {
public:
  Reverser(Derivation &derivation, const Activity &active)
      : derivation_(derivation), active_(active) {}

  /// Appends the reversed grid to the backward kernel.
  void reverseGrid(Op &model);

private:
  Value *primal(Value *value) const { return ir::lookup(primals_, value); }
  void seed(Scope &scope, Value *value, const Adjoint &gradient) const;
  /// Copies a block's ops but for its writes, and gives what it yields.
  static Values replay(const Block &block, Maths &b, ValueMap &map);
  /// The block's arguments have their primals, and what it yields has its gradients in `scope`.
  void reverseBlock(const Block &block, Scope &scope);
  void reverseOp(Op &op, Scope &scope);
  void reverseBranch(Op &branch, Scope &scope);
  void reverseOwnGrad(Op &op, Scope &scope);

  // ReverseAccesses.cpp
  void reverseLoad(Op &load, Scope &scope);
  void reverseWrite(Op &write, Scope &scope);
  /// Emits the grids that share each element's gradient among the values that tie for it.
  void shareAmongTies(Op &model, Builder &host);

  // ReverseLoops.cpp
  struct LoopTape;
  void reverseLoop(Op &loop, Scope &scope);
  bool dependsOnOrder(const Op &loop) const;
  Op *rerun(Op &loop, Maths &b, Value *first, Value *count, llvm::ArrayRef<Value *> initial,
            ValueMap map) const;
  std::optional<LoopTape> tapeForEachItem(Op &loop);
  LoopTape tapeForEachWorker(Op &loop, Op &copy, Value *count);
  Values statesAt(Op &loop, const LoopTape &tape, Maths &b, Value *iteration);

  // ReverseScans.cpp
  void reverseScan(Op &scan, Scope &scope);

  Derivation &derivation_;
  const Activity &active_;
  Op *reversed_ = nullptr;
  /// For each value of the model, its copy in the reversed grid.
  ValueMap primals_;
  /// For a tensor of `atomic_max` or `atomic_min`, the gradient of each value that ties.
  ValueMap shares_;
};

} // namespace tkc::grad
