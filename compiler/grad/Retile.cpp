// Gives a regrouped grid tile sizes of its own. What suits the forward kernel seldom suits it.
//
//   forward    c[128, 256] summed over k in tiles of 64
//   as is      da[128, 64] summed over n in tiles of 256
//   retiled    da[128, 256] summed over n in tiles of 64
//
// A tile may be cut wherever the writes are sums over its elements. Tiles may be merged only if the
// program sees nothing of the variable but positions, and a longer last tile adds nothing.
#include "grad/Points.h"

namespace tkc::grad {
namespace {

/// More rows than this would need more than two groups of warps.
constexpr int64_t kMostRows = 128;
/// The widest matrix instruction.
constexpr int64_t kMostColumns = 256;
/// Below these, a product leaves the tensor cores or the memory system partly idle.
constexpr int64_t kFullRows = 64, kFullStepBytes = 128;
/// A grid without products keeps several such tiles of `f32` at once. With no loop, twice this
/// fits.
constexpr int64_t kPlainTile = 4096;

/// A variable whose size may change.
struct Knob {
  Variable variable;
  Dims::Class walked;
  bool isInner;
  bool seesOnlyPositions, mayMerge, endsAtStop;
  int64_t size;
};

std::vector<Knob> findKnobs(const Points &points, const Dims &dims) {
  std::vector<Knob> knobs;
  const auto all = llvm::concat<const Variable>(points.outer, points.inner);
  for (const Variable variable : all) {
    const std::optional<Dims::Class> walked = dims.walkedBy(variable);
    if (!walked || dims.isMerged(*walked) || !isSumOverElements(points, dims, *walked) ||
        llvm::count_if(all, [&](Variable other) { return dims.walkedBy(other) == walked; }) > 1)
      continue;
    const auto endsWithin = [&](bool padded) {
      return llvm::all_of(writesIn(*points.body), [&](const Op *write) {
        return clipsOutside(*write, variable) ||
               (write->is(Atomic) && vanishesOutside(movedTile(*write), variable, padded));
      });
    };
    const bool isPlain =
        seesOnlyPositions(points, dims, variable) &&
        llvm::all_of(variable.index()->uses(), [&](ir::Use use) {
          return use.op->is(Mul) && ir::constantInt(use.op->operand(1)) == variable.size();
        });
    knobs.push_back({variable, *walked, llvm::is_contained(points.inner, variable), isPlain,
                     isPlain && endsWithin(true), endsWithin(false), variable.size()});
  }
  return knobs;
}

/// Moves every access and every coordinate along the class by `offset`.
void moveAlong(const Points &points, const Dims &dims, Dims::Class walked, Value *offset) {
  for (Op *op : ir::collect(*points.body)) {
    if (op->is(Iota) &&
        dims.of(op->result(), static_cast<int>(op->integer(Attr::Axis))) == walked) {
      Maths after = Builder::after(op);
      const llvm::SmallVector<ir::Use> readers(op->result()->uses());
      Value *moved = after.add(offset, op->result());
      for (const ir::Use use : readers) use.op->setOperand(use.index, moved);
    }
    if (!ir::isAccess(*op)) continue;
    Access access = Access::of(*op);
    for (ir::AxisIndex &axis : access.axes)
      if (axis.dim >= 0 && dims.of(movedTile(*op), axis.dim) == walked)
        axis.index = Maths(op).add(axis.index, offset);
    access.applyTo(*op);
  }
}

/// The program goes on seeing the tile that each part was cut from, but for the elements'
/// positions.
void cutWithin(const Points &points, const Dims &dims, const Knob &knob) {
  const Variable variable = knob.variable;
  const llvm::SmallVector<ir::Use> uses(variable.index()->uses());
  Maths b(variable.body().front());
  Value *whole = b.apply(FloorDiv, {variable.index(), variable.size() / knob.size});
  for (const ir::Use use : uses) use.op->setOperand(use.index, whole);
  moveAlong(points, dims, knob.walked,
            b.sub(b.mul(variable.index(), knob.size), b.mul(whole, variable.size())));
}

void setExtents(const Points &points, const Dims &dims, Dims::Class walked, int64_t extent) {
  for (const Op *op : ir::collect(*points.body)) {
    Values values(op->results());
    for (const Block *block : op->blocks()) llvm::append_range(values, block->arguments());
    for (Value *value : values)
      if (const int dim = dims.find(value, walked); dim >= 0) value->type.shape[dim] = extent;
  }
}

/// A class that is too wide for a tile of sums, that no variable walks, and that may be cut.
std::optional<std::pair<Dims::Class, int64_t>> findWideDim(const Points &points, const Dims &dims) {
  for (const Op *product : ir::collect(*points.body, Matmul))
    for (auto [dim, extent] : llvm::enumerate(product->result()->type.shape)) {
      const std::optional<Dims::Class> walked = dims.of(product->result(), static_cast<int>(dim));
      const auto walks = [&](Variable variable) { return dims.walkedBy(variable) == walked; };
      if (extent > kMostColumns && extent % kFullRows == 0 && !dims.isMerged(*walked) &&
          llvm::none_of(points.outer, walks) && isSumOverElements(points, dims, *walked))
        return std::pair(*walked, extent);
    }
  return std::nullopt;
}

void resize(Points &points, const Dims &dims, llvm::ArrayRef<Knob> knobs) {
  for (const Knob &knob : knobs) setExtents(points, dims, knob.walked, knob.size);
  for (const Knob &knob : knobs) {
    const Variable variable = knob.variable;
    if (knob.size == variable.size()) continue;
    Maths b(variable.op);
    auto [start, stop] = boundsOf(b, variable);
    if (knob.size < variable.size() && !knob.endsAtStop)
      stop = b.max(stop, b.add(start, b.mul(variable.count(), variable.size())));
    if (knob.seesOnlyPositions)
      for (const ir::Use use : variable.index()->uses())
        use.op->setOperand(1, Builder(use.op).i32(knob.size));
    else
      cutWithin(points, dims, knob);
    variable.op->set(Attr::Span, knob.size);
    setRange(b, variable, start, stop);
  }
  points.cancelTerms();
  points.rebuild();
}

bool isMatrix(const Value *tile) {
  return llvm::count_if(tile->type.shape, [](int64_t extent) { return extent > 1; }) > 1;
}

/// Counts what one iteration needs under the knobs' sizes.
class Appraiser {
public:
  Appraiser(const Points &points, const Dims &dims, const Budget &budget)
      : dims_(dims), budget_(budget) {
    const auto moves = [&](llvm::ArrayRef<Value *> place) {
      return llvm::any_of(points.inner, [&](Variable variable) {
        return llvm::is_contained(argumentsBehind(place), variable.index());
      });
    };
    for (const Op *op : ir::collect(*points.body)) {
      if (isWrite(*op) && isMatrix(movedTile(*op)) && !moves(op->operands().drop_back()))
        held_.push_back(movedTile(*op));
      if (op->is(Load) && isMatrix(op->result()) && op->parent() == points.body &&
          (points.inner.empty() || moves(op->operands())))
        streamed_.push_back(op->result());
      if (op->is(Matmul)) products_.push_back(op);
      // A sum that is made again lives beside its gradient.
      if (op->is(Matmul) && op->parent() != points.body) passing_.append(2, op->result());
    }
    for (const Op *product : products_)
      if (llvm::any_of(products_, [&](const Op *other) {
            return productsBehind(other->operands(), *points.grid).contains(product);
          }))
        passing_.push_back(product->result());
  }

