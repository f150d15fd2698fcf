#include "check/Modules.h"

#include "check/FileSnapshot.h"
#include "support/Wording.h"
#include "syntax/Limits.h"
#include "syntax/Parse.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/Path.h"

#include <fmt/core.h>

namespace tkc::check {
namespace {

/// Without `.` parts, and `path` alone if that is absolute.
std::string pathFrom(llvm::StringRef folder, llvm::StringRef path) {
  llvm::SmallString<128> joined(llvm::sys::path::is_absolute(path) ? "" : folder);
  llvm::sys::path::append(joined, path);
  llvm::sys::path::remove_dots(joined);
  return std::string(joined);
}

class Loader {
public:
  Loader(Modules &modules, LoadOptions options, Diagnostics &diagnostics)
      : modules_(modules), options_(std::move(options)), diagnostics_(diagnostics) {
    if (!options_.files) options_.files = &disk_;
  }

  bool run(std::string path, std::optional<std::string> text) {
    const size_t before = diagnostics_.all().size();
    if (text) {
      add(modules_.sources.add(std::move(path), std::move(*text)));
    } else if (!fromDisk(path, {})) {
      return false;
    }
    modules_.prelude = fromLibrary("prelude.tk");
    if (!modules_.prelude)
      diagnostics_.error({}, "import-not-found", "the standard library has no prelude.tk");
    // The list grows as imports are found. Each file is read once, so cycles are harmless.
    for (size_t next = 0; next < modules_.all.size(); ++next) { // NOLINT(modernize-loop-convert)
      Module &module = modules_.all[next];
      for (const syntax::ImportDecl &import : module.file->imports) {
        if (diagnostics_.all().size() - before >= syntax::kMaxErrors) break;
        const Module *imported = resolve(module, import);
        if (imported && imported != &module && !llvm::is_contained(module.imports, imported))
          module.imports.push_back(imported);
      }
    }
    return diagnostics_.all().size() == before;
  }

private:
  Module &add(const SourceFile &file) {
    Module &module = modules_.all.emplace_back();
    module.file = syntax::parse(file, diagnostics_);
    for (const syntax::BindStmt *constant : module.file->constants)
      for (auto [position, name] : llvm::enumerate(constant->names))
        declare(module, {&module, name, nullptr, constant, position});
    for (const syntax::FunctionDecl &function : module.file->functions)
      declare(module, {&module, function.name, &function});
    llvm::StringMap<syntax::Identifier> kernels;
    for (const syntax::KernelDecl &kernel : module.file->kernels) {
      const auto [earlier, added] = kernels.try_emplace(kernel.name.text, kernel.name);
      if (!added) reportTwice(module, earlier->second, kernel.name);
    }
    return module;
  }

  void declare(Module &module, const Declaration &declaration) {
    const auto [earlier, added] =
        module.declarations.try_emplace(declaration.name.text, declaration);
    if (added)
      module.names.push_back(declaration.name.text);
    else if (declaration.name.text != "_")
      reportTwice(module, earlier->second.name, declaration.name);
  }

  void reportTwice(const Module &module, syntax::Identifier first, syntax::Identifier second) {
    if (++repeats_ > syntax::kMaxErrors) return;
    if (second.range.begin < first.range.begin) std::swap(first, second);
    diagnostics_
        .error(module.file->locate(second.range), "redeclared",
               fmt::format("`{}` is declared twice in this file", second.text))
        .note(module.file->locate(first.range), "it is first declared here")
        .help("rename one of them; there is no overloading");
  }

  const SourceFile *readOnce(const std::string &path, Location askedAt) {
    llvm::Expected<const FileSnapshot::File &> found =
        options_.files->read(path, syntax::kMaxSourceBytes);
    if (!found) {
      diagnostics_.error(askedAt, "unreadable-file", llvm::toString(found.takeError()));
      return nullptr;
    }
    const SourceFile *&file = read_[found->realPath];
    if (file) return file;
    file = &modules_.sources.add(path, found->text);
    modules_.filesFromDisk.push_back(file);
    return file;
  }

