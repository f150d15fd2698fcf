// Prints matrix instructions: a wrapper for each form that is used, and its calls.
#include "codegen/Products.h"

#include "codegen/Accumulators.h"
#include "targets/Fragments.h"
#include "targets/TensorInstruction.h"

#include "llvm/ADT/StringExtras.h"

namespace tkc::codegen {
namespace {

using ir::MmaOp;

std::string ptxType(ElementType type) {
  return isSigned(type) ? fmt::format("s{}", bitWidth(type)) : std::string(name(type));
}

/// How many steps along K go into one asm statement. NVVM spends its time on each statement's
/// operands, so a chain of them saves a sixth of attention's compilation, for the same machine
/// code. A chain from shared memory would save little, and NVVM would zero its accumulator twice.
int64_t chainedSteps(const MmaOp &mma) {
  const ir::Type &left = mma.operand(MmaOp::kLeft)->type;
  const bool single = mma.tiling().slabs * mma.tiling().strips == 1;
  return single && left.isTile() && bitWidth(left.element) < 32 ? mma.steps() : 1;
}

/// A `fresh` one overwrites its accumulator, which tells the compiler that the old values are dead.
/// With {first}, they seem to be read. The wrapper of a chain takes the left tile's words, and a
/// descriptor for each step.
std::string defineWgmma(Printer &p, const MmaOp &mma, bool fresh) {
  const ElementType left = mma.operand(MmaOp::kLeft)->type.element,
                    right = mma.operand(MmaOp::kRight)->type.element;
  const ElementType result = mma.op.result()->type.element;
  const bool fromRegisters = mma.operand(MmaOp::kLeft)->type.isTile();
  const bool leftTransposed = isTransposed(mma, MmaOp::kLeft),
             rightTransposed = isTransposed(mma, MmaOp::kRight);
  const int64_t registers = mma.tiling().columns / 2, steps = chainedSteps(mma);
  const std::string shape = fmt::format("m64n{}k{}", mma.tiling().columns, mma.stepDepth());
  const bool declaresDead = fresh && !mma.op.has(Attr::First);
  const std::string wrapper =
      fmt::format("wgmma_{}_{}{}_{}{}{}{}", shape, name(left),
                  left == right ? "" : fmt::format("_{}", name(right)),
                  fromRegisters    ? 'r'
                  : leftTransposed ? 't'
                                   : 'n',
                  rightTransposed ? 't' : 'n', steps > 1 ? fmt::format("_x{}", steps) : "",
                  !fresh         ? ""
                  : declaresDead ? "_fresh"
                                 : "_over");

  std::string options = isInteger(left) ? "" : ", 1, 1";
  if (bitWidth(left) == 16)
    options += fmt::format("{}, {:d}", fromRegisters ? "" : fmt::format(", {:d}", leftTransposed),
                           rightTransposed);
  std::vector<std::string> instructions, inputs, parameters;
  for (int64_t step = 0; step < steps; ++step) {
    const int64_t b = registers + 5 * step;
    instructions.push_back(
        fmt::format(R"(TK_WGMMA "{}, %{}, {:d}{};)",
                    fromRegisters ? "{" + operandNumbers(b + 1, 4) + "}" : operandNumbers(b + 1, 1),
                    b, !fresh || step > 0, options));
    const std::string words = fmt::format("TK_FOUR({}, {})", steps > 1 ? "a" : "a.words", 4 * step);
    inputs.push_back(fmt::format(R"("l"(b{}), {})", step, fromRegisters ? words : R"("l"(a))"));
    parameters.push_back(fmt::format("u64 b{}", step));
  }
  p.instructions[wrapper] = fmt::format(
      R"(TK_DEVICE void {wrapper}({type} *d, {a}, {b}) {{
#define TK_WGMMA "wgmma.mma_async.sync.aligned.{shape}.{result}.{left}.{right} " \
      "{{{accumulators}}}, "
  asm volatile(
      {instructions}"
      : {outputs}
      : {inputs});
#undef TK_WGMMA
}}
)",
      fmt::arg("wrapper", wrapper), fmt::arg("type", spellType(result)),
      fmt::arg("a", steps > 1       ? "const u32 *a"
                    : fromRegisters ? "Packet a"
                                    : "u64 a"),
      fmt::arg("b", llvm::join(parameters, ", ")), fmt::arg("shape", shape),
      fmt::arg("result", ptxType(result)), fmt::arg("left", ptxType(left)),
      fmt::arg("right", ptxType(right)),
      fmt::arg("accumulators", operandNumbers(0, registers, " \\\n")),
      fmt::arg("instructions", llvm::join(instructions, "\\n\\t\"\n      ")),
      fmt::arg("outputs", registerOperands(fmt::format(R"("{}{}")", declaresDead ? '=' : '+',
                                                       isFloat(result) ? 'f' : 'r'),
                                           registers)),
      fmt::arg("inputs", llvm::join(inputs, ",\n        ")));
  return "tk::" + wrapper;
}

