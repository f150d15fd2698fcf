#include "lsp/Document.h"

#include "check/Builtins.h"
#include "check/Describe.h"
#include "check/Modules.h"
#include "syntax/Parse.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::lsp {
namespace {

using syntax::Range;
using syntax::Symbol;

constexpr size_t kMostMeanings = 6;

std::unique_ptr<syntax::File> parseQuietly(const SourceFile &source) {
  Diagnostics ignored;
  return syntax::parse(source, ignored);
}

/// Each `-D NAME=VALUE` of a comment that shows a tkc command.
program::Assignments definesInComments(const syntax::File &file) {
  program::Assignments defines;
  for (const Range comment : file.comments) {
    llvm::SmallVector<llvm::StringRef> words;
    llvm::SplitString(llvm::StringRef(file.text(comment)).split("tkc ").second, words);
    for (size_t i = 0; i < words.size(); ++i) {
      if (!words[i].consume_front("-D")) continue;
      const auto [name, value] =
          (words[i].empty() && i + 1 < words.size() ? words[i + 1] : words[i]).split('=');
      if (!value.empty()) defines.emplace_back(name, value.rtrim("`"));
    }
  }
  return defines;
}

/// Stand-ins for the types and extents in `<>` that were not given, without which no tile has a
/// shape. Gives them as text.
std::string assumeConstants(const check::Signature &kernel, check::Request &request) {
  std::vector<std::string> assumed;
  for (const check::Signature::Constant &constant : kernel.constants) {
    if (constant.hasDefault || request.defines.contains(constant.name)) continue;
    for (const check::Signature::Parameter &parameter : kernel.parameters) {
      const char *value = parameter.element == constant.name                     ? "bf16"
                          : llvm::is_contained(parameter.extents, constant.name) ? "128"
                                                                                 : nullptr;
      if (value && request.defines.emplace(constant.name, value).second)
        assumed.push_back(constant.name + " = " + value);
    }
  }
  return llvm::join(assumed, ", ");
}

std::string codeBlock(llvm::StringRef code) { return "```tk\n" + code.rtrim().str() + "\n```\n"; }

/// A declaration, and then the comment on the lines just above it.
std::string describeDeclaration(const SourceFile &source, Range range, bool withComment) {
  std::string comment;
  for (int line = source.lineOf(range.begin) - 1; line > 0 && withComment; --line) {
    llvm::StringRef text = llvm::StringRef(source.lineText(line)).trim();
    if (!text.consume_front("#")) break;
    comment.insert(0, text.trim().str() + '\n');
  }
  return codeBlock(source.text().substr(range.begin, range.end - range.begin)) + comment;
}

/// In the order in which a name is looked up.
std::vector<const check::Module *> visibleModules(const check::Program &program) {
  std::vector<const check::Module *> modules = program.modules().main().imports;
  modules.push_back(program.modules().prelude);
  return modules;
}

const check::Declaration *findExported(const check::Program &program, std::string_view name) {
  for (const check::Module *module : visibleModules(program))
    if (const check::Declaration *declaration = module->findExported(name)) return declaration;
  return nullptr;
}

std::string signatureOf(const check::Builtin &builtin) {
  return fmt::format("{}({})", builtin.name, builtin.parameters);
}

} // namespace

Document::Document(std::string path, std::string text, DocumentOptions options,
                   const Document *earlier)
    : options_(std::move(options)), file_(parseQuietly(own_->sources.add(path, text))),
      outline_(*file_) {
  for (const auto &define : definesInComments(*file_))
    if (!llvm::is_contained(llvm::make_first_range(options_.defines), define.first))
      options_.defines.push_back(define);
  const check::LoadOptions loading = program::loadOptions(options_.includeFolders);
  own_->program =
      check::Program::fromText(path, std::move(text), loading, own_->sources, diagnostics_);
  imports_ = own_->program || !earlier ? own_ : earlier->imports_;
  if (!imports_->program) {
    Diagnostics ignored;
    imports_ = std::make_shared<Loaded>();
    imports_->program =
        check::Program::fromText(std::move(path), "", loading, imports_->sources, ignored);
  }
  if (!own_->program) return;

  check::Request request;
  request.arch = options_.arch;
  for (const check::Signature &kernel : own_->program->kernels())
    request.defines.merge(requestFor(kernel).defines);
  own_->program->check(nullptr, request, diagnostics_);
}

