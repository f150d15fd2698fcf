#include "check/Emitter.h"

namespace tkc::check {

Emitter::Into::Into(Emitter &emitter, ir::Block &block)
    : emitter_(emitter), outer_(emitter.builder_) {
  emitter_.moveTo(ir::Builder(block));
}

Emitter::Into::~Into() { emitter_.moveTo(outer_); }

void Emitter::moveTo(const ir::Builder &builder) {
  weighNewOps();
  builder_ = builder;
  weighed_ = builder.block().back();
}

void Emitter::weighNewOps() {
  const ir::Block &block = builder_.block();
  for (const ir::Op *op = weighed_ ? weighed_->next() : block.front(); op; op = op->next()) {
    size_t textBytes = 0;
    for (const auto &[attr, value] : op->attrs)
      if (const auto *text = std::get_if<std::string>(&value)) textBytes += text->size();
    size_ += static_cast<int64_t>(1 + op->blocks().size() + (op->operands().size() / 4) +
                                  op->hints.size() + (textBytes / kBytesPerOp));
  }
  weighed_ = block.back();
}

void Emitter::erase(ir::Op &op) {
  if (weighed_ == &op) weighed_ = op.previous();
  op.erase();
}

Object Emitter::admit(Object result, Location where) {
  if (!result.valid() || result.isConstant()) return result;
  countOperation(where);
  if (stage == Stage::Host && result.isTile())
    return error(where, "tile-on-host",
                 "this makes a tile outside a `grid`, where there are only scalars")
        .help("move it into the body of a `grid`, which is what runs on the GPU");
  return result;
}

void Emitter::countOperation(Location where) {
  if (++operations_ > kMaxOperations) refuseSize(where, "a million operations");
  grow(0, where);
}

bool Emitter::spend(size_t steps, Location where) {
  steps_ += static_cast<int64_t>(steps);
  if (steps_ > kMaxSteps) refuseSize(where, "the work that a million operations may take");
  return grow(0, where);
}

bool Emitter::grow(size_t ops, Location where) {
  weighNewOps();
  size_ += static_cast<int64_t>(ops);
  if (size_ > kMaxSize)
    refuseSize(where, "three million operations, counting conversions, the arithmetic of indices "
                      "and all `tune` choices");
  return !stopped();
}

void Emitter::refuseSize(Location where, std::string_view what) {
  if (stopped()) return;
  error(where, "program-too-large",
        "after unrolling and inlining, this kernel passes the limit of {}", what)
      .help("write `for` instead of `const for`, or compute on larger tiles");
  stop();
}

Object Emitter::makeTuple(std::vector<Object> elements, Location where) {
  Object object = Object::tupleOf(std::move(elements));
  const Tuple *tuple = object.tuple();
  if (tuple && tuple->depth > kMaxNesting)
    return error(where, "nesting-too-deep",
                 "this tuple is nested more than {} deep, which is the limit", kMaxNesting);
  if (tuple && tuple->leaves > kMaxOperations)
    return error(where, "program-too-large",
                 "this tuple holds {} values, and the limit is a million", tuple->leaves);
  return object;
}

bool Emitter::checkTileShape(llvm::ArrayRef<int64_t> shape, Location where) {
  if (shape.size() > kMaxTileRank)
    return error(where, "bad-rank", "this tile would be {}, and a tile has at most {} axes",
                 spellShape(shape), kMaxTileRank);
  Integer elements = 1;
  for (const int64_t extent : shape) {
    elements *= extent;
    if (elements > kMaxTileElements)
      return error(where, "tile-too-large",
                   "this tile would be {}, and a tile has at most {} elements (2^20)",
                   spellShape(shape), kMaxTileElements)
          .help("work on smaller tiles, in a loop over `tiles(...)`");
  }
  return true;
}

} // namespace tkc::check
