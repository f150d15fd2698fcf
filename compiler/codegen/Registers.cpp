// Prints the work that stays within a warp's registers.
#include "codegen/Printer.h"
#include "layout/Algebra.h"
#include "layout/SortNetwork.h"

#include "llvm/ADT/SetVector.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

/// Keeps only so many columns of tensor memory in flight.
constexpr std::string_view kPace = "tk::settle(i % 64 == 0 && i > 0);";

/// Whether `op` widens a tile whose registers each hold neighbours, and so were filled at once.
/// Those share some of the work.
bool widensWords(const Printer &p, const Op &op) {
  if (!op.is(Cast) || op.result()->type.element != ElementType::F32 ||
      !op.result()->type.isTile() || p.fusion.fused(op.operand(0)) || !p.underlying(op.operand(0)))
    return false;
  const ir::Type &from = op.operand(0)->type;
  const int64_t least = isFloat(from.element) ? 2 : 32 / bitWidth(from.element);
  return bitWidth(from.element) <= 8 && from.element != ElementType::Bool &&
         from.element != ElementType::E8M0 && !from.layout->reg().empty() &&
         registerRun(*from.layout, from.layout->reg().front().dim) >= least;
}

/// The `&` of `word & mask | bits`, or of the same with `^`, if both are constants; else null.
/// Weights are unpacked so, and one instruction does it.
const Op *maskBeforeFlip(const Printer &p, const Op &op) {
  const Op *masked = op.is(Or) || op.is(Xor) ? op.operand(0)->definedBy(And) : nullptr;
  const bool joins = masked && op.result()->type.element == ElementType::U32 &&
                     p.fusion.fused(masked->result()) && masked->result()->uses().size() == 1 &&
                     ir::constantBits(masked->operand(1)) && ir::constantBits(op.operand(1));
  return joins ? masked : nullptr;
}

/// The quotient or remainder of a coordinate, by what divides each thread's part of it. Registers
/// with one quotient then have one expression, so the C++ compiler does their work once, as for
/// four draws of `rand`.
std::optional<Code> dividedCoordinate(const Printer &p, const Op &op) {
  constexpr int64_t kMostBits = 16;
  if (!llvm::is_contained({Shr, And, FloorDiv, Mod}, op.kind)) return std::nullopt;
  const int64_t constant = ir::constantInt(op.operand(1)).value_or(0);
  if (constant <= 0 || (op.is(Shr) && constant > kMostBits) || constant >= INT32_MAX ||
      (op.is(And) && !llvm::isMask_64(constant)))
    return std::nullopt;
  const int64_t divisor = op.is(Shr) ? int64_t{1} << constant : constant + op.is(And);
  const auto [source, registers] =
      p.behindViews(op.operand(0), identityTable(Printer::registersOf(op.result())));
  const Op *iota = source->definedBy(Iota);
  if (!iota) return std::nullopt;
  const Layout &layout = *source->type.layout;
  const int axis = static_cast<int>(iota->integer(Attr::Axis));
  for (const Digit &digit : llvm::concat<const Digit>(layout.lane(), layout.warp()))
    if (digit.dim == axis && digit.stride % divisor != 0) return std::nullopt;
  const bool divides = op.is(Shr) || op.is(FloorDiv);
  Table parts = Printer::registerParts(*iota, registers);
  for (int64_t &part : parts) part = divides ? part / divisor : part % divisor;
  const std::string thread =
      fmt::format("{} / {}", grouped(Printer::threadPart(layout, axis)), divisor);
  return Code{grouped(sum({divides ? thread : "0", formula(parts, "i")}))};
}

