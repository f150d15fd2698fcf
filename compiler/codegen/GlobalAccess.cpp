// Prints the accesses that compute their own addresses in a tensor, and test their own bounds.
#include "codegen/Printer.h"
#include "ir/Access.h"

namespace tkc::codegen {
namespace {

using enum OpKind;

/// Splits each element's offset and bounds test into a part for the thread, declared once, and a
/// part for register `i`, which unrolling makes constant.
class Addressing {
public:
  /// `thread` and `reg` give each of the tile's coordinates as those two parts.
  Addressing(Printer &p, const Op &op, llvm::ArrayRef<std::string> thread,
             llvm::ArrayRef<std::string> reg)
      : p_(p), access_(ir::Access::of(op)), tensor_(p(access_.tensor)),
        parameter_(p.kernel.parameterOf(access_.tensor)) {
    const size_t rank = access_.axes.size(),
                 firstBlocked = parameter_ && parameter_->blocked ? rank - 2 : rank;
    std::vector<std::string> fixed, varying, blocked, tests;
    for (auto [axis, at] : llvm::enumerate(access_.axes)) {
      const Code index = p.element(at.index);
      std::string position = sum({fmt::format("tk::u64({})", index.text),
                                  at.windowed() ? p.code(at.offset).at(Code::Product) : "0"});
      std::string tested = index.text, step = "0";
      if (at.dim >= 0) {
        position = sum({position, grouped(thread[at.dim])});
        step = reg[at.dim];
        tested = sum({fmt::format("tk::u32({})", index.text), thread[at.dim], step});
      }
      tests.push_back(at.windowed()
                          ? fmt::format("tk::inside({}, {}, {})", tested, p(at.begin), p(at.end))
                          : fmt::format("tk::inside({}, {})", tested, p(access_.extent(axis))));
      if (axis >= firstBlocked) {
        blocked.push_back(sum({position, step}));
      } else {
        (at.gathers() ? varying : fixed).push_back(scaled(axis, position));
        varying.push_back(scaled(axis, step));
      }
    }
    if (!blocked.empty())
      varying.push_back(fmt::format("tk::blocked_offset({}, {})", fmt::join(blocked, ", "),
                                    p(access_.extent(rank - 1))));
    if (access_.mask) tests.push_back(p.element(access_.mask).at(Code::Comparison));
    inside = conjunction(tests);
    first_ = sum(fixed);
    if (!thread.empty()) {
      const std::string name = p.fresh(access_.tensor->name + "_at");
      p.line("const tk::u64 {} = {};", name, first_);
      first_ = name;
    }
    offset = sum({first_, sum(varying)});
  }

  /// The same in every thread: whether each run of `width` is aligned, and wholly inside or
  /// outside.
  std::string vectorTest(int64_t width, const Shape &shape) const {
    std::vector<std::string> origin, tests;
    for (auto [axis, at] : llvm::enumerate(access_.axes)) {
      if (!at.gathers())
        origin.push_back(
            scaled(axis, sum({fmt::format("tk::u64({})", p_(at.index)),
                              at.windowed() ? p_.code(at.offset).at(Code::Product) : "0"})));
      else if (at.windowed())
        origin.push_back(scaled(axis, fmt::format("tk::u64({})", p_(at.offset))));
      if (!isUnit(axis)) {
        if (at.gathers() || (at.dim >= 0 && shape[at.dim] > 1))
          tests.push_back(fmt::format("{}.strides[{}] % {} == 0", tensor_, axis, width));
        continue;
      }
      for (const std::string &edge :
           {at.windowed() ? p_(at.begin) : "0", p_(at.windowed() ? at.end : access_.extent(axis))})
        tests.push_back(fmt::format("tk::splits_no_run<{}>({}, {}, {})", width, p_(at.index),
                                    shape[at.dim], edge));
    }
    tests.insert(tests.begin(), fmt::format("{}.aligned<{}>({})", tensor_, width, sum(origin)));
    return conjunction(tests);
  }

  /// The tensor, offset and test, as the runtime's functions take them.
  std::string arguments(const std::string &also = "true") const {
    return fmt::format("{}, {}, {}", tensor_, offset, conjunction({inside, also}));
  }

