#include "lsp/Server.h"

#include "support/Json.h"
#include "syntax/Format.h"
#include "toolchain/Cache.h"
#include "toolchain/Folders.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/LSP/Transport.h"
#include "llvm/Support/Path.h"

namespace tkc::lsp {
namespace {

namespace json = llvm::json;
namespace protocol = llvm::lsp;
using Kind = syntax::Symbol::Kind;
using Reply = protocol::Callback<json::Value>;

/// The fields of all the messages that are served; each has only some. LLVM's own types refuse a
/// document that is not a file yet.
struct Params {
  std::string uri;
  std::optional<std::string> text;
  int64_t line = 0, character = 0;
  bool withDeclaration = true;
};

bool fromJSON(const json::Value &value, Params &params, json::Path /*path*/) {
  const json::Object *object = value.getAsObject();
  if (!object) return true;
  const json::Object *holdsText = object->getObject("textDocument");
  if (holdsText) params.uri = holdsText->getString("uri").value_or("");
  if (const json::Array *changes = object->getArray("contentChanges"); changes && !changes->empty())
    holdsText = changes->back().getAsObject();
  if (const auto text = holdsText ? holdsText->getString("text") : std::nullopt)
    params.text = *text;
  if (const json::Object *position = object->getObject("position")) {
    params.line = position->getInteger("line").value_or(0);
    params.character = position->getInteger("character").value_or(0);
  }
  if (const json::Object *context = object->getObject("context"))
    params.withDeclaration = context->getBoolean("includeDeclaration").value_or(true);
  return true;
}

/// Drops a message that would overflow the parser's stack.
class Messages final : public protocol::JSONTransportInput {
public:
  bool hasError() const override { return input_.hasError(); }
  bool isEndOfInput() const override { return input_.isEndOfInput(); }
  llvm::LogicalResult readDelimitedMessage(std::string &) override { return llvm::failure(); }
  llvm::LogicalResult readStandardMessage(std::string &text) override {
    return llvm::success(llvm::succeeded(input_.readMessage(text)) &&
                         !llvm::errorToBool(parseJson(text).takeError()));
  }

private:
  protocol::JSONTransportInputOverFile input_{stdin};
};

/// The protocol counts UTF-16 units, of which a code point of four bytes has two.
int unitsOf(char byte) { return ((byte & 0xC0) != 0x80) + ((byte & 0xF8) == 0xF0); }

json::Value positionOf(const SourceFile &source, uint32_t offset) {
  const int line = source.lineOf(offset);
  int units = 0;
  for (const char byte : llvm::StringRef(source.text()).slice(source.lineStart(line), offset))
    units += unitsOf(byte);
  return json::Object{{"line", line - 1}, {"character", units}};
}

json::Value rangeOf(const SourceFile &source, syntax::Range range) {
  return json::Object{{"start", positionOf(source, range.begin)},
                      {"end", positionOf(source, range.end)}};
}

json::Value rangeOf(const Location &where) {
  return rangeOf(*where.file, {where.offset, where.offset + where.length});
}

uint32_t offsetOf(const SourceFile &source, const Params &at) {
  const auto size = static_cast<uint32_t>(source.text().size());
  if (at.line < 0 || at.line >= source.lineOf(size)) return size;
  const int line = static_cast<int>(at.line) + 1;
  uint32_t offset = source.lineStart(line);
  int64_t units = 0;
  for (const char byte : source.lineText(line)) {
    units += unitsOf(byte);
    if (units > at.character) break;
    ++offset;
  }
  return offset;
}

std::string validUtf8(std::string text) {
  return json::isUTF8(text) ? std::move(text) : json::fixUTF8(text);
}

/// An editor can show only files, and the standard library is inside tkc.
std::string copyToCache(const SourceFile &file) {
  const std::string cache = toolchain::Cache::fromEnvironment().folder();
  if (cache.empty()) return "";
  const std::string folder =
      joinPath(cache, "stdlib-" + toolchain::Cache::key({file.text()}).substr(0, 12));
  const std::string path = joinPath(folder, llvm::sys::path::filename(file.path()));
  const bool failed =
      llvm::errorToBool(toolchain::createFolders(folder)) ||
      (!llvm::sys::fs::exists(path) && llvm::errorToBool(writeFile(path, file.text())));
  return failed ? "" : path;
}

class Server {
public:
  explicit Server(DocumentOptions options) : options_(std::move(options)) {
    handler_.method("initialize", this, &Server::initialize);
    handler_.method("shutdown", this, &Server::shutDown);
    handler_.notification("textDocument/didOpen", this, &Server::change);
    handler_.notification("textDocument/didChange", this, &Server::change);
    handler_.notification("textDocument/didSave", this, &Server::save);
    handler_.notification("textDocument/didClose", this, &Server::close);
    handler_.method("textDocument/hover", this, &Server::answer<&Server::hover>);
    handler_.method("textDocument/definition", this, &Server::answer<&Server::definition>);
    handler_.method("textDocument/references", this, &Server::answer<&Server::references>);
    handler_.method("textDocument/completion", this, &Server::answer<&Server::completion>);
    handler_.method("textDocument/documentSymbol", this, &Server::answer<&Server::symbols>);
    handler_.method("textDocument/formatting", this, &Server::answer<&Server::formatting>);
  }

