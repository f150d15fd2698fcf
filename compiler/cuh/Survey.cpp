// The one file that includes Clang's headers, which are slow to compile.
#include "cuh/Survey.h"

#include "clang/AST/Attr.h"
#include "clang/Frontend/CompilerInstance.h"
#include "clang/Frontend/FrontendAction.h"
#include "clang/Lex/Preprocessor.h"
#include "clang/Sema/Sema.h"
#include "clang/Sema/SemaConsumer.h"
#include "clang/Sema/TemplateDeduction.h"
#include "clang/Tooling/Tooling.h"

namespace tkc::cuh {
namespace {

using namespace clang;
namespace json = llvm::json;

constexpr size_t kMaxErrors = 50;

/// What NVRTC declares before any source. The toolkit's headers hold nearly all of it, and with
/// __CUDACC_RTC__ they need none of the host's.
constexpr const char *kBuiltIns = R"(#pragma clang system_header
typedef unsigned long size_t;
typedef long ptrdiff_t, clock_t;
#define _CRTIMP
#define __THROW
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#define __CUDA_DEVICE_RUNTIME_API_H__
#include <builtin_types.h>
#include <vector_functions.h>
#include <crt/common_functions.h>
#include <crt/device_functions.h>
#include <device_launch_parameters.h>
#include <nv/target>
#undef __noinline__
#define __noinline__ __attribute__((noinline))
#include "tk/standard.cuh"
)";

struct ScalarType {
  llvm::StringLiteral spelling, element;
};
constexpr ScalarType kScalarTypes[] = {{"bool", "bool"},
                                       {"signed char", "i8"},
                                       {"char", "i8"},
                                       {"unsigned char", "u8"},
                                       {"short", "i16"},
                                       {"unsigned short", "u16"},
                                       {"int", "i32"},
                                       {"unsigned int", "u32"},
                                       {"long long", "i64"},
                                       {"long", "i64"},
                                       {"unsigned long", "u64"},
                                       {"unsigned long long", "u64"},
                                       {"float", "f32"},
                                       {"__half", "f16"},
                                       {"__nv_bfloat16", "bf16"},
                                       {"__nv_fp8_e4m3", "e4m3"},
                                       {"__nv_fp8_e5m2", "e5m2"},
                                       {"__nv_fp8_e8m0", "e8m0"}};

/// Built-ins whose value depends on the thread, or that make threads meet. These are prefixes.
constexpr llvm::StringLiteral kThreadBuiltIns[] = {
    "threadIdx", "blockIdx", "blockDim", "gridDim",      "__shfl",    "__sync", "__ballot",
    "__any",     "__all",    "__match_", "__activemask", "__reduce_", "atomic", "clock"};

/// The same in inline PTX.
constexpr llvm::StringLiteral kThreadPtx[] = {
    "%tid",  "%ntid",      "%laneid",      "%lanemask", "%warpid",   "%ctaid",    "%nctaid",
    "%smid", "%clock",     "%globaltimer", "shfl.",     "vote.",     "match.",    "redux.",
    "atom.", "activemask", "bar.sync",     ".shared",   "st.global", "red.global"};

json::Value textOf(llvm::StringRef text) {
  return json::isUTF8(text) ? text.str() : json::fixUTF8(text);
}

bool isInText(const SourceManager &sources, SourceLocation location) {
  return location.isValid() && sources.isWrittenInMainFile(sources.getFileLoc(location));
}

/// Empty if it is in one of the toolkit's headers.
json::Object placeOf(const SourceManager &sources, SourceLocation location) {
  if (!isInText(sources, location)) return {};
  location = sources.getFileLoc(location);
  return json::Object{{"offset", sources.getFileOffset(location)},
                      {"length", Lexer::MeasureTokenLength(location, sources, LangOptions())}};
}

/// The toolkit's headers were not written for Clang, so an error counts only if it or one of its
/// notes is in the text.
class Errors : public DiagnosticConsumer {
public:
  void HandleDiagnostic(DiagnosticsEngine::Level level, const Diagnostic &diagnostic) override {
    llvm::SmallString<128> text;
    diagnostic.FormatDiagnostic(text);
    const bool placed = diagnostic.hasSourceManager() && diagnostic.getLocation().isValid();
    json::Object entry =
        placed ? placeOf(diagnostic.getSourceManager(), diagnostic.getLocation()) : json::Object();
    const bool inText = !entry.empty();
    entry["text"] = textOf(text);
    if (level != DiagnosticsEngine::Note) {
      settle();
      if (level < DiagnosticsEngine::Error) return;
      entry["notes"] = json::Array();
      open_ = std::move(entry);
      counts_ = inText || !placed;
    } else if (open_ && inText) {
      open_->getArray("notes")->push_back(std::move(entry));
      counts_ = true;
    }
  }

