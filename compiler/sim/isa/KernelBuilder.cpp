#include "sim/isa/KernelBuilder.h"

#include "sim/machine/Warp.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <fmt/format.h>

namespace tkc::sim {
namespace {

using llvm::StringRef;

constexpr uint64_t maxLocalBytes = 512 << 10, maxStaticSharedBytes = 48 << 10;
constexpr uint64_t maxParameterBytes = 32764;
constexpr size_t maxInstructions = 1 << 22;

const InstructionSet &instructionSet() {
  static const InstructionSet set = [] {
    InstructionSet all;
    for (auto *add :
         {addArithmetic, addAsyncCopies, addAtomics, addBarriers, addBitwise, addCollectives,
          addComparisons, addControl, addConversions, addLaunchControl, addMBarriers, addMemory,
          addMoves, addMultimem, addTcgen05, addWarpMatrices, addWarpgroupMatrices})
      add(all);
    return all;
  }();
  return set;
}

std::optional<Preset::Kind> specialRegister(StringRef name) {
  return llvm::StringSwitch<std::optional<Preset::Kind>>(name)
      .Case("%tid", Preset::Thread)
      .Case("%ntid", Preset::BlockExtent)
      .Case("%ctaid", Preset::BlockIndex)
      .Case("%nctaid", Preset::GridExtent)
      .Case("%clusterid", Preset::ClusterIndex)
      .Case("%nclusterid", Preset::ClusterCount)
      .Case("%cluster_ctaid", Preset::IndexInCluster)
      .Case("%cluster_nctaid", Preset::ClusterExtent)
      .Case("%cluster_ctarank", Preset::Rank)
      .Case("%cluster_nctarank", Preset::ClusterSize)
      .Case("%laneid", Preset::Lane)
      .Case("%warpid", Preset::WarpIndex)
      .Case("%smid", Preset::Sm)
      .Case("%nsmid", Preset::SmCount)
      .Case("%lanemask_eq", Preset::LanesEqual)
      .Case("%lanemask_lt", Preset::LanesBelow)
      .Case("%lanemask_le", Preset::LanesUpTo)
      .Case("%lanemask_gt", Preset::LanesAbove)
      .Case("%lanemask_ge", Preset::LanesFrom)
      .Case("%dynamic_smem_size", Preset::DynamicBytes)
      .Default(std::nullopt);
}

/// Takes the variable's room from the end of a space, and returns where it starts.
uint32_t place(const ptx::Variable &variable, uint64_t &end) {
  const uint64_t start = llvm::alignTo(end, variable.alignment);
  end = start + variable.bytes;
  return uint32_t(start);
}

} // namespace

KernelBuilder::KernelBuilder(const ptx::Module &module, const ptx::Function &function)
    : module(module), kernel{.module = &module, .function = &function} {}

Result<Kernel> KernelBuilder::build() {
  const ptx::Function &function = *kernel.function;
  kernel.rows = carryFlag().row + 1;
  uint64_t parameterEnd = 0;
  for (const ptx::Variable &parameter : function.parameters)
    kernel.parameterOffsets.push_back(place(parameter, parameterEnd));

  Frame outermost{function};
  emitFunction(outermost);
  if (fault) return *fault;
  static const ptx::Statement end{.opcode = "exit"};
  append({.action = Action([](Warp &, const Instruction &, Lanes) { return Step::Exit; }),
          .kind = Instruction::Leaves,
          .statement = function.body.empty() ? &end : &function.body.back()});

  const char *excess = localEnd > maxLocalBytes                        ? "local memory"
                       : parameterEnd > maxParameterBytes              ? "parameter space"
                       : sharedEnd - sharedBase > maxStaticSharedBytes ? "static shared memory"
                                                                       : nullptr;
  if (excess)
    return Fault{"bad-ptx",
                 fmt::format("`{}` uses more {} than a card has", function.name.str(), excess),
                 {.ptxLine = function.ptxLine}};
  kernel.parameterBytes = parameterEnd;
  kernel.localBytes = llvm::alignTo(localEnd, 16);
  kernel.dynamicSharedBase = llvm::alignTo(sharedEnd, dynamicAlignment);
  rankInstructions(kernel);
  contractProducts();
  markMmaNeighbours();
  return std::move(kernel);
}

void KernelBuilder::emitFunction(Frame &callee) {
  frame = &callee;
  std::vector<uint32_t> starts;
  for (const ptx::Statement &statement : callee.function.body) {
    starts.push_back(kernel.code.size());
    if (statement.opcode.split('.').first == "call") {
      emitCall(statement);
    } else {
      Decoder d(*this, statement);
      if (auto *decode = instructionSet().lookup(d.mnemonic())) decode(d);
      if (!d.instruction.targets.empty()) callee.branches.push_back(kernel.code.size());
      d.finish();
    }
    if (kernel.code.size() > maxInstructions)
      fail(statement, "bad-ptx", "the kernel is too large once its calls are inlined");
    if (fault) break;
  }
  frame = callee.caller;
  if (fault) return;
  starts.push_back(kernel.code.size());
  for (const uint32_t pc : callee.branches)
    for (uint32_t &target : kernel.code[pc].targets) target = starts[target];
}

std::optional<std::vector<uint32_t>> KernelBuilder::argumentOffsets(const ptx::Operand &list,
                                                                    unsigned scope) {
  std::vector<uint32_t> offsets;
  for (const ptx::Operand &item : list.items) {
    const ptx::Variable *variable = findVariable(item.name, scope);
    if (!variable || variable->space != Space::Param) return std::nullopt;
    offsets.push_back(localOffset(*variable));
  }
  return offsets;
}

/// Arguments live in local memory, where the callee's parameters are other names for them.
void KernelBuilder::emitCall(const ptx::Statement &statement) {
  Decoder d(*this, statement);
  d.take("uni");
  const ptx::Operand none;
  const bool hasResults = d.peek().kind == ptx::Operand::List;
  const auto results = argumentOffsets(hasResults ? d.next() : none, statement.scope);
  const StringRef name = d.next().name;
  const auto arguments = argumentOffsets(d.more() ? d.next() : none, statement.scope);
  auto refuse = [&](const char *reason) {
    fail(statement, "unknown-instruction",
         fmt::format("the simulator cannot call `{}`: {}", name.str(), reason));
  };
  if (!results || !arguments) return refuse("its arguments are not `.param` variables");
  if (name == "vprintf" || name == "__assertfail") {
    decodeSystemCall(d, name, *arguments);
    return d.finish();
  }
  const ptx::Function *function = module.find(name);
  if (!function || function->isKernel) return refuse("the module does not define it");
  if (function->parameters.size() != arguments->size() ||
      function->results.size() != results->size())
    return refuse("the arguments do not match");
  for (const Frame *open = frame; open; open = open->caller)
    if (&open->function == function) return refuse("it is recursive");

  Frame callee{*function, frame};
  for (size_t i = 0; i < arguments->size(); ++i)
    callee.locals[&function->parameters[i]] = (*arguments)[i];
  for (size_t i = 0; i < results->size(); ++i) callee.locals[&function->results[i]] = (*results)[i];
  if (!statement.guard) return emitFunction(callee);

  const size_t skip = kernel.code.size();
  d.instruction.guardNegated = !d.instruction.guardNegated;
  d.instruction.kind = Instruction::Leaves;
  d.define([](Warp &, const Instruction &, Lanes) { return Step::Jump; });
  d.finish();
  emitFunction(callee);
  if (!fault) kernel.code[skip].targets.push_back(kernel.code.size());
}

const ptx::Scope *
KernelBuilder::findScope(unsigned scope,
                         llvm::function_ref<bool(const ptx::Scope &)> declares) const {
  for (const auto &scopes = frame->function.scopes;; scope = scopes[scope].parent) {
    if (declares(scopes[scope])) return &scopes[scope];
    if (scope == 0) return nullptr;
  }
}

std::pair<const ptx::Scope *, Type> KernelBuilder::findDeclaration(StringRef name,
                                                                   unsigned scope) const {
  const StringRef stem = name.rtrim("0123456789");
  uint64_t number = 0;
  const bool numbered = !name.substr(stem.size()).getAsInteger(10, number);
  Type type;
  const ptx::Scope *home = findScope(scope, [&](const ptx::Scope &candidate) {
    auto found = candidate.registers.find(name);
    if (found == candidate.registers.end() || found->second.count) {
      found = candidate.registers.find(stem);
      if (!numbered || found == candidate.registers.end() || number >= found->second.count)
        return false;
    }
    type = found->second.type;
    return true;
  });
  return {home, type};
}

bool KernelBuilder::isPredicate(StringRef name, unsigned scope) const {
  return findDeclaration(name, scope).second == pred;
}

std::optional<Operand> KernelBuilder::findRegister(StringRef name, unsigned scope) {
  const auto [home, type] = findDeclaration(name, scope);
  if (!home) return std::nullopt;
  const auto [entry, isNew] =
      frame->registers.try_emplace({unsigned(home - frame->function.scopes.data()), name});
  if (isNew) entry->second = allocate(type.bits >= 64);
  if (isNew && type.bits == 128) allocate(true);
  return entry->second;
}

const ptx::Variable *KernelBuilder::findVariable(StringRef name, unsigned scope) const {
  if (const ptx::Scope *home = findScope(scope, [&](const ptx::Scope &candidate) {
        return candidate.variables.contains(name) || candidate.registers.contains(name);
      }))
    return home->variables.contains(name) ? &home->variables.find(name)->second : nullptr;
  for (const auto *list :
       {&frame->function.parameters, &frame->function.results, &module.variables})
    for (const ptx::Variable &variable : *list)
      if (variable.name == name) return &variable;
  return nullptr;
}

uint32_t KernelBuilder::localOffset(const ptx::Variable &variable) {
  const auto [entry, isNew] = frame->locals.try_emplace(&variable);
  if (isNew) entry->second = place(variable, localEnd);
  return entry->second;
}

uint32_t KernelBuilder::sharedAddress(const ptx::Variable &variable) {
  const auto [entry, isNew] = sharedAddresses.try_emplace(&variable);
  if (isNew) {
    entry->second = place(variable, sharedEnd);
    kernel.staticShared.push_back({variable.name.str(), entry->second, variable.bytes});
  }
  return entry->second;
}

std::optional<KernelBuilder::Symbol> KernelBuilder::findSymbol(const ptx::Operand &operand,
                                                               unsigned scope, bool wide) {
  if (operand.name.starts_with("%")) {
    const auto [name, axis] = operand.name.split('.');
    const auto kind = specialRegister(name);
    if (!kind) return std::nullopt;
    return Symbol{preset(*kind, axis == "y" ? 1 : axis == "z" ? 2 : 0, wide)};
  }
  const ptx::Variable *variable = findVariable(operand.name, scope);
  if (!variable) return std::nullopt;
  auto indexIn = [&](const std::vector<ptx::Variable> &list) -> std::optional<uint32_t> {
    for (const ptx::Variable &item : list)
      if (&item == variable) return &item - list.data();
    return std::nullopt;
  };
  if (const auto index = indexIn(kernel.function->parameters))
    return Symbol{constant(kernel.parameterOffsets[*index] + operand.value, wide), Space::Param};
  if (variable->space == Space::Local || variable->space == Space::Param)
    return Symbol{constant(localOffset(*variable) + operand.value, wide), Space::Local};

  Symbol symbol{.space = variable->space};
  if (variable->space == Space::Global) {
    const auto index = indexIn(module.variables);
    if (!index) return std::nullopt;
    symbol.value = preset(Preset::GlobalVariable, *index, wide);
  } else if (variable->unsized) {
    dynamicAlignment = std::max(dynamicAlignment, variable->alignment);
    symbol.value = preset(Preset::DynamicShared, 0, wide);
  } else {
    symbol.value = preset(Preset::StaticShared, sharedAddress(*variable), wide);
  }
  if (operand.value) symbol.value = emitSum(frame->function.body[0], symbol.value, operand.value);
  return symbol;
}

Operand KernelBuilder::allocate(bool wide) {
  const Operand operand{.row = kernel.rows, .wide = wide};
  kernel.rows += wide ? 2 : 1;
  return operand;
}

Operand KernelBuilder::preset(Preset::Kind kind, uint32_t argument, bool wide) {
  for (const Preset &known : kernel.presets)
    if (known.kind == kind && known.argument == argument && known.target.wide == wide)
      return known.target;
  kernel.presets.push_back({kind, argument, allocate(wide)});
  return kernel.presets.back().target;
}

Operand KernelBuilder::constant(uint64_t value, bool wide) {
  const auto [entry, isNew] = constants.try_emplace({value, wide});
  if (isNew) {
    entry->second = {.row = uint32_t(kernel.constants.size()), .wide = wide, .constant = true};
    Row row;
    for (unsigned i = 0; i < warpSize; ++i)
      row.lanes[i] = uint32_t(wide && i % 2 ? value >> 32 : value);
    kernel.constants.insert(kernel.constants.end(), wide ? 2 : 1, row);
  }
  return entry->second;
}

Operand KernelBuilder::emitSum(const ptx::Statement &statement, Operand base, uint64_t offset) {
  const Operand sum = allocate(base.wide);
  append({.action = Action([=](Warp &warp, const Instruction &, Lanes lanes) {
            for (const unsigned lane : EachLane{lanes})
              warp.set(sum, lane, warp.get(base, lane) + offset);
            return Step::Next;
          }),
          .statement = &statement});
  return sum;
}

Operand KernelBuilder::emitNot(const ptx::Statement &statement, Operand predicate) {
  const Operand inverse = allocate(predicate.wide);
  append({.action = Action([=](Warp &warp, const Instruction &, Lanes lanes) {
            for (const unsigned lane : EachLane{lanes})
              warp.set(inverse, lane, ~warp.get(predicate, lane));
            return Step::Next;
          }),
          .statement = &statement});
  return inverse;
}

void KernelBuilder::addTarget(Decoder &d, StringRef label) {
  const ptx::Scope *home = findScope(
      d.statement.scope, [&](const ptx::Scope &scope) { return scope.labels.contains(label); });
  if (!home) return d.fail(fmt::format("there is no label `{}`", label.str()));
  d.instruction.targets.push_back(home->labels.lookup(label));
}

void KernelBuilder::addTargetTable(Decoder &d, StringRef table) {
  const ptx::Scope *home = findScope(d.statement.scope, [&](const ptx::Scope &scope) {
    return scope.branchTargets.contains(table);
  });
  if (!home) return d.fail(fmt::format("there is no list of targets `{}`", table.str()));
  for (const StringRef label : home->branchTargets.find(table)->second) addTarget(d, label);
}

void KernelBuilder::addReturnTarget(Decoder &d) {
  d.instruction.targets.push_back(frame->function.body.size());
}

void KernelBuilder::fail(const ptx::Statement &statement, std::string name, std::string message) {
  if (!fault) fault = Fault{std::move(name), std::move(message), placeOf(module, statement)};
}

/// Only registers that reach an asynchronous MMA, perhaps through copies, need watching.
void KernelBuilder::markMmaNeighbours() {
  std::vector<bool> watched(kernel.rows);
  auto isWatched = [&](Operand operand) { return !operand.constant && watched[operand.row]; };
  for (bool grew = true; std::exchange(grew, false);) {
    for (Instruction &instruction : kernel.code) {
      if (instruction.nearMma) continue;
      const bool isMma = instruction.kind == Instruction::AsyncMma;
      kernel.usesAsyncMma |= isMma;
      instruction.nearMma = isMma || llvm::any_of(instruction.dests, isWatched) ||
                            llvm::any_of(instruction.sources, isWatched);
      if (!instruction.nearMma || (!isMma && instruction.kind != Instruction::Copy)) continue;
      for (const Operand operand : instruction.dests) watched[operand.row] = true;
      for (const Operand operand : instruction.sources)
        if (!operand.constant) watched[operand.row] = true;
      grew = true;
    }
  }
}

Place placeOf(const ptx::Module &module, const ptx::Statement &statement) {
  const auto file = module.files.find(statement.source.file);
  if (file == module.files.end()) return {.ptxLine = statement.ptxLine};
  return {file->second, statement.source.line, statement.source.column, statement.ptxLine};
}

Place Kernel::placeOf(uint32_t pc) const { return sim::placeOf(*module, *code[pc].statement); }

Result<Kernel> decodeKernel(const ptx::Module &module, const ptx::Function &function) {
  return KernelBuilder(module, function).build();
}

} // namespace tkc::sim
