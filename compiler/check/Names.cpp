// What a name means: a local, then a declaration of the file, an import, the prelude, a built-in.
#include "check/Advice.h"
#include "check/Checker.h"
#include "check/Conversions.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <limits>

namespace tkc::check {
namespace {

constexpr std::string_view kBuiltinValues[] = {"inf",  "nan",   "arch",          "sm_count",
                                               "rank", "ranks", "differentiated"};

/// Whether `name` ends its line after a `// `, as a comment of one word would.
bool looksLikeComment(Location name) {
  const llvm::StringRef text = name.file->text();
  const llvm::StringRef after = text.drop_front(name.offset + name.length).ltrim(" \t");
  return text.take_front(name.offset).ends_with("  // ") &&
         (after.empty() || after.front() == '\n' || after.front() == '\r');
}

} // namespace

Object Checker::lookUp(const syntax::Identifier &name) {
  if (Local *local = frame_->find(name.text))
    return local->variable.value ? Object(read(local->variable, locate(name.range)))
                                 : local->object;
  if (std::optional<Object> global = lookUpGlobal(name, false)) return std::move(*global);
  return refuseUnknownName(name, "name");
}

Object Checker::lookUpMethod(const syntax::Identifier &name) {
  const Local *local = frame_->find(name.text);
  if (local && local->object.is<Function>()) return local->object;
  if (std::optional<Object> global = lookUpGlobal(name, true)) return std::move(*global);
  if (local && !local->object.valid()) return {};
  return refuseUnknownName(name, "function");
}

std::optional<Object> Checker::lookUpGlobal(const syntax::Identifier &name, bool functionsOnly) {
  const Location where = locate(name.range);
  const auto usable = [&](const Declaration *declaration) {
    if (!declaration || !functionsOnly || !declaration->constant) return declaration != nullptr;
    return !evaluating_.contains(declaration->constant) &&
           valueOf(*declaration, where).is<Function>();
  };
  const Declaration *found = frame_->module.find(name.text);
  if (usable(found)) return valueOf(*found, where);

  found = nullptr;
  for (const Module *import : frame_->module.imports) {
    const Declaration *other = import->findExported(name.text);
    if (!usable(other)) continue;
    if (found)
      return Object(
          emitter_.error(where, "ambiguous-name", "`{}` comes from two imports", name.text)
              .note(found->location(), "one is declared here")
              .note(other->location(), "and the other here")
              .help("rename one, or declare your own `{}` in this file", name.text));
    found = other;
  }
  if (!found) found = modules_.prelude->findExported(name.text);
  if (usable(found)) return valueOf(*found, where);

  if (const Builtin *builtin = findBuiltin(name.text)) return Function{builtin};
  if (const std::optional<ElementType> type = parseElementType(name.text)) return TypeName{*type};
  if (functionsOnly) return std::nullopt;
  if (name.text == "inf") return std::numeric_limits<double>::infinity();
  if (name.text == "nan") return std::numeric_limits<double>::quiet_NaN();
  if (name.text == "arch") return Integer(request_.arch);
  if (name.text == "differentiated") return request_.gradients;
  if (name.text == "sm_count") return smCount(where);
  if (name.text == "ranks") return Integer(request_.ranks);
  if (name.text == "rank") return ownRank(where);
  return std::nullopt;
}

Object Checker::smCount(Location where) {
  if (smCount_) return smCount_;
  return emitter_
      .error(where, "not-constant", "`sm_count` is known only when the kernel is launched")
      .help("use it in the kernel's body");
}

Object Checker::ownRank(Location where) {
  if (emitter_.stage != Stage::Host) return rank_;
  return emitter_
      .error(where, "rank-on-host", "`rank` may be used only in a grid's body and its later ranges")
      .help("all ranks launch the same grids; for uneven work, pass a capacity and counts");
}

bool Checker::isDeclared(std::string_view name) const {
  return frame_->find(name) || frame_->module.find(name) || modules_.prelude->findExported(name) ||
         findBuiltin(name) || parseElementType(name) || llvm::is_contained(kBuiltinValues, name) ||
         llvm::any_of(frame_->module.imports,
                      [&](const Module *import) { return import->findExported(name); });
}

std::vector<std::string_view> Checker::visibleNames() const {
  std::vector<std::string_view> names = frame_->names();
  llvm::append_range(names, frame_->module.names);
  for (const Module *import : frame_->module.imports) llvm::append_range(names, import->names);
  for (const std::string_view name : modules_.prelude->names)
    if (modules_.prelude->findExported(name)) names.push_back(name);
  for (const Builtin &builtin : builtins()) names.push_back(builtin.name);
  for (int type = 0; type <= static_cast<int>(ElementType::Bool); ++type)
    names.push_back(tkc::name(static_cast<ElementType>(type)));
  llvm::append_range(names, kBuiltinValues);
  return names;
}

Failure Checker::refuseUnknownName(const syntax::Identifier &name, std::string_view what) {
  if (!unknownNames_.insert({frame_->function, name.text}).second) return emitter_.repeat();
  const Location where = locate(name.range);
  const Failure failure = emitter_.error(where, "unknown-name", "unknown {} `{}`", what, name.text);
  if (const std::optional<syntax::Range> ended = frame_->lastDeclaration(name.text);
      ended && !frame_->find(name.text))
    return failure.note(locate(*ended), "this `{}` ended with its block", name.text)
        .help("declare it with `var` before the block, and assign it inside");
  for (const syntax::KernelDecl &kernel : frame_->module.file->kernels)
    if (kernel.name.text == name.text && adviceForName(name.text).empty())
      return failure
          .note(locate(kernel.name.range), "this is a kernel, which only a kernel's body can call")
          .help("move what they share into a `fn`");
  for (const Module *import : frame_->module.imports) {
    if (!import->header) continue;
    const auto unusable = import->header->functions.find(name.text);
    if (unusable == import->header->functions.end()) continue;
    for (const Diagnostic::Note &problem : unusable->second.problems)
      failure.note(problem.location, "{}", problem.text);
    return failure;
  }
  for (const Module &module : modules_.all)
    if (const Declaration *elsewhere = module.findExported(name.text);
        elsewhere && !isDeclared(name.text))
      return failure
          .note(elsewhere->location(),
                "it is declared here, in a file that this one does not import")
          .help("imports are not transitive: add an `import` for that file");
  if (looksLikeComment(where))
    return failure.help("`//` is floor division; start a comment with `#`");
  for (const Frame *outer = frame_->outer; outer; outer = outer->outer)
    if (outer->find(name.text))
      return failure.help(
          "a function sees only its parameters and the top level: pass `{}` as an argument",
          name.text);
  // A single letter is more likely a slip than a name from elsewhere.
  const bool advises = what == "function" || name.text.size() > 1;
  return failure.helpText(syntax::didYouMean(name.text, visibleNames()))
      .helpText(advises ? adviceForName(name.text) : "");
}

Object Checker::valueOf(const Declaration &declaration, Location use) {
  if (!declaration.constant)
    return Function{nullptr, declaration.function, declaration.module, declaration.imported};
  if (const auto known = session_.constants->find(declaration.constant);
      known != session_.constants->end())
    return known->second[declaration.position];
  if (evaluating_.contains(declaration.constant))
    return emitter_
        .error(use, "recursion", "the constant `{}` depends on itself", declaration.name.text)
        .note(declaration.location(), "it is declared here");
  if (!fileConstants_.contains(declaration.constant))
    evaluateFileConstant(*declaration.module, *declaration.constant);
  return fileConstants_[declaration.constant][declaration.position];
}

void Checker::evaluateFileConstant(const Module &module, const syntax::BindStmt &statement) {
  ir::Block scratch;
  const Emitter::Into into(emitter_, scratch);
  Frame frame(module, nullptr, regions_.depth());
  const llvm::SaveAndRestore inFrame(frame_, &frame);
  const llvm::SaveAndRestore onHost(emitter_.stage, Stage::Host);
  const llvm::SaveAndRestore<ir::Value *> beforeLaunch(smCount_, nullptr);
  // A function that is being inlined may be called again here, and that is no recursion.
  const llvm::SaveAndRestore<decltype(inlined_)> afresh(inlined_, {});

  evaluating_.insert(&statement);
  Operand value = evaluate(*statement.value);
  if (!checkConstant(emitter_, value, "the value of a `const`")) value = {};
  evaluating_.erase(&statement);
  std::vector<Operand> values = unpack(value, *statement.value, statement.names.size());
  if (request_.observer)
    for (const auto [name, each] : llvm::zip(statement.names, values))
      request_.observer({each, locate(name.range)});
  fileConstants_[&statement] = std::move(values);
}

Local &Checker::declare(Local::Kind kind, const syntax::Identifier &name, Object object) {
  const Local *earlier = frame_->find(name.text);
  if (earlier && name.text != "_") {
    const Failure failure =
        emitter_.error(locate(name.range), "redeclared", "`{}` is already declared", name.text)
            .note(locate(earlier->name.range),
                  "it is declared here, and nothing may hide a parameter or local");
    if (earlier->kind == Local::Kind::Var) {
      failure.help("to change it, write `{} = ...`; otherwise choose another name", name.text);
    } else if (earlier->kind == Local::Kind::Let) {
      failure.help("choose another name, or declare the first with `var` and assign it");
    } else {
      failure.help("choose another name");
    }
    // Which of the two a later use means is a guess, and a wrong guess would bring more errors.
    object = {};
  }
  nameValue(object, name.text);
  if (request_.observer) request_.observer({object, locate(name.range)});
  Local &local = frame_->add(kind, name, std::move(object));
  if (kind == Local::Kind::Var)
    local.variable = {name.text, local.object.value(), regions_.depth()};
  return local;
}

void Checker::nameValue(const Object &object, std::string_view name) {
  ir::Value *value = object.is<Span>() ? object.as<Span>()->start : object.value();
  if (!value || !value->name.empty() || value->definedBy(ir::OpKind::Const)) return;
  if (name == "_" || frame_->module.isPrelude()) return;
  value->name = name;
  if (value->def()) emitter_.grow(name.size() / kBytesPerOp, value->def()->location);
}

ir::Value *Checker::read(Variable &variable, Location where) {
  // Each loop or branch on the way may have to carry it in and out.
  const size_t crossed = regions_.depth() - variable.depth;
  const bool fits = emitter_.grow(crossed * 2 * (1 + (variable.name.size() / kBytesPerOp)), where);
  return fits ? regions_.read(variable) : nullptr;
}

} // namespace tkc::check
