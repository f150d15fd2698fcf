// Prints the addresses of shared memory, and the moves between it and registers.
#include "codegen/Printer.h"
#include "layout/Algebra.h"

#include "llvm/ADT/Sequence.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

/// The coordinates in memory that lanes, warps or instructions add.
using Offsets = std::vector<Ints>;

/// Lanes with the bit `lane` exchange each instruction with the one `registers` away, whose address
/// differs in the bit `bytes`.
struct Stagger {
  int64_t lane, registers, bytes;
  int64_t cycles; ///< Of the banks, for one instruction.
};

/// The tile of a read or a write, with its registers in the order in which they move.
ir::Type movedType(const Op &op, const SharedAccess &access) {
  const ir::Type &tile = ir::tileOf(op)->type;
  return tile.withLayout({tile.rank(), access.order, tile.layout->lane(), tile.layout->warp()});
}

class TileAddresses {
public:
  TileAddresses(const Op &op, const SharedAccess &access)
      : memory_(*op.operand(0)->type.sharedLayout), width_(access.width), lanes_(access.lanes) {
    const SharedRegion region = ir::regionOf(op);
    const Layout &layout = *ir::tileOf(op)->type.layout;
    for (int64_t warp = 0; warp < layout.warps(); ++warp)
      warps_.push_back(evaluate(layout.warp(), warp, layout.rank()));
    for (int64_t i = 0; i < layout.registers(); i += width_)
      steps_.push_back(evaluate(access.order, i, layout.rank()));
    for (Offsets *offsets : {&lanes_, &warps_, &steps_})
      for (Ints &at : *offsets)
        for (int dim = 0; dim < layout.rank(); ++dim)
          at[dim] = at[dim] * region.steps[dim] + (offsets == &steps_ ? region.starts[dim] : 0);
  }

  /// Of instruction `i`. Where it can, it declares the thread's part first, so the rest is
  /// constant.
  std::string print(Printer &p, const Value *shared) const {
    const std::string base = p.code(shared).at(Code::Sum);
    if (!separates()) {
      std::vector<std::string> coordinate;
      for (size_t dim = 0; dim < memory_.shape.size(); ++dim)
        coordinate.push_back(parts([&](const Ints &at) { return at[dim]; }, true));
      return sharedAddress(base, memory_, coordinate);
    }
    const auto bytesOf = [&](const Ints &at) { return bytes(at); };
    const std::string thread = parts(bytesOf, false),
                      step = formula(tableOf(steps_, bytesOf), "i", width_);
    if (!memory_.swizzled()) return sum({base, thread, step});
    const std::string name = p.fresh("at");
    p.line("const tk::u32 {} = {} + tk::swizzle<{}>({});", name, base, memory_.panelBytes, thread);
    return fmt::format("tk::swizzled<{}>({}, {})", memory_.panelBytes, name, step);
  }

  /// One that spreads the lanes over more banks, if there is any.
  std::optional<Stagger> stagger(const SharedAccess &access, const SharedRegion &region) const {
    if (access.kind != SharedAccess::Kind::Vector || !memory_.swizzled() || !separates() ||
        llvm::any_of(region.steps, [](int64_t step) { return step != 1; }))
      return std::nullopt;
    std::optional<Stagger> best;
    int64_t least = bankCycles(access, memory_, region);
    for (size_t other = 1; other < steps_.size() && steps_.size() % (2 * other) == 0; other *= 2) {
      const int64_t distance = bytes(steps_[other]) - bytes(steps_[0]);
      const auto differsByOneBit = [&](size_t i) {
        return (bytes(steps_[i]) ^ bytes(steps_[i ^ other])) == distance;
      };
      if (distance >= memory_.panelBytes ||
          !llvm::all_of(llvm::seq(steps_.size()), differsByOneBit))
        continue;
      for (int lane = 1; lane < kLanes; lane *= 2) {
        SharedAccess moved = access;
        for (auto [index, at] : llvm::enumerate(moved.lanes))
          if (index & lane) at[memory_.inner] += distance * 8 / memory_.elementBits;
        const int64_t cycles = bankCycles(moved, memory_, region);
        if (cycles < least) best = {lane, static_cast<int64_t>(other) * width_, distance, cycles};
        least = std::min(least, cycles);
      }
    }
    return best;
  }

private:
  using Measure = llvm::function_ref<int64_t(const Ints &)>;

  int64_t bytes(const Ints &at) const { return memory_.offset(at) * memory_.elementBits / 8; }

  static Table tableOf(const Offsets &offsets, Measure measure) {
    Table table;
    for (const Ints &at : offsets) table.push_back(measure(at));
    return table;
  }

