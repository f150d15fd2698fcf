// Walks one kernel's syntax under one `tune` choice, and emits its IR.
//
// It is an interpreter for everything that is constant: it folds, picks constant branches, unrolls
// and inlines as it goes, and what is left becomes ops. After an error it goes on with an invalid
// object, so that one run finds all the errors that do not depend on each other.
#pragma once

#include "check/Builtins.h"
#include "check/Frame.h"
#include "check/Jumps.h"
#include "check/TypeNames.h"

#include "llvm/ADT/DenseSet.h"

namespace tkc::check {

/// An odometer over the `tune` statements that a kernel reaches. Later ones turn faster.
class TuneChoices {
public:
  /// Which of `count` choices the next statement takes.
  size_t take(size_t count);
  /// Moves on to the next combination. False if there is none.
  bool advance();
  /// How many there are, judging by the statements so far.
  int64_t combinations() const { return next_ == 0 ? 1 : wheels_[next_ - 1].combinations; }

private:
  struct Wheel {
    size_t taken, count;
    int64_t combinations; ///< Of this one and those before it.
  };
  std::vector<Wheel> wheels_;
  size_t next_ = 0;
};

struct FileConstants : llvm::DenseMap<const syntax::BindStmt *, std::vector<Operand>> {};

/// What stays the same from one run of the checker to the next.
struct Session {
  Modules &modules;
  /// A `<>` constant that has no value gets a note instead of an error, and no IR is kept.
  bool skipsMissing = false;
  /// Those of the main file, and what they needed of its imports.
  std::shared_ptr<const FileConstants> constants = std::make_shared<FileConstants>();
  /// Of the IR that earlier choices have left.
  int64_t keptSize = 0;
};

/// What one run of the checker found.
struct Attempt {
  std::unique_ptr<ir::Kernel>
      kernel; ///< Complete only if there is no error, and nothing is skipped.
  std::deque<Diagnostic> diagnostics;
  /// It failed by a constant `require` or a pin, which another choice may pass.
  bool rejected = false;
  bool wrongUsage = false;
  /// It ran into a limit, as other choices would.
  bool exhausted = false;
  std::string choice; ///< "BM = 128, BN = 64"
  int64_t steps = 0, size = 0;
};

class Checker {
public:
  Checker(Session &session, const Request &request, TuneChoices &choices);

  // A checker does one of these, once.
  /// Evaluates the main file's constants into the session.
  Attempt checkConstants();
  Attempt checkKernel(const syntax::KernelDecl &kernel);

private:
  using Hints = llvm::SmallVector<ir::Hint, 0>;

  /// An argument as it is written at a call.
  struct Actual {
    syntax::Identifier keyword;
    Operand operand;
  };
  /// A parameter as calls see it.
  struct Formal {
    std::string_view name;
    bool required;
  };
  /// A checked `range`, `tiles` or `reversed`.
  struct LoopRange {
    Location location;
    Operand start, stop, step;
    int64_t spanSize = 0; ///< 0 for a `range`.
    bool reversed = false;
  };
  /// A range as run-time values of one type.
  struct Iterations {
    ir::Value *start = nullptr, *step = nullptr, *count = nullptr;
  };
  /// Where an assignment goes: a `var`, a part of one, or a tensor's elements.
  struct Target {
    Location location;
    Local *variable = nullptr;
    std::optional<TilePart> part;
    std::optional<Place> place;
  };

  /// One level of the checker's own recursion.
  class Descent {
  public:
    Descent(Checker &checker, syntax::Range range);
    Descent(const Descent &) = delete;
    Descent &operator=(const Descent &) = delete;
    ~Descent() { --checker_.depth_; }
    /// False once the checker has stopped.
    explicit operator bool() const { return !checker_.emitter_.stopped(); }

  private:
    Checker &checker_;
  };

  Location locate(syntax::Range range) const { return frame_->locate(range); }
  Attempt finish();
  void refuseNesting(Location where, std::string_view what);
  /// Ends this attempt, after an error that another `tune` choice may not have.
  void reject();
  /// Checks `inside` with its ops going to `block`, in a region and a scope of its own.
  Regions::Uses within(ir::Block &block, bool repeats, llvm::function_ref<void()> inside);

  // Names.cpp
  Object lookUp(const syntax::Identifier &name);
  /// What `x.name(...)` calls.
  Object lookUpMethod(const syntax::Identifier &name);
  std::optional<Object> lookUpGlobal(const syntax::Identifier &name, bool functionsOnly);
  bool isDeclared(std::string_view name) const;
  Failure refuseUnknownName(const syntax::Identifier &name, std::string_view what);
  std::vector<std::string_view> visibleNames() const;
  Object valueOf(const Declaration &declaration, Location use);
  void evaluateFileConstant(const Module &module, const syntax::BindStmt &statement);
  Object smCount(Location where);
  Object ownRank(Location where);
  Local &declare(Local::Kind kind, const syntax::Identifier &name, Object object);
  void nameValue(const Object &object, std::string_view name);
  ir::Value *read(Variable &variable, Location where);

