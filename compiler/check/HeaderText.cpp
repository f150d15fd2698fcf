#include "check/HeaderText.h"

#include "syntax/Encoding.h"
#include "syntax/Limits.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fmt/core.h>

namespace tkc::check {
namespace {

using llvm::StringRef;

/// tk/standard.cuh has what device code can use of these. Host code is left out of an import.
constexpr StringRef kHostHeaders =
    "assert.h ctype.h errno.h float.h inttypes.h limits.h math.h stdarg.h stdbool.h stddef.h "
    "stdint.h stdio.h stdlib.h string.h time.h unistd.h cuda.h cuda_runtime.h cuda_runtime_api.h "
    "device_functions.h device_launch_parameters.h math_functions.h vector_functions.h "
    "vector_types.h";
/// The toolkit has these as <cuda/std/...>.
constexpr StringRef kPortedHeaders = "array limits type_traits utility";

bool isListed(StringRef list, StringRef name) {
  return llvm::is_contained(llvm::split(list, ' '), name);
}

bool isWordCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

struct Directive {
  StringRef line;       ///< From the `#`, without the line's end.
  StringRef name, rest; ///< "include" and "<x.h> // Why"
  bool inBraces = false;

  StringRef word() const { return rest.take_while(isWordCharacter); }
  /// How it changes the number of open conditions.
  int nesting() const { return name.starts_with("if") ? 1 : name == "endif" ? -1 : 0; }
};

/// How many bytes the comment, literal, word or character at the start of `rest` takes.
size_t lengthOfToken(StringRef rest) {
  const auto through = [&](StringRef end, size_t from) {
    const size_t found = rest.find(end, from);
    return found == StringRef::npos ? rest.size() : found + end.size();
  };
  const auto escapeAt = [&](size_t at) -> size_t {
    return rest[at] != '\\' ? 1 : rest.substr(at + 1).starts_with("\r\n") ? 3 : 2;
  };
  if (rest.starts_with("/*")) return through("*/", 2);
  if (const bool comment = rest.starts_with("//"); comment || rest[0] == '"' || rest[0] == '\'') {
    size_t end = 1;
    for (; end < rest.size() && rest[end] != '\n' && rest[end] != '\r'; end += escapeAt(end))
      if (!comment && rest[end] == rest[0]) return end + 1;
    return std::min(end, rest.size());
  }
  if (!isWordCharacter(rest[0])) return std::min(escapeAt(0), rest.size());
  const bool number = llvm::isDigit(rest[0]);
  const StringRef word =
      rest.take_while([&](char c) { return isWordCharacter(c) || (number && c == '\''); });
  if (!isListed("R u8R uR UR LR", word) || !rest.substr(word.size()).starts_with("\""))
    return word.size();
  constexpr size_t kLongestDelimiter = 16;
  const StringRef delimiter = rest.substr(word.size() + 1, kLongestDelimiter).split('(').first;
  return through((")" + delimiter + "\"").str(), word.size());
}

std::vector<Directive> findDirectives(StringRef rest) {
  std::vector<Directive> directives;
  const auto atLineEnd = [&] { return rest.empty() || rest[0] == '\n' || rest[0] == '\r'; };
  bool lineIsEmpty = true;
  for (int64_t braces = 0; !rest.empty();
       rest = rest.substr(rest.empty() ? 0 : lengthOfToken(rest))) {
    if (lineIsEmpty && rest[0] == '#') {
      const StringRef start = rest;
      while (!atLineEnd()) rest = rest.drop_front(lengthOfToken(rest));
      const StringRef line = start.drop_back(rest.size()), words = line.drop_front().ltrim();
      const StringRef name = words.take_while(isWordCharacter);
      directives.push_back(
          {line, name, words.drop_front(name.size()).ltrim(" \t\\\r\n"), braces > 0});
    } else if (!llvm::isSpace(rest[0]) && !rest.starts_with("/*")) {
      lineIsEmpty = false;
      braces += (rest[0] == '{') - (rest[0] == '}');
    }
    lineIsEmpty |= atLineEnd();
  }
  return directives;
}

/// Whether all the directives lie within `#ifndef X`, `#define X` and the `#endif` of the first.
bool hasIncludeGuard(llvm::ArrayRef<Directive> directives) {
  if (directives.size() < 3 || directives[0].name != "ifndef" || directives[1].name != "define" ||
      directives[0].word() != directives[1].word())
    return false;
  int open = 0;
  for (const Directive &directive : directives.drop_back()) {
    open += directive.nesting();
    if (open == 0 || (open == 1 && directive.name.starts_with("el"))) return false;
  }
  return true;
}

bool isPragmaOnce(const Directive &directive) {
  return directive.name == "pragma" && directive.word() == "once";
}

class Joiner {
public:
  Joiner(llvm::ArrayRef<std::string> includeFolders, const FileSnapshot &files, FileReader read,
         Diagnostics &diagnostics)
      : files_(files), read_(read), diagnostics_(diagnostics) {
    for (const std::string &folder : includeFolders)
      if (!llvm::sys::fs::exists(folder + "/cuda_runtime.h") &&
          !llvm::sys::fs::exists(folder + "/cuda/std"))
        folders_.push_back(folder);
  }