  std::string parts(Measure measure, bool withStep) const {
    return sum({formula(tableOf(warps_, measure), "warp"),
                formula(tableOf(lanes_, measure), "lane"),
                withStep ? formula(tableOf(steps_, measure), "i", width_) : "0"});
  }

  /// Whether the three parts add up without crossing a panel or, within the swizzle, carrying.
  bool separates() const {
    if (!memory_.swizzled()) return true;
    int64_t column = 0, threadBits = 0, stepBits = 0;
    for (const Offsets *offsets : {&lanes_, &warps_, &steps_})
      column += *llvm::max_element(tableOf(
          *offsets, [&](const Ints &at) { return at[memory_.inner] % memory_.panelWidth(); }));
    for (const Ints &warp : warps_)
      for (const Ints &lane : lanes_) threadBits |= bytes(warp) + bytes(lane);
    for (const Ints &step : steps_) stepBits |= bytes(step);
    return column < memory_.panelWidth() && (threadBits & stepBits) % memory_.alignment() == 0;
  }

  const SharedLayout &memory_;
  int64_t width_;
  Offsets lanes_, warps_, steps_;
};

/// A variable that holds the registers of `tile`, which are in the order `from`, in the order `to`.
void reorder(Printer &p, const std::string &name, const std::string &tile, const Layout &from,
             const Layout &to) {
  Table sources = identityTable(to.registers());
  for (int64_t &entry : sources) entry = *registerAt(from, evaluate(to.reg(), entry, to.rank()));
  p.line("auto {} = tk::reordered({}, [](int i) {{ return {}; }});", name, tile,
         formula(sources, "i"));
}

/// Moves `registers`, which lie in the order of `access`.
void printInstructions(Printer &p, const Op &op, const SharedAccess &access,
                       const std::string &registers) {
  const Value *shared = op.operand(0);
  const ir::Type tile = movedType(op, access);
  const Layout &layout = *tile.layout;
  const TileAddresses addresses(op, access);
  const std::string address = addresses.print(p, shared);
  const std::string on =
      conjunction({Printer::isReal(tile), op.is(Read) ? "true" : Printer::holdsFirstCopy(layout)});
  if (op.has(Attr::Spread)) {
    const Op *channel = ir::channelOf(shared);
    const std::string barrier =
        channel ? fmt::format("{}.full({}), ", p(channel->result()), p(shared->def()->operand(1)))
                : "";
    return p.unrolled(layout.registers(), access.width,
                      fmt::format("tk::{}_to_all<{}, {}>({}, i, {}{}, {});",
                                  channel ? "send" : "write", access.width,
                                  op.integer(Attr::Spread), registers, barrier, address, on));
  }
  using Kind = SharedAccess::Kind;
  if (const std::optional<Stagger> stagger =
          op.is(Write) && on == "true" ? addresses.stagger(access, ir::regionOf(op)) : std::nullopt)
    return p.unrolled(layout.registers(), access.width,
                      fmt::format("tk::write_staggered<{}, {}, {}>({}, i, {}, lane & {});",
                                  access.width, stagger->registers, stagger->bytes, registers,
                                  address, stagger->lane));
  p.unrolled(layout.registers(), access.width,
             fmt::format("tk::{}{}<{}>({}, i, {}{});", ir::info(op.kind).spelling,
                         access.kind == Kind::Vector   ? ""
                         : access.kind == Kind::Matrix ? "_matrices"
                                                       : "_transposed",
                         access.width, registers, address, on == "true" ? "" : ", " + on));
}

void printMove(Printer &p, const Op &op) {
  const Value *tile = ir::tileOf(op);
  const SharedAccess access =
      planReorderedAccess(*tile->type.layout, *op.operand(0)->type.sharedLayout, ir::regionOf(op),
                          op.is(Read) || (p.target.hasStoreMatrix && !op.has(Attr::Spread)));
  const Layout own = *tile->type.layout, moved = *movedType(op, access).layout;
  const std::string registers = op.is(Read) ? p.declare(tile, "tile") : p.whole(tile);
  const std::string runs = own == moved ? registers : p.fresh("runs");
  if (op.is(Read))
    p.line("tk::Tile<{}> {}{{}};",
           Printer::tileArguments(tile, own == moved ? access.width : own.registers()), runs);
  else if (own != moved)
    reorder(p, runs, registers, own, moved);
  printInstructions(p, op, access, runs);
  if (op.is(Read) && own != moved) reorder(p, registers, runs, moved, own);
}