  /// Those since the last call.
  json::Array take() {
    settle();
    return std::exchange(found_, {});
  }

private:
  void settle() {
    if (open_ && counts_ && found_.size() < kMaxErrors) found_.push_back(std::move(*open_));
    open_.reset();
  }

  json::Array found_;
  std::optional<json::Object> open_; ///< It may get more notes.
  bool counts_ = false;
};

/// Finds what would make a function's value depend on more than its arguments.
class Purity {
public:
  explicit Purity(const SourceManager &sources) : sources_(sources) {}

  /// "uses `threadIdx`", or empty.
  std::string breach(const FunctionDecl &function) {
    add(&function);
    while (!pending_.empty()) {
      const Stmt *statement = pending_.pop_back_val();
      if (!statement) continue;
      if (std::string found = inspect(*statement); !found.empty()) return found;
      llvm::append_range(pending_, statement->children());
    }
    if (!exposed_ || !writesIndirectly_) return "";
    return "may change the variable `" + exposed_->getNameAsString() +
           "` through a pointer or a reference";
  }

private:
  void add(const Decl *declaration) {
    const auto *function = dyn_cast_or_null<FunctionDecl>(declaration);
    if (function && isInText(sources_, function->getLocation()) && seen_.insert(function).second)
      pending_.push_back(function->getBody());
  }

  std::string inspect(const Stmt &statement) {
    if (const auto *member = dyn_cast<MemberExpr>(&statement)) add(member->getMemberDecl());
    if (const auto *made = dyn_cast<CXXConstructExpr>(&statement)) add(made->getConstructor());
    if (const auto *op = dyn_cast<BinaryOperator>(&statement); op && op->isAssignmentOp())
      return checkWrite(op->getLHS());
    if (const auto *op = dyn_cast<UnaryOperator>(&statement); op && op->isIncrementDecrementOp())
      return checkWrite(op->getSubExpr());
    if (const auto *op = dyn_cast<CXXOperatorCallExpr>(&statement); op && op->isAssignmentOp())
      return checkWrite(op->getArg(0));
    if (const auto *assembly = dyn_cast<GCCAsmStmt>(&statement)) return checkPtx(*assembly);
    noteExposures(statement);
    const auto *reference = dyn_cast<DeclRefExpr>(&statement);
    if (!reference) return "";
    const ValueDecl *used = reference->getDecl();
    add(used);
    const std::string name = used->getNameAsString();
    if (used->hasAttr<CUDASharedAttr>()) return "uses the shared memory `" + name + "`";
    const bool perThread = llvm::any_of(kThreadBuiltIns, [&](llvm::StringRef prefix) {
      return llvm::StringRef(name).starts_with(prefix);
    });
    return perThread && !isInText(sources_, used->getLocation()) ? "uses `" + name + "`" : "";
  }

  /// The variable that `place` is, or is a part of; null if a pointer leads to it.
  static const VarDecl *variableOf(const Expr *place) {
    place = place->IgnoreParenCasts();
    if (const auto *element = dyn_cast<ArraySubscriptExpr>(place))
      return variableOf(element->getBase());
    if (const auto *member = dyn_cast<MemberExpr>(place)) return variableOf(member->getBase());
    const auto *reference = dyn_cast<DeclRefExpr>(place);
    return reference ? dyn_cast<VarDecl>(reference->getDecl()) : nullptr;
  }

  static bool allowsWrites(QualType type) {
    return type->isPointerOrReferenceType() && !type->getPointeeType().isConstQualified();
  }

  std::string checkWrite(const Expr *target) {
    const VarDecl *variable = variableOf(target);
    if (variable && variable->hasGlobalStorage())
      return "changes the variable `" + variable->getNameAsString() + "`";
    writesIndirectly_ |= !variable || allowsWrites(variable->getType());
    return "";
  }