  std::string offset, inside;

private:
  bool isUnit(size_t axis) const {
    const ir::Type &type = access_.tensor->type; // Elements that share bytes always lie in rows.
    return static_cast<int>(axis) == (parameter_ && bitWidth(type.element) != 4
                                          ? parameter_->facts.unitAxis
                                          : type.rank() - 1);
  }
  std::string scaled(size_t axis, const std::string &index) const {
    if (isUnit(axis) || index == "0") return index;
    // A temp is contiguous, so constant extents give constant strides, which cost no registers.
    const ir::Type &type = access_.tensor->type;
    const auto later = llvm::ArrayRef(type.shape).drop_front(axis + 1);
    if (!parameter_ && later.size() == 1 && later.front() > 0 && bitWidth(type.element) >= 8)
      return fmt::format("tk::u64({}) * {}", index, later.front());
    return fmt::format("{}.along({}, {})", tensor_, axis, index);
  }

  Printer &p_;
  ir::Access access_;
  std::string tensor_, first_;
  const ir::Parameter *parameter_;
};

/// What the thread, and what register `i`, add to each coordinate.
struct Coordinates {
  explicit Coordinates(const Layout &layout) {
    for (int dim = 0; dim < layout.rank(); ++dim) {
      thread.push_back(Printer::threadPart(layout, dim));
      reg.push_back(digitSum(layout.reg(), dim, "i"));
    }
  }
  std::vector<std::string> thread, reg;
};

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
  const std::string tested = addressing.arguments(held);
  std::string place = tested;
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
      call = fmt::format("tk::atomic<tk::Combine::{}>({}, {}[i])", op.text(Attr::Combine), place,
                         data);
    if (op.is(Atomic) && !result.empty()) call = fmt::format("{}.set(i, {})", result, call);
    // Until they are packed, narrow elements take a register each.
    constexpr int64_t kMostLoose = 32;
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
  if (op.has(Attr::Guarded)) {
    p.open("if ({})", addressing.vectorTest(width, tile->type.shape));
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

/// Possible if the threads cover whole rows, so that each goes down one column by a constant step.
bool printUnrolledCopy(Printer &p, const Op &op, const Digits &chunks, int64_t threads) {
  constexpr int64_t kMostCopies = 32;
  const Value *to = op.operands().back();
  const SharedLayout &memory = *to->type.sharedLayout;
  if (chunks.size() != 2 || threads % chunks[0].size != 0) return false;
  const int64_t rows = threads / chunks[0].size, copies = chunks[1].size / rows;
  const int64_t stepBytes = rows * memory.panelWidth() * memory.elementBits / 8;
  if (chunks[1].size % rows != 0 || copies > kMostCopies ||
      (memory.swizzled() && stepBytes % memory.alignment() != 0))
    return false;
  std::vector<std::string> coordinate, within(2, "0");
  for (const int dim : {0, 1}) coordinate.push_back(digitSum(chunks, dim, "threadIdx.x"));
  within[chunks[1].dim] = times("i", rows);
  const std::string at = p.fresh("at");
  p.line("const tk::u32 {} = {};", at, sharedAddress(p.code(to).at(Code::Sum), memory, coordinate));
  p.unrolled(copies, 1,
             fmt::format("tk::copy_async<{}>({} + i * {}, {});", op.integer(Attr::Vector), at,
                         stepBytes, Addressing(p, op, coordinate, within).arguments()));
  return true;
}

/// A short vector's copies share their address and bounds. A loop over them can take a lone loader
/// longer than a trip's products take.
bool printVectorCopy(Printer &p, const Op &op, const Digits &chunks, int64_t threads) {
  constexpr int64_t kMostCopies = 8;
  const Value *to = op.operands().back();
  const SharedLayout &memory = *to->type.sharedLayout;
  const int64_t copies = count(chunks) / threads;
  const auto *along =
      llvm::find_if(chunks, [&](Digit digit) { return digit.size == count(chunks); });
  if (along == chunks.end() || memory.swizzled() || count(chunks) % threads != 0 ||
      copies > kMostCopies)
    return false;
  std::vector<std::string> coordinate(chunks.size(), "0"), within = coordinate;
  coordinate[along->dim] =
      times(fmt::format("threadIdx.x - {}", p.firstWarp * kLanes), along->stride);
  within[along->dim] = times("i", threads * along->stride);
  Ints step(chunks.size(), 0);
  step[along->dim] = threads * along->stride;
  const std::string at = p.fresh("at");
  p.line("const tk::u32 {} = {};", at, sharedAddress(p.code(to).at(Code::Sum), memory, coordinate));
  p.unrolled(copies, 1,
             fmt::format("tk::copy_async<{}>({} + i * {}, {});", op.integer(Attr::Vector), at,
                         memory.offset(step) * memory.elementBits / 8,
                         Addressing(p, op, coordinate, within).arguments()));
  return true;
}

/// Each thread copies the runs whose indices it holds.
void printGatheredCopy(Printer &p, const Op &op) {
  const Value *to = op.operands().back();
  const ir::Type &indices = (*llvm::find_if(op.operands(), [](const Value *value) {
                              return value->type.isTile();
                            }))->type;
  const Layout &layout = *indices.layout;
  const Coordinates at(layout);
  const Addressing addressing(p, op, at.thread, at.reg);
  const SharedLayout &memory = *to->type.sharedLayout;
  const int64_t width = op.integer(Attr::Vector);
  const std::string base = p.code(to).at(Code::Sum), real = Printer::isReal(indices);

  // Where the runs lie whole swizzle periods apart, one address serves them all.
  Table steps;
  for (int64_t i = 0; i < layout.registers(); i += width)
    steps.push_back(memory.offset(evaluate(layout.reg(), i, layout.rank())) * memory.elementBits /
                    8);
  std::string address;
  if (llvm::all_of(steps, [&](int64_t step) { return step % memory.alignment() == 0; })) {
    address = p.fresh("at");
    p.line("const tk::u32 {} = {};", address, sharedAddress(base, memory, at.thread));
    address = sum({address, formula(steps, "i", width)});
  } else {
    std::vector<std::string> whole;
    for (auto [thread, reg] : llvm::zip(at.thread, at.reg)) whole.push_back(sum({thread, reg}));
    address = sharedAddress(base, memory, whole);
  }
  p.unrolled(layout.registers(), width,
             fmt::format("{}tk::copy_async<{}>({}, {});",
                         real == "true" ? "" : "if (" + real + ") ", width, address,
                         addressing.arguments()));
}

/// The role's threads take the tile's chunks in turn, in the order of memory.
void printCopy(Printer &p, const Op &op) {
  if (ir::Access::of(op).gathers()) return printGatheredCopy(p, op);
  const Value *to = op.operands().back();
  const SharedLayout &memory = *to->type.sharedLayout;
  const int rank = to->type.rank();
  const int64_t width = op.integer(Attr::Vector),
                threads = op.integers(Attr::Warps).front() * kLanes;
  Digits digits = {{memory.shape[memory.inner] / width, memory.inner, width}};
  for (int dim = rank - 1; dim >= 0; --dim)
    if (dim != memory.inner) digits.push_back({memory.shape[dim], dim, 1});

  // A loader has no registers to spare for the addresses of an unrolled copy.
  if (op.has(Attr::Async) && p.firstWarp == 0 && printUnrolledCopy(p, op, digits, threads)) return;
  if (op.has(Attr::Async) && printVectorCopy(p, op, digits, threads)) return;
  const std::string chunk = p.fresh("chunk");
  if (count(digits) <= threads)
    p.open("if (const tk::u32 {0} = threadIdx.x - {1}; {0} < {2})", chunk, p.firstWarp * kLanes,
           count(digits));
  else
    p.open("TK_ROLLED for (tk::u32 {0} = threadIdx.x - {1}; {0} < {2}; {0} += {3})", chunk,
           p.firstWarp * kLanes, count(digits), threads);
  std::vector<std::string> coordinate, within(rank, "0");
  for (int dim = 0; dim < rank; ++dim) coordinate.push_back(digitSum(digits, dim, chunk));
  const std::string address = sharedAddress(p.code(to).at(Code::Sum), memory, coordinate);
  if (op.has(Attr::Async)) {
    p.line("tk::copy_async<{}>({}, {});", width, address,
           Addressing(p, op, coordinate, within).arguments());
  } else {
    within[memory.inner] = "i";
    const std::string elements = p.fresh("elements");
    p.line("tk::Tile<{}, {}> {}{{}};", spellType(to->type.element), width, elements);
    p.unrolled(width, 1,
               fmt::format("tk::load<1>({}, i, {});", elements,
                           Addressing(p, op, coordinate, within).arguments()));
    p.line("tk::write<{}>({}, 0, {});", width, elements, address);
  }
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
         op.integers(Attr::Warps).front() * kLanes);
  std::vector<std::string> coordinate, within(box.size(), "0");
  for (size_t dim = 0; dim < box.size(); ++dim)
    coordinate.push_back(digitSum(digits, static_cast<int>(dim), line));
  p.line("tk::prefetch_line({});", Addressing(p, op, coordinate, within).arguments());
  p.close();
}

} // namespace

bool printGlobalAccess(Printer &p, const Op &op) {
  if (op.is(Copy))
    printCopy(p, op);
  else if (op.is(Prefetch))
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