  // Expressions.cpp
  Operand evaluate(const syntax::Expr &expr);
  Object evaluateByKind(const syntax::Expr &expr);
  Object evaluateTuple(const syntax::TupleExpr &tuple);
  Object evaluateUnary(const syntax::UnaryExpr &expr);
  Object evaluateChain(const syntax::BinaryExpr &last);
  Object evaluateLogical(const syntax::BinaryExpr &expr, const Operand &left);
  Object evaluateConditional(const syntax::ConditionalExpr &expr);
  Object evaluateMember(const syntax::MemberExpr &expr);
  Object member(const Operand &base, const syntax::Identifier &name, Location where);
  bool refuseForeignModule(const syntax::MemberExpr &expr);
  Object evaluateIndex(const syntax::IndexExpr &expr);
  std::optional<Indices> evaluateIndices(const syntax::IndexExpr &expr);
  Operand evaluateView(const syntax::Expr &window);
  /// Indexing a tensor gives a view here, not a tile.
  Operand evaluateWithoutReading(const syntax::Expr &expr);
  /// Evaluates only the side that the run-time `condition` picks.
  Object choose(ir::Value *condition, Location where, llvm::function_ref<Operand()> ifTrue,
                llvm::function_ref<Operand()> ifFalse);

  // Calls.cpp
  Object evaluateCall(const syntax::CallExpr &call, bool isStatement);
  Operand evaluateCallee(const syntax::Expr &callee, const syntax::Expr *&receiver);
  std::optional<Place> evaluatePlace(const syntax::Expr &expr, const Builtin &builtin);
  bool checkCallable(const Operand &callee, const syntax::Expr &written);
  Object invoke(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where,
                std::optional<Place> place = {});
  /// For each formal, its actual or null.
  std::optional<llvm::SmallVector<const Actual *>> match(const Operand &callee,
                                                         llvm::ArrayRef<Formal> formals,
                                                         llvm::ArrayRef<Actual> actuals,
                                                         Location where);
  Object callBuiltin(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where,
                     std::optional<Place> place);
  Object inlineCall(const Operand &callee, llvm::ArrayRef<Actual> actuals, Location where);

  // KernelCalls.cpp
  /// Nothing if `call` is not of a kernel.
  std::optional<Object> evaluateKernelCall(const syntax::CallExpr &call);
  bool meansKernel(const syntax::CallExpr &call, std::string_view name) const;
  Object callKernel(FoundKernel kernel, llvm::ArrayRef<Actual> actuals, Location where);
  /// `given` has an actual or null for each parameter and result, and `settings` the others.
  void bindCalleeConstants(const syntax::KernelDecl &kernel, llvm::ArrayRef<const Actual *> given,
                           const llvm::StringMap<const Actual *> &settings, Location where);
  void bindCalleeExtents(const Signature &signature, Location where);
  /// Makes an argument look to the callee as its own parameter would.
  void adoptTensor(const syntax::Parameter &parameter, const Operand &argument, bool written);
  void fillTensor(const Operand &tensor, Bits bits);

  // ImportedCalls.cpp
  Object callImported(const ImportedFunction &function, llvm::ArrayRef<Actual> actuals,
                      Location where);

  // FunctionParameters.cpp
  void bindParameters(const syntax::FunctionDecl &function, llvm::ArrayRef<const Actual *> actuals);
  bool checkArgumentRank(const syntax::Parameter &parameter, const Operand &argument);
  Object bindTypeName(const TypeNames::Use &use, const Operand &argument);
  Object checkArgumentType(const syntax::Parameter &parameter, const Operand &argument);
  Failure refuseArgument(const syntax::Parameter &parameter, const Operand &argument,
                         std::string_view detail = {});
  Failure refuseUnboundName(const syntax::Identifier &name);

  // KernelConstants.cpp
  void bindConstants(const syntax::KernelDecl &kernel);
  /// Nothing if it is missing.
  std::optional<Object> constantValue(const syntax::KernelDecl &kernel,
                                      const syntax::Parameter &constant,
                                      llvm::ArrayRef<TypeNames::Use> uses);
  std::optional<Object> deduce(const syntax::Parameter &parameter, const TypeNames::Use &use);
  /// Nothing if `-D` does not set it; invalid if its text is wrong.
  std::optional<Object> definedValue(const syntax::Identifier &name);
  /// What the outside calls a name of a `tune` line in the current kernel.
  std::string tunedName(const syntax::Identifier &name) const;
  template <class... Args>
  Failure refuseUsage(Location where, const char *id, fmt::format_string<Args...> text,
                      Args &&...args) {
    attempt_.wrongUsage = true;
    return emitter_.error(where, id, text, std::forward<Args>(args)...);
  }
  void executeTune(const syntax::TuneStmt &tune);
  std::optional<std::vector<std::vector<Object>>> evaluateChoices(const syntax::TuneStmt &tune);
  /// Keeps the choices that agree with `-D`.
  bool applyPins(const syntax::TuneStmt &tune, std::vector<std::vector<Object>> &choices);