  std::string checkPtx(const GCCAsmStmt &assembly) {
    const std::string text = assembly.getAsmString();
    for (const llvm::StringRef word : kThreadPtx)
      if (llvm::StringRef(text).contains(word))
        return "uses `" + word.trim('.').str() + "` in its PTX";
    for (const Expr *output : assembly.outputs())
      if (std::string found = checkWrite(output); !found.empty()) return found;
    return "";
  }

  /// Finds where a global variable is handed to a pointer or a reference that could change it.
  void noteExposures(const Stmt &statement) {
    const auto note = [&](QualType to, const Expr *from) {
      const VarDecl *variable = from && allowsWrites(to) ? variableOf(from) : nullptr;
      if (variable && variable->hasGlobalStorage()) exposed_ = variable;
    };
    if (const auto *op = dyn_cast<UnaryOperator>(&statement); op && op->getOpcode() == UO_AddrOf)
      note(op->getType(), op->getSubExpr());
    if (const auto *declared = dyn_cast<DeclStmt>(&statement))
      for (const Decl *declaration : declared->decls())
        if (const auto *variable = dyn_cast<VarDecl>(declaration))
          note(variable->getType(), variable->getInit());
    if (const auto *call = dyn_cast<CallExpr>(&statement); call && call->getDirectCallee())
      for (const auto [parameter, argument] :
           llvm::zip(call->getDirectCallee()->parameters(), call->arguments()))
        note(parameter->getType(), argument);
    if (const auto *call = dyn_cast<CXXMemberCallExpr>(&statement); call && call->getMethodDecl())
      note(call->getMethodDecl()->getThisType(), call->getImplicitObjectArgument());
  }

  const SourceManager &sources_;
  llvm::SmallVector<const Stmt *> pending_;
  llvm::SmallPtrSet<const FunctionDecl *, 8> seen_;
  const VarDecl *exposed_ = nullptr;
  bool writesIndirectly_ = false;
};

class Surveyor : public SemaConsumer {
public:
  Surveyor(Errors &errors, json::Object &answer) : errors_(errors), answer_(answer) {}

  void InitializeSema(Sema &sema) override { sema_ = &sema; }

  /// The toolkit's bodies say nothing of use, and host code is no part of an import.
  bool shouldSkipFunctionBody(Decl *declaration) override {
    const FunctionDecl *function = declaration->getAsFunction();
    if (!isInText(sources(), declaration->getLocation())) return true;
    if (!function || isa<CXXMethodDecl>(function) || function->hasAttr<CUDADeviceAttr>())
      return false;
    hostCode_.insert(function);
    return true;
  }

  void HandleTranslationUnit(ASTContext &context) override {
    json::Array errors = errors_.take();
    if (errors.empty()) {
      collect(*context.getTranslationUnitDecl());
      for (FunctionDecl *function : declared_) describe(*function);
    }
    answer_ = json::Object{{"errors", std::move(errors)},
                           {"functions", std::move(functions_)},
                           {"extended", std::move(extended_)},
                           {"hostCode", hostCode()},
                           {"toolkitMacros", toolkitMacros()}};
  }

private:
  const SourceManager &sources() const { return sema_->getSourceManager(); }
  ASTContext &context() const { return sema_->getASTContext(); }

  // ---- Which functions there are. ----

  void collect(const DeclContext &scope) {
    for (Decl *declaration : scope.decls()) {
      if (!isInText(sources(), declaration->getLocation())) continue;
      if (isa<NamespaceDecl, LinkageSpecDecl>(declaration))
        collect(*cast<DeclContext>(declaration));
      if (isGlobal(&scope)) {
        if (const auto *directive = dyn_cast<UsingDirectiveDecl>(declaration))
          opened_.insert(directive->getNominatedNamespace()->getCanonicalDecl());
        if (const auto *shadow = dyn_cast<UsingShadowDecl>(declaration))
          if (const FunctionDecl *target = shadow->getTargetDecl()->getAsFunction())
            opened_.insert(target->getCanonicalDecl());
      }
      FunctionDecl *function = declaration->getAsFunction();
      if (function && function->getIdentifier() && !isa<CXXMethodDecl>(function) &&
          !function->isFunctionTemplateSpecialization() && !function->isDeleted() &&
          function == function->getMostRecentDecl())
        declared_.push_back(function);
    }
  }