  llvm::Error run() {
    llvm::consumeError(transport_.run(handler_)); // The input's end counts as `exit`.
    if (shutDown_) return llvm::Error::success();
    return failure("the editor left without asking for `shutdown`",
                   "`tkc lsp` is for an editor to start; see docs/editors.md");
  }

private:
  void initialize(const Params &, Reply reply) {
    constexpr int kWholeText = 1;
    reply(json::Object{
        {"serverInfo", json::Object{{"name", "tkc"}, {"version", TKC_VERSION}}},
        {"capabilities",
         json::Object{{"textDocumentSync",
                       json::Object{{"openClose", true}, {"change", kWholeText}, {"save", true}}},
                      {"hoverProvider", true},
                      {"definitionProvider", true},
                      {"referencesProvider", true},
                      {"completionProvider", json::Object()},
                      {"documentSymbolProvider", true},
                      {"documentFormattingProvider", true}}}});
  }

  void shutDown(const Params &, Reply reply) {
    shutDown_ = true;
    reply(nullptr);
  }

  void change(const Params &params) {
    if (params.text) analyse(params.uri, *params.text);
  }

  /// Imports are read from disk, so any other document may have changed its meaning.
  void save(const Params &params) {
    for (const auto &[uri, document] : documents_)
      if (uri != params.uri) analyse(uri, std::string(document->source().text()));
  }

  void close(const Params &params) {
    documents_.erase(params.uri);
    publish(params.uri, {});
  }

  void analyse(const std::string &uri, std::string text) {
    const auto file = llvm::expectedToOptional(protocol::URIForFile::fromURI(uri));
    std::unique_ptr<Document> &document = documents_[uri];
    document = std::make_unique<Document>(file ? file->file().str() : "untitled.tk",
                                          std::move(text), options_, document.get());
    json::Array all;
    for (const Diagnostic &diagnostic : document->diagnostics().all())
      all.push_back(convert(diagnostic, *document, uri));
    publish(uri, std::move(all));
  }

  void publish(const std::string &uri, json::Array diagnostics) {
    transport_.notify("textDocument/publishDiagnostics",
                      json::Object{{"uri", uri}, {"diagnostics", std::move(diagnostics)}});
  }

  static bool isIn(const Document &document, const Location &where) {
    return where.known() && where.file->path() == document.source().path();
  }

  /// Null if no editor could open it.
  static json::Value locationOf(const Location &where, bool inLibrary, const Document &document,
                                const std::string &uri) {
    if (isIn(document, where)) return json::Object{{"uri", uri}, {"range", rangeOf(where)}};
    llvm::SmallString<128> path(inLibrary ? copyToCache(*where.file) : where.file->path());
    if (path.empty() || llvm::sys::fs::make_absolute(path)) return nullptr;
    const auto file = llvm::expectedToOptional(protocol::URIForFile::fromFile(path));
    if (!file) return nullptr;
    return json::Object{{"uri", file->uri().str()}, {"range", rangeOf(where)}};
  }

