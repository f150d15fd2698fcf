#include "sim/isa/Decoder.h"

#include "sim/isa/KernelBuilder.h"
#include "sim/machine/Floats.h"

#include <fmt/format.h>

namespace tkc::sim {

using llvm::StringRef;

Decoder::Decoder(KernelBuilder &builder, const ptx::Statement &statement)
    : builder(builder), statement(statement) {
  statement.opcode.split(modifiers, '.');
  for (StringRef &modifier : modifiers) modifier = modifier.trim();
  name = modifiers.front();
  modifiers.erase(modifiers.begin());
  instruction.statement = &statement;
  if (!statement.guard) return;
  instruction.guard = named(*statement.guard, pred, Exact);
  instruction.guardNegated = statement.guard->negated;
}

bool Decoder::take(StringRef modifier) {
  auto *found = llvm::find(modifiers, modifier);
  if (found == modifiers.end()) return false;
  modifiers.erase(found);
  return true;
}

std::optional<unsigned> Decoder::choose(Words choices) {
  for (const StringRef &choice : choices)
    if (take(choice)) return &choice - choices.begin();
  return std::nullopt;
}

std::optional<StringRef> Decoder::takePrefixed(StringRef prefix) {
  for (const StringRef modifier : modifiers)
    if (modifier.starts_with(prefix) && take(modifier)) return modifier.substr(prefix.size());
  return std::nullopt;
}

void Decoder::ignore(Words choices) {
  for (const StringRef choice : choices) take(choice);
}

std::optional<Type> Decoder::optionalType() {
  for (const StringRef modifier : modifiers)
    if (const auto type = parseType(modifier); type && take(modifier)) return type;
  return std::nullopt;
}

Type Decoder::type() {
  const auto found = optionalType();
  if (!found) unsupported();
  return found.value_or(b32);
}

Space Decoder::space() {
  static constexpr std::pair<llvm::StringLiteral, Space> spaces[] = {
      {"global", Space::Global},    {"const", Space::Global},
      {"shared", Space::Shared},    {"shared::cta", Space::Shared},
      {"local", Space::Local},      {"shared::cluster", Space::Cluster},
      {"param", Space::Param},      {"param::entry", Space::Param},
      {"param::func", Space::Param}};
  for (const StringRef modifier : modifiers)
    for (const auto &[spelling, space] : spaces)
      if (modifier == spelling && take(modifier)) return space;
  return Space::Generic;
}

unsigned Decoder::vectorLength() {
  const auto index = choose({"v2", "v4", "v8"});
  return index ? 2U << *index : 1;
}

const ptx::Operand &Decoder::peek() const {
  static const ptx::Operand missing;
  return more() ? statement.operands[position] : missing;
}

const ptx::Operand &Decoder::next() {
  if (!more()) fail("an operand is missing");
  const ptx::Operand &operand = peek();
  ++position;
  return operand;
}

Operand Decoder::constant(uint64_t value, Type type) {
  return builder.constant(value, type.isWide());
}

Operand Decoder::named(const ptx::Operand &operand, Type type, Fit fit) {
  const auto found = builder.findRegister(operand.name, statement.scope);
  if (operand.kind != ptx::Operand::Name)
    fail("an operand must be a register");
  else if (!found)
    fail(fmt::format("`{}` is not declared", operand.name.str()));
  else if (fit == Exact && found->wide != type.isWide())
    fail(fmt::format("`{}` has the wrong width", operand.name.str()));
  return found.value_or(Operand{});
}

Operand Decoder::dest(const ptx::Operand &operand, Type type, Fit fit) {
  return instruction.dests.emplace_back(operand.name == "_" ? KernelBuilder::sink(type.isWide())
                                                            : named(operand, type, fit));
}

static uint64_t literalBits(const ptx::Operand &literal, Type type) {
  if (type.kind == Type::Pred) return literal.value ? allLanes : 0;
  if (literal.kind == ptx::Operand::Integer || !type.isFloat()) return literal.value;
  const Type::Kind written = literal.kind == ptx::Operand::Float32 ? Type::F32 : Type::F64;
  return written == type.kind ? literal.value
                              : encodeFloat(decodeFloat(literal.value, written), type.kind);
}

Operand Decoder::source(const ptx::Operand &operand, Type type, Fit fit) {
  Operand result;
  if (operand.kind == ptx::Operand::List && operand.items.size() == 1)
    return source(operand.items[0], type, fit);
  if (operand.kind >= ptx::Operand::List) {
    fail("an operand must be a register or a number");
  } else if (operand.kind != ptx::Operand::Name) {
    result = constant(literalBits(operand, type), type);
  } else if (const auto symbol = builder.findSymbol(operand, statement.scope, type.isWide())) {
    result = symbol->value;
  } else {
    result = named(operand, type, fit);
    if (operand.value) result = builder.emitSum(statement, result, operand.value);
    if (operand.negated) result = builder.emitNot(statement, result);
  }
  return instruction.sources.emplace_back(result);
}

std::pair<Operand, Operand> Decoder::destPair(Type type) {
  const ptx::Operand &operand = next();
  if (operand.kind != ptx::Operand::Pair) return {dest(operand, type), KernelBuilder::sink(false)};
  return {dest(operand.items[0], type), dest(operand.items[1], pred)};
}

llvm::ArrayRef<ptx::Operand> Decoder::list(const ptx::Operand &operand, size_t count) {
  const llvm::ArrayRef<ptx::Operand> items =
      operand.kind == ptx::Operand::List ? llvm::ArrayRef(operand.items) : llvm::ArrayRef(operand);
  if (items.size() != count)
    fail(fmt::format("a list has {} registers, but needs {}", items.size(), count));
  return items;
}

void Decoder::dests(size_t count, Type type, Fit fit) {
  for (const ptx::Operand &item : list(next(), count)) dest(item, type, fit);
}

void Decoder::sources(size_t count, Type type, Fit fit) {
  for (const ptx::Operand &item : list(next(), count)) source(item, type, fit);
}

MemoryOperand Decoder::memory(const ptx::Operand &operand, Space space) {
  if (operand.kind != ptx::Operand::Address || operand.items.empty()) {
    fail("an operand must be an address in brackets");
    return {};
  }
  const ptx::Operand &base = operand.items[0];
  if (base.kind == ptx::Operand::Integer) return {constant(0), space, int64_t(base.value)};
  const ptx::Operand bare{.kind = base.kind, .name = base.name};
  if (const auto symbol = builder.findSymbol(bare, statement.scope, true))
    return {symbol->value, symbol->space, int64_t(base.value)};
  return {named(base, b64, Loose), space, int64_t(base.value)};
}

int64_t Decoder::immediate() {
  const ptx::Operand &operand = next();
  if (operand.kind != ptx::Operand::Integer) fail("an operand must be an integer constant");
  return int64_t(operand.value);
}

void Decoder::needs(unsigned architecture) {
  if (builder.module.architecture < architecture)
    fail(fmt::format("it needs sm_{}, but the target is sm_{}", architecture,
                     builder.module.architecture));
}

void Decoder::fail(const std::string &reason) {
  if (problem.empty()) problem = reason;
}

void Decoder::finish() {
  const std::string opcode = statement.opcode.str();
  if (more()) fail("it has too many operands");
  if (refused || !defined || !modifiers.empty())
    builder.fail(statement, "unknown-instruction",
                 fmt::format("the simulator does not know the instruction `{}`", opcode));
  else if (!problem.empty())
    builder.fail(statement, "bad-ptx", fmt::format("cannot run `{}`: {}", opcode, problem));
  else
    builder.append(std::move(instruction));
}

} // namespace tkc::sim