  /// Whether the names in `scope` need no qualifier.
  bool isGlobal(const DeclContext *scope) const {
    for (; !scope->isTranslationUnit(); scope = scope->getParent()) {
      const auto *space = dyn_cast<NamespaceDecl>(scope);
      if (space && opened_.contains(space->getCanonicalDecl())) return true;
      if (space && !space->isAnonymousNamespace() && !space->isInline()) return false;
    }
    return true;
  }

  void noteIfExtended(const FunctionDecl &function) {
    for (const NamedDecl *other :
         context().getTranslationUnitDecl()->lookup(function.getDeclName())) {
      if (other->isImplicit() || isInText(sources(), other->getLocation())) continue;
      SourceLocation at = sources().getExpansionLoc(other->getLocation());
      while (at.isValid() && !sources().isWrittenInMainFile(at))
        at = sources().getIncludeLoc(sources().getFileID(at));
      extended_.push_back(json::Object{{"name", textOf(function.getName())},
                                       {"offset", at.isValid() ? sources().getFileOffset(at) : 0}});
    }
  }

  json::Array toolkitMacros() const {
    const Preprocessor &preprocessor = sema_->getPreprocessor();
    const llvm::StringRef text = sources().getBufferData(sources().getMainFileID());
    json::Array names;
    for (const auto &[name, state] : preprocessor.macros()) {
      const MacroDirective *first = preprocessor.getLocalMacroDirectiveHistory(name);
      while (first && first->getPrevious()) first = first->getPrevious();
      if (first && !isInText(sources(), first->getLocation()) && text.contains(name->getName()))
        names.push_back(json::Object{{"name", textOf(name->getName())}});
    }
    return names;
  }

  /// A skipped body is not in the tree, so its end is found by its braces.
  json::Array hostCode() const {
    json::Array places;
    for (const FunctionDecl *function : hostCode_) {
      const Decl *whole = function->getDescribedFunctionTemplate();
      const SourceLocation begin =
          sources().getExpansionLoc((whole ? whole : function)->getBeginLoc());
      if (function->getLocation().isMacroID() || function->getEndLoc().isMacroID()) continue;
      const llvm::StringRef text = sources().getBufferData(sources().getMainFileID());
      Lexer lexer(sources().getLocForStartOfFile(sources().getMainFileID()),
                  context().getLangOpts(), text.begin(),
                  sources().getCharacterData(function->getEndLoc()), text.end());
      Token token;
      int depth = 0;
      do {
        lexer.LexFromRawLexer(token);
        depth += token.is(tok::l_brace) - token.is(tok::r_brace);
      } while (!token.is(tok::eof) && (depth > 0 || !token.is(tok::r_brace)));
      if (token.is(tok::eof)) continue;
      const unsigned offset = sources().getFileOffset(begin);
      places.push_back(json::Object{
          {"offset", offset}, {"length", sources().getFileOffset(token.getEndLoc()) - offset}});
    }
    return places;
  }

  // ---- What each takes and gives. ----

  void describe(FunctionDecl &function) {
    const bool global =
        isGlobal(function.getDeclContext()) || opened_.contains(function.getCanonicalDecl());
    if (global) noteIfExtended(function);
    if (function.hasAttr<CUDAGlobalAttr>()) return refuse(function, "is a `__global__` kernel");
    if (!function.hasAttr<CUDADeviceAttr>()) return refuse(function, "is not marked `__device__`");
    if (!global)
      return refuse(function, "is inside a namespace; add `using " +
                                  function.getQualifiedNameAsString() + ";` to the header");
    if (!function.isDefined()) return refuse(function, "is declared, but has no body");
    FunctionTemplateDecl *pattern = function.getDescribedFunctionTemplate();
    if (const std::string problem = pattern ? addInstances(*pattern) : add(function, "");
        !problem.empty())
      refuse(function, problem);
  }

  json::Object entryFor(const FunctionDecl &function) const {
    const FunctionDecl *defined = function.getDefinition();
    json::Object entry = placeOf(sources(), (defined ? defined : &function)->getLocation());
    entry["name"] = textOf(function.getName());
    return entry;
  }