  /// What is wrong in another file shows at the call that leads there, or else at the top.
  static json::Value convert(const Diagnostic &diagnostic, const Document &document,
                             const std::string &uri) {
    std::string message = diagnostic.text;
    json::Array related;
    const auto relate = [&](const Location &where, const std::string &text) {
      // The imports of a file are named from the root, and those of the library are not.
      const bool inLibrary = where.known() && where.file->path().starts_with("stdlib/");
      json::Value place = where.known() ? locationOf(where, inLibrary, document, uri) : nullptr;
      if (place.getAsObject())
        related.push_back(
            json::Object{{"location", std::move(place)}, {"message", validUtf8(text)}});
      else
        message += "\nnote: " + text;
    };
    const Location *shown = nullptr;
    for (const Location *at = &diagnostic.location; at && at->known(); at = at->caller) {
      if (!shown && isIn(document, *at))
        shown = at;
      else
        relate(*at, at == &diagnostic.location ? "it is here" : "called from here");
    }
    for (const Diagnostic::Note &note : diagnostic.notes) relate(note.location, note.text);
    if (!diagnostic.fix.empty()) message += "\nhelp: " + diagnostic.fix;
    constexpr int kError = 1, kWarning = 2, kHint = 4;
    return json::Object{{"range", shown ? rangeOf(*shown) : rangeOf(document.source(), {})},
                        {"severity", diagnostic.severity == Severity::Error     ? kError
                                     : diagnostic.severity == Severity::Warning ? kWarning
                                                                                : kHint},
                        {"code", diagnostic.id},
                        {"source", "tkc"},
                        {"message", validUtf8(message)},
                        {"relatedInformation", std::move(related)}};
  }

  template <json::Value (*Question)(Document &, uint32_t offset, const Params &)>
  void answer(const Params &params, Reply reply) {
    const auto found = documents_.find(params.uri);
    if (found == documents_.end())
      return reply(llvm::make_error<protocol::LSPError>("the document is not open",
                                                        protocol::ErrorCode::InvalidParams));
    reply(Question(*found->second, offsetOf(found->second->source(), params), params));
  }

  static json::Value hover(Document &document, uint32_t offset, const Params &) {
    const std::optional<Document::Hover> found = document.hover(offset);
    if (!found) return nullptr;
    return json::Object{
        {"contents", json::Object{{"kind", "markdown"}, {"value", validUtf8(found->markdown)}}},
        {"range", rangeOf(document.source(), found->range)}};
  }

  static json::Value definition(Document &document, uint32_t offset, const Params &params) {
    const std::optional<Document::Definition> found = document.definition(offset);
    if (!found) return nullptr;
    return locationOf(found->location, !found->libraryPath.empty(), document, params.uri);
  }

  static json::Value references(Document &document, uint32_t offset, const Params &params) {
    json::Array all;
    for (const syntax::Range range : document.references(offset, params.withDeclaration))
      all.push_back(
          json::Object{{"uri", params.uri}, {"range", rangeOf(document.source(), range)}});
    return all;
  }

  static json::Value completion(Document &document, uint32_t offset, const Params &) {
    constexpr int kFunction = 3, kVariable = 6, kConstant = 21;
    json::Array all;
    for (const auto &[name, detail, kind] : document.completions(offset))
      all.push_back(json::Object{{"label", name},
                                 {"detail", validUtf8(detail)},
                                 {"kind", kind == Kind::Function   ? kFunction
                                          : kind == Kind::Constant ? kConstant
                                                                   : kVariable}});
    return all;
  }

  static json::Value symbols(Document &document, uint32_t, const Params &params) {
    constexpr int kFunction = 12, kConstant = 14;
    json::Array all;
    for (const syntax::Symbol &symbol : document.outline().symbols())
      if (symbol.topLevel)
        all.push_back(json::Object{
            {"name", std::string(symbol.name.text)},
            {"kind", symbol.kind == Kind::Constant ? kConstant : kFunction},
            {"location", json::Object{{"uri", params.uri},
                                      {"range", rangeOf(document.source(), symbol.declaration)}}}});
    return all;
  }

  static json::Value formatting(Document &document, uint32_t, const Params &) {
    const SourceFile &source = document.source();
    Diagnostics ignored;
    const std::optional<std::string> text = syntax::format(source, ignored);
    json::Array edits;
    if (text && *text != source.text())
      edits.push_back(
          json::Object{{"range", rangeOf(source, {0, static_cast<uint32_t>(source.text().size())})},
                       {"newText", *text}});
    return edits;
  }

  DocumentOptions options_;
  protocol::JSONTransport transport_{std::make_unique<Messages>(), llvm::outs()};
  protocol::MessageHandler handler_{transport_};
  std::map<std::string, std::unique_ptr<Document>> documents_;
  bool shutDown_ = false;
};

} // namespace

llvm::Error serve(DocumentOptions options) { return Server(std::move(options)).run(); }

} // namespace tkc::lsp