/// Instruction `i` of a group is a strip, of a slab, of a step along K.
struct Instruction {
  int64_t strip, slab, step;
};

Table forEachInstruction(const MmaOp &mma, llvm::function_ref<int64_t(Instruction)> entry) {
  const MmaTiling tiling = mma.tiling();
  Table table = identityTable(tiling.strips * tiling.slabs * mma.steps());
  for (int64_t &i : table)
    i = entry(
        {i % tiling.strips, i / tiling.strips % tiling.slabs, i / (tiling.strips * tiling.slabs)});
  return table;
}

/// Declares a descriptor of this warpgroup's share of the operand, and gives its name.
std::string declareShare(Printer &p, const MmaOp &mma, size_t side) {
  const MmaTiling tiling = mma.tiling();
  const bool left = side == MmaOp::kLeft;
  Table groups = identityTable(tiling.rowParts * tiling.columnParts * tiling.copies);
  for (int64_t &group : groups)
    group = operandBytes(mma, side,
                         left ? group % tiling.rowParts * tiling.slabs
                              : group / tiling.rowParts % tiling.columnParts * tiling.strips,
                         0);
  return declareDescriptor(
      p, mma, side, "Descriptor",
      sum({p.code(mma.operand(side)).at(Code::Sum), formula(groups, "warp / 4")}));
}

/// The operand of instruction `i`, of the tile or the descriptor `name`.
std::string operandOf(const MmaOp &mma, size_t side, const std::string &name) {
  if (mma.operand(side)->type.isTile()) {
    const int64_t each = mma.stepDepth() / 2;
    const Table firsts = forEachInstruction(
        mma, [&](Instruction at) { return (at.slab * mma.steps() + at.step) * each; });
    return fmt::format("tk::take<{}>({}, {})", each, name, formula(firsts, "i"));
  }
  const Table offsets = forEachInstruction(mma, [&](Instruction at) {
    return operandBytes(mma, side, side == MmaOp::kLeft ? at.slab : at.strip, at.step);
  });
  return fmt::format("{}.at({})", name, formula(offsets, "i"));
}

void printEach(Printer &p, const MmaOp &mma, bool fresh, const std::string &sums,
               const std::string &left, const std::string &right) {
  const MmaTiling tiling = mma.tiling();
  const Table firsts = forEachInstruction(mma, [&](Instruction at) {
    return (at.slab * tiling.strips + at.strip) * tiling.columns / 2;
  });
  const std::string arguments =
      fmt::format("({}, {}, {});", sum({sums + ".values", formula(firsts, "i")}),
                  operandOf(mma, MmaOp::kLeft, left), operandOf(mma, MmaOp::kRight, right));
  const int64_t firstStep = fresh ? tiling.slabs * tiling.strips : 0;
  if (fresh) p.unrolled(firstStep, 1, defineWgmma(p, mma, true) + arguments);
  if (firstStep < static_cast<int64_t>(firsts.size())) {
    p.line("TK_UNROLL for (int i = {}; i < {}; ++i)", firstStep, firsts.size());
    p.line("  {}{}", defineWgmma(p, mma, false), arguments);
  }
}

void printChain(Printer &p, const MmaOp &mma, bool fresh, const std::string &sums,
                const std::string &left, const std::string &right) {
  std::vector<std::string> descriptors;
  for (int64_t step = 0; step < mma.steps(); ++step)
    descriptors.push_back(
        fmt::format("{}.at({})", right, operandBytes(mma, MmaOp::kRight, 0, step)));
  p.line("{}({}.values, {}.words,", defineWgmma(p, mma, fresh), sums, left);
  p.line("    {});", fmt::join(descriptors, ", "));
}

