// Prints the accesses that go straight between registers and a tensor, and requests to L2.
#include "codegen/Addressing.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

std::string fillOf(const Printer &p, const Op &load) {
  const Value *fill = ir::Access::of(load).data;
  return fill ? ", " + p(fill) : "";
}

void printScalarLoad(Printer &p, const Op &op) {
  const std::string load =
      fmt::format("tk::load_one({}{})", Addressing(p, op, {}, {}).arguments(), fillOf(p, op));
  p.line("const {} {} = {};", Printer::typeOf(op.result()),
         p.declare(op.result(), op.operand(0)->name + "_value"),
         p.multiplies ? "tk::uniform(" + load + ")" : load);
}

/// Each run is cut from the two aligned ones that it lies across.
void printShiftedRuns(Printer &p, const Op &load, const std::string &result,
                      const std::string &shift, int dim) {
  const ir::Type &tile = load.result()->type;
  const int64_t width = load.integer(Attr::Vector);
  const std::string run = p.fresh("run"), next = p.fresh("next");
  Coordinates at(*tile.layout);
  at.thread[dim] = fmt::format("{} - {}", at.thread[dim], shift);
  at.reg[dim] = sum({at.reg[dim], next});
  const std::string place = Addressing(p, load, at.thread, at.reg).arguments(Printer::isReal(tile));
  const std::string loadRun =
      fmt::format("[&](tk::Tile<{0}, {1}> &{2}, int {3}) {{ tk::load<{1}>({2}, 0, {4}{5}); }}",
                  spellType(tile.element), width, run, next, place, fillOf(p, load));
  p.unrolled(tile.layout->registers(), width,
             fmt::format("tk::load_shifted<{}>({}, i, {}, {});", width, result, shift, loadRun));
}

/// Until they are packed, narrow elements take a register each.
constexpr int64_t kMostLoose = 32;

/// A tile that moves element by element skips its bounds tests where it lies wholly inside. Narrow
/// elements are packed after the branch, so that it does not wait for them.
void printElements(Printer &p, const Op &op, const Addressing &addressing, const std::string &held,
                   const std::string &registers) {
  const ir::Type &tile = (op.is(Load) ? op.result() : op.operands().back())->type;
  const int64_t count = tile.layout->registers();
  const std::string loose = p.fresh("elements");
  const auto move = [&](const std::string &place) {
    p.unrolled(count, 1,
               op.is(Load) ? fmt::format("{}[i] = tk::load_one({}{});", loose, place, fillOf(p, op))
                           : fmt::format("tk::store<1>({}, i, {});", registers, place));
  };
  if (op.is(Load)) p.line("{} {}[{}];", spellType(tile.element), loose, count);
  p.open("if ({})", addressing.interiorTest(tile.shape));
  move(addressing.interiorArguments(held));
  p.reopen("else");
  move(addressing.arguments(held));
  p.close();
  if (op.is(Load)) p.unrolled(count, 1, fmt::format("{}.set(i, {}[i]);", registers, loose));
}