check::Request Document::requestFor(const check::Signature &kernel) const {
  check::Request request;
  request.arch = options_.arch;
  // A pin would hide the errors of the other choices.
  for (const auto &[name, value] : options_.defines)
    if (kernel.hasConstant(name) && !llvm::is_contained(kernel.tuned, name))
      request.defines[name] = value;
  return request;
}

void Document::learnMeanings() {
  meanings_.emplace();
  if (!own_->program) return;
  const SourceFile *main = own_->program->modules().main().file->source;
  std::string assumption;
  const auto observe = [&](const check::Operand &value) {
    const Location &where = value.location;
    if (where.file != main || !value.valid()) return;
    const auto [entry, isNew] = meanings_->try_emplace({where.offset, where.offset + where.length});
    Meanings &meanings = entry->second;
    // What depends on no assumption has been met in the first pass.
    if (isNew) meanings.assumption = assumption;
    if (meanings.descriptions.size() > kMostMeanings || meanings.assumption != assumption) return;
    if (std::string text = check::describe(value); !llvm::is_contained(meanings.descriptions, text))
      meanings.descriptions.push_back(std::move(text));
  };
  Diagnostics ignored;
  if (own_->program->kernels().empty())
    own_->program->check(nullptr, {.arch = options_.arch, .observer = observe}, ignored);
  for (const bool assumes : {false, true})
    for (const check::Signature &kernel : own_->program->kernels()) {
      check::Request request = requestFor(kernel);
      request.observer = observe;
      assumption = assumes ? assumeConstants(kernel, request) : "";
      if (!assumes || !assumption.empty()) own_->program->check(&kernel, request, ignored);
    }
}

std::string Document::describeMeanings(Range range) const {
  const auto found = meanings_->find({range.begin, range.end});
  if (found == meanings_->end()) return "";
  const auto &[descriptions, assumption] = found->second;
  // They differ between `tune` choices, calls and the iterations of a `const for`.
  std::string text = llvm::join(llvm::ArrayRef(descriptions).take_front(kMostMeanings), "\nor ");
  if (descriptions.size() > kMostMeanings) text += "\nor others";
  return "```text\n" + text + "\n```\n" +
         (assumption.empty() ? "" : "Assuming " + assumption + ".\n");
}

std::string Document::describeName(const syntax::NameUse &use) const {
  if (const Symbol *symbol = outline_.resolve(use)) {
    std::string declaration = describeDeclaration(source(), symbol->declaration, symbol->topLevel);
    if (symbol->kind == Symbol::Kind::Function) return declaration;
    // The target of an assignment is not evaluated, but is what it was declared as.
    const std::string meanings = describeMeanings(use.name.range);
    return (meanings.empty() ? describeMeanings(symbol->name.range) : meanings) + declaration;
  }
  if (use.role == syntax::NameUse::Role::Label) return "";
  if (const check::Declaration *imported = findExported(*imports_->program, use.name.text)) {
    const Location where = imported->location();
    const syntax::Outline theirs(*imported->module->file);
    for (const Symbol &symbol : theirs.symbols())
      if (symbol.topLevel && symbol.name.range.begin == where.offset)
        return describeDeclaration(*where.file, symbol.declaration, true);
    return "```cpp\n" + std::string(where.file->lineText(where.line())) + "\n```\n";
  }
  if (const check::Builtin *builtin = check::findBuiltin(use.name.text))
    return codeBlock(signatureOf(*builtin)) + "Built in.\n";
  return "";
}

