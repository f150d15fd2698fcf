#include "sim/Simulator.h"

#include "sim/machine/Streams.h"

#include <fmt/format.h>
#include <mutex>

namespace tkc::sim {

struct Program {
  std::string text;
  ptx::Module syntax;

  /// Decodes a kernel on its first use.
  Result<const Kernel *> kernel(std::string_view symbol) const {
    const ptx::Function *function = syntax.find(symbol);
    if (!function || !function->isKernel)
      return Fault{"bad-launch", fmt::format("the module has no kernel `{}`", symbol)};
    const std::scoped_lock lock(mutex);
    auto found = decoded.find(function);
    if (found == decoded.end())
      found = decoded.emplace(function, decodeKernel(syntax, *function)).first;
    if (!found->second) return found->second.fault();
    return &*found->second;
  }

private:
  mutable std::mutex mutex;
  mutable std::map<const ptx::Function *, Result<Kernel>> decoded;
};

static std::string renderLine(const Place &place, const char *severity, const std::string &text) {
  if (!place.file.empty())
    return fmt::format("{}:{}: {}: {} (PTX line {})", place.file, place.line, severity, text,
                       place.ptxLine);
  if (place.ptxLine) return fmt::format("PTX line {}: {}: {}", place.ptxLine, severity, text);
  return fmt::format("{}: {}", severity, text);
}

std::string Fault::render() const {
  std::string text = fmt::format("{} [{}]\n", renderLine(place, "error", message), name);
  for (const Note &note : notes) text += renderLine(note.place, "note", note.message) + "\n";
  return text;
}

Result<Module> Module::parse(std::string_view ptx) {
  auto program = std::make_shared<Program>();
  program->text = ptx;
  auto syntax = ptx::parse(program->text);
  if (!syntax) return syntax.fault();
  program->syntax = std::move(*syntax);
  Module module;
  module.program = std::move(program);
  return module;
}

std::vector<std::string> Module::kernels() const {
  std::vector<std::string> symbols;
  for (const ptx::Function &function : program->syntax.functions)
    if (function.isKernel) symbols.push_back(function.name.str());
  return symbols;
}

std::optional<std::vector<size_t>> Module::parameterSizes(std::string_view symbol) const {
  const ptx::Function *function = program->syntax.find(symbol);
  if (!function || !function->isKernel) return std::nullopt;
  std::vector<size_t> sizes;
  for (const ptx::Variable &parameter : function->parameters) sizes.push_back(parameter.bytes);
  return sizes;
}

Result<uint32_t> Module::blocksPerSm(std::string_view symbol, uint32_t threads,
                                     uint32_t dynamicSharedBytes) const {
  auto kernel = program->kernel(symbol);
  if (!kernel) return kernel.fault();
  return sim::blocksPerSm(**kernel, threads, dynamicSharedBytes);
}

struct Device::State {
  Options options;
  GlobalMemory memory;
  GlobalHistory history;
  std::vector<std::deque<Operation>> queues; ///< For each GPU.
  Counts counts;
  std::map<std::shared_ptr<const Program>, std::vector<Address>> variables;

  /// A module's variables are made at its first launch, and keep their values between launches.
  Result<const std::vector<Address> *> load(const std::shared_ptr<const Program> &program) {
    if (const auto found = variables.find(program); found != variables.end()) return &found->second;
    const std::vector<ptx::Variable> &declared = program->syntax.variables;
    std::vector<Address> addresses;
    llvm::StringMap<Address> byName;
    for (const ptx::Variable &variable : declared) {
      const Address address = memory.allocate(variable.bytes, variable.name.str(), true);
      if (!address)
        return Fault{"bad-launch", fmt::format("there is no room for `{}`", variable.name.str())};
      addresses.push_back(byName[variable.name] = address);
    }
    for (const auto &[variable, address] : llvm::zip(declared, addresses)) {
      uint8_t *host = memory.find(address, variable.bytes);
      llvm::copy(variable.initial, host);
      for (const auto &[offset, symbol] : variable.relocations)
        Reduction{Reduction::Add, b64}.applyToRange(host + offset,
                                                    bytesOf(byName.lookup(symbol)).data(), 8);
    }
    return &(variables[program] = std::move(addresses));
  }

  Result<Operation> prepare(const std::shared_ptr<const Program> &program, const Launch &launch) {
    auto kernel = program->kernel(launch.symbol);
    if (!kernel) return kernel.fault();
    auto addresses = load(program);
    if (!addresses) return addresses.fault();
    return Operation{.kernel = *kernel, .launch = launch, .variables = *addresses};
  }

