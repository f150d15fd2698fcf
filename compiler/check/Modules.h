// A program's files, and the names at the top level of each.
#pragma once

#include "check/Check.h"
#include "check/Header.h"
#include "syntax/Tree.h"

#include "llvm/ADT/StringMap.h"

namespace tkc::check {

struct FileConstants;
struct Module;

/// A function, or one of the names of a `const`.
struct Declaration {
  const Module *module = nullptr;
  syntax::Identifier name;
  const syntax::FunctionDecl *function = nullptr;
  const syntax::BindStmt *constant = nullptr;
  size_t position = 0; ///< Among the names of `constant`.
  const ImportedFunction *imported = nullptr;

  Location location() const;
};

struct Module {
  std::unique_ptr<syntax::File> file;
  /// Its path within the standard library; empty for any other file.
  std::string libraryPath;
  /// For a CUDA header, whose `file` has only its source.
  std::unique_ptr<Header> header;
  std::vector<const Module *> imports;
  llvm::StringMap<Declaration> declarations;
  std::vector<std::string_view> names; ///< Those of `declarations`, in a fixed order.

  bool isPrelude() const { return libraryPath == "prelude.tk"; }
  const Declaration *find(std::string_view name) const;
  /// The same, as other files see it.
  const Declaration *findExported(std::string_view name) const;
};

class Modules {
public:
  /// Reads `path`, unless `text` is given, and all that it imports. Null after an error.
  static std::unique_ptr<Modules> load(std::string path, std::optional<std::string> text,
                                       const LoadOptions &options, Sources &sources,
                                       Diagnostics &diagnostics);

  explicit Modules(Sources &sources) : sources(sources) {}

  const Module &main() const { return all.front(); }

  Sources &sources;
  std::deque<Module> all;
  std::vector<const SourceFile *> filesFromDisk;
  const Module *prelude = nullptr;
  /// By `arch` and `ranks`, once they are found without a diagnostic, so that each kernel need not.
  std::map<std::tuple<int, int, bool>, std::shared_ptr<const FileConstants>> constants;
};

} // namespace tkc::check
