// What a file declares and where each name is used, from its syntax alone. So it also covers what
// the checker never reaches: functions that are not called, and branches that are not taken.
#pragma once

#include "syntax/Tree.h"

namespace tkc::syntax {

struct Symbol {
  enum class Kind : uint8_t { Kernel, Function, Constant, Parameter, Variable };

  Kind kind;
  Identifier name;
  Range declaration; ///< For a kernel or a function, up to its body.
  Range scope;       ///< Where its name means it. Empty for a kernel.
  bool topLevel = false;
};

struct NameUse {
  enum class Role : uint8_t {
    Value,
    Method, ///< `f` in `x.f(y)`.
    Label,  ///< A member, a keyword argument or a hint.
  };

  Identifier name;
  Role role = Role::Value;
};

class Outline {
public:
  /// `file` must outlive it, and may have had errors.
  explicit Outline(const File &file);

  llvm::ArrayRef<Symbol> symbols() const { return symbols_; }
  /// Every name in the text, in order, declarations included.
  llvm::ArrayRef<NameUse> uses() const { return uses_; }

  /// The name that holds `offset` or ends at it; null if there is none.
  const NameUse *useAt(uint32_t offset) const;
  /// Null for what this file does not declare.
  const Symbol *resolve(const NameUse &use) const;
  /// Whether it is called in a kernel's body, outside any grid.
  bool mayCallKernel(const NameUse &use) const;

private:
  bool isCalled(const NameUse &use) const;
  void findUses(const SourceFile &source);
  void declare(Symbol::Kind kind, Identifier name, Range declaration, Range scope);
  void declareParameters(llvm::ArrayRef<Parameter> parameters, Symbol::Kind kind, Range owner);
  void declareWithin(const Block &block);

  std::vector<Symbol> symbols_;
  std::vector<NameUse> uses_;
  std::vector<Range> notOnHost_; ///< Functions and grids.
  const File &file_;
};

} // namespace tkc::syntax