  Operation &append(uint32_t gpu, Operation operation) {
    queues.resize(std::max<size_t>(queues.size(), gpu + 1));
    operation.gpu = gpu;
    operation.number = queues[gpu].size() + 1;
    operation.isQueued = true;
    return queues[gpu].emplace_back(std::move(operation));
  }

  Fault badRange(const char *verb, Address address, size_t bytes) const {
    return {"out-of-bounds",
            fmt::format("cannot {} {} bytes at {}", verb, bytes, memory.describe(address))};
  }
};

Device::Device(Options options) : state(new State{std::move(options)}) {
  state->options.smCount = std::max(state->options.smCount, 1U);
}
Device::~Device() = default;

const Options &Device::options() const { return state->options; }
const Counts &Device::counts() const { return state->counts; }

Address Device::allocate(size_t bytes, std::string name) {
  return state->memory.allocate(bytes, std::move(name));
}

Address Device::multicast(std::vector<Address> members, size_t bytes, std::string name) {
  return state->memory.multicast(std::move(members), bytes, std::move(name));
}

Status Device::free(Address buffer) { return state->memory.free(buffer); }

uint8_t *Device::hostPointer(Address address, size_t bytes) const {
  return state->memory.find(address, bytes);
}

Status Device::copyIn(Address to, const void *from, size_t bytes) {
  if (bytes == 0) return std::nullopt;
  uint8_t *host = hostPointer(to, bytes);
  if (!host) return state->badRange("write", to, bytes);
  std::memmove(host, from, bytes);
  return std::nullopt;
}

Status Device::copyOut(void *to, Address from, size_t bytes) const {
  if (bytes == 0) return std::nullopt;
  const uint8_t *host = hostPointer(from, bytes);
  if (!host) return state->badRange("read", from, bytes);
  std::memmove(to, host, bytes);
  return std::nullopt;
}

Status Device::fill(Address to, uint8_t byte, size_t bytes) {
  if (bytes == 0) return std::nullopt;
  uint8_t *host = hostPointer(to, bytes);
  if (!host) return state->badRange("fill", to, bytes);
  std::memset(host, byte, bytes);
  return std::nullopt;
}

void Device::expectWriteAhead(Address buffer) { state->memory.noteWrite(buffer); }

Result<Address> Device::variable(const Module &module, std::string_view name) {
  auto addresses = state->load(module.program);
  if (!addresses) return addresses.fault();
  for (const auto &[declared, address] : llvm::zip(module.program->syntax.variables, **addresses))
    if (declared.space == Space::Global && declared.name == llvm::StringRef(name)) return address;
  return Fault{"bad-launch", fmt::format("the module has no variable `{}`", name)};
}

Status Device::launch(const Module &module, const Launch &launch) {
  Result<Operation> operation = state->prepare(module.program, launch);
  if (!operation) return operation.fault();
  state->history.reset(/*withReads=*/false);
  Grid grid(*operation, state->options, state->memory, state->history);
  state->memory.beginLaunch(launch.overlapsPrevious);
  Status fault = grid.run();
  if (!fault && launch.overlapsPrevious && state->options.checkRaces && !grid.hasWaited)
    fault = Fault{"missing-wait", "the kernel has no `griddepcontrol.wait`, so it may end before "
                                  "the previous one, which the next would then not wait for"};
  grid.addTo(state->counts);
  return fault;
}

Status Device::enqueue(uint32_t gpu, const Module &module, const Launch &launch) {
  Result<Operation> operation = state->prepare(module.program, launch);
  if (!operation) return operation.fault();
  Operation &queued = state->append(gpu, std::move(*operation));
  if (queued.number > 1) queued.startsEarly = std::exchange(queued.launch.overlapsPrevious, false);
  return std::nullopt;
}

Status Device::enqueueFill(uint32_t gpu, Address to, std::optional<uint8_t> byte, size_t bytes) {
  if (bytes == 0) return std::nullopt;
  if (!hostPointer(to, bytes)) return state->badRange("fill", to, bytes);
  state->append(gpu, {.address = to, .bytes = bytes, .byte = byte});
  return std::nullopt;
}

Status Device::finish() {
  const std::vector<std::deque<Operation>> queues = std::exchange(state->queues, {});
  state->history.reset(/*withReads=*/true);
  return Streams(queues, state->options, state->memory, state->history, state->counts).run();
}

} // namespace tkc::sim