  void refuse(const FunctionDecl &function, const std::string &problem) {
    json::Object entry = entryFor(function);
    entry["problem"] = textOf(problem);
    functions_.push_back(std::move(entry));
  }

  std::string spell(QualType type) const { return type.getAsString(context().getPrintingPolicy()); }

  std::optional<json::Object> scalarOf(QualType type) const {
    if (type->isReferenceType() && type->getPointeeType().isConstQualified())
      type = type->getPointeeType();
    const std::string spelling = spell(type.getCanonicalType().getUnqualifiedType());
    for (const ScalarType &scalar : kScalarTypes)
      if (scalar.spelling == spelling)
        return json::Object{{"element", scalar.element},
                            {"spelling", portable(type, scalar.spelling)}};
    return std::nullopt;
  }

  /// NVRTC and nvcc disagree on what `int64_t` stands for, so a call has to use that name.
  static std::string portable(QualType type, llvm::StringRef spelling) {
    while (const auto *alias = type->getAs<TypedefType>()) {
      const llvm::StringRef name = alias->getDecl()->getName();
      if (name == "int64_t" || name == "uint64_t") return name.str();
      type = alias->desugar();
    }
    return spelling.str();
  }

  /// Gives the problem, if it cannot be called.
  std::string add(const FunctionDecl &function, const std::string &instance) {
    const auto foreign = [&](const char *verb, QualType type) {
      return std::string(verb) + " `" + spell(type) + "`, which is not an element type";
    };
    if (function.isVariadic()) return "takes a variable number of arguments";
    if (function.param_empty()) return "takes no argument";
    json::Array parameters;
    for (const ParmVarDecl *parameter : function.parameters()) {
      std::optional<json::Object> scalar = scalarOf(parameter->getType());
      if (!scalar) return foreign("takes", parameter->getType());
      (*scalar)["name"] = textOf(parameter->getName());
      (*scalar)["optional"] = parameter->hasDefaultArg();
      parameters.push_back(std::move(*scalar));
    }
    std::optional<json::Object> result = scalarOf(function.getReturnType());
    if (!result) return foreign("returns", function.getReturnType());
    if (const std::string breach = Purity(sources()).breach(function); !breach.empty())
      return breach + ", so it is not elementwise";
    json::Object entry = entryFor(function);
    entry["instance"] = instance;
    entry["result"] = std::move(*result);
    entry["parameters"] = std::move(parameters);
    functions_.push_back(std::move(entry));
    return "";
  }

  /// With `float` first, whose problem is the one to report.
  llvm::SmallVector<QualType> templateArguments() const {
    ASTContext &types = context();
    llvm::SmallVector<QualType> all = {types.FloatTy,      types.BoolTy,
                                       types.SignedCharTy, types.UnsignedCharTy,
                                       types.ShortTy,      types.UnsignedShortTy,
                                       types.IntTy,        types.UnsignedIntTy,
                                       types.LongLongTy,   types.UnsignedLongLongTy};
    for (const char *name : {"__half", "__nv_bfloat16"})
      if (const auto *record = types.getTranslationUnitDecl()
                                   ->lookup(&types.Idents.get(name))
                                   .find_first<CXXRecordDecl>();
          record && record->hasDefinition())
        all.push_back(types.getCanonicalTagType(record));
    return all;
  }

  /// A template stands for its instances that compile, with one type for all that calls deduce.
  std::string addInstances(FunctionTemplateDecl &pattern) {
    const TemplateParameterList &parameters = *pattern.getTemplateParameters();
    llvm::SmallBitVector deduced;
    sema_->MarkDeducedTemplateParameters(&pattern, deduced);
    unsigned count = 0;
    while (count < parameters.size() && deduced[count] &&
           isa<TemplateTypeParmDecl>(parameters.getParam(count)) &&
           !parameters.getParam(count)->isParameterPack())
      ++count;
    if (count < parameters.getMinRequiredArguments() || parameters.hasParameterPack())
      return "is a template whose arguments do not follow from a call; wrap it in a function";

    std::string first;
    bool any = false;
    for (const QualType type : templateArguments()) {
      const std::string problem = addInstance(pattern, type, count);
      any |= problem.empty();
      if (first.empty()) first = problem;
      if (count == 0) break;
    }
    return any ? "" : first;
  }