  /// `conditional` says that some `#if` encloses the place.
  bool add(const SourceFile &file, Location place, bool conditional, bool inBraces) {
    if (file.text().find('\0') != StringRef::npos) return syntax::checkEncoding(file, diagnostics_);
    const std::vector<Directive> directives = findDirectives(file.text());
    const bool guarded = hasIncludeGuard(directives), once = llvm::any_of(directives, isPragmaOnce);
    const size_t number = visits_.try_emplace(&file, Visit{visits_.size()}).first->second.number;
    const Visit before = visits_[&file];
    if ((guarded || once) && (before.certain || before.open)) return true;
    if (!checkLimits(place)) return false;
    visits_[&file] = {number, !conditional, true, true};

    const bool needsGuard = once && (conditional || before.seen);
    if (needsGuard) {
      const std::string macro = fmt::format("TK_INCLUDED_{}", number);
      write(fmt::format("#ifndef {0}\n#define {0}\n", macro), place);
      joined_.macros.insert(macro);
    }
    ++depth_;
    if (!copy(file, directives, int{conditional} - int{guarded}, inBraces)) return false;
    --depth_;
    // Two ends of line, in case the file stops at a backslash.
    write(StringRef(joined_.text).rtrim().ends_with("\\") ? "\n\n" : "\n", place);
    if (needsGuard) write("#endif\n", place);
    visits_[&file].open = before.open;
    return true;
  }

  HeaderText take() { return std::move(joined_); }

private:
  struct Visit {
    size_t number = 0;
    bool certain = false; ///< It is in the text already, under no condition.
    bool open = false, seen = false;
  };

  void write(StringRef text, Location from) {
    joined_.pieces.push_back({joined_.text.size(), from});
    joined_.text += text;
  }

  bool checkLimits(Location place) {
    if (depth_ >= syntax::kMaxNesting)
      diagnostics_
          .error(place, "nesting-too-deep",
                 fmt::format("includes are nested more than {} deep here", syntax::kMaxNesting))
          .help("if a file includes itself, start it with `#pragma once`");
    else if (joined_.text.size() > syntax::kMaxSourceBytes)
      diagnostics_.error(place, "file-too-large",
                         fmt::format("with what it includes, this header is larger than {} MiB",
                                     syntax::kMaxSourceBytes >> 20));
    else
      return true;
    return false;
  }

  bool copy(const SourceFile &file, llvm::ArrayRef<Directive> directives, int conditions,
            bool inBraces) {
    StringRef rest = file.text();
    for (const Directive &directive : directives) {
      conditions += directive.nesting();
      if ((directive.name == "define" || directive.name == "undef") && !directive.word().empty())
        joined_.macros.insert(directive.word().str());
      const size_t test = directive.line.find("__has_include");
      if (directive.name != "include" && !isPragmaOnce(directive) && test == StringRef::npos)
        continue;
      const StringRef before = rest.take_front(directive.line.begin() - rest.begin());
      write(before, locationOf(file, before));
      rest = rest.drop_front(before.size() + directive.line.size());
      if (directive.name == "include") {
        if (!include(file, directive, conditions > 0, inBraces || directive.inBraces)) return false;
      } else if (!isPragmaOnce(directive)) {
        answerTests(file, directive.line);
      }
    }
    write(rest, locationOf(file, rest));
    return true;
  }

