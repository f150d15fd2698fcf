// How types, constants and elementwise ops are written in C++, over tk/numbers.cuh and
// tk/maths.cuh.
#pragma once

#include "ir/IR.h"

namespace tkc::codegen {

/// An expression, and how tightly it binds.
struct Code {
  enum Precedence : uint8_t {
    Conditional,
    Logical,
    Bitwise,
    Comparison,
    Sum,
    Product,
    Unary,
    Atom
  };

  std::string text;
  Precedence precedence = Atom;

  /// In parentheses if it binds less tightly than `least`.
  std::string at(Precedence least) const { return precedence < least ? "(" + text + ")" : text; }
};

std::string spellType(ElementType type);
Code spellConstant(ElementType type, Bits bits);
/// `operands` stand for one element of each of `op`'s. The result has exactly the op's C++ type.
Code spellElementwise(const ir::Op &op, llvm::ArrayRef<Code> operands);
/// `a` combined with `b` as a reduction does: by add, min, max, and, or.
Code spellCombine(ir::OpKind kind, ElementType type, const Code &a, const Code &b);

/// The conversion by which `printf` shows a value of `type`, and the argument for it.
std::pair<std::string, std::string> printfConversion(ElementType type, const std::string &value);
/// The words around the values of a `print`, as parts of a format for `printf`.
std::vector<std::string> printfWords(const ir::Op &print);

} // namespace tkc::codegen