Code spell(const Printer &p, const Op &op) {
  if (const std::optional<Code> divided = dividedCoordinate(p, op)) return *divided;
  if (const Op *masked = maskBeforeFlip(p, op)) {
    const Bits mask = *ir::constantBits(masked->operand(1)),
               bits = *ir::constantBits(op.operand(1));
    return {fmt::format("tk::detail::mask_and_flip({}, {:#x}u, {:#x}u)",
                        p.element(masked->operand(0)).text, op.is(Or) ? mask & ~bits : mask, bits)};
  }
  if (widensWords(p, op))
    return {fmt::format("tk::widened({}, i)", p(p.underlying(op.operand(0))))};
  return spellElementwise(
      op, llvm::map_to_vector(op.operands(), [&](const Value *value) { return p.element(value); }));
}

/// Each role computes its own scalars. If only one fused a multiply and an add, they could disagree
/// on a branch, and wait for each other for ever.
Code spellScalar(const Printer &p, const Op &op) {
  if (op.result()->type.element != ElementType::F32 ||
      !llvm::is_contained({Add, Sub, Mul}, op.kind) || !op.enclosing(RoleBody) ||
      op.enclosing(Scan))
    return spell(p, op);
  return {fmt::format("__f{}_rn({}, {})", ir::info(op.kind).spelling, p(op.operand(0)),
                      p(op.operand(1)))};
}

void collectFused(const Printer &p, const Op &op, llvm::SetVector<const Op *> &fused) {
  for (const Value *operand : op.operands())
    if (p.fusion.fused(operand) && !fused.contains(operand->def())) {
      collectFused(p, *operand->def(), fused);
      fused.insert(operand->def());
    }
}

/// Clears bits of whole registers, if `op` is `bitcast(bitcast(a) & b)` on stored 16-bit tiles.
bool printMasked(Printer &p, const Op &op) {
  const Op *both = op.is(Bitcast) ? op.operand(0)->definedBy(And) : nullptr;
  const Op *bits = both ? both->operand(0)->definedBy(Bitcast) : nullptr;
  if (!bits || bitWidth(op.result()->type.element) != 16 ||
      bits->operand(0)->type != op.result()->type || !p.fusion.stored(bits->operand(0)) ||
      !p.fusion.stored(both->operand(1)) || !p.fusion.fused(both->result()) ||
      !p.fusion.fused(bits->result()))
    return false;
  const std::string tile = p.whole(bits->operand(0)), keep = p.whole(both->operand(1));
  p.line("auto {} = tk::masked({}, {});", p.declare(op.result(), "masked"), tile, keep);
  return true;
}

/// The function of the headers that makes a tile, and what it asks for each element.
struct Maker {
  std::string function;
  Code element;
  bool takesTile = false; ///< It can also take the operand whole.
};

Maker makerOf(const Printer &p, const Op &op) {
  using enum ElementType;
  const ElementType from = op.operand(0)->type.element, to = op.result()->type.element;
  const auto function = [&](std::string_view name, const std::string &more = "") {
    return fmt::format("tk::{}<{}, {}{}>", name, spellType(to), Printer::registersOf(op.result()),
                       more);
  };
  const auto plain = [&]() -> Maker {
    return {fmt::format("tk::tile<{}>", Printer::tileArguments(op.result(), 1)), spell(p, op)};
  };
  if (isHalfFloat(to) && (op.kind <= Max || op.is(Fma))) {
    const auto operands =
        llvm::map_to_vector(op.operands(), [&](const Value *tile) { return p.element(tile).text; });
    return {function("paired", fmt::format(", tk::Packed::{}", ir::info(op.kind).spelling)),
            {fmt::format("tk::Terms<{}>{{{}}}", spellType(to), fmt::join(operands, ", "))}};
  }
  if (!op.is(Cast)) return plain();
  const Code operand = p.element(op.operand(0));
  if (op.has(Attr::Bits))
    return {function("from_integers",
                     fmt::format(", {}, {}", op.integer(Attr::Bits), op.integer(Attr::Offset))),
            operand, true};
  if (isHalfFloat(to) && llvm::is_contained({E4M3, E5M2, E2M1}, from))
    return {function("from_narrow_floats"), operand, true};
  if (isFloat(from) && llvm::is_contained({F16, BF16, E4M3, E5M2, E2M1, I8, U8}, to) &&
      Printer::registersOf(op.result()) % 2 == 0)
    return {function("narrowed"), operand};
  return plain();
}

