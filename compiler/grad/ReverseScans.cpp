// The gradient of a scan is a linear recurrence that runs the other way, and so a scan too.
//
//   y[i] = f(y[i - 1], x[i])      t[i] = dy[i] + df/dearlier(y[i], x[i + 1]) t[i + 1]
//                                 dx[i] = df/dlater(y[i - 1], x[i]) t[i]
//
// Over several tiles, the slopes form a matrix. Only entries that may be other than zero are kept.
#include "grad/Reverser.h"

namespace tkc::grad {
namespace {

/// Null stands for zero. Row `r` has the slopes by which `t[r]` takes from the next element's `t`.
using SlopeMatrix = std::vector<Values>;

/// Copies a scan's function to `block`, to work on whole tiles.
void onWholeTiles(const Op &scan, Block &block) {
  ValueMap map;
  for (const Value *argument : scan.body().arguments())
    map[argument] = block.addArgument(argument->type);
  Builder builder(block, scan.location);
  for (const Op &op : scan.body()) builder.clone(op, map);
  const auto widen = [&](Value *value) {
    value->type = Type::tile(value->type.element, scan.result()->type.shape);
  };
  llvm::for_each(block.arguments(), widen);
  for (Op *op : ir::collect(block)) {
    if (op->is(Const)) {
      Value *splat = Builder::after(op).broadcast(op->result(), scan.result()->type.shape);
      op->result()->replaceUsesIf(splat, [&](ir::Use use) { return use.op != splat->def(); });
      continue;
    }
    llvm::for_each(op->results(), widen);
    for (const Block *inner : op->blocks()) llvm::for_each(inner->arguments(), widen);
  }
}

/// Each element moves one place up or down the axis. The one at the end that is left stays.
Value *shifted(Maths &b, Value *tile, int64_t axis, bool up) {
  const int64_t most = tile->type.shape[axis] - 1;
  const auto part = [&](int64_t start, int64_t extent) {
    return b.slice(tile, {axis, start, extent});
  };
  const Values parts =
      up ? Values{part(0, 1), part(0, most)} : Values{part(1, most), part(most, 1)};
  return b.create(Concat, parts, tile->type)->set(Attr::Axis, axis).result();
}

Value *dot(Maths &b, llvm::ArrayRef<Value *> row, llvm::ArrayRef<Value *> column, Value *sum) {
  for (auto [x, y] : llvm::zip(row, column))
    if (x && y) sum = sum ? b.add(sum, b.mul(x, y)) : b.mul(x, y);
  return sum;
}

/// Solves `t = given + slopes * (the t before)` by a scan in the opposite direction to `scan`'s.
Values solveBackwards(Maths &b, const Op &scan, SlopeMatrix slopes, llvm::ArrayRef<Value *> given) {
  // A product of the matrices may fill entries that are zero in each.
  const size_t count = given.size();
  for (size_t via = 0; via < count; ++via)
    for (Values &row : slopes)
      for (size_t to = 0; to < count; ++to)
        if (!row[to] && row[via] && slopes[via][to]) row[to] = b.zerosLike(given[0]);

  Values operands(given);
  for (const Values &row : slopes)
    llvm::copy_if(row, std::back_inserter(operands), std::identity());
  Op *solver = b.create(Scan, operands);
  solver->set(Attr::Axis, scan.integer(Attr::Axis));
  if (!scan.has(Attr::Reverse)) solver->set(Attr::Reverse, 1);
  for (const Value *operand : operands) solver->addResult(operand->type);
  std::array<Values, 2> sums;
  std::array<SlopeMatrix, 2> matrices = {slopes, slopes};
  for (auto [sum, matrix, name] : llvm::zip(sums, matrices, std::array{"earlier", "later"})) {
    const auto next = [&] {
      return named(solver->body().addArgument(Type::scalar(kGradientType)), name);
    };
    std::generate_n(std::back_inserter(sum), count, next);
    for (Values &row : matrix)
      for (Value *&entry : row) entry = entry ? next() : nullptr;
  }

  Maths inner(solver->body(), b.location);
  Values yielded;
  for (auto [row, sum] : llvm::zip(matrices[1], sums[1]))
    yielded.push_back(dot(inner, row, sums[0], sum));
  for (const Values &row : matrices[1])
    for (size_t to = 0; to < count; ++to) {
      Values column;
      for (const Values &earlier : matrices[0]) column.push_back(earlier[to]);
      Value *entry = row[to] ? dot(inner, row, column, nullptr) : nullptr;
      if (row[to]) yielded.push_back(entry ? entry : inner.zerosLike(row[to]));
    }
  inner.yield(yielded);
  return Values(solver->results().take_front(count));
}

bool isRunningSum(const Op &scan) {
  const Op &first = *scan.body().front();
  return scan.results().size() == 1 && first.is(Add) && first.next() == scan.body().back() &&
         first.operand(0) != first.operand(1) && first.next()->operand(0) == first.result();
}

} // namespace

void Reverser::reverseScan(Op &scan, Scope &scope) {
  Maths &b = scope.b;
  const int64_t axis = scan.integer(Attr::Axis), length = scan.result()->type.shape[axis];
  const bool up = !scan.has(Attr::Reverse);
  if (length == 1) {
    for (auto [x, y] : llvm::zip(scan.operands(), scan.results()))
      seed(scope, x, scope.adjoints.lookup(y));
    return;
  }
  if (isRunningSum(scan))
    return scope.add(scan.operand(0), scope.adjoints[scan.result()].through(b, [&](Value *tile) {
      ValueMap map = {{scan.operand(0), tile}};
      Op *sums = b.clone(scan, map);
      sums->result()->name.clear();
      up ? void(sums->set(Attr::Reverse, 1)) : sums->unset(Attr::Reverse);
      return sums->result();
    }));

  Block function;
  onWholeTiles(scan, function);
  const size_t count = scan.results().size();
  llvm::SmallVector<size_t> floats;
  Values inputs;
  for (size_t i = 0; i < count; ++i)
    if (isFloat(scan.operand(i)->type.element)) {
      floats.push_back(i);
      inputs.append({function.argument(i), function.argument(count + i)});
    }
  const Activity active(function.snapshot(), inputs, function.back()->operands());
  refuseWhatHasNoGradient(function.snapshot(), active, derivation_.diagnostics);
  if (derivation_.diagnostics.hasErrors()) return;

  // The gradients of one side's arguments, where the function takes `earlier` and `later`.
  const auto pullBack = [&](const Values &earlier, const Values &later, const Values &seeds,
                            size_t side) {
    Reverser reverser(derivation_, active);
    for (auto [argument, value] :
         llvm::zip(function.arguments(), llvm::concat<Value *const>(earlier, later)))
      reverser.primals_[argument] = value;
    Scope own{b};
    for (auto [i, gradient] : llvm::zip(floats, seeds))
      reverser.seed(own, function.back()->operand(i), {gradient});
    reverser.reverseBlock(function, own);
    Values gradients;
    for (const size_t i : floats) {
      const Adjoint gradient = own.adjoints.lookup(function.argument((side * count) + i));
      gradients.push_back(gradient ? gradient.whole(b) : nullptr);
    }
    return gradients;
  };
  Values xs, ys, nextXs, previousYs, given;
  for (auto [x, y] : llvm::zip(scan.operands(), scan.results())) {
    xs.push_back(primal(x));
    ys.push_back(primal(y));
    nextXs.push_back(shifted(b, xs.back(), axis, !up));
    previousYs.push_back(shifted(b, ys.back(), axis, up));
    const Adjoint gradient = scope.adjoints.lookup(y);
    if (isFloat(y->type.element)) given.push_back(gradient ? gradient.whole(b) : b.zerosLike(y));
  }
  SlopeMatrix slopes(floats.size());
  for (size_t column = 0; column < floats.size(); ++column) {
    Values unit(floats.size(), nullptr);
    unit[column] = b.number(given[0]->type, 1);
    for (auto [row, slope] : llvm::zip(slopes, pullBack(ys, nextXs, unit, 0))) row.push_back(slope);
  }
  const Values totals = solveBackwards(b, scan, slopes, given);
  Value *isFirst =
      b.apply(Eq, {b.iota(given[0]->type.shape, static_cast<int>(axis)), up ? 0 : length - 1});
  for (auto [i, total, later] : llvm::zip(floats, totals, pullBack(previousYs, xs, totals, 1)))
    seed(scope, scan.operand(i),
         {b.where(isFirst, total, later ? later : b.zerosLike(total)), Zeros::Padding});
}

} // namespace tkc::grad
