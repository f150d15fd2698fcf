// Where the checker's ops go, and what may be done there.
#pragma once

#include "check/Describe.h"
#include "check/Limits.h"
#include "check/Reporter.h"
#include "ir/Builder.h"

namespace tkc::check {

enum class Stage : uint8_t {
  Host,  ///< A kernel's body, a grid's first range, or a file's constant: scalars only.
  Range, ///< A grid's later ranges: it may read tensors that are read-only.
  Item,  ///< A grid's body.
};

class Emitter : public Reporter {
public:
  /// `size` is that of the IR that is kept beside what this makes.
  explicit Emitter(ir::Block &block, int64_t size = 0) : builder_(block), size_(size) {}

  /// Sends ops to the end of another block while it lives.
  class Into {
  public:
    Into(Emitter &emitter, ir::Block &block);
    Into(const Into &) = delete;
    Into &operator=(const Into &) = delete;
    ~Into();

  private:
    Emitter &emitter_;
    ir::Builder outer_;
  };

  ir::Builder &at(Location location) {
    builder_.location = location;
    return builder_;
  }

  /// Every operation's result passes through here, to be counted and kept off the host if it is a
  /// tile.
  Object admit(Object result, Location where);
  void countOperation(Location where);
  /// For work on anything, constants too. False once the checker has stopped.
  bool spend(size_t steps, Location where);
  int64_t steps() const { return steps_; }
  /// For IR other than the ops that `at` appends, which are weighed without it. Gives the same.
  bool grow(size_t ops, Location where);
  int64_t size() const { return size_; }
  /// The only way to erase an op while the checker runs.
  void erase(ir::Op &op);

  /// A tuple within the limits, or invalid.
  Object makeTuple(std::vector<Object> elements, Location where);
  /// Whether a tile may have this shape.
  bool checkTileShape(llvm::ArrayRef<int64_t> shape, Location where);

  Stage stage = Stage::Host;
  /// Those of the enclosing statements, for each product and tensor access.
  llvm::SmallVector<ir::Hint, 0> statementHints;
  /// How many stores and atomics there have been.
  size_t writes = 0;

private:
  void refuseSize(Location where, std::string_view what);
  void weighNewOps();
  void moveTo(const ir::Builder &builder);

  ir::Builder builder_;
  const ir::Op *weighed_ = nullptr; ///< The last op of the builder's block that `size_` holds.
  int64_t operations_ = 0, steps_ = 0, size_;
};

} // namespace tkc::check