bool takesTwo(const Op &op) {
  return op.has(ir::kElementwise) && (op.has(Attr::Packed) || op.has(Attr::Polynomial));
}

/// Adds a statement by which `function` makes elements `i` and `i + 1` of a tile, from a lambda
/// with that `body`. Gives element `i`.
Code makeTwo(Printer &p, const Value *tile, std::string_view function, const std::string &body,
             std::vector<std::string> &locals) {
  const std::string name = p.fresh((tile->name.empty() ? "t" : tile->name) + "_two");
  p.line("tk::Two<{}> {};", spellType(tile->type.element), name);
  locals.push_back(
      fmt::format("if (i % 2 == 0) {} = tk::{}(i, [&](int i) {{ {} }});", name, function, body));
  return {name + "[i]"};
}

Code spellTwo(Printer &p, const Op &op, std::vector<std::string> &locals) {
  const std::string_view name = ir::info(op.kind).spelling;
  const std::string first = p.element(op.operand(0)).text;
  if (op.has(Attr::Polynomial))
    return makeTwo(p, op.result(), fmt::format("shared_{}<{}>", name, op.integer(Attr::Polynomial)),
                   fmt::format("return {};", first), locals);
  return makeTwo(
      p, op.result(), fmt::format("packed<tk::Packed::{}>", name),
      fmt::format("return tk::Terms<float>{{{}, {}}};", first, p.element(op.operand(1)).text),
      locals);
}

void printElementwise(Printer &p, const Op &op) {
  if (printMasked(p, op)) return;
  std::vector<std::string> locals = fusedStatements(p, op);
  auto [function, result, takesTile] = makerOf(p, op);
  if (takesTwo(op)) result = spellTwo(p, op, locals);
  if (const Value *tile =
          takesTile && !p.fusion.fused(op.operand(0)) ? p.underlying(op.operand(0)) : nullptr)
    return p.line("auto {} = {}({});", p.declare(op.result()), function, p(tile));
  p.open("auto {} = {}([&](int i)",
         p.declare(op.result(), function.starts_with("tk::narrowed") ? "narrow" : "t"), function);
  for (const std::string &local : locals) p.line("{}", local);
  p.line("return {};", result.text);
  p.close(");");
  if (!locals.empty() && locals.front() == kPace) p.line("tk::settle();");
}

void printVote(Printer &p, const Op &op) {
  const std::string name = p.scratchCopy(op.operand(0), op, op.result());
  const Value *factors = op.operand(1);
  p.open("if (TK_RARELY(tk::any_not_one({})))",
         p.whole(factors->definedBy(Broadcast) ? factors->def()->operand(0) : factors));
  p.unrolled(Printer::registersOf(op.result()), 1,
             fmt::format("{}.values[i] *= {};", name, p.element(factors).text));
  p.close();
  p.bind(op.result(), {name});
}

