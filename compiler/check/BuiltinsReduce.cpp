// The built-in reductions and scans.
#include "check/Builtins.h"
#include "check/Conversions.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

using enum ir::OpKind;
using enum ElementType;

bool checkReducible(const BuiltinCall &call, const Operand &x) {
  return checkTile(call.emitter, x, call.role()) && checkComputable(call.emitter, x, call.role());
}

ElementType sumType(ElementType type) {
  if (isFloat(type)) return F32;
  return bitWidth(type) < bitWidth(I32) ? I32 : type;
}

/// A scan whose block has its arguments, and no ops yet. Null after an error.
ir::Op *makeScan(const BuiltinCall &call, llvm::ArrayRef<ir::Value *> tiles, const Operand &x,
                 const Operand &axisIndex, const Operand &reverse) {
  const std::optional<int> axis = call.axis(axisIndex, {tiles[0], x.location});
  const std::optional<bool> reversed = call.flag(reverse, "`reverse`", false);
  if (!axis || !reversed) return nullptr;
  ir::Op *scan = call.builder().create(Scan, tiles);
  scan->set(ir::Attr::Axis, *axis);
  if (*reversed) scan->set(ir::Attr::Reverse, 1);
  for (const ir::Value *tile : tiles) scan->addResult(tile->type);
  for (const char *side : {"earlier", "later"})
    for (const ir::Value *tile : tiles)
      scan->body().addArgument(ir::Type::scalar(tile->type.element))->name = side;
  return scan;
}

Object pack(llvm::ArrayRef<ir::Value *> values, bool asTuple) {
  return asTuple ? Object::tupleOf({values.begin(), values.end()}) : Object(values[0]);
}

/// Fills the block of `scan` with a call of `f`.
bool inlineCombiner(BuiltinCall &call, ir::Op &scan, const Operand &f, const Operand &x) {
  Emitter &emitter = call.emitter;
  const Emitter::Into inside(emitter, scan.body());
  const size_t count = scan.results().size();
  const bool tupled = x.tuple() != nullptr;
  const llvm::ArrayRef<ir::Value *> arguments = scan.body().arguments();
  const Object result = call.invoke(f, {{pack(arguments.take_front(count), tupled), x.location},
                                        {pack(arguments.take_back(count), tupled), x.location}});
  if (!result.valid()) return false;

  const llvm::ArrayRef<Object> parts =
      tupled && result.tuple() ? llvm::ArrayRef(result.tuple()->elements) : llvm::ArrayRef(result);
  if (tupled != (result.tuple() != nullptr) || parts.size() != count)
    return emitter.error(f.location, "bad-scan", "`{}` must give {}, but it gives {}", brief(f),
                         tupled ? fmt::format("a tuple of {}", count) : "one value",
                         describe(result));
  ir::Values yielded;
  for (auto [part, argument] : llvm::zip(parts, arguments)) {
    const ElementType type = argument->type.element;
    if (!part.isNumber() && (!part.isScalar() || part.element() != type))
      return emitter
          .error(f.location, "bad-scan",
                 "`{}` must give what it takes, which is {}, but it gives {}", brief(f), name(type),
                 describe(part))
          .help("convert the tile before the scan, or the result at the end of the function");
    yielded.push_back(convertForVariable(emitter, {part, f.location}, type, "the scan"));
    if (!yielded.back()) return false;
  }
  const auto isInside = [&](const ir::Value *value) { return scan.defines(value); };
  const auto isElementWork = [&](const ir::Op &op) {
    return op.is(Const) || op.is(OwnGrad) || op.is(Yield) ||
           (op.has(ir::kElementwise) && op.result()->type.isScalar() &&
            llvm::all_of(op.operands(), isInside));
  };
  for (const ir::Op *op : ir::collect(scan.body()))
    if (!isElementWork(*op))
      return emitter
          .error(op->location, "bad-scan",
                 "the function of a scan may only compute on the elements that it is given")
          .help("choose between values with `where(c, a, b)`");
  call.builder().yield(yielded);
  return true;
}

} // namespace

