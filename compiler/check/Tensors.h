// Reading and writing tensors.
#pragma once

#include "check/Indexing.h"

namespace tkc::check {

/// The elements that `tensor[indices]` names.
struct Place {
  Operand tensor;
  ir::Access access;
  Shape shape;
  Location location;

  ElementType element() const { return tensor.element(); }
};

std::optional<Place> findPlace(Emitter &emitter, const Operand &tensor, Indices indices,
                               Location where);

/// These two give false after an error. A mask of None or True, or a fill of None or 0, is no
/// change.
bool applyMask(Emitter &emitter, Place &place, const Operand &mask);
bool applyFill(Emitter &emitter, Place &place, const Operand &fill);

Object load(Emitter &emitter, const Place &place);
/// Whether the place may be written, here.
bool checkMayWrite(Emitter &emitter, const Place &place);
/// Refuses each read in the ranges of `grid` of a tensor that its body writes.
void checkRangeReads(Emitter &emitter, const ir::Op &grid);
/// A store or an atomic, with no result yet. Null after an error.
ir::Op *write(Emitter &emitter, ir::OpKind kind, Place place, const Operand &value);

} // namespace tkc::check