void printReduce(Printer &p, const Op &op) {
  const Layout &from = *op.operand(0)->type.layout, &to = *op.result()->type.layout;
  const int axis = static_cast<int>(op.integer(Attr::Axis));
  Table order = identityTable(from.registers());
  const auto resultOf = [&](int64_t index) {
    Ints at = evaluate(from.reg(), index, from.rank());
    at[axis] = 0;
    return registerAt(to, at);
  };
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) { return resultOf(a) < resultOf(b); });
  int lanes = 0; // Those that differ along the axis, and will not afterwards.
  for (int bit = 1; bit < kLanes; bit *= 2)
    if (evaluate(from.lane(), bit, from.rank())[axis] != 0 &&
        evaluate(to.lane(), bit, to.rank())[axis] == 0)
      lanes |= bit;

  const ElementType element = op.result()->type.element;
  const std::string type = spellType(element);
  std::string operand = p.element(op.operand(0), order).text;
  int64_t each = from.registers() / to.registers();
  if (op.has(Attr::Packed)) {
    const std::string halves = p.fresh("halves");
    p.line("auto {} = tk::packed_sums<{}, {}>([&](int i) {{ return {}; }});", halves,
           to.registers(), std::exchange(each, 2), operand);
    operand = halves + "[i]";
  }
  const std::string name = p.declare(op.result(), fmt::format("{}_of", op.text(Attr::Combine)));
  // One instruction combines the 32-bit integers of a whole warp.
  const bool atOnce = lanes == kLanes - 1 && isInteger(element) && bitWidth(element) == 32;
  p.line("auto {} = tk::reduce<{}, {}, {}, {:#x}>(", name, type, to.registers(), each,
         atOnce ? 0 : lanes);
  p.line("    [&](int i) {{ return {}; }},", operand);
  p.line("    []({0} a, {0} b) {{ return {1}; }});", type,
         spellCombine(ir::combineOf(op), element, {"a"}, {"b"}).text);
  if (atOnce)
    p.unrolled(to.registers(), 1,
               fmt::format("{0}.set(i, __reduce_{1}_sync(tk::kAllLanes, {0}[i]));", name,
                           op.text(Attr::Combine)));
}

void printShuffle(Printer &p, const Op &op) {
  const Layout &from = *op.operand(0)->type.layout, &to = *op.result()->type.layout;
  const int axis = static_cast<int>(op.integer(Attr::Axis));
  // Which value of `digits` holds the line, and which of its bits say so.
  const auto locate = [&](const Digits &digits) {
    int64_t index = 0, bits = 0, weight = 1;
    for (const Digit &digit : digits) {
      if (digit.dim == axis) {
        index += op.integer(Attr::Offset) / digit.stride % digit.size * weight;
        bits += (digit.size - 1) * weight;
      }
      weight *= digit.size;
    }
    return std::pair(index, bits);
  };
  Table sources = identityTable(to.registers());
  for (int64_t &entry : sources)
    entry = locate(from.reg()).first +
            registerAt(from, evaluate(to.reg(), entry, to.rank())).value_or(0);
  std::string element = p.element(op.operand(0), sources).text;
  if (const auto [lane, bits] = locate(from.lane()); bits != 0)
    element = fmt::format("tk::shuffle({}, (lane & {:#x}) + {})", element, kLanes - 1 - bits, lane);
  p.line("auto {} = tk::tile<{}, {}>([&](int i) {{ return {}; }});", p.declare(op.result(), "line"),
         spellType(op.result()->type.element), to.registers(), element);
}

void printInsert(Printer &p, const Op &op) {
  const ir::Type &part = op.operand(1)->type;
  Table targets = identityTable(part.layout->registers());
  for (int64_t &entry : targets) {
    Ints at = evaluate(part.layout->reg(), entry, part.rank());
    for (int dim = 0; dim < part.rank(); ++dim)
      at[dim] = op.integers(Attr::Starts)[dim] +
                at[dim] * (part.shape[dim] > 1 ? op.integers(Attr::Steps)[dim] : 1);
    entry = registerAt(*op.result()->type.layout, at).value_or(0); // Only padding has none.
  }
  const std::string name = p.scratchCopy(op.operand(0), op, op.result()),
                    real = Printer::isReal(part);
  p.unrolled(part.layout->registers(), 1,
             fmt::format("{}{}.set({}, {});", real == "true" ? "" : "if (" + real + ") ", name,
                         formula(targets, "i"), p.element(op.operand(1)).text));
  p.bind(op.result(), {name});
}