  // KernelParameters.cpp
  void bindKernelParameters(const syntax::KernelDecl &kernel);
  bool checkParameterForm(const syntax::Parameter &parameter,
                          const Signature::Parameter &described);
  void bindExtents(TypeNames &names, llvm::ArrayRef<syntax::Parameter> parameters,
                   llvm::ArrayRef<int> positions);
  std::optional<int64_t> evaluateOffset(const TypeNames::Use &use);
  Object makeScalarParameter(const syntax::Parameter &parameter, int position);
  Object makeTensorParameter(const syntax::Parameter &parameter, int position);
  /// A `parameter` or `temp` op, and the tensor that it gives.
  Object makeTensor(ir::OpKind kind, const syntax::Identifier &name, const syntax::TypeSpec &type,
                    bool writable);
  std::optional<Bits> evaluateInitial(const syntax::Expr &initial, const syntax::Identifier &name,
                                      ElementType type);
  Object makeTemp(const syntax::Identifier &name, const syntax::TypeSpec &type,
                  const syntax::Expr *fill);
  void executeTemp(const syntax::TempStmt &temp);

  // Statements.cpp
  void execute(const syntax::Block &block);
  void execute(llvm::ArrayRef<const syntax::Stmt *> statements);
  void execute(const syntax::Stmt &statement);
  bool checkPlacement(const syntax::Stmt &statement);
  void declareInvalid(const syntax::Stmt &statement);
  /// Adds the hints for products and accesses to the emitter, and gives the others.
  Hints applyHints(const syntax::Stmt &statement);
  std::vector<Operand> unpack(const Operand &value, const syntax::Expr &written, size_t count);
  void executeBind(const syntax::BindStmt &bind);
  Object makeVariable(const Operand &initial);
  void executeCheck(const syntax::CheckStmt &check);
  void refuseRequirement(const syntax::CheckStmt &check, const std::string &text);
  void executeReturn(const syntax::ReturnStmt &statement);
  void executeExpression(const syntax::Expr &expr);

  // Assignments.cpp
  void executeAssign(const syntax::AssignStmt &assign);
  void executeUpdate(const syntax::AssignStmt &assign);
  bool checkUpdate(const Target &target, const Object &old, const Operation &operation,
                   const Operand &amount, const Object &result);
  std::optional<Target> evaluateTarget(const syntax::Expr &expr);
  Local *findVariable(const syntax::Identifier &name, bool indexed);
  /// The store, if the target is in a tensor.
  ir::Op *assignTo(const Target &target, const Operand &value);

  // Control.cpp
  void executeBranches(llvm::ArrayRef<syntax::IfStmt::Branch> branches);
  /// An `if` op. Each side starts with no jump made, and the flow after it is that of the two.
  void emitBranch(ir::Value *condition, Location where, llvm::function_ref<void()> ifTrue,
                  llvm::function_ref<void()> ifFalse);
  /// Gives whether the loop goes on: a constant, or a scalar.
  Object executeIteration(const syntax::Block &body);
  /// For the body of a loop op. Assigns `running` only if the body may `break`.
  void executeLoopBody(const syntax::Block &body, ir::Op &loop, Variable &running);
  void executeWhile(const syntax::WhileStmt &loop, const Hints &hints);
  void executeFor(const syntax::ForStmt &loop, const Hints &hints);
  void executeUnrolled(const syntax::ForStmt &loop);
  void executeGrid(const syntax::GridStmt &grid, const Hints &hints);
  /// The host counts the outermost `parallel`. So a first range that reads a tensor stands within
  /// one more, which has one value and no {variable}.
  void executeOnDevice(const syntax::GridStmt &grid, ir::Op &op);
  void executeParallel(const syntax::GridStmt &grid, size_t level);
  std::optional<LoopRange> evaluateRange(const syntax::Expr &expr);
  std::optional<Iterations> countIterations(const LoopRange &range);
  void declareLoopVariable(const syntax::Identifier &name, const LoopRange &range,
                           const Iterations &iterations, ir::Value *iteration);

  Session &session_;
  Modules &modules_;
  const Request &request_;
  TuneChoices &choices_;

  /// Before the IR, which may use its placeholders until the IR is destroyed.
  Regions regions_;
  Attempt attempt_;
  Emitter emitter_;
  Frame topFrame_;
  Frame *frame_ = &topFrame_;
  size_t depth_ = 0;
  llvm::DenseSet<const syntax::FunctionDecl *> inlined_; ///< Those being inlined now.
  llvm::DenseSet<const syntax::BindStmt *> evaluating_;  ///< The same for file constants.
  /// The choice that each `tune` line of a called kernel took, in the first of its calls.
  llvm::DenseMap<const syntax::TuneStmt *, size_t> calleeChoices_;
  ir::Value *smCount_ = nullptr, *rank_ = nullptr;
  FileConstants fileConstants_; ///< Those that the session lacks.
  std::map<const syntax::FunctionDecl *, TypeNames> typeNames_;
  /// Each is reported once in each kernel or function.
  llvm::DenseSet<std::pair<const void *, llvm::StringRef>> unknownNames_;
};

} // namespace tkc::check
