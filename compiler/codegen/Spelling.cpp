#include "codegen/Spelling.h"

#include "codegen/Formula.h"
#include "ir/Spelling.h"

#include "llvm/ADT/StringExtras.h"

#include <fmt/format.h>

#include <bit>
#include <cmath>

namespace tkc::codegen {
namespace {

using ir::OpKind;

Code call(std::string_view function, llvm::ArrayRef<Code> arguments,
          std::string_view scope = "tk::") {
  std::string text = fmt::format("{}{}(", scope, function);
  for (const Code &argument : arguments)
    text += (&argument == arguments.begin() ? "" : ", ") + argument.text;
  return {text + ")"};
}

/// Only sums and products chain without parentheses; readers forget C's other rules.
Code infix(llvm::ArrayRef<Code> operands, std::string_view symbol, Code::Precedence precedence) {
  const auto tighter = static_cast<Code::Precedence>(precedence + 1);
  const Code::Precedence right = precedence == Code::Bitwise ? Code::Unary : tighter;
  const Code::Precedence left = precedence >= Code::Sum ? precedence : right;
  return {fmt::format("{} {} {}", operands[0].at(left), symbol, operands[1].at(right)), precedence};
}

/// C++ promotes narrow integers to int.
Code narrowed(ElementType type, const Code &code) {
  if (!isInteger(type) || bitWidth(type) >= 32) return code;
  return {fmt::format("{}({})", spellType(type), code.text)};
}

Code spellFloat(float number) {
  if (!std::isfinite(number))
    return {fmt::format("tk::from_bits<float>({:#x}u /* {} */)", std::bit_cast<uint32_t>(number),
                        number)};
  std::string text = fmt::format("{}", number);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return {text + "f", std::signbit(number) ? Code::Unary : Code::Atom};
}

/// `exact` says that the result fits, and that a division's operands are not negative or zero.
Code spell(OpKind kind, ElementType type, llvm::ArrayRef<Code> operands, bool exact) {
  const bool plain = exact || isFloat(type) || (!isSigned(type) && bitWidth(type) >= 32);
  const auto arithmetic = [&](bool allowed, std::string_view symbol, Code::Precedence precedence) {
    return allowed ? narrowed(type, infix(operands, symbol, precedence))
                   : call(ir::info(kind).spelling, operands);
  };
  const auto logic = [&](std::string_view onBools, std::string_view onBits) {
    return type == ElementType::Bool ? infix(operands, onBools, Code::Logical)
                                     : arithmetic(true, onBits, Code::Bitwise);
  };
  switch (kind) {
  case OpKind::Add: return arithmetic(plain, "+", Code::Sum);
  case OpKind::Sub: return arithmetic(plain, "-", Code::Sum);
  case OpKind::Mul: return arithmetic(plain, "*", Code::Product);
  case OpKind::FloorDiv: return arithmetic(exact, "/", Code::Product);
  case OpKind::Mod: return arithmetic(exact, "%", Code::Product);
  case OpKind::CeilDiv: return call("cdiv", operands);
  case OpKind::Neg:
    if (!isFloat(type)) return call("neg", operands);
    return {"-" + operands[0].at(Code::Atom), Code::Unary};
  case OpKind::And: return logic("&&", "&");
  case OpKind::Or: return logic("||", "|");
  case OpKind::Xor:
    return type == ElementType::Bool ? infix(operands, "!=", Code::Comparison)
                                     : arithmetic(true, "^", Code::Bitwise);
  case OpKind::Not:
    return narrowed(
        type, {(type == ElementType::Bool ? "!" : "~") + operands[0].at(Code::Unary), Code::Unary});
  case OpKind::Lt: return infix(operands, "<", Code::Comparison);
  case OpKind::Le: return infix(operands, "<=", Code::Comparison);
  case OpKind::Gt: return infix(operands, ">", Code::Comparison);
  case OpKind::Ge: return infix(operands, ">=", Code::Comparison);
  case OpKind::Eq: return infix(operands, "==", Code::Comparison);
  case OpKind::Ne: return infix(operands, "!=", Code::Comparison);
  case OpKind::Select:
    return {fmt::format("{} ? {} : {}", operands[0].at(Code::Logical),
                        operands[1].at(Code::Logical), operands[2].at(Code::Logical)),
            Code::Conditional};
  case OpKind::Cast:
  case OpKind::Bitcast:
    return call(fmt::format("{}<{}>", ir::info(kind).spelling, spellType(type)), operands);
  default: return call(ir::info(kind).spelling, operands);
  }
}

/// `1 / (1 + exp(x))`, whose divisor is never small.
bool isLogistic(const ir::Op &op) {
  const auto isOne = [](const ir::Value *value) {
    return ir::constantBits(value) == fromDouble(1, ElementType::F32);
  };
  const auto isPower = [](const ir::Value *value) {
    return value->definedBy(OpKind::Exp) || value->definedBy(OpKind::Exp2);
  };
  const ir::Op *sum = op.is(OpKind::Div) ? op.operand(1)->definedBy(OpKind::Add) : nullptr;
  return sum && isOne(op.operand(0)) && llvm::any_of(sum->operands(), isOne) &&
         llvm::any_of(sum->operands(), isPower);
}

} // namespace

std::string spellType(ElementType type) {
  switch (type) {
  case ElementType::F32: return "float";
  case ElementType::I32: return "int";
  case ElementType::Bool: return "bool";
  default: return fmt::format("tk::{}", name(type));
  }
}

Code spellConstant(ElementType type, Bits bits) {
  const auto number = static_cast<int64_t>(bits);
  if (type == ElementType::Bool) return {bits ? "true" : "false"};
  if (type == ElementType::F32)
    return spellFloat(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  if (isFloat(type))
    return {fmt::format("tk::from_bits<{}>({:#x}u /* {} */)", spellType(type), bits,
                        toDouble(bits, type))};
  if (isHalfByte(type)) return {fmt::format("tk::from_bits<{}>({})", spellType(type), number)};
  if (type == ElementType::I32 && number != INT32_MIN)
    return {std::to_string(number), number < 0 ? Code::Unary : Code::Atom};
  if (type == ElementType::U32) return {fmt::format("{}u", bits)};
  if (type == ElementType::U64 || number == INT64_MIN)
    return {fmt::format("{}({:#x}ull)", spellType(type), bits)};
  return {fmt::format("{}({})", spellType(type), number)};
}

Code spellElementwise(const ir::Op &op, llvm::ArrayRef<Code> operands) {
  if (op.is(OpKind::Call)) return call(op.text(ir::Attr::Symbol), operands, "");
  if (isLogistic(op)) return call("reciprocal", operands.back());
  return spell(op.kind, op.result()->type.element, operands, op.has(ir::Attr::Exact));
}

Code spellCombine(OpKind kind, ElementType type, const Code &a, const Code &b) {
  return spell(kind, type, {a, b}, false);
}

std::pair<std::string, std::string> printfConversion(ElementType type, const std::string &value) {
  if (type == ElementType::Bool) return {"%s", grouped(value) + R"( ? "True" : "False")"};
  if (isFloat(type)) return {"%g", fmt::format("tk::cast<tk::f32>({})", value)};
  return {isSigned(type) ? "%lld" : "%llu",
          fmt::format("tk::cast<tk::{}64>({})", isSigned(type) ? 'i' : 'u', value)};
}

std::vector<std::string> printfWords(const ir::Op &print) {
  std::vector<std::string> formats;
  for (const std::string &words : ir::printedWords(print))
    formats.push_back(llvm::join(llvm::split(words, '%'), "%%"));
  return formats;
}

} // namespace tkc::codegen
