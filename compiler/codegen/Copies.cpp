// Prints the copies by which threads fill shared memory where TMA does not.
#include "codegen/Addressing.h"

namespace tkc::codegen {
namespace {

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
  const std::vector<std::string> coordinate = digitSums(chunks, 2, "threadIdx.x");
  std::vector<std::string> within(2, "0");
  within[chunks[1].dim] = times("i", rows);
  const std::string at = p.fresh("at");
  p.line("const tk::u32 {} = {};", at, sharedAddress(p.code(to).at(Code::Sum), memory, coordinate));
  p.unrolled(copies, 1,
             fmt::format("tk::copy_async<{}>({} + i * {}, {});", op.integer(Attr::Vector), at,
                         stepBytes, Addressing(p, op, coordinate, within).copyArguments()));
  return true;
}

/// A short vector's copies share their address and bounds. A loop over them can take a lone loader
/// longer than an iteration's products take.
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
                         Addressing(p, op, coordinate, within).copyArguments()));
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

/// Opens a block in which each thread meets every `step`th chunk, and gives that chunk's name.
std::string openChunks(Printer &p, int64_t chunks, int64_t step, int64_t threads) {
  std::string chunk = p.fresh("chunk");
  if (chunks <= threads)
    p.open("if (const tk::u32 {0} = threadIdx.x - {1}; {0} < {2})", chunk, p.firstWarp * kLanes,
           chunks);
  else
    p.open("TK_ROLLED for (tk::u32 {0} = threadIdx.x - {1}; {0} < {2}; {0} += {3})", chunk,
           p.firstWarp * kLanes, chunks, step);
  return chunk;
}

/// Cuts a chunk from the two aligned ones that it lies across. `into` is a tile and a register.
void printShiftedChunk(Printer &p, const Op &op, std::vector<std::string> coordinate,
                       const std::string &into, const std::string &exists) {
  const ir::Type &to = op.operands().back()->type;
  const int inner = to.sharedLayout->inner;
  const ir::Access access = ir::Access::of(op);
  const int64_t width = op.integer(Attr::Vector);
  const std::string shift = p.fresh("shift"), run = p.fresh("run"), next = p.fresh("next");
  p.line("const int {} = {} & {};", shift,
         p.code(access.axes[access.axisOf(inner)].index).at(Code::Product), width - 1);
  coordinate[inner] = fmt::format("int({}) - {}", coordinate[inner], shift);
  std::vector<std::string> within(coordinate.size(), "0");
  within[inner] = next;
  const std::string place = Addressing(p, op, coordinate, within).arguments(exists);
  p.line("tk::load_shifted<{0}>({1}, {2}, [&](tk::Tile<{3}, {0}> &{4}, int {5}) {{", width, into,
         shift, spellType(to.element), run, next);
  p.line("  tk::load<{}>({}, 0, {});", width, run, place);
  p.line("}});");
}

/// A thread loads a {batch} of chunks before it writes any, so that it waits once for them all.
void printCopyThroughRegisters(Printer &p, const Op &op, const Digits &chunks, int64_t threads) {
  const Value *to = op.operands().back();
  const SharedLayout &memory = *to->type.sharedLayout;
  const int64_t width = op.integer(Attr::Vector), batch = op.integer(Attr::Batch, 1);
  const std::string first = openChunks(p, count(chunks), batch * threads, threads),
                    elements = p.fresh("elements");
  const auto eachChunk = [&](const auto &print) {
    if (batch == 1) return print(digitSums(chunks, chunks.size(), first), "0", "true");
    const std::string run = p.fresh("run");
    p.open("TK_UNROLL for (int {0} = 0; {0} < {1}; ++{0})", run, batch);
    const std::string chunk = fmt::format("({} + {} * {})", first, run, threads);
    print(digitSums(chunks, chunks.size(), chunk), times(run, width),
          count(chunks) % (batch * threads) == 0 ? "true"
                                                 : fmt::format("{} < {}", chunk, count(chunks)));
    p.close();
  };
  p.line("tk::Tile<{}, {}> {}{{}};", spellType(to->type.element), batch * width, elements);
  eachChunk([&](const std::vector<std::string> &coordinate, const std::string &start,
                const std::string &exists) {
    if (op.has(Attr::Shifted))
      return printShiftedChunk(p, op, coordinate, elements + ", " + start, exists);
    std::vector<std::string> within(chunks.size(), "0");
    within[memory.inner] = "i";
    p.unrolled(width, 1,
               fmt::format("tk::load<1>({}, {}, {});", elements, sum({start, "i"}),
                           Addressing(p, op, coordinate, within).arguments(exists)));
  });
  eachChunk([&](const std::vector<std::string> &coordinate, const std::string &start,
                const std::string &exists) {
    p.line("tk::write<{}{}>({}, {}, {}{});", width, memory.elementBits < 8 ? ", 4" : "", elements,
           start, sharedAddress(p.code(to).at(Code::Sum), memory, coordinate),
           exists == "true" ? "" : ", " + exists);
  });
  p.close();
}

/// The role's threads take the tile's chunks in turn, in the order of memory.
void printFilling(Printer &p, const Op &op) {
  if (ir::Access::of(op).gathers()) return printGatheredCopy(p, op);
  const Value *to = op.operands().back();
  const SharedLayout &memory = *to->type.sharedLayout;
  const int rank = to->type.rank();
  const int64_t width = op.integer(Attr::Vector), threads = op.integer(Attr::Threads);
  Digits digits = {{memory.shape[memory.inner] / width, memory.inner, width}};
  for (int dim = rank - 1; dim >= 0; --dim)
    if (dim != memory.inner) digits.push_back({memory.shape[dim], dim, 1});

  if (!op.has(Attr::Async)) return printCopyThroughRegisters(p, op, digits, threads);
  // A loader has no registers to spare for the addresses of an unrolled copy.
  if (p.firstWarp == 0 && printUnrolledCopy(p, op, digits, threads)) return;
  if (printVectorCopy(p, op, digits, threads)) return;
  const std::string chunk = openChunks(p, count(digits), threads, threads);
  const std::vector<std::string> coordinate = digitSums(digits, digits.size(), chunk),
                                 within(rank, "0");
  p.line("tk::copy_async<{}>({}, {});", width,
         sharedAddress(p.code(to).at(Code::Sum), memory, coordinate),
         Addressing(p, op, coordinate, within).copyArguments());
  p.close();
}

} // namespace

bool printCopy(Printer &p, const Op &op) {
  if (op.is(OpKind::Copy)) printFilling(p, op);
  return op.is(OpKind::Copy);
}

} // namespace tkc::codegen