  const Module *fromDisk(const std::string &path, Location importedAt) {
    const SourceFile *file = readOnce(path, importedAt);
    if (!file) return nullptr;
    const auto [entry, isNew] = onDisk_.try_emplace(file);
    if (isNew)
      entry->second =
          importedAt.known() && path.ends_with(".cuh") ? addHeader(*file, importedAt) : &add(*file);
    return entry->second;
  }

  const Module *addHeader(const SourceFile &file, Location importedAt) {
    std::string scope = "cuh_";
    for (const char c : llvm::sys::path::stem(file.path()))
      if (llvm::isAlnum(c) || scope.back() != '_') scope += llvm::isAlnum(c) ? c : '_';
    while (!scopes_.insert(scope).second) scope += std::to_string(scopes_.size());
    std::unique_ptr<Header> header = Header::read(
        file, scope, importedAt, options_,
        [&](const std::string &path, Location askedAt) { return readOnce(path, askedAt); },
        diagnostics_);
    if (!header) return nullptr;
    Module &module = modules_.all.emplace_back();
    module.file = std::make_unique<syntax::File>(&file);
    module.header = std::move(header);
    for (const auto &[name, function] : module.header->functions)
      if (!function.overloads.empty())
        declare(module, {.module = &module, .name = {name}, .imported = &function});
    return &module;
  }

  const Module *fromLibrary(const std::string &path) {
    if (const Module *known = inLibrary_.lookup(path)) return known;
    const std::optional<std::string_view> text =
        options_.standardLibrary ? options_.standardLibrary(path) : std::nullopt;
    if (!text) return nullptr;
    Module &added = add(modules_.sources.add("stdlib/" + path, std::string(*text)));
    added.libraryPath = path;
    return inLibrary_[path] = &added;
  }

  const Module *resolve(const Module &importer, const syntax::ImportDecl &import) {
    const std::string name(import.path->value);
    const Location where = importer.file->locate(import.path->range);
    std::vector<std::string> folders = options_.includeFolders;
    if (importer.libraryPath.empty()) {
      folders.insert(folders.begin(),
                     llvm::sys::path::parent_path(importer.file->source->path()).str());
    } else if (const Module *beside = fromLibrary(
                   pathFrom(llvm::sys::path::parent_path(importer.libraryPath), name))) {
      return beside;
    }
    for (const std::string &folder : folders)
      if (options_.files->has(pathFrom(folder, name)))
        return fromDisk(pathFrom(folder, name), where);
    if (const Module *module = fromLibrary(pathFrom("", name))) return module;

    std::string searched;
    for (const std::string &folder : folders) searched += (folder.empty() ? "." : folder) + ", ";
    diagnostics_.error(where, "import-not-found", fmt::format("cannot find \"{}\"", name))
        .note(fmt::format("looked in {}and the standard library", searched))
        .help(name.ends_with(".tk") || name.ends_with(".cuh")
                  ? fmt::format("name its folder with {}", optionNames().includeFolder)
                  : fmt::format("write the whole name of a .tk file, as in \"{}.tk\"",
                                llvm::sys::path::stem(name).str()));
    return nullptr;
  }

  Modules &modules_;
  LoadOptions options_;
  FileSnapshot disk_;
  Diagnostics &diagnostics_;
  llvm::StringMap<const SourceFile *> read_; ///< By their real paths.
  llvm::DenseMap<const SourceFile *, const Module *> onDisk_;
  llvm::StringMap<const Module *> inLibrary_;
  llvm::StringSet<> scopes_; ///< Of the headers.
  size_t repeats_ = 0;
};

} // namespace

Location Declaration::location() const {
  return imported ? imported->overloads.front().location : module->file->locate(name.range);
}

const Declaration *Module::find(std::string_view name) const {
  const auto found = declarations.find(name);
  return found == declarations.end() ? nullptr : &found->second;
}

const Declaration *Module::findExported(std::string_view name) const {
  return isPrelude() && name.starts_with('_') ? nullptr : find(name);
}

std::unique_ptr<Modules> Modules::load(std::string path, std::optional<std::string> text,
                                       const LoadOptions &options, Sources &sources,
                                       Diagnostics &diagnostics) {
  auto modules = std::make_unique<Modules>(sources);
  if (!Loader(*modules, options, diagnostics).run(std::move(path), std::move(text))) return nullptr;
  return modules;
}

} // namespace tkc::check