std::optional<Document::Hover> Document::hover(uint32_t offset) {
  if (!meanings_) learnMeanings();
  if (const syntax::NameUse *use = outline_.useAt(offset); use && offset < use->name.range.end)
    if (std::string text = describeName(*use); !text.empty()) return Hover{use->name.range, text};
  // Elsewhere, the smallest expression around it: on `@` the product, and on `[` the tile.
  std::optional<Range> smallest;
  for (const auto &[begin, end] : llvm::make_first_range(*meanings_))
    if (begin <= offset && offset < end &&
        (!smallest || end - begin < smallest->end - smallest->begin))
      smallest = {begin, end};
  if (!smallest) return std::nullopt;
  return Hover{*smallest, describeMeanings(*smallest)};
}

std::optional<Document::Definition> Document::findImported(const syntax::NameUse &use) const {
  if (use.role == syntax::NameUse::Role::Label) return std::nullopt;
  if (outline_.mayCallKernel(use))
    for (const check::Module *module : visibleModules(*imports_->program))
      for (const syntax::KernelDecl &kernel : module->file->kernels)
        if (kernel.name.text == use.name.text && !module->find(use.name.text))
          return Definition{module->file->locate(kernel.name.range), module->libraryPath};
  const check::Declaration *imported = findExported(*imports_->program, use.name.text);
  if (!imported) return std::nullopt;
  return Definition{imported->location(), imported->module->libraryPath};
}

std::optional<Document::Definition> Document::definition(uint32_t offset) const {
  for (const syntax::ImportDecl &import : file_->imports) {
    if (offset < import.range.begin || offset >= import.range.end) continue;
    llvm::StringRef name = import.path->value;
    while (name.consume_front("../") || name.consume_front("./")) continue;
    for (const check::Module *module : visibleModules(*imports_->program))
      if (const std::string &path = module->file->source->path();
          path == name || path.ends_with("/" + name.str()))
        return Definition{{module->file->source}, module->libraryPath};
  }
  const syntax::NameUse *use = outline_.useAt(offset);
  if (!use) return std::nullopt;
  if (const Symbol *symbol = outline_.resolve(*use))
    return Definition{file_->locate(symbol->name.range)};
  return findImported(*use);
}

std::vector<Range> Document::references(uint32_t offset, bool withDeclaration) const {
  const syntax::NameUse *asked = outline_.useAt(offset);
  if (!asked || asked->role == syntax::NameUse::Role::Label) return {};
  const Symbol *symbol = outline_.resolve(*asked);
  std::vector<Range> ranges;
  for (const syntax::NameUse &use : outline_.uses())
    if (use.name.text == asked->name.text && use.role != syntax::NameUse::Role::Label &&
        outline_.resolve(use) == symbol &&
        (withDeclaration || !symbol || symbol->name.range.begin != use.name.range.begin))
      ranges.push_back(use.name.range);
  return ranges;
}

std::vector<Document::Completion> Document::completions(uint32_t offset) const {
  std::vector<Completion> found;
  llvm::StringSet<> seen;
  const auto add = [&](std::string_view name, std::string detail, Symbol::Kind kind) {
    if (seen.insert(name).second) found.push_back({std::string(name), std::move(detail), kind});
  };
  for (const Symbol &symbol : llvm::reverse(outline_.symbols()))
    if (symbol.scope.begin <= offset && offset < symbol.scope.end)
      add(symbol.name.text, check::sourceText(file_->locate(symbol.declaration)), symbol.kind);
  for (const check::Module *module : visibleModules(*imports_->program))
    for (const std::string_view name : module->names)
      if (const check::Declaration *declaration = module->findExported(name))
        add(name, module->file->source->path(),
            declaration->constant ? Symbol::Kind::Constant : Symbol::Kind::Function);
  for (const check::Builtin &builtin : check::builtins())
    add(builtin.name, signatureOf(builtin), Symbol::Kind::Function);
  return found;
}

} // namespace tkc::lsp
