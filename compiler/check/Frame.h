// The parameters and locals of one kernel, or of one inlined call.
#pragma once

#include "check/Modules.h"
#include "check/Object.h"
#include "check/Regions.h"

namespace tkc::check {

struct Flow;

struct Local {
  enum class Kind : uint8_t { Parameter, Constant, Let, Var, LoopVariable, Tensor };

  Kind kind = Kind::Let;
  syntax::Identifier name;
  Object object;
  /// Holds the value of a valid `var`, whose `object` is only its first value.
  Variable variable;
  Local *hidden = nullptr; ///< What the name meant before: only for `_`, and after an error.
};

class Frame {
public:
  /// Ends the names that are declared while it lives.
  class Scope {
  public:
    explicit Scope(Frame &frame) : frame_(frame), outer_(frame.locals_.size()) {}
    Scope(const Scope &) = delete;
    Scope &operator=(const Scope &) = delete;
    ~Scope();

  private:
    Frame &frame_;
    size_t outer_;
  };

  Frame(const Module &module, const Location *caller, size_t regionDepth)
      : module(module), source(module.file->source), caller(caller), regionDepth(regionDepth) {}

  Location locate(syntax::Range range) const {
    return {source, range.begin, range.end - range.begin, caller};
  }

  Local *find(std::string_view name) const { return entries_.lookup(name).local; }
  /// Where `name` was last declared, even if its block has ended.
  std::optional<syntax::Range> lastDeclaration(std::string_view name) const;
  Local &add(Local::Kind kind, syntax::Identifier name, Object object);
  /// Those in scope, innermost first.
  std::vector<std::string_view> names() const;

  const Module &module;
  const SourceFile *source; ///< The module's, except for the text of a `-D`.
  const Location *caller;
  const size_t regionDepth; ///< At its start.
  /// Null for a kernel, and for a file's constant.
  const syntax::FunctionDecl *function = nullptr;
  const syntax::KernelDecl *kernel = nullptr; ///< Null for anything but a kernel's own frame.
  const Frame *outer = nullptr;               ///< That of the call.
  /// That of the innermost loop's body. Null outside a loop, and directly in a grid.
  Flow *flow = nullptr;
  /// Set by `return`.
  std::optional<Object> result;
  /// A `return` was wrong or skipped, so what the call gives is invalid.
  bool resultUnknown = false;

private:
  struct Entry {
    Local *local = nullptr;
    syntax::Range lastDeclared;
  };

  llvm::SmallDenseMap<llvm::StringRef, Entry, 8> entries_;
  std::vector<std::unique_ptr<Local>> locals_;
};

} // namespace tkc::check