  /// The `f32` elements that are alive at once. At most two products that are passed on count.
  double registers(llvm::ArrayRef<Knob> knobs) const {
    double held = 0, passing = 0;
    for (const Value *tile : held_) held += elements(tile, knobs);
    for (const Value *tile : passing_) passing = std::max(passing, elements(tile, knobs));
    return held + (passing * std::min<double>(std::ssize(passing_), 2));
  }

  /// Less is better: by how much it fails to fit, how many sizes are small, and the work for each
  /// byte.
  auto rank(llvm::ArrayRef<Knob> knobs) const {
    double bytes = 0, work = 0, rows = 0;
    for (const Value *tile : held_)
      if (tile->type.rank() == 2) rows = std::max<double>(rows, extent(tile, 0, knobs));
    for (const Value *tile : streamed_)
      bytes += elements(tile, knobs) * bitWidth(tile->type.element) / 8;
    for (const Op *product : products_)
      work += elements(product->result(), knobs) *
              extent(product->operand(0), product->operand(0)->type.rank() - 1, knobs);

    // Products of f32 keep their operands in registers too.
    const ElementType operands = products_[0]->operand(0)->type.element;
    const double room = operands == ElementType::F32 ? budget_.registers / 2 : budget_.registers;
    // Two products that add to one sum make one longer step between them.
    const int64_t steps = held_.size() == 1 && passing_.empty() && products_.size() > 1 ? 2 : 1;
    const auto isSmall = [&](const Knob &knob) {
      return knob.isInner ? knob.size * steps < kFullStepBytes * 8 / bitWidth(operands)
                          : knob.size < kFullRows;
    };
    return std::tuple(
        std::max({1.0, registers(knobs) / room, bytes / budget_.bytes, rows / kMostRows}),
        llvm::count_if(knobs, isSmall), -std::round(work / std::max(bytes, 1.0)), -work);
  }

private:
  int64_t extent(const Value *tile, int dim, llvm::ArrayRef<Knob> knobs) const {
    const auto *knob =
        llvm::find_if(knobs, [&](const Knob &each) { return dims_.of(tile, dim) == each.walked; });
    return knob == knobs.end() ? tile->type.shape[dim] : knob->size;
  }