void printWgmma(Printer &p, const MmaOp &mma) {
  const Value *result = mma.op.result(), *accumulator = mma.accumulator();
  const bool isZero = !accumulator || ir::constantBits(accumulator) == Bits{0};
  const bool fresh = isZero || mma.op.has(Attr::First);
  std::string name;
  if (isZero) {
    name = p.declare(result, "product");
    p.line("{} {};", Printer::typeOf(result), name);
  } else {
    name = p.scratchCopy(accumulator, mma.op, result);
    // NVVM would copy a sum in flight to make way for a new value, unless it seems new itself.
    if (!isRunning(accumulator))
      p.line("tk::{}({});", isReplacedInFlight(mma) ? "touch" : "pin", name);
    p.bind(result, {name});
  }
  const Value *leftValue = mma.operand(MmaOp::kLeft);
  const std::string left =
      leftValue->type.isTile() ? p.whole(leftValue) : declareShare(p, mma, MmaOp::kLeft);
  if (leftValue->type.isTile()) p.line("tk::pin({});", left);
  const std::string right = declareShare(p, mma, MmaOp::kRight);

  p.line("tk::wgmma_fence();");
  (chainedSteps(mma) > 1 ? printChain : printEach)(p, mma, fresh, name, left, right);
  p.line("tk::wgmma_commit();");
}

/// What block scales add to an `mma.sync`. Each part is empty without them.
struct WarpScales {
  std::string suffix, kind, type, parameters, selectors, inputs, arguments;
};

WarpScales warpScales(Printer &p, const MmaOp &mma) {
  const Value *first = mma.scales(MmaOp::kLeft);
  if (!first) return {};
  const int64_t count = first->type.shape.back();
  const Op *part = first->definedBy(OpKind::Slice);
  const int64_t byte = part ? part->integers(Attr::Starts).back() : 0;
  const TensorInstruction form{.left = mma.operand(MmaOp::kLeft)->type.element,
                               .scale = BlockScale{first->type.element, mma.stepDepth() / count}};
  WarpScales scales{fmt::format("_{}_x{}_byte{}", name(first->type.element), count, byte),
                    fmt::format(".kind::{}.block_scale.scale_vec::{}X", form.kind(), count),
                    fmt::format(".u{}", name(first->type.element)),
                    ", tk::u32 a_scales, tk::u32 b_scales",
                    fmt::format(", %10, {{{0}, 0}}, %11, {{{0}, 0}}", byte),
                    R"(, "r"(a_scales), "r"(b_scales))"};
  for (const size_t side : {MmaOp::kLeft, MmaOp::kRight}) {
    const Op *slice = mma.scales(side)->definedBy(OpKind::Slice);
    const Table words = forEachInstruction(
        mma, [&](Instruction at) { return side == MmaOp::kLeft ? at.slab : at.strip; });
    scales.arguments +=
        fmt::format(", {}.words[{}]", p.whole(slice ? slice->operand(0) : mma.scales(side)),
                    formula(words, "i"));
  }
  return scales;
}

/// One step along K, with both operands in registers.
void printWarpMma(Printer &p, const MmaOp &mma) {
  const Value *result = mma.op.result();
  const ElementType sum = result->type.element, left = mma.operand(MmaOp::kLeft)->type.element,
                    right = mma.operand(MmaOp::kRight)->type.element;
  const WarpScales scales = warpScales(p, mma);
  const std::string wrapper =
      fmt::format("mma_m16n8k{}_{}_{}{}", mma.stepDepth(), name(left), name(right), scales.suffix);
  p.instructions[wrapper] = fmt::format(
      R"(TK_DEVICE void {0}({1} *d, tk::Packet a, tk::Packet b{7}) {{
  asm("mma.sync.aligned.m16n8k{2}.row.col{8}.{3}.{4}.{5}.{3}{9} "
      "{{%0,%1,%2,%3}}, {{%4,%5,%6,%7}}, {{%8,%9}}, {{%0,%1,%2,%3}}{10};"
      : {6}
      : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b.words[0]), "r"(b.words[1]){11});
}}
)",
      wrapper, spellType(sum), mma.stepDepth(), ptxType(sum), ptxType(left), ptxType(right),
      registerOperands(isFloat(sum) ? R"("+f")" : R"("+r")", 4), scales.parameters, scales.kind,
      scales.type, scales.selectors, scales.inputs);

  const std::string sums = p.scratchCopy(mma.accumulator(), mma.op, result);
  p.bind(result, {sums});
  const auto fragment = [&](size_t side, int64_t each) {
    const Table firsts = forEachInstruction(
        mma, [&](Instruction at) { return each * (side == MmaOp::kLeft ? at.slab : at.strip); });
    return fmt::format("tk::take<{}{}>({}, {})", each, isHalfByte(left) ? ", 4" : "",
                       p.whole(mma.operand(side)), formula(firsts, "i"));
  };
  const std::string a = fragment(MmaOp::kLeft, mma.stepDepth() / 2),
                    b = fragment(MmaOp::kRight, mma.stepDepth() / 4);
  p.unrolled(
      Printer::registersOf(result) / 4, 1,
      fmt::format("tk::{}({}.values + 4 * i, {}, {}{});", wrapper, sums, a, b, scales.arguments));
}