Object checkReduce(BuiltinCall &call) {
  if (!checkReducible(call, call[0])) return {};
  const ir::OpKind combine = call.builtin.kind;
  const ElementType given = call[0].element();
  ElementType type = given == Bool ? I32 : given;
  if (combine == Add) type = sumType(given);
  if (combine == And || combine == Or) type = Bool;

  ir::Builder &builder = call.builder();
  ir::Value *x = builder.cast(call[0].value(), isFloat(type) ? F32 : type);
  if (call[1].is<None>()) {
    for (int axis = x->type.rank(); axis-- > 0;)
      if (x->type.shape[axis] > 1) x = builder.reduce(x, axis, combine);
    return builder.cast(builder.reshape(x, {}), type);
  }
  const std::optional<int> axis = call.axis(call[1], call[0]);
  if (!axis) return {};
  ir::Value *reduced = builder.reduce(x, *axis, combine);
  // A sum may become a product, which has a task.
  for (const ir::Hint &hint : call.emitter.statementHints)
    if (hint.kind == ir::HintKind::Task && combine == Add && reduced != x)
      reduced->def()->hints.push_back(hint);
  return builder.cast(reduced, type);
}

Object checkArgmax(BuiltinCall &call) {
  if (!checkReducible(call, call[0])) return {};
  const bool whole = call[1].is<None>();
  const std::optional<int> axis = whole ? 0 : call.axis(call[1], call[0]);
  if (!axis) return {};
  ir::Builder &builder = call.builder();
  ir::Value *x = builder.cast(call[0].value(), workingType(call[0].element()));
  if (whole) x = builder.reshape(x, {x->type.elements()});
  Shape shape = x->type.shape;
  shape[*axis] = 1;
  ir::Value *first =
      builder.create(Argmax, x, ir::Type::tile(I32, shape))->set(ir::Attr::Axis, *axis).result();
  return whole ? builder.reshape(first, {}) : first;
}

Object checkCumsum(BuiltinCall &call) {
  if (!checkReducible(call, call[0])) return {};
  ir::Op *scan = makeScan(call, cast(call.emitter, call[0], sumType(call[0].element())), call[0],
                          call[1], call[2]);
  if (!scan) return {};
  ir::Builder inside(scan->body(), call.location);
  inside.yield(inside.elementwise(Add, scan->body().arguments()));
  return scan->result();
}

Object checkScan(BuiltinCall &call) {
  const Operand &f = call[0], &x = call[1];
  if (!f.is<Function>())
    return wrongKind(call.emitter, f, call.role("the first argument"), "a function")
        .help("write `scan(f, x, axis)`, with `fn f(earlier, later) = ...`");
  const llvm::ArrayRef<Object> parts =
      x.tuple() ? llvm::ArrayRef(x.tuple()->elements) : llvm::ArrayRef<Object>(x);
  if (parts.empty() || !llvm::all_of(parts, [](const Object &part) { return part.isTile(); }))
    return wrongKind(call.emitter, x, call.role("the second argument"),
                     "a tile or a tuple of tiles");
  if (!call.emitter.spend(parts.size(), call.location)) return {};
  ir::Values tiles;
  for (const Object &part : parts) {
    if (part.shape() != parts[0].shape())
      return call.emitter
          .error(x.location, "shape-mismatch",
                 "the tiles of a scan must have one shape, but here are {} and {}",
                 spellShape(parts[0].shape()), spellShape(part.shape()))
          .help("stretch the smaller with `broadcast_to`");
    tiles.push_back(part.value());
  }
  ir::Op *scan = makeScan(call, tiles, x, call[2], call[3]);
  if (!scan || !inlineCombiner(call, *scan, f, x)) return {};
  return pack(scan->results(), x.tuple() != nullptr);
}

} // namespace tkc::check