  double elements(const Value *tile, llvm::ArrayRef<Knob> knobs) const {
    double count = 1;
    for (int dim = 0; dim < tile->type.rank(); ++dim)
      count *= static_cast<double>(extent(tile, dim, knobs));
    return count;
  }

  const Dims &dims_;
  const Budget &budget_;
  /// The sums in registers; the loads of each iteration; the products that other products read.
  llvm::SmallVector<const Value *> held_, streamed_, passing_;
  llvm::SmallVector<const Op *> products_;
};

Ints sizesFor(const Knob &knob, const Budget &budget) {
  const int64_t own = knob.variable.size();
  const Op *range = knob.variable.range();
  const std::optional<int64_t> count = ir::constantInt(knob.variable.count());
  const int64_t length = count   ? *count * own
                         : range ? ir::constantInt(range->operand(1)).value_or(INT64_MAX)
                                 : INT64_MAX;
  Ints sizes = {own};
  for (int64_t size = 16;
       size <= (knob.isInner ? std::min(kMostRows, budget.widest) : budget.widest); size *= 2)
    if (size < own ? own % size == 0 : knob.mayMerge && size % own == 0 && size / 2 < length)
      sizes.push_back(size);
  if (own > budget.widest && sizes.size() > 1) sizes.erase(sizes.begin());
  return sizes;
}

} // namespace

void retileProducts(Points &points, Budget budget) {
  const Dims dims(*points.grid);
  // Where some tile is tied to the program's meaning, as a chunk is, the others were chosen to suit
  // it.
  const bool isTied = hasTiedTiles(points, dims);
  std::vector<Knob> knobs = findKnobs(points, dims), best = knobs;
  if (knobs.empty() || knobs.size() > 4) return;
  // A step that cannot be shortened gets the room of two.
  if (llvm::none_of(knobs, [](const Knob &knob) { return knob.isInner; })) budget.bytes *= 2;
  const Appraiser appraiser(points, dims, budget);
  if (isTied && appraiser.registers(knobs) <= static_cast<double>(budget.registers)) return;
  bool isFirst = true;
  const auto search = [&](const auto &self, size_t next) -> void {
    if (next == knobs.size()) {
      if (std::exchange(isFirst, false) || appraiser.rank(knobs) < appraiser.rank(best))
        best = knobs;
      return;
    }
    for (const int64_t size : sizesFor(knobs[next], budget)) {
      knobs[next].size = size;
      self(self, next + 1);
    }
  };
  search(search, 0);
  resize(points, dims, best);
}

Op *cutWideDims(Op &grid) {
  if (!holdsProduct(grid) || containsOp(itemOf(grid), For) || containsOp(itemOf(grid), While))
    return &grid;
  Points points{&grid, variablesOf(grid), {}, &itemOf(grid)};
  const Dims dims(grid);
  const auto wide = findWideDim(points, dims);
  if (!wide) return &grid;
  const auto [walked, extent] = *wide;
  Maths b = points.builder();
  std::string name = "piece";
  while (llvm::any_of(points.outer, [&](Variable each) { return each.name() == name; }))
    name = "sub" + name;
  Op *parts = b.create(Parallel, b.apply(TripCount, {b.i32(0), extent, kFullRows}));
  parts->set(Attr::Variable, name).set(Attr::Span, kFullRows);
  Value *index = parts->body().addArgument(Type::scalar(ElementType::I32));
  Builder(parts->body()).yield();
  setExtents(points, dims, walked, kFullRows);
  moveAlong(points, dims, walked, b.mul(index, kFullRows));
  points.outer.push_back({parts});
  points.cancelTerms();
  points.rebuild();
  return cutWideDims(*points.grid);
}

void shrinkTiles(Points &points) {
  int64_t largest = 0;
  const Value *tile = nullptr;
  for (const Op *op : ir::collect(*points.body))
    if (ir::isAccess(*op) && movedTile(*op)->type.elements() > largest)
      largest = (tile = movedTile(*op))->type.elements();
  if (largest <= (points.inner.empty() ? 2 : 1) * kPlainTile) return;
  const Dims dims(*points.grid);
  std::vector<Knob> knobs = findKnobs(points, dims);
  llvm::erase_if(knobs, [&](const Knob &knob) { return dims.find(tile, knob.walked) < 0; });
  llvm::sort(knobs, [&](const Knob &a, const Knob &b) {
    return dims.find(tile, a.walked) < dims.find(tile, b.walked);
  });
  for (Knob &knob : knobs)
    for (; largest > kPlainTile && knob.size % 2 == 0; largest /= 2) knob.size /= 2;
  resize(points, dims, knobs);
}

} // namespace tkc::grad
