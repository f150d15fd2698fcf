// The recursive-descent parser behind syntax/Parse.h.
//
// A method that fails reports one error and gives null or false. Its callers give up in turn, as
// far as the statement or declaration, where `recover` skips the rest.
#pragma once

#include "syntax/Lexer.h"
#include "syntax/Tree.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

#include <optional>

namespace tkc::syntax {

class Parser {
public:
  Parser(File &file, std::vector<Token> tokens) : file_(file), tokens_(std::move(tokens)) {}

  void parseFile();
  const Expr *parseWholeExpression();
  std::deque<Diagnostic> takeErrors() { return std::move(errors_); }

private:
  /// Restores the depth of nesting when it ends.
  class Nesting {
  public:
    explicit Nesting(Parser &parser) : parser_(parser), outer_(parser.depth_) {}
    Nesting(const Nesting &) = delete;
    Nesting &operator=(const Nesting &) = delete;
    ~Nesting() { parser_.depth_ = outer_; }
    /// False, with an error that ends the parse, past the limit.
    bool deepen();

  private:
    Parser &parser_;
    size_t outer_;
  };

  // Parser.cpp: the cursor, errors and recovery.
  const Token &peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  bool at(TokenKind kind) const { return peek().kind == kind; }
  bool atWord(std::string_view word) const { return at(TokenKind::Name) && text(peek()) == word; }
  bool atStatementEnd() const;
  bool atDeclaration() const;
  std::string_view text(const Token &token) const { return file_.text(token.range); }
  Token take();
  bool accept(TokenKind kind);
  bool expect(TokenKind kind, std::string_view context);
  std::optional<Identifier> expectName(std::string_view what);
  void skipNewlines();
  Range rangeFrom(uint32_t begin) const { return {begin, takenEnd_}; }
  uint32_t indentAt(uint32_t offset) const;
  /// Comma-separated items, after `opener` and through its closer.
  bool parseList(const Token &opener, llvm::function_ref<bool()> parseItem);
  bool expectCloser(const Token &opener);

  Diagnostic &error(Range where, std::string id, std::string what);
  /// "expected ..., found ...", unless the token at hand has a better explanation.
  Diagnostic &expected(std::string_view what);
  void recover();
  void stop();

  template <class T> T *make(Range range) {
    T *node = new (file_.arena) T();
    node->kind = T::kKind;
    node->range = range;
    return node;
  }
  template <class T> llvm::ArrayRef<T> keep(const llvm::SmallVectorImpl<T> &items) {
    return llvm::ArrayRef<T>(items).copy(file_.arena);
  }

  // Habits.cpp: each reports a spelling from another language, if that is what is at hand.
  bool explainToken();
  bool explainTrailingComment();
  bool explainForeignStatement();
  bool explainForeignDeclaration();
  void explainMissingExpression();

  // ParseDeclaration.cpp
  bool parseDeclaration();
  bool parseImport();
  bool parseFunction();
  bool parseKernel();
  bool parseKernelConstants(KernelDecl &kernel);
  std::optional<llvm::ArrayRef<Parameter>> parseParameters(std::string_view context);
  bool parseType(TypeSpec &type);

  // ParseStatement.cpp
  bool parseBlock(Block &block, uint32_t headerBegin);
  bool parseIndentedBlock(Block &block, uint32_t headerBegin);
  void parseStatementInto(llvm::SmallVectorImpl<const Stmt *> &statements);
  Stmt *parseStatement();
  Stmt *parseSimpleStatement();
  bool expectStatementEnd();
  bool parseHints(Stmt &statement);
  bool parseHintsAndBlock(Stmt &statement, Block &block);
  std::optional<llvm::ArrayRef<Identifier>> parseNames(std::string_view keyword);
  bool parseIteration(Iteration &iteration);
  const Expr *parseCondition();
  BindStmt *parseBind();
  Stmt *parseTune();
  Stmt *parseCheck();
  Stmt *parseTemp();
  Stmt *parseView();
  Stmt *parseGrid();
  Stmt *parseFor();
  Stmt *parseWhile();
  Stmt *parseIf();
  bool acceptElif();
  Stmt *parseReturn();
  Stmt *parseAssignmentOrCall();

  // ParseExpression.cpp
  Expr *parseTupleOrExpression();
  Expr *parseExpression();
  Expr *parseBinary(Precedence loosest);
  Expr *parseOperator(Expr *left, Precedence precedence);
  Expr *parseUnary(Precedence loosest);
  Expr *parsePostfix();
  Expr *parseCall(Expr *callee);
  Expr *parseIndex(Expr *base);
  Expr *parseIndexItem();
  Expr *parsePrimary();
  Expr *parseParenthesised();

  // ParseLiteral.cpp
  Expr *parseNumber();
  StringExpr *parseString();

  File &file_;
  std::vector<Token> tokens_;
  size_t position_ = 0;
  uint32_t takenEnd_ = 0; ///< Of the last token taken, newlines aside.
  size_t depth_ = 0;
  bool inAngles_ = false; ///< Directly within `<>`, where `>` is no operator.

  std::deque<Diagnostic> errors_;
  Diagnostic discarded_;
  bool stopped_ = false;
  bool reportedColon_ = false;
  std::optional<size_t> unclosedAt_;  ///< The token where a missing `}` was last reported.
  std::optional<Range> suspectBrace_; ///< The first `{` whose `}` is indented less than it.
};

} // namespace tkc::syntax