void printTileAccess(Printer &p, const Op &op) {
  const Value *tile = op.is(Load) ? op.result() : op.operands().back();
  const Layout &layout = *tile->type.layout;
  std::string result, data;
  if (!op.is(Load)) data = p.whole(tile);
  if (!op.results().empty()) {
    result = p.declare(op.result(), op.operand(0)->name + "_tile");
    p.line("{} {}{{}};", Printer::typeOf(tile), result);
  }
  const Coordinates at(layout);
  const Addressing addressing(p, op, at.thread, at.reg);
  const std::string held = conjunction(
      {Printer::isReal(tile->type), op.is(Load) ? "true" : Printer::holdsFirstCopy(layout)});
  if (Addressing::isElementwise(p, op) && addressing.walksRows() &&
      layout.registers() <= 2 * kMostLoose)
    return printElements(p, op, addressing, held, op.is(Load) ? result : data);
  const std::string tested = addressing.arguments(held);
  std::string place = tested;
  const bool bounds = op.is(Atomic) && op.results().empty() && ir::combineOf(op) != Add &&
                      tile->type.element == ElementType::F32;
  const auto move = [&](int64_t width) {
    std::string call;
    if (op.is(Load))
      call = fmt::format("tk::load<{}{}>({}, i, {}{})", width,
                         width > 1 && op.has(Attr::Once) ? ", tk::Reuse::None" : "", result, place,
                         fillOf(p, op));
    else if (op.is(Store) || width > 1)
      call = fmt::format("tk::{}<{}>({}, i, {})", op.is(Store) ? "store" : "add_vector", width,
                         data, place);
    else
      call = fmt::format("tk::{}<tk::Combine::{}>({}, {}[i])", bounds ? "bound" : "atomic",
                         op.text(Attr::Combine), place, data);
    if (op.is(Atomic) && !result.empty()) call = fmt::format("{}.set(i, {})", result, call);
    if (op.is(Load) && tile->type.element != ElementType::Bool &&
        width * bitWidth(tile->type.element) < 32 && layout.registers() > 2 * kMostLoose * width)
      call = fmt::format("{}, tk::pack_now({}, i % {} == {})", call, result, kMostLoose * width,
                         (kMostLoose - 1) * width);
    p.unrolled(layout.registers(), width, call + ";");
  };
  const int64_t width = op.integer(Attr::Vector, 1);
  // Each test of an atomic becomes a branch, so a thread that has many first tries them all at
  // once.
  constexpr int64_t kManyAtomics = 8;
  if (op.has(Attr::Shifted)) {
    const std::string shift = p.fresh("shift");
    p.line("const int {} = {} & {};", shift, p.code(addressing.unitIndex().index).at(Code::Product),
           width - 1);
    p.open("if ({} == 0)", shift);
    move(width);
    p.reopen("else");
    printShiftedRuns(p, op, result, shift, addressing.unitIndex().dim);
    return p.close();
  }
  if (op.has(Attr::Guarded)) {
    p.open("if ({})", addressing.vectorTest(width, tile->type.shape));
    place = addressing.vectorArguments(held);
  } else if (op.is(Atomic) && width == 1 && layout.registers() >= kManyAtomics) {
    p.open("if (tk::all<{}>([&](int i) {{ return {}; }}))", layout.registers(),
           conjunction({addressing.inside, held}));
    place = fmt::format("{}, {}, true", p(op.operand(0)), addressing.offset);
  } else {
    return move(width);
  }
  move(width);
  place = tested;
  p.reopen("else");
  move(1);
  p.close();
}

/// The item's threads take the tile's cache lines in turn.
void printPrefetch(Printer &p, const Op &op) {
  constexpr int64_t kLineBits = 512; // What one prefetch brings in, as measured.
  const ir::Access access = ir::Access::of(op);
  const ir::Parameter *parameter = p.kernel.parameterOf(access.tensor);
  const int inner = (parameter ? access.axes[parameter->facts.unitAxis] : access.axes.back()).dim;
  const llvm::ArrayRef<int64_t> box = op.integers(Attr::Box);
  const int64_t perLine = kLineBits / bitWidth(access.tensor->type.element);
  Digits digits;
  for (int dim = static_cast<int>(box.size()) - 1; dim >= 0; --dim) {
    const int64_t step = dim == inner ? perLine : 1;
    digits.push_back({ceilDiv(box[dim], step), dim, step});
  }
  const std::string line = p.fresh("line");
  p.open("TK_ROLLED for (int {0} = warp * 32 + lane; {0} < {1}; {0} += {2})", line, count(digits),
         op.integer(Attr::Threads));
  const std::vector<std::string> coordinate = digitSums(digits, box.size(), line),
                                 within(box.size(), "0");
  p.line("tk::prefetch_line({});", Addressing(p, op, coordinate, within).arguments());
  p.close();
}

} // namespace

bool printGlobalAccess(Printer &p, const Op &op) {
  if (op.is(Prefetch))
    printPrefetch(p, op);
  else if (op.is(Load) && op.result()->type.isScalar())
    printScalarLoad(p, op);
  else if (ir::isAccess(op))
    printTileAccess(p, op);
  else
    return false;
  return true;
}

} // namespace tkc::codegen