  std::string addInstance(FunctionTemplateDecl &pattern, QualType type, unsigned count) {
    const SourceLocation where = pattern.getLocation();
    TemplateArgumentListInfo arguments;
    std::string instance = "<";
    for (unsigned index = 0; index < count; ++index) {
      arguments.addArgument(sema_->getTrivialTemplateArgumentLoc(type, QualType(), where));
      instance += (index > 0 ? ", " : "") + spell(type);
    }
    sema::TemplateDeductionInfo deduction(where);
    FunctionDecl *function = nullptr;
    const bool deduces = sema_->DeduceTemplateArguments(&pattern, &arguments, function, deduction,
                                                        /*IsAddressOfFunction=*/true) ==
                         TemplateDeductionResult::Success;
    if (deduces) sema_->InstantiateFunctionDefinition(where, function, /*Recursive=*/true);
    const json::Array errors = errors_.take();
    if (!errors.empty())
      return "does not compile for `" + spell(type) +
             "`: " + errors.front().getAsObject()->getString("text").value_or("").str();
    if (!deduces || function->isInvalidDecl() || !function->isDefined())
      return "has no instance for an element type";
    return add(*function, instance + ">");
  }

  Errors &errors_;
  json::Object &answer_;
  Sema *sema_ = nullptr;
  std::vector<FunctionDecl *> declared_;
  llvm::SmallPtrSet<const Decl *, 8> opened_; ///< What a `using` at the top level names.
  llvm::SetVector<const FunctionDecl *> hostCode_;
  json::Array functions_, extended_;
};

class SurveyAction : public ASTFrontendAction {
public:
  SurveyAction(Errors &errors, json::Object &answer) : errors_(errors), answer_(answer) {}

protected:
  std::unique_ptr<ASTConsumer> CreateASTConsumer(CompilerInstance &compiler,
                                                 llvm::StringRef /*file*/) override {
    compiler.getFrontendOpts().SkipFunctionBodies = true;
    compiler.getDiagnostics().setFatalsAsError(true);
    return std::make_unique<Surveyor>(errors_, answer_);
  }

private:
  Errors &errors_;
  json::Object &answer_;
};

} // namespace

json::Object survey(llvm::StringRef text, llvm::ArrayRef<std::string> includeFolders) {
  constexpr const char *kTextPath = "/tkc/header.cu", *kBuiltInsPath = "/tkc/built-ins.h";
  std::vector<std::string> command = {
      "clang", "-fsyntax-only", "-std=c++17", "-xcuda", "--cuda-device-only",
      "--cuda-gpu-arch=sm_90a", "-nocudainc", "-nocudalib", "-nostdinc", "-w", "-ferror-limit=0",
      "-fno-caret-diagnostics", "-Wno-c++11-narrowing",
      // From here on, Clang passes for NVRTC.
      "-Xclang", "-fno-cuda-host-device-constexpr", "-fgnuc-version=0", "-U__clang__", "-U__CUDA__",
      "-D__CUDACC__", "-D__NVCC__", "-D__CUDACC_RTC__", "-D__CUDACC_VER_MAJOR__=13",
      "-D__CUDACC_VER_MINOR__=0", "-D__CUDACC_VER_BUILD__=0", "-include", kBuiltInsPath, kTextPath};
  for (const std::string &folder : includeFolders)
    command.insert(command.end(), {"-isystem", folder});

  const auto memory = llvm::makeIntrusiveRefCnt<llvm::vfs::InMemoryFileSystem>();
  memory->addFile(kTextPath, 0, llvm::MemoryBuffer::getMemBufferCopy(text));
  memory->addFile(kBuiltInsPath, 0, llvm::MemoryBuffer::getMemBuffer(kBuiltIns));
  const auto overlay =
      llvm::makeIntrusiveRefCnt<llvm::vfs::OverlayFileSystem>(llvm::vfs::getRealFileSystem());
  overlay->pushOverlay(memory);
  const auto files = llvm::makeIntrusiveRefCnt<FileManager>(FileSystemOptions(), overlay);

  Errors errors;
  json::Object answer;
  tooling::ToolInvocation invocation(command, std::make_unique<SurveyAction>(errors, answer),
                                     files.get());
  invocation.setDiagnosticConsumer(&errors);
  invocation.run();
  if (answer.empty()) answer["errors"] = errors.take();
  return answer;
}

} // namespace tkc::cuh
