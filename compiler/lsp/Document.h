// What an editor can ask about one version of one file. It knows nothing of the protocol.
#pragma once

#include "program/Defines.h"
#include "syntax/Outline.h"

namespace tkc::lsp {

struct DocumentOptions {
  std::vector<std::string> includeFolders;
  /// For the kernels that have these constants.
  program::Assignments defines;
  int arch = 90;
};

class Document {
public:
  struct Hover {
    syntax::Range range;
    std::string markdown;
  };
  struct Definition {
    Location location;
    std::string libraryPath; ///< Empty unless it is in the standard library.
  };
  struct Completion {
    std::string name, detail;
    syntax::Symbol::Kind kind;
  };

  /// While the text does not load, `earlier` supplies the imports.
  Document(std::string path, std::string text, DocumentOptions options, const Document *earlier);

  const SourceFile &source() const { return *file_->source; }
  const syntax::Outline &outline() const { return outline_; }
  /// Those of `tkc check`.
  const Diagnostics &diagnostics() const { return diagnostics_; }

  std::optional<Hover> hover(uint32_t offset);
  std::optional<Definition> definition(uint32_t offset) const;
  /// The uses in this file of the name at `offset`.
  std::vector<syntax::Range> references(uint32_t offset, bool withDeclaration) const;
  std::vector<Completion> completions(uint32_t offset) const;

private:
  struct Loaded {
    Sources sources;
    std::unique_ptr<check::Program> program;
  };
  /// All that the checker found an expression or a name to be.
  struct Meanings {
    std::vector<std::string> descriptions;
    std::string assumption;
  };

  check::Request requestFor(const check::Signature &kernel) const;
  void learnMeanings();
  std::string describeMeanings(syntax::Range range) const;
  std::optional<Definition> findImported(const syntax::NameUse &use) const;
  std::string describeName(const syntax::NameUse &use) const;

  DocumentOptions options_;
  std::shared_ptr<Loaded> own_ = std::make_shared<Loaded>(), imports_;
  Diagnostics diagnostics_;
  std::unique_ptr<syntax::File> file_;
  syntax::Outline outline_;
  std::optional<std::map<std::pair<uint32_t, uint32_t>, Meanings>> meanings_;
};

} // namespace tkc::lsp
