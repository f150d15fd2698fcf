// Spells one raised kernel. Expressions.cpp, Places.cpp and Statements.cpp share this class.
#pragma once

#include "ir/Access.h"
#include "ir/Kernel.h"
#include "unparse/Expression.h"
#include "unparse/Placement.h"

#include <deque>

namespace tkc::unparse {

/// What the kernels of a file share.
struct File {
  std::string functions;
  llvm::StringSet<> functionNames;
};

class Writer {
public:
  Writer(const ir::Kernel &kernel, File &file)
      : kernel_(kernel), file_(file), placement_(kernel.body) {}

  /// Not yet indented.
  std::string write();

private:
  struct Line {
    std::string text;
    std::string declares; ///< If it does nothing else, and so can go if nothing uses that name.
  };
  /// A `var`. It can take another value once nothing reads the one that it holds.
  struct Variable {
    std::string name, sourceName;
    const ir::Value *holds = nullptr;
    /// What the block yields for it; null if it ends with the block.
    const ir::Value *endsAs = nullptr;
    /// Whether `holds` is spelled by this name, and not only copied here.
    bool spellsIt = true;

    bool isFinal() const { return holds == endsAs; }
  };
  struct Scope {
    std::vector<Line> lines;
    std::vector<std::string> names;
    std::vector<const ir::Value *> spelled;
    /// The views that it declares, by their windows.
    std::vector<std::pair<ir::Values, std::string>> views;
    std::deque<Variable> variables;
  };
  struct Spelling {
    Expression expression;
    /// If the value is the start of a span.
    std::string span;
    int64_t spanSize = 0;
  };

  // ---- Names and scopes ----

  Scope &scope() { return scopes_.back(); }
  /// The lines that `body` adds, in a scope of their own.
  std::string scoped(llvm::function_ref<void()> body);
  void line(std::string text, std::string declares = {});
  std::string declare(std::string_view wanted);
  std::string declare(const ir::Value *value);
  void spellAs(const ir::Value *value, const std::string &name, const Shape &shape,
               int64_t spanSize = 0);
  /// Makes `body` a function, and gives a call that passes it the names that it uses.
  std::string outline(std::string_view stem, llvm::function_ref<void()> body);
  std::string defineFunction(std::string_view stem, llvm::ArrayRef<std::string> parameters,
                             const std::string &body);

  // ---- Expressions ----

  /// It may be a literal, or rely on broadcasting.
  Expression loose(const ir::Value *value);
  /// With the value's own type.
  Expression typed(const ir::Value *value);
  /// With its own shape too.
  Expression exact(const ir::Value *value);
  /// What makes `value`, if that is of `kind` and has no name yet.
  const ir::Op *pending(const ir::Value *value, ir::OpKind kind) const;
  Expression call(std::string_view function, llvm::ArrayRef<Expression> arguments, Shape shape);
  Expression spell(const ir::Op &op);
  Expression spellElementwise(const ir::Op &op);
  Expression spellOperation(const ir::Op &op, llvm::MutableArrayRef<Expression> operands);
  Expression spellChoice(const ir::Op &op);
  Expression spellReduction(const ir::Op &op);
  Expression spellExtract(const ir::Op &op);
  Expression spellPermute(const ir::Op &op);
  Expression spellIndices(const Expression &span, const ir::Op &iota);
  Expression reshape(const Expression &tile, const Shape &shape);
  Expression stretch(const Expression &tile, const Shape &shape);
  static std::string slicesOf(const ir::Op &op, const Shape &part);

  // ---- Places ----

  std::optional<Expression> namedSpan(const ir::Value *start, int64_t size);
  Expression span(const ir::Value *start, int64_t size);
  std::string index(const ir::Value *value);
  std::string tensorOf(const ir::Access &access);
  std::vector<std::string> indexTiles(const ir::Access &access, const Shape &shape);
  Expression place(const ir::Op &op);
  Expression spellLoad(const ir::Op &op);
  Expression stored(const ir::Value *value);
  void writeAccess(const ir::Op &op);

  // ---- Statements ----

  void writeOps(const ir::Block &block);
  void writeStatement(const ir::Op &op);
  void writeResults(const ir::Op &op, const std::string &value);
  void writeValue(const ir::Op &op);
  void writeInsert(const ir::Op &op);
  void writeScan(const ir::Op &op);
  void writePrint(const ir::Op &op);
  void writeControl(const ir::Op &op);
  void writeIf(const ir::Op &op, llvm::ArrayRef<Variable *> variables);
  void writeWhile(const ir::Op &op, llvm::ArrayRef<Variable *> variables);
  void writeGrid(const ir::Op &op);
  void writeBlock(const ir::Block &block, llvm::ArrayRef<Variable *> variables);
  void writeYield();
  std::string rangeOf(const ir::Op &loop, llvm::function_ref<Expression(ir::Value *)> bound);
  std::string declareVariable(const ir::Op &loop);
  bool isFree(const Variable &variable, const ir::Op &op) const;
  Variable *variableFor(const ir::Op &op);
  Variable *carrierOf(const ir::Op &op, size_t result, llvm::ArrayRef<Variable *> taken);
  void hold(Variable &variable, const ir::Value *value);
  static std::string hintsOf(const ir::Op &op);

  std::string signature();
  std::string typeOf(const ir::Op &op);

  const ir::Kernel &kernel_;
  File &file_;
  Placement placement_;
  std::deque<Scope> scopes_;
  bool isInFunction_ = false;
  llvm::StringSet<> names_; ///< Those in scope.
  llvm::DenseMap<const ir::Value *, Spelling> spellings_;
};

Expression literal(Bits bits, ElementType element);

} // namespace tkc::unparse