void printAccumulate(Printer &p, const Op &op) {
  const ir::Type &tile = op.operand(2)->type;
  p.unrolled(
      tile.layout->registers(), 1,
      fmt::format("tk::accumulate<tk::Combine::{}>({}, {}, {}, {});", op.text(Attr::Combine),
                  p(op.operand(0)), p.element(op.operand(1)).text, p.element(op.operand(2)).text,
                  conjunction({p.element(op.operand(3)).at(Code::Comparison), Printer::isReal(tile),
                               Printer::holdsFirstCopy(*tile.layout)})));
}

} // namespace

SharedMove describeMove(const Op &op, const Target &target) {
  const ir::Type &tile = ir::tileOf(op)->type;
  const SharedLayout &memory = *op.operand(0)->type.sharedLayout;
  const SharedRegion region = ir::regionOf(op);
  const SharedAccess access =
      planReorderedAccess(*tile.layout, memory, region, op.is(Read) || target.hasStoreMatrix);
  std::optional<Stagger> stagger;
  if (op.is(Write) && Printer::isReal(tile) == "true" &&
      Printer::holdsFirstCopy(*tile.layout) == "true")
    stagger = TileAddresses(op, access).stagger(access, region);
  return {access, stagger ? stagger->cycles : bankCycles(access, memory, region)};
}

std::string sharedAddress(const std::string &base, const SharedLayout &memory,
                          llvm::ArrayRef<std::string> coordinate) {
  if (memory.elementBits < 8) {
    SharedLayout bytes = memory;
    bytes.shape[bytes.inner] /= 2;
    bytes.elementBits = 8;
    std::vector<std::string> inBytes(coordinate);
    inBytes[bytes.inner] = grouped(inBytes[bytes.inner]) + " / 2";
    return sharedAddress(base, bytes, inBytes);
  }
  const int64_t width = memory.panelWidth(), elementBytes = memory.elementBits / 8;
  std::vector<std::string> terms;
  for (auto [dim, along] : llvm::enumerate(coordinate)) {
    if (static_cast<int>(dim) != memory.inner) {
      terms.push_back(times(along, memory.rowStride(static_cast<int>(dim)) * width * elementBytes));
    } else if (memory.panels() == 1) {
      terms.push_back(times(along, elementBytes));
    } else {
      terms.push_back(fmt::format("{0} % {1} * {2} + {0} / {1} * {3}", grouped(along), width,
                                  elementBytes, memory.panelStride() * elementBytes));
    }
  }
  return sum({base, memory.swizzled()
                        ? fmt::format("tk::swizzle<{}>({})", memory.panelBytes, sum(terms))
                        : sum(terms)});
}

std::string streamShared(Printer &p, const Op &read) {
  const Value *shared = read.operand(0), *tile = read.result();
  const SharedAccess access =
      planSharedAccess(*tile->type.layout, *shared->type.sharedLayout, ir::regionOf(read), false);
  const std::string name = p.declare(tile, "vector"), real = Printer::isReal(tile->type);
  p.line("tk::Tile<{}, {}> {}{{}};", spellType(tile->type.element), access.width, name);
  p.bind(tile, {fmt::format("{}[i % {}]", name, access.width)});
  return fmt::format("if (i % {0} == 0) tk::read<{0}>({1}, 0, {2}{3});", access.width, name,
                     TileAddresses(read, access).print(p, shared),
                     real == "true" ? "" : ", " + real);
}

bool printSharedAccess(Printer &p, const Op &op) {
  const auto further = [&](const std::string &bytes) {
    p.define(op.result(), {sum({p.code(op.operand(0)).at(Code::Sum), bytes}), Code::Sum});
  };
  switch (op.kind) {
  case Alloc: {
    const ir::Type &type = op.result()->type;
    p.line("const tk::u32 {} = {}; // {}", p.declare(op.result()),
           sum({"smem", std::to_string(op.integer(Attr::Offset))}),
           ir::Type::tile(type.element, type.shape).str());
    return true;
  }
  case Slot:
    further(
        fmt::format("{} * {}", p.code(op.operand(1)).at(Code::Product), op.integer(Attr::Bytes)));
    return true;
  case Subview: further(std::to_string(op.integer(Attr::Bytes))); return true;
  case Lookup: {
    const std::string type = spellType(op.result()->type.element);
    p.line("auto {} = tk::tile<{}, {}>([&](int i) {{ return tk::look_up<{}>({}, {}, {}); }});",
           p.declare(op.result(), "picked"), type, Printer::registersOf(op.result()), type,
           p(op.operand(0)), op.operand(0)->type.elements(), p.element(op.operand(1)).text);
    return true;
  }
  case Accumulate: printAccumulate(p, op); return true;
  case Read:
  case Write:
    if (op.is(Write) || !p.fusion.fused(op.result())) printMove(p, op);
    return true;
  default: return false;
  }
}

} // namespace tkc::codegen
