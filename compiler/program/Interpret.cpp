#include "program/Interpret.h"

#include "codegen/Spelling.h"
#include "sim/Simulator.h"
#include "support/Elements.h"
#include "toolchain/Nvrtc.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::program {
namespace {

constexpr uint32_t kThreads = 128;
/// For one tile. A function that never ends is then a fault, and no hang.
constexpr uint64_t kMostInstructions = 100'000'000;

/// A device function that applies `call` to arrays, one element to a thread.
std::string printEntry(const ir::Op &call, const std::string &entry) {
  std::vector<std::string> parameters, arguments;
  for (const auto [index, operand] : llvm::enumerate(call.operands())) {
    parameters.push_back(
        fmt::format("const {} *x{}", codegen::spellType(operand->type.element), index));
    arguments.push_back(fmt::format("x{}[i]", index));
  }
  return fmt::format("extern \"C\" __global__ void {}(int count, {} *y, {}) {{\n"
                     "  const int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
                     "  if (i < count) y[i] = {}({});\n}}\n",
                     entry, codegen::spellType(call.result()->type.element),
                     fmt::join(parameters, ", "), call.text(ir::Attr::Symbol),
                     fmt::join(arguments, ", "));
}

llvm::Error errorFor(const sim::Status &fault) {
  if (!fault) return llvm::Error::success();
  return failure(fmt::format("in the simulator, {} [{}]", fault->message, fault->name));
}

class SimulatedCalls {
public:
  explicit SimulatedCalls(const ir::Kernel &kernel) : kernel_(kernel) {}

  llvm::Error apply(const ir::Op &call, llvm::ArrayRef<const void *> operands, void *result,
                    int64_t count) {
    if (!module_)
      if (llvm::Error error = compile()) return error;
    const auto bytesOf = [&](const ir::Value *value) {
      return count * byteWidth(value->type.element);
    };
    const auto blocks = static_cast<uint32_t>((count + kThreads - 1) / kThreads);
    sim::Launch launch{.symbol = entries_.lookup(call.text(ir::Attr::Symbol)),
                       .grid = {blocks},
                       .block = {kThreads},
                       .parameters = {sim::bytesOf(static_cast<int32_t>(count))}};
    sim::Device device({.smCount = 1, .checkRaces = false, .instructionLimit = kMostInstructions});
    const sim::Address out = device.allocate(bytesOf(call.result()), "the result");
    launch.parameters.push_back(sim::bytesOf(out));
    for (const auto [operand, elements] : llvm::zip_equal(call.operands(), operands)) {
      const sim::Address in = device.allocate(bytesOf(operand), "an argument");
      if (llvm::Error error = errorFor(device.copyIn(in, elements, bytesOf(operand)))) return error;
      launch.parameters.push_back(sim::bytesOf(in));
    }
    if (llvm::Error error = errorFor(device.launch(*module_, launch))) return error;
    return errorFor(device.copyOut(result, out, bytesOf(call.result())));
  }

private:
  llvm::Error compile() {
    std::string text = "#include \"tk/numbers.cuh\"\n" + llvm::join(kernel_.definitions, "");
    for (const ir::Op *call : ir::collect(kernel_.body, ir::OpKind::Call)) {
      const std::string entry = fmt::format("tk_apply_{}", entries_.size());
      if (entries_.try_emplace(call->text(ir::Attr::Symbol), entry).second)
        text += printEntry(*call, entry);
    }
    // Clang read the headers for this architecture too.
    llvm::Expected<toolchain::DeviceCode> code =
        toolchain::compileWithNvrtc({"imports.cu", text, {"compute_90a"}});
    if (!code) return code.takeError();
    sim::Result<sim::Module> module = sim::Module::parse(code->ptx);
    if (!module) return errorFor(module.fault());
    module_ = *module;
    return llvm::Error::success();
  }

  const ir::Kernel &kernel_;
  std::optional<sim::Module> module_;
  llvm::StringMap<std::string> entries_; ///< By the symbol that each calls.
};

} // namespace

bool interpret(const ir::Kernel &kernel, const interp::Binding &binding,
               llvm::ArrayRef<HostTensor> tensors, Diagnostics &diagnostics,
               interp::InterpreterOptions options) {
  SimulatedCalls calls(kernel);
  options.call = [&](const ir::Op &call, llvm::ArrayRef<const void *> operands, void *result,
                     int64_t count) { return calls.apply(call, operands, result, count); };
  return interp::interpret(kernel, binding, tensors, diagnostics, options);
}

} // namespace tkc::program
