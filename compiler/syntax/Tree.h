// The syntax tree. Nodes are plain structs in their file's arena, and each has its exact range.
#pragma once

#include "support/Source.h"
#include "syntax/Token.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Allocator.h"

namespace tkc::syntax {

struct Identifier {
  std::string_view text;
  Range range;
};

/// The base of a family of nodes, which `Kind` tells apart.
template <class KindEnum> struct Node {
  using Kind = KindEnum;
  Kind kind{};
  Range range;

  template <class T> const T *as() const {
    return kind == T::kKind ? static_cast<const T *>(this) : nullptr;
  }
  template <class T> const T &to() const { return static_cast<const T &>(*this); }
};

// ---- Expressions ----

enum class ExprKind : uint8_t {
  Name,
  Integer,
  Float,
  String,
  Keyword,
  Tuple,
  Unary,
  Binary,
  IsNone,
  Conditional,
  Member,
  Call,
  Index,
  Slice,
  View,
};

struct Expr : Node<ExprKind> {
  bool parenthesised = false; ///< If so, `range` includes the parentheses.
};
using Exprs = llvm::ArrayRef<const Expr *>;

struct NameExpr : Expr {
  static constexpr Kind kKind = Kind::Name;
  Identifier name;
};

struct IntegerExpr : Expr {
  static constexpr Kind kKind = Kind::Integer;
  uint64_t value = 0;
};

struct FloatExpr : Expr {
  static constexpr Kind kKind = Kind::Float;
  double value = 0;
};

struct StringExpr : Expr {
  static constexpr Kind kKind = Kind::String;
  std::string_view value; ///< With its escapes resolved.
};

/// `True`, `False` or `None`.
struct KeywordExpr : Expr {
  static constexpr Kind kKind = Kind::Keyword;
  TokenKind keyword{};
};

struct TupleExpr : Expr {
  static constexpr Kind kKind = Kind::Tuple;
  Exprs elements;
};

struct UnaryExpr : Expr {
  static constexpr Kind kKind = Kind::Unary;
  Token op;
  const Expr *operand = nullptr;
};

/// `a + b + c + ...` is not nesting, so it may be any length: walk down `left` with a loop.
struct BinaryExpr : Expr {
  static constexpr Kind kKind = Kind::Binary;
  Token op;
  const Expr *left = nullptr, *right = nullptr;
};

struct IsNoneExpr : Expr {
  static constexpr Kind kKind = Kind::IsNone;
  const Expr *operand = nullptr;
  bool negated = false;
};

struct ConditionalExpr : Expr {
  static constexpr Kind kKind = Kind::Conditional;
  const Expr *ifTrue = nullptr, *condition = nullptr, *ifFalse = nullptr;
};

struct MemberExpr : Expr {
  static constexpr Kind kKind = Kind::Member;
  const Expr *base = nullptr;
  Identifier member;
};

/// An argument, or a hint. `name` is empty for a positional argument.
struct NamedExpr {
  Identifier name;
  const Expr *value = nullptr;
};

/// In `x.f(y)`, the callee is a `MemberExpr`.
struct CallExpr : Expr {
  static constexpr Kind kKind = Kind::Call;
  const Expr *callee = nullptr;
  llvm::ArrayRef<NamedExpr> arguments;
};

struct IndexExpr : Expr {
  static constexpr Kind kKind = Kind::Index;
  const Expr *base = nullptr;
  Exprs indices;
};

/// Only as an index. Any part may be null.
struct SliceExpr : Expr {
  static constexpr Kind kKind = Kind::Slice;
  const Expr *low = nullptr, *high = nullptr, *step = nullptr;
};

struct ViewExpr : Expr {
  static constexpr Kind kKind = Kind::View;
  const Expr *window = nullptr;
};

/// `f32`, `F[M, N]`, `e8m0[M, K // 32] blocked` or `F[ranks, N] across`.
struct TypeSpec {
  Range range;
  const Expr *element = nullptr;
  Exprs extents;
  bool blocked = false, across = false;
};

// ---- Statements ----

enum class StmtKind : uint8_t {
  Bind,
  Tune,
  Check,
  Temp,
  View,
  Grid,
  For,
  While,
  If,
  Return,
  Jump,
  Assign,
  Expr,
};

struct Stmt : Node<StmtKind> {
  Token first; ///< Its keyword, if it has one.
  llvm::ArrayRef<NamedExpr> hints;
};

struct Block {
  Range range;
  llvm::ArrayRef<const Stmt *> statements;
};

/// `let`, `var` or `const`.
struct BindStmt : Stmt {
  static constexpr Kind kKind = Kind::Bind;
  llvm::ArrayRef<Identifier> names;
  const Expr *value = nullptr;
};

struct TuneStmt : Stmt {
  static constexpr Kind kKind = Kind::Tune;
  llvm::ArrayRef<Identifier> names;
  Exprs choices;
};

/// `require` or `assert`.
struct CheckStmt : Stmt {
  static constexpr Kind kKind = Kind::Check;
  const Expr *condition = nullptr;
  const Expr *message = nullptr; ///< May be null.
};

struct TempStmt : Stmt {
  static constexpr Kind kKind = Kind::Temp;
  Identifier name;
  TypeSpec type;
  const Expr *fill = nullptr; ///< May be null.
};

struct ViewStmt : Stmt {
  static constexpr Kind kKind = Kind::View;
  Identifier name;
  const Expr *window = nullptr;
};

/// `variable in range`.
struct Iteration {
  Identifier variable;
  const Expr *range = nullptr;
};

struct GridStmt : Stmt {
  static constexpr Kind kKind = Kind::Grid;
  llvm::ArrayRef<Iteration> iterations;
  Block body;
};

struct ForStmt : Stmt {
  static constexpr Kind kKind = Kind::For;
  Iteration iteration;
  Block body;