void printBitonic(Printer &p, const Op &op) {
  const Layout &layout = *op.result()->type.layout;
  const int axis = static_cast<int>(op.integer(Attr::Axis));
  const std::string keys = p.scratchCopy(op.operand(0), op, op.result());
  const auto falls = [&](int64_t run) {
    return run == 0 ? "false"
                    : fmt::format("bool({} & {})", grouped(Printer::threadPart(layout, axis)), run);
  };
  int64_t inverted = 0; // The threads in which this run falls hold their keys inverted.
  const auto invertFor = [&](int64_t run) {
    if (run != inverted) p.line("tk::invert({}, {} != {});", keys, falls(inverted), falls(run));
    inverted = run;
  };
  const llvm::ArrayRef<int64_t> steps = op.integers(Attr::Steps), runs = op.integers(Attr::Runs);
  const auto placeAt = [&](size_t index) { return *placeOfStep(layout, axis, steps[index]); };
  for (size_t index = 0; index < steps.size(); ++index) {
    const StepPlace place = placeAt(index);
    const int64_t run = runs[index];
    // One call takes the steps that go on down the bits of the lanes.
    while (place.inLanes && index + 1 < steps.size() && runs[index + 1] == run &&
           placeAt(index + 1).inLanes && 2 * placeAt(index + 1).bit == placeAt(index).bit)
      ++index;
    const std::optional<StepPlace> turn = placeOfStep(layout, axis, run);
    const int64_t registerBit = turn && !turn->inLanes ? turn->bit : 0,
                  threadRun = registerBit == 0 ? run : 0;
    if (op.result()->type.element == ElementType::U32) invertFor(threadRun);
    p.line("tk::order_{}, {}>({}, {});",
           place.inLanes ? fmt::format("lanes<{}, {}", place.bit, placeAt(index).bit)
                         : fmt::format("registers<{}", place.bit),
           registerBit, keys, falls(threadRun - inverted));
  }
  invertFor(0);
  p.bind(op.result(), {keys});
}

void printScan(Printer &p, const Op &op) {
  const ir::Type &type = op.result()->type;
  const Layout &layout = *type.layout;
  const int axis = static_cast<int>(op.integer(Attr::Axis));
  // The items lie line by line, each line in order.
  Table order = identityTable(layout.registers()), places = order;
  std::ranges::sort(order, {}, [&](int64_t index) {
    Ints at = evaluate(layout.reg(), index, layout.rank());
    const int64_t along = std::exchange(at[axis], 0);
    return std::pair(registerAt(layout, at), along);
  });
  for (auto [place, index] : llvm::enumerate(order)) places[index] = static_cast<int64_t>(place);
  const int64_t held = layout.registers() / reduced(layout, axis).registers();
  const auto *lanes =
      llvm::find_if(layout.lane(), [&](const Digit &digit) { return digit.dim == axis; });
  const Digit across = lanes == layout.lane().end() ? Digit{1, axis, held} : *lanes;
  const int64_t laneStep = across.size > 1 ? count({layout.lane().begin(), lanes}) : 1;
  const auto member = [](const std::string &tuple, size_t index) {
    std::string text = tuple;
    for (size_t i = 0; i < index; ++i) text += ".rest";
    return text + ".first";
  };
  const auto types = llvm::map_to_vector(
      op.results(), [](const Value *value) { return spellType(value->type.element); });
  const std::string item = fmt::format("tk::Tuple<{}>", fmt::join(types, ", ")),
                    items = p.fresh("items");
  p.line("{} {}[{}];", item, items, layout.registers());
  for (auto [index, operand] : llvm::enumerate(op.operands()))
    p.unrolled(
        layout.registers(), 1,
        fmt::format("{} = {};", member(items + "[i]", index), p.element(operand, order).text));

  const std::string earlier = p.fresh("earlier"), later = p.fresh("later"), both = p.fresh("both");
  p.open("tk::scan<{}, {}, {}, {}, {}>({}, {} - {}, [&]({} {}, {} {})", across.stride,
         held / across.stride, across.size, laneStep, op.integer(Attr::Reverse) != 0, items,
         type.shape[axis], grouped(Printer::threadPart(layout, axis)), item, earlier, item, later);
  const size_t count = op.results().size();
  for (const Value *argument : op.body().arguments())
    p.bind(argument,
           {member(argument->index() < count ? earlier : later, argument->index() % count)});
  printBlock(p, op.body());
  p.line("{} {};", item, both);
  for (auto [index, value] : llvm::enumerate(op.body().back()->operands()))
    p.line("{} = {};", member(both, index), p(value));
  p.line("return {};", both);
  p.close(");");
  for (const Value *result : op.results())
    p.line("auto {} = tk::tile<{}, {}>([&](int i) {{ return {}; }});", p.declare(result),
           types[result->index()], layout.registers(),
           member(fmt::format("{}[{}]", items, formula(places, "i")), result->index()));
}

} // namespace

