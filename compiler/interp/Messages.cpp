#include "interp/Messages.h"

#include "ir/Spelling.h"
#include "support/Elements.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::interp {
namespace {

using ir::OpKind;

/// How an op is written. One of precedence 0 is a function.
struct Operator {
  OpKind kind;
  std::string_view spelling;
  int precedence;
};

constexpr Operator kOperators[] = {
    {OpKind::Lt, "<", 1},         {OpKind::Le, "<=", 1},   {OpKind::Gt, ">", 1},
    {OpKind::Ge, ">=", 1},        {OpKind::Eq, "==", 1},   {OpKind::Ne, "!=", 1},
    {OpKind::Or, "|", 2},         {OpKind::Xor, "^", 3},   {OpKind::And, "&", 4},
    {OpKind::Shl, "<<", 5},       {OpKind::Shr, ">>", 5},  {OpKind::Add, "+", 6},
    {OpKind::Sub, "-", 6},        {OpKind::Mul, "*", 7},   {OpKind::FloorDiv, "//", 7},
    {OpKind::Mod, "%", 7},        {OpKind::Neg, "-", 0},   {OpKind::Abs, "abs", 0},
    {OpKind::CeilDiv, "cdiv", 0}, {OpKind::Min, "min", 0}, {OpKind::Max, "max", 0},
};

const Operator *operatorOf(OpKind kind) {
  const auto *found = std::ranges::find(kOperators, kind, &Operator::kind);
  return found == std::end(kOperators) ? nullptr : found;
}

std::string spell(const Operator &symbol, llvm::ArrayRef<std::string> operands) {
  if (symbol.precedence == 0)
    return fmt::format("{}({})", symbol.spelling, fmt::join(operands, ", "));
  return fmt::format("{} {} {}", operands[0], symbol.spelling, operands[1]);
}

/// With parentheses if it binds less tightly than `precedence`.
std::string describe(const ir::Value *value, int precedence, int depth) {
  constexpr int kMaxDepth = 5;
  if (const std::optional<Bits> bits = ir::constantBits(value))
    return formatElement(*bits, value->type.element);
  if (!value->name.empty()) return value->name;
  const ir::Op *op = value->def();
  if (!op || depth == kMaxDepth) return "";
  if (op->is(OpKind::Cast)) return describe(op->operand(0), precedence, depth + 1);
  const Operator *symbol = operatorOf(op->kind);
  if (!symbol) return "";
  llvm::SmallVector<std::string, 2> operands;
  for (const ir::Value *operand : op->operands()) {
    const int tighter = symbol->precedence + !operands.empty();
    if (operands.emplace_back(describe(operand, tighter, depth + 1)).empty()) return "";
  }
  const std::string text = spell(*symbol, operands);
  return symbol->precedence != 0 && symbol->precedence < precedence ? "(" + text + ")" : text;
}

void formatAxis(const ir::Type &type, const void *elements, int axis, int64_t outer,
                std::string &text) {
  constexpr int64_t kWholeUpTo = 1024, kEdge = 3;
  if (axis == type.rank()) {
    text += formatElement(readElement(elements, outer, type.element), type.element);
    return;
  }
  const int64_t extent = type.shape[axis];
  const std::string separator = axis + 1 == type.rank() ? ", " : ",\n" + std::string(axis + 1, ' ');
  text += '[';
  for (int64_t i = 0; i < extent; ++i) {
    if (i > 0) text += separator;
    if (i == kEdge && extent > 2 * kEdge && type.elements() > kWholeUpTo) {
      text += "..." + separator;
      i = extent - kEdge;
    }
    formatAxis(type, elements, axis + 1, outer * extent + i, text);
  }
  text += ']';
}

} // namespace

std::string formatIndex(llvm::ArrayRef<int64_t> index) {
  return fmt::format("[{}]", fmt::join(index, ", "));
}

Diagnostic describeFault(const ir::Op &op, ir::Fault fault, llvm::ArrayRef<Bits> operands) {
  llvm::SmallVector<std::string, 3> values;
  for (auto [bits, operand] : llvm::zip(operands, op.operands()))
    values.push_back(formatElement(bits, operand->type.element));
  if (fault == ir::Fault::Step)
    return errorAt(op.location, "bad-step",
                   fmt::format("the step of this range is {}; it must be at least 1", values[2]))
        .help("to count down, write `reversed(range(...))`");

  const ElementType type = op.result()->type.element;
  const std::string expression = spell(*operatorOf(op.kind), values);
  if (fault == ir::Fault::DivisionByZero)
    return errorAt(op.location, "division-by-zero", "integer division by zero: " + expression);
  if (fault == ir::Fault::ShiftCount)
    return errorAt(op.location, "shift-count",
                   fmt::format("shift count out of range: {}; {} shifts by 0 to {}", expression,
                               name(type), bitWidth(type) - 1));
  Diagnostic overflow =
      errorAt(op.location, "overflow",
              fmt::format("signed overflow: {} does not fit {}", expression, name(type)));
  return overflow.help(bitWidth(type) < 64
                           ? "cast an operand to a wider type, or to an unsigned one to wrap"
                           : "cast the operands to u64 to wrap");
}

Diagnostic describeFailure(const ir::Op &op) {
  std::string text(op.text(ir::Attr::Text));
  if (text.empty())
    if (const std::string condition = describeExpression(op.operand(0)); !condition.empty())
      text = "`" + condition + "`";
  const std::string detail = text.empty() ? "" : ": " + text;
  return op.is(OpKind::Assert)
             ? errorAt(op.location, "assert-failed", "assertion failed" + detail)
             : errorAt(op.location, "require-failed", "requirement failed" + detail);
}

std::string describeExpression(const ir::Value *value) { return describe(value, 0, 0); }

ir::Values namedInputs(ir::Value *value) {
  constexpr size_t kMaxVisited = 64;
  llvm::SmallSetVector<ir::Value *, 16> visited;
  visited.insert(value);
  ir::Values named;
  for (size_t i = 0; i < std::min(visited.size(), kMaxVisited); ++i) {
    ir::Value *next = visited[i];
    if (!next->type.isScalar() || ir::constantBits(next)) continue;
    if (!next->name.empty())
      named.push_back(next);
    else if (next->def() && next->def()->has(ir::kElementwise))
      visited.insert_range(next->def()->operands());
  }
  return named;
}

void noteInputs(Diagnostic &diagnostic, llvm::ArrayRef<ir::Value *> causes,
                llvm::function_ref<std::optional<Bits>(const ir::Value *)> valueOf) {
  llvm::SmallSetVector<ir::Value *, 4> named;
  for (ir::Value *cause : causes) named.insert_range(namedInputs(cause));
  std::vector<std::string> facts;
  for (const ir::Value *value : named)
    if (const std::optional<Bits> bits = valueOf(value))
      facts.push_back(
          fmt::format("`{}` is {}", value->name, formatElement(*bits, value->type.element)));
  if (!facts.empty()) diagnostic.note(fmt::format("{}", fmt::join(facts, ", ")));
}

std::string formatPrint(const ir::Op &op, llvm::function_ref<std::string(size_t)> formatOperand) {
  std::string text;
  for (const auto [index, words] : llvm::enumerate(ir::printedWords(op)))
    text += index == 0 ? words : formatOperand(index - 1) + words;
  return text;
}

std::string formatTile(const ir::Type &type, const void *elements) {
  std::string text;
  formatAxis(type, elements, 0, 0, text);
  return text;
}

} // namespace tkc::interp