  bool unrolled() const { return first.kind == TokenKind::Const; }
};

struct WhileStmt : Stmt {
  static constexpr Kind kKind = Kind::While;
  const Expr *condition = nullptr;
  Block body;
};

struct IfStmt : Stmt {
  static constexpr Kind kKind = Kind::If;
  struct Branch {
    const Expr *condition = nullptr; ///< Null for the final `else`.
    Block body;
  };
  llvm::ArrayRef<Branch> branches;
};

struct ReturnStmt : Stmt {
  static constexpr Kind kKind = Kind::Return;
  const Expr *value = nullptr; ///< May be null.
};

/// `break` or `continue`.
struct JumpStmt : Stmt {
  static constexpr Kind kKind = Kind::Jump;

  bool breaks() const { return first.kind == TokenKind::Break; }
};

/// Each target is a `NameExpr` or an `IndexExpr`. Only `=` has several.
struct AssignStmt : Stmt {
  static constexpr Kind kKind = Kind::Assign;
  Exprs targets;
  Token op;
  const Expr *value = nullptr;
};

struct ExprStmt : Stmt {
  static constexpr Kind kKind = Kind::Expr;
  const Expr *value = nullptr;
};

// ---- Declarations ----

/// Also a result, or a `<>` constant.
struct Parameter {
  Identifier name;
  bool inout = false;
  TypeSpec type;                 ///< Its `element` is null if no type is written.
  const Expr *initial = nullptr; ///< What follows `=`, or null.
};

struct ImportDecl {
  Range range;
  const StringExpr *path = nullptr;
};

struct FunctionDecl {
  Range range;
  Identifier name;
  llvm::ArrayRef<Parameter> parameters;
  const Expr *value = nullptr; ///< For `fn f(x) = value`, which has no `body`.
  Block body;
};

struct KernelDecl {
  Range range;
  Identifier name;
  llvm::ArrayRef<Parameter> constants, parameters, results;
  Block body;
};

/// Each list is in source order.
struct File {
  const SourceFile *source = nullptr;
  std::vector<ImportDecl> imports;
  std::vector<const BindStmt *> constants;
  std::vector<FunctionDecl> functions;
  std::vector<KernelDecl> kernels;
  std::vector<Range> comments;
  llvm::BumpPtrAllocator arena;

  Location locate(Range range) const { return {source, range.begin, range.end - range.begin}; }
  std::string_view text(Range range) const {
    return source->text().substr(range.begin, range.end - range.begin);
  }
};

} // namespace tkc::syntax
