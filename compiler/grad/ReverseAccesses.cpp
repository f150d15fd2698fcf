// A load becomes an addition to the tensor's gradient, and a write becomes a load of it.
//
//   let v = x[i]            atomic_add(dx[i], dv)
//   y[j] = w          =>    let dw = dy[j]
//                           dy[j] = 0      only if the store may replace a value with a gradient
#include "grad/Ownership.h"
#include "grad/Reverser.h"
#include "grad/Tape.h"

namespace tkc::grad {
namespace {

/// Which elements of the access are inside its tensor, and not masked.
Value *insideOf(Maths &b, const Access &place, const Shape &shape) {
  const auto wide = [&](Value *index) { return b.cast(index, ElementType::I64); };
  Value *inside = place.mask ? place.mask : b.number(Type::tile(ElementType::Bool, shape), 1);
  for (auto [number, axis] : llvm::enumerate(place.axes)) {
    Value *index = wide(axis.index);
    if (axis.dim >= 0) index = b.add(index, wide(b.iota(shape, axis.dim)));
    Value *begin = axis.windowed() ? axis.begin : b.i32(0);
    Value *end = axis.windowed() ? axis.end : place.extent(number);
    inside = b.apply(And, {inside, b.apply(Ge, {index, wide(begin)})});
    inside = b.apply(And, {inside, b.apply(Lt, {index, wide(end)})});
  }
  return inside;
}

/// Whether the value that `write` offers is the one that the tensor ends up with.
Value *ties(Maths &b, const Op &write, const ValueMap &map, Value *after) {
  Value *offered = ir::lookup(map, movedTile(write));
  return b.apply(
      Eq, {b.f32(offered), b.f32(b.load(samePlaceIn(after, write, map), offered->type.shape))});
}

} // namespace

void Reverser::reverseLoad(Op &load, Scope &scope) {
  Maths &b = scope.b;
  const Adjoint gradient = scope.adjoints.lookup(load.result());
  const Access access = Access::of(load);
  if (active_(access.tensor))
    b.addTo(samePlaceIn(derivation_.gradients.at(access.tensor), load, primals_),
            gradient.whole(b));
  if (!access.data || !active_(access.data)) return;
  Value *inside = insideOf(b, samePlaceIn(access.tensor, load, primals_), ir::accessShape(load));
  scope.add(access.data, gradient.onlyWhere(b, b.apply(Not, {inside})).through(b, [&](Value *tile) {
    return b.sumTo(tile, {});
  }));
}

void Reverser::reverseWrite(Op &write, Scope &scope) {
  Maths &b = scope.b;
  Value *tensor = write.operand(0), *data = movedTile(write);
  const bool competes = derivation_.extrema.contains(&write);
  const Access place =
      samePlaceIn((competes ? shares_ : derivation_.gradients).at(tensor), write, primals_);
  if (active_(data)) {
    Value *given = b.load(place, data->type.shape);
    if (write.is(Store) && !place.mask) given->def()->set(kMirrorsStore, 1);
    Adjoint gradient{b.f32(given), place.mask           ? Zeros::Selected
                                   : staysInside(write) ? Zeros::None
                                                        : Zeros::Padding};
    if (competes)
      gradient = gradient.onlyWhere(b, ties(b, write, primals_, derivation_.extrema[&write].after));
    scope.add(data, gradient);
  }
  if (derivation_.overwrites.contains(&write)) b.store(place, b.zerosLike(data));
}

void Reverser::shareAmongTies(Op &model, Builder &host) {
  const std::vector<Op *> writes = writesIn(model.body());
  for (const Op *first : writes) {
    Value *tensor = first->operand(0);
    if (!derivation_.extrema.contains(first) || !active_(tensor) || shares_.contains(tensor))
      continue;
    const auto [before, after] = derivation_.extrema[first];
    Value *shares = shares_[tensor] =
        Maths(host).temp(tensor->name + "_shares", kGradientType, extentsOf(tensor), 0);

    // The model again, but each offer only counts itself if it ties.
    ValueMap map;
    Op *counting = host.clone(model, map);
    for (auto [write, copy] : llvm::zip(writes, writesIn(counting->body()))) {
      if (write->operand(0) == tensor) {
        if (write->text(Attr::Combine) != first->text(Attr::Combine))
          derivation_.diagnostics
              .error(write->location, "no-gradient",
                     "one grid writes this tensor in two ways, one of which is an `atomic_max` or "
                     "`atomic_min`, so the ties that share a gradient are not known")
              .help("give each way a grid of its own");
        Maths b(copy);
        b.addTo(samePlaceIn(shares, *copy), b.f32(ties(b, *copy, ValueMap(), after)));
      }
      copy->erase();
    }
    dropOwnGradients(counting->body());

    // What the tensor held before may tie too.
    forEachTile(host, shares, [&](Maths &b, const Access &place, const Shape &shape) {
      const auto read = [&](Value *from) { return b.f32(b.load(movedTo(from, place), shape)); };
      Value *gradient = derivation_.gradients.at(tensor);
      Value *stays = b.apply(Eq, {read(before), read(after)});
      Value *share = b.div(read(gradient), b.max(b.add(read(shares), b.f32(stays)), 1));
      b.store(place, share);
      b.store(movedTo(gradient, place), b.where(stays, share, 0));
    });
  }
}

} // namespace tkc::grad