  /// `"x.h"` or `<x.h>` with its delimiters, or empty.
  static StringRef headerNameAt(StringRef text) {
    if (!text.starts_with("\"") && !text.starts_with("<")) return {};
    return text.take_front(text.find(text[0] == '<' ? '>' : '"', 1) + 1);
  }

  /// Empty if it is not one of the user's files.
  std::string find(const SourceFile &from, StringRef delimited) const {
    if (delimited.empty()) return "";
    const StringRef name = delimited.drop_front().drop_back();
    std::vector<std::string> folders = folders_;
    if (delimited[0] == '"')
      folders.insert(folders.begin(), llvm::sys::path::parent_path(from.path()).str());
    for (const std::string &folder : folders) {
      llvm::SmallString<128> path(llvm::sys::path::is_absolute(name) ? "" : folder);
      llvm::sys::path::append(path, name);
      if (files_.has(std::string(path))) return std::string(path);
    }
    return "";
  }

  /// The compilers cannot see the user's files, so `__has_include` of one becomes 1.
  void answerTests(const SourceFile &file, StringRef line) {
    while (!line.empty()) {
      const auto [before, after] = line.split("__has_include");
      const StringRef name = headerNameAt(after.ltrim(" \t("));
      const bool found = !find(file, name).empty();
      const StringRef kept = found ? before : line.drop_back(after.size());
      write(kept, locationOf(file, kept));
      line = after;
      if (!found) continue;
      write("1", locationOf(file, name));
      line = after.drop_front(name.end() - after.begin()).split(')').second;
    }
  }

  bool include(const SourceFile &from, const Directive &directive, bool conditional,
               bool inBraces) {
    const StringRef delimited = headerNameAt(directive.rest);
    const Location place = locationOf(from, delimited.empty() ? directive.line : delimited);
    if (const std::string path = find(from, delimited); !path.empty()) {
      const SourceFile *file = read_(path, place);
      write(fmt::format("// #include {}\n", delimited.str()), place);
      return file && add(*file, place, conditional, inBraces);
    }
    const StringRef name = delimited.slice(1, delimited.size() - 1);
    const bool ported = isListed(kPortedHeaders, name);
    const bool standard = delimited.starts_with("<") && llvm::all_of(name, isWordCharacter);
    if (!ported && (standard || isListed(kHostHeaders, name))) return true;
    const size_t begin = joined_.text.size();
    if (ported)
      write(fmt::format("#ifdef __CUDACC_RTC__\n#include <cuda/std/{0}>\n"
                        "namespace std {{ using namespace cuda::std; }}\n"
                        "#else\n#include <{0}>\n#endif",
                        name.str()),
            place);
    else
      write(directive.line, locationOf(from, directive.line));
    if (!inBraces) joined_.toolkitIncludes.push_back({begin, joined_.text.size()});
    return true;
  }

  std::vector<std::string> folders_;
  const FileSnapshot &files_;
  FileReader read_;
  Diagnostics &diagnostics_;
  HeaderText joined_;
  llvm::DenseMap<const SourceFile *, Visit> visits_;
  size_t depth_ = 0;
};

} // namespace

Location HeaderText::locate(size_t offset, size_t length) const {
  const Piece &piece = *std::prev(std::ranges::upper_bound(pieces, offset, {}, &Piece::begin));
  if (offset - piece.begin >= piece.from.length) return piece.from;
  const auto skipped = static_cast<uint32_t>(offset - piece.begin);
  return {piece.from.file, piece.from.offset + skipped,
          static_cast<uint32_t>(std::min<size_t>(length, piece.from.length - skipped))};
}

std::optional<HeaderText> joinIncludes(const SourceFile &header,
                                       llvm::ArrayRef<std::string> includeFolders, FileReader read,
                                       Diagnostics &diagnostics, const FileSnapshot &files) {
  Joiner joiner(includeFolders, files, read, diagnostics);
  const Location end = {&header, static_cast<uint32_t>(header.text().size())};
  if (!joiner.add(header, end, false, false)) return std::nullopt;
  return joiner.take();
}

} // namespace tkc::check
