// What holds for every op, whatever its kind. The other files here have the rest.
#include "ir/Verifier.h"

#include "ir/Spelling.h"
#include "ir/verify/Checks.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <fmt/format.h>

namespace tkc::ir {
namespace {

constexpr int kMaxTensorRank = 8;
/// Far past the language's limit, since passes pad tiles; it keeps counts from overflowing.
constexpr uint64_t kMaxTileElements = uint64_t{1} << 30;

bool isSound(const Type &type) {
  if (type.isScalar()) return type.shape.empty() && !type.layout;
  if (type.isTensor())
    return type.rank() >= 1 && type.rank() <= kMaxTensorRank &&
           llvm::all_of(type.shape, [](int64_t extent) { return extent >= Type::kDynamic; });
  if (type.isShared() && (!type.sharedLayout || type.sharedLayout->panels() < 1)) return false;
  if (!type.isTile() && !type.isShared() && !type.isTmem()) return true;
  uint64_t elements = 1;
  for (int64_t extent : type.shape) elements = llvm::SaturatingMultiply<uint64_t>(elements, extent);
  return type.rank() >= 1 && elements >= 1 && elements <= kMaxTileElements &&
         (!type.layout || type.layout->rank() == type.rank());
}

std::string checkCounts(const Op &op) {
  const OpInfo &table = info(op.kind);
  const std::tuple<const char *, size_t, int> counts[] = {
      {"operands", op.operands().size(), table.operands},
      {"results", op.results().size(), table.results},
      {"blocks", op.blocks().size(), table.blocks}};
  for (const auto &[what, found, wanted] : counts)
    if (wanted != OpInfo::kAny && found != static_cast<size_t>(wanted))
      return fmt::format("has {} {}, not {}", found, what, wanted);
  return "";
}

std::string checkTypes(llvm::ArrayRef<Value *> values) {
  for (const Value *value : values)
    if (!isSound(value->type)) return "makes a value of a malformed type";
  return "";
}

std::string checkPlace(const Op &op, bool inGrid) {
  if (op.has(kTerminator) && (op.next() || !op.parentOp())) return "must end the block of an op";
  switch (op.kind) {
  case OpKind::Extent:
  case OpKind::Parameter: return op.parentOp() ? "belongs directly in the kernel's body" : "";
  case OpKind::Temp:
  case OpKind::Rank:
  case OpKind::ResidentClusters:
  case OpKind::Require:
  case OpKind::Grid: return inGrid ? "belongs on the host" : "";
  case OpKind::Load:
  case OpKind::Store:
  case OpKind::Atomic: return inGrid ? "" : "belongs in a grid";
  default: return "";
  }
}

std::string checkTerminator(const Op &op, const Block &block) {
  const Op *last = block.back();
  if (!last || !last->has(kTerminator)) return "has a block with no terminator";
  const bool isTest = op.is(OpKind::While) && &block == &op.body(0);
  if (last->is(OpKind::Condition) == isTest) return "";
  return isTest ? "must end its first block in a condition" : "has a misplaced condition";
}

class Verifier {
public:
  explicit Verifier(const Kernel &kernel) : kernel_(kernel) {}

  std::optional<Violation> verifyBlock(const Block &block, bool inGrid) {
    visible_.insert_range(block.arguments());
    for (const Op &op : block) {
      if (std::optional<Violation> violation = verifyOp(op, inGrid)) return violation;
      visible_.insert_range(op.results());
    }
    for (const Value *argument : block.arguments()) visible_.erase(argument);
    for (const Op &op : block)
      for (const Value *result : op.results()) visible_.erase(result);
    return std::nullopt;
  }

private:
  std::string checkStructure(const Op &op, bool inGrid) const {
    for (auto [index, operand] : llvm::enumerate(op.operands()))
      if (!visible_.contains(operand))
        return fmt::format("has an operand (number {}) that is not defined before it", index);
    for (const auto &[attr, value] : op.attrs)
      if (value.index() != info(attr).alternative())
        return fmt::format("has the wrong kind of value in {{{}}}", info(attr).spelling);
    std::string problem = checkCounts(op);
    if (problem.empty()) problem = checkTypes(op.results());
    if (problem.empty()) problem = checkPlace(op, inGrid);
    if (problem.empty()) problem = brokenLevelRule(op, kernel_.lowering.level, inGrid);
    if (problem.empty()) problem = numberOutOfRange(op);
    for (const Block *block : op.blocks()) {
      if (problem.empty()) problem = checkTypes(block->arguments());
      if (problem.empty()) problem = checkTerminator(op, *block);
    }
    return problem;
  }

  std::optional<Violation> verifyOp(const Op &op, bool inGrid) {
    std::string problem = checkStructure(op, inGrid);
    if (problem.empty()) {
      for (const Block *block : op.blocks())
        if (std::optional<Violation> inner = verifyBlock(*block, inGrid || op.is(OpKind::Grid)))
          return inner;
      problem = brokenRule(op, kernel_);
    }
    if (problem.empty()) return std::nullopt;
    return violationAt(op, problem);
  }

  const Kernel &kernel_;
  llvm::DenseSet<const Value *> visible_;
};

std::string checkParameter(const Parameter &parameter) {
  const Type &type = parameter.type;
  if (!isSound(type) || (!type.isScalar() && !type.isTensor()))
    return "must be a scalar or a tensor";
  if (type.isScalar() && parameter.direction != Parameter::Direction::In)
    return "is a scalar, so it cannot be written";
  if (parameter.blocked && type.rank() < 2) return "needs two axes to be blocked";
  if (parameter.across && (!type.isTensor() || parameter.blocked))
    return "must be a tensor, and not blocked, to lie across";
  if (parameter.facts.unitAxis < -1 || parameter.facts.unitAxis >= type.rank())
    return "has a unit axis out of range";
  return "";
}

} // namespace

std::optional<Violation> verify(const Kernel &kernel) {
  if (kernel.ranks < 1 || kernel.ranks > kMaxRanks)
    return Violation{nullptr, fmt::format("a kernel has 1 to {} ranks", kMaxRanks)};
  for (const Parameter &parameter : kernel.parameters)
    if (const std::string problem = checkParameter(parameter); !problem.empty())
      return Violation{nullptr, fmt::format("parameter `{}` {}", parameter.name, problem)};
  if (std::optional<Violation> violation = Verifier(kernel).verifyBlock(kernel.body, false))
    return violation;
  if (kernel.lowering.level == Level::Tile) return std::nullopt;
  if (std::optional<Violation> violation = checkSchedules(kernel)) return violation;
  if (kernel.lowering.level < Level::Async) return std::nullopt;
  for (const Op *grid : collect(kernel.body, OpKind::Grid))
    if (std::optional<Violation> violation = checkSlots(*grid)) return violation;
  return std::nullopt;
}

std::optional<Violation> verifyAll(const Kernel &kernel) {
  if (std::optional<Violation> violation = verify(kernel)) return violation;
  if (kernel.lowering.level != Level::Roles) return std::nullopt;
  for (const Op *grid : collect(kernel.body, OpKind::Grid)) {
    if (std::optional<Violation> violation = checkAwaitedCounts(*grid)) return violation;
    if (std::optional<Violation> violation = checkRoles(*grid)) return violation;
    if (std::optional<Violation> violation = checkProtocol(kernel, *grid)) return violation;
  }
  return std::nullopt;
}

Violation violationAt(const Op &op, std::string_view problem) {
  return {&op, fmt::format("`{}` {}", info(op.kind).spelling, problem)};
}

} // namespace tkc::ir