void printAwait(Printer &p, const Op &op) {
  p.line("tk::wgmma_wait<{}>();", op.integer(Attr::Pending));
  for (const Value *result : op.results()) {
    p.bind(result, p.code(op.operand(result->index())));
    p.line("tk::pin({});", p(result));
  }
}

} // namespace

std::string operandNumbers(int64_t first, int64_t count, std::string_view lineEnd) {
  std::string text;
  for (int64_t i = 0; i < count; ++i) {
    if (i > 0) text += i % 16 == 0 ? fmt::format(",\"{}      \"", lineEnd) : ",";
    text += fmt::format("%{}", first + i);
  }
  return text;
}

std::string registerOperands(const std::string &constraint, int64_t count) {
  std::vector<std::string> operands;
  for (int64_t i = 0; i < count; i += count - i >= 8 ? 8 : 1)
    operands.push_back(count - i >= 8
                           ? fmt::format("{}TK_EIGHT({}, d, {})",
                                         i > 0 && i % 32 == 0 ? "\n        " : "", constraint, i)
                           : fmt::format("{}(d[{}])", constraint, i));
  return fmt::format("{}", fmt::join(operands, ", "));
}

bool isTransposed(const MmaOp &mma, size_t side) {
  const ir::Type &type = mma.operand(side)->type;
  return type.isShared() && describeOperand(*type.sharedLayout, mma.depthDim(side)).transposed;
}

int64_t operandBytes(const MmaOp &mma, size_t side, int64_t position, int64_t step) {
  const SharedLayout &memory = *mma.operand(side)->type.sharedLayout;
  Ints at(2, position * mma.instructionExtent(side));
  at[mma.depthDim(side)] = step * mma.stepDepth();
  return memory.offset(at) * memory.elementBits / 8;
}

std::string declareDescriptor(Printer &p, const MmaOp &mma, size_t side, std::string_view type,
                              const std::string &address) {
  const SharedLayout &memory = *mma.operand(side)->type.sharedLayout;
  const MatrixDescriptor descriptor = describeOperand(memory, mma.depthDim(side));
  std::string name = p.fresh(side == MmaOp::kLeft ? "left" : "right");
  p.line("const tk::{}<{}{}> {}({});", type, memory.panelBytes,
         descriptor.transposed ? fmt::format(", {}", descriptor.leadingBytes) : "", name, address);
  return name;
}

/// Inside the loop such a sum cannot be pinned. If the loop has one iteration, NVVM would then work
/// out its first value after the fence.
void pinRunningSums(Printer &p, const Op &loop) {
  if (!p.target.mma.async || !loop.is(OpKind::For)) return;
  for (const Value *result : loop.results()) {
    const size_t position = result->index() + 1;
    const Value *first = loop.operand(position);
    // A loop of unknown length stays a loop, and a constant is set before it.
    if (ir::constantBits(first) && !ir::constantInt(loop.operand(0))) continue;
    if (isRunning(loop.body().argument(position)) && !isRunning(first))
      p.line("tk::pin({});", p(result));
  }
}

bool printProduct(Printer &p, Op &op) {
  if (op.is(OpKind::Mma)) (p.target.mma.async ? printWgmma : printWarpMma)(p, {op});
  if (op.is(OpKind::Await)) printAwait(p, op);
  if (op.is(OpKind::Touch)) p.line("tk::touch({});", p(op.operand(0)));
  return op.is(OpKind::Mma) || op.is(OpKind::Await) || op.is(OpKind::Touch);
}

} // namespace tkc::codegen