std::vector<std::string> fusedStatements(Printer &p, const Op &root) {
  constexpr size_t kLongest = 70;
  llvm::SetVector<const Op *> fused;
  collectFused(p, root, fused);
  std::vector<std::string> locals;
  // Work on two elements at a time needs both of each value before it.
  const bool inTwos =
      takesTwo(root) || llvm::any_of(fused, [](const Op *step) { return takesTwo(*step); });
  for (const Op *step : fused) {
    const Value *value = step->result();
    if (step->is(TmemRead) || step->is(Read)) {
      if (Printer::registersOf(step->result()) > 64 && !llvm::is_contained(locals, kPace))
        locals.emplace(locals.begin(), kPace);
      const std::string fetch = (step->is(Read) ? streamShared : streamColumns)(p, *step);
      if (inTwos && step->is(Read)) // It may fetch one element at a time.
        p.bind(value,
               makeTwo(p, value, "both", fmt::format("{} return {};", fetch, p(value)), locals));
      else
        locals.push_back(fetch);
      continue;
    }
    if (!value->unused() && maskBeforeFlip(p, *value->uses().front().op) == step) continue;
    const Code code = takesTwo(*step) ? spellTwo(p, *step, locals) : spell(p, *step);
    if (takesTwo(*step) ||
        (value->uses().size() == 1 && value->name.empty() && code.text.size() <= kLongest))
      p.bind(value, code);
    else if (inTwos)
      p.bind(value, makeTwo(p, value, "both", fmt::format("return {};", code.text), locals));
    else
      locals.push_back(fmt::format("const {} {} = {};", spellType(value->type.element),
                                   p.declare(value), code.text));
  }

  return locals;
}

bool printRegisterOp(Printer &p, const Op &op) {
  if (op.is(Const) || op.is(NoSlot) || ir::isView(op)) return true; // Spelled where they are used.
  if (op.has(ir::kElementwise)) {
    if (op.result()->type.isScalar())
      p.define(op.result(), spellScalar(p, op));
    else if (op.has(Attr::Vote))
      printVote(p, op);
    else if (!p.fusion.fused(op.result()))
      printElementwise(p, op);
    return true;
  }
  switch (op.kind) {
  case Undefined:
    p.line("{} {}{{}};",
           op.result()->type.isTile()
               ? fmt::format("tk::Tile<{}>", Printer::tileArguments(op.result(), 1))
               : Printer::typeOf(op.result()),
           p.declare(op.result()));
    return true;
  case Extract:
    p.line("const {} {} = {};", Printer::typeOf(op.result()), p.declare(op.result()),
           p.element(op.operand(0), {0}).text);
    return true;
  case AnyInWarp: {
    const std::string bools = p.whole(op.operand(0));
    p.line("const bool {} = tk::any_in_warp({});", p.declare(op.result(), "any"), bools);
    return true;
  }
  case Repack: {
    const std::string tile = p.whole(op.operand(0));
    p.line("auto {} = tk::repacked<{}>({});", p.declare(op.result()),
           spellType(op.result()->type.element), tile);
    return true;
  }
  case Reduce: printReduce(p, op); return true;
  case Shuffle: printShuffle(p, op); return true;
  case Insert: printInsert(p, op); return true;
  case Bitonic: printBitonic(p, op); return true;
  case Scan: printScan(p, op); return true;
  default: return false;
  }
}

} // namespace tkc::codegen
