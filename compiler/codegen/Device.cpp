#include "codegen/Device.h"

#include "codegen/Printer.h"
#include "support/Diagnostics.h"

#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FileSystem.h"

namespace tkc::codegen {
namespace {

/// The first name that went into a value which the host computes.
std::string sourceName(const Value *value) {
  while (value->name.empty() && value->def()) {
    const auto operands = value->def()->operands();
    const auto *first =
        llvm::find_if(operands, [](const Value *operand) { return !ir::constantBits(operand); });
    if (first == operands.end()) break;
    value = *first;
  }
  return value->name.empty() ? "host" : value->name;
}

std::string parameter(Printer &p, const Value *value) {
  const ir::Type &type = value->type;
  const std::string name = p.declare(value, "from_" + sourceName(value));
  const int ranks = p.kernel.ranks;
  if (value->definedBy(OpKind::TensorMap) && p.kernel.reachesPeers(value->def()->operand(0)))
    return fmt::format("const __grid_constant__ tk::TensorMaps<{}> {}", ranks, name);
  if (type.isTensor() && p.kernel.reachesPeers(value))
    return fmt::format("const __grid_constant__ tk::Across<{}, {}, {}> {}", spellType(type.element),
                       type.rank(), ranks, name);
  if (type.kind == ir::Type::Kind::TensorMap)
    return "const __grid_constant__ tk::TensorMap " + name;
  if (type.isTensor())
    return fmt::format("const tk::Tensor<{}, {}> {}", spellType(type.element), type.rank(), name);
  return fmt::format("const {} {}", spellType(type.element), name);
}

void printLabels(Printer &p) {
  llvm::SmallVector<std::string> labels;
  ir::walk(p.grid.body(), [&](const Op &op) {
    std::string label;
    if (op.is(OpKind::RoleBody) && op.has(Attr::Role))
      label = fmt::format("role {} {} {}", spelling(ir::roleOf(op)), ir::WarpRange::of(op).first,
                          ir::WarpRange::of(op).count);
    if (op.is(OpKind::Channel))
      label = fmt::format("buffer {} {} {}", safeIdentifier(op.result()->name),
                          op.integer(Attr::Offset),
                          ir::ChannelOp{op}.barrierBytes() * op.integer(Attr::Stages));
    if (op.is(OpKind::Alloc)) {
      const SharedLayout &memory = *op.result()->type.sharedLayout;
      const int64_t stages =
          op.operands().empty() ? 1 : op.operand(0)->def()->integer(Attr::Stages);
      label = fmt::format("buffer {} {} {}", safeIdentifier(op.result()->name),
                          op.integer(Attr::Offset),
                          stages * roundUp(memory.bytes(), memory.alignment()));
    }
    if (!label.empty() && !llvm::is_contained(labels, label)) labels.push_back(label);
  });
  for (const std::string &label : labels) p.line(R"(asm volatile("// tk.{}");)", label);
}

std::string onlyFor(const Target &target) {
  return fmt::format("#if __CUDA_ARCH__ == {}0", target.capability);
}

/// Among all the warps of an item. The remainder shows its range, which lets bounds tests fold.
std::string warpIndex(const Printer &p) {
  if (p.multiplies) return "tk::uniform(threadIdx.x / 32)";
  const int64_t warps = p.grid.integer(Attr::Threads) / kLanes;
  std::string own = fmt::format("threadIdx.x / 32 % {}", warps);
  if (!p.grid.has(Attr::Spread)) return own;
  return fmt::format("blockIdx.x % {} * {} + {}", p.grid.integer(Attr::Spread), warps, own);
}

void printGrid(Printer &p) {
  const Op &grid = p.grid;
  p.locate(grid.location);
  std::vector<std::string> constants, parameters;
  for (const auto &[name, value] : p.kernel.constants)
    constants.push_back(fmt::format("{} = {}", name, value));
  p.line("// `{}`{}{}", commentText(p.kernel.name), constants.empty() ? "" : " with ",
         commentText(fmt::format("{}", fmt::join(constants, ", "))));
  p.line("// {} threads and {} bytes of shared memory in each CTA.", grid.integer(Attr::Threads),
         grid.integer(Attr::SharedBytes));
  for (const Value *value : ir::deviceArguments(grid))
    parameters.push_back("\n    " + parameter(p, value));
  // Told that one CTA will do, ptxas spends registers that would have let more of them run.
  const int64_t ctas = grid.integer(Attr::Ctas);
  p.open("{} __global__ void __launch_bounds__({}{}) {}({})",
         p.options.internal ? "static" : "extern \"C\"", grid.integer(Attr::Threads),
         p.multiplies || ctas > 1 ? fmt::format(", {}", ctas) : "", grid.text(Attr::Symbol),
         fmt::join(parameters, ","));
  if (p.options.oneOfSeveral) p.line("{}", onlyFor(p.target));
  p.line("[[maybe_unused]] const int lane = threadIdx.x % 32, warp = {};", warpIndex(p));
  if (grid.integer(Attr::SharedBytes) > 0) p.line("const tk::u32 smem = tk::shared_base();");
  if (p.options.labels) printLabels(p);
  printBlock(p, grid.body());
  if (p.options.oneOfSeveral)
    for (const char *line : {"#else", "__trap();", "#endif"}) p.line("{}", line);
  p.close();
}

/// Absolute, since the code may be compiled in another folder, or come from the cache.
std::string pathOf(const SourceFile &file) {
  llvm::SmallString<128> path;
  if (llvm::sys::fs::real_path(file.path(), path)) path = file.path();
  // NVIDIA's compilers copy it into the PTX as it is, where these would end the string.
  std::ranges::replace_if(path, [](char c) { return c == '"' || c == '\n' || c == '\r'; }, '_');
  return std::string(path);
}

/// The compiler counts lines on from each directive, so every line of code needs one.
std::string textOf(llvm::ArrayRef<ListedLine> lines, bool directives) {
  std::string text;
  const SourceFile *named = nullptr;
  for (const auto &[code, location, quotesSource] : lines) {
    if (directives && location.known() && !llvm::StringRef(code).ltrim().starts_with("//"))
      text += fmt::format("#line {}{}\n", location.line(),
                          std::exchange(named, location.file) == location.file
                              ? ""
                              : " " + codegen::quoted(pathOf(*location.file)));
    text += code + "\n";
  }
  return text;
}

} // namespace

Location shownPlace(Location location, const ir::Kernel &kernel) {
  while (location.caller && location.file != kernel.location.file &&
         location.file->path().ends_with("prelude.tk"))
    location = *location.caller;
  return location;
}

std::vector<ListedLine> listGrid(const ir::Kernel &kernel, const Op &grid, const Target &target) {
  Instructions instructions;
  const DeviceOptions options;
  Printer printer(kernel, grid, target, options, instructions);
  printGrid(printer);
  return printer.lines();
}

void printBlock(Printer &p, const ir::Block &block) {
  for (Op &op : block) {
    if (op.has(ir::kTerminator)) return;
    p.locate(op.location);
    if (!printRegisterOp(p, op) && !printControl(p, op) && !printCopy(p, op) &&
        !printGlobalAccess(p, op) && !printSharedAccess(p, op) && !printProduct(p, op) &&
        !printTensorMemory(p, op) && !printCoordination(p, op))
      internalError(fmt::format("`{}` was not lowered", ir::info(op.kind).spelling));
  }
}

std::string printImports(llvm::ArrayRef<const ir::Kernel *> kernels) {
  std::string text;
  llvm::StringSet<> defined;
  for (const ir::Kernel *kernel : kernels)
    for (const std::string &definition : kernel->definitions)
      if (defined.insert(definition).second) text += "\n" + definition;
  return text;
}

std::string printDevice(llvm::ArrayRef<const ir::Kernel *> kernels, const Target &target,
                        const DeviceOptions &options) {
  Instructions instructions;
  std::string functions;
  for (const ir::Kernel *kernel : kernels)
    for (const Op *grid : ir::collect(kernel->body, OpKind::Grid)) {
      Printer printer(*kernel, *grid, target, options, instructions);
      printGrid(printer);
      functions += "\n" + textOf(printer.lines(), options.lineDirectives);
    }
  std::string text = "#include \"tk/device.cuh\"\n";
  if (llvm::any_of(kernels, [](const ir::Kernel *kernel) { return kernel->reachesPeers(); }))
    text.insert(0, "#define TK_REACHES_PEERS\n");
  if (!options.oneOfSeveral) text += printImports(kernels);
  if (!instructions.empty()) {
    if (options.oneOfSeveral) text += "\n" + onlyFor(target);
    text += "\nnamespace tk {\nnamespace {\n";
    for (const auto &[name, definition] : instructions) text += "\n" + definition;
    text += "\n} // namespace\n} // namespace tk\n";
    if (options.oneOfSeveral) text += "#endif\n";
  }
  return text + functions;
}

} // namespace tkc::codegen
