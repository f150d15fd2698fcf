// `tkc fmt`
#include "syntax/Format.h"

#include "driver/Session.h"
#include "toolchain/Folders.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <fmt/core.h>

namespace tkc::driver {
namespace {

namespace fs = llvm::sys::fs;

/// The .tk files under `folder`, sorted, but not in hidden folders or behind links.
llvm::Error findPrograms(const std::string &folder, std::vector<std::string> &paths) {
  std::vector<std::string> found;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error, false), end; !error && entry != end;
       entry.increment(error)) {
    if (llvm::sys::path::filename(entry->path()).starts_with("."))
      entry.no_push();
    else if (entry->path().ends_with(".tk") && entry->type() == fs::file_type::regular_file)
      found.push_back(entry->path());
  }
  if (error) return failure(fmt::format("cannot list `{}`: {}", folder, error.message()));
  llvm::sort(found);
  llvm::append_range(paths, found);
  return llvm::Error::success();
}

void reportDifference(const SourceFile &file, llvm::StringRef formatted, Diagnostics &diagnostics) {
  const std::string_view text = file.text();
  const auto at = static_cast<uint32_t>(std::ranges::mismatch(text, formatted).in1 - text.begin());
  const size_t start = formatted.take_front(at).find_last_of('\n') + 1;
  const llvm::StringRef line = formatted.substr(start).split('\n').first.rtrim();
  diagnostics.error({&file, at, 1}, "not-formatted", "this is not how `tkc fmt` writes it")
      .help(line.empty() || line == llvm::StringRef(file.lineText(file.lineOf(at))).rtrim()
                ? "`tkc fmt` mends the white space here"
                : fmt::format("it writes `{}`", line.str()));
}

llvm::Error formatFile(const std::string &path, bool check, Session &session) {
  const bool piped = path == "-";
  if (!piped && isStream(path))
    return usageError(fmt::format("`{}` is not a file", path), "`tkc fmt -` reads standard input");
  llvm::Expected<std::string> text = readFile(piped ? "/dev/stdin" : path);
  if (!text) return text.takeError();
  const SourceFile &file = session.sources.add(piped ? "stdin.tk" : path, std::move(*text));
  const std::optional<std::string> formatted = syntax::format(file, session.diagnostics);
  if (!formatted) return diagnosed();
  if (piped && !check) return writeFile("-", *formatted);
  if (*formatted == file.text()) return llvm::Error::success();
  if (!check) return writeFile(path, *formatted);
  reportDifference(file, *formatted, session.diagnostics);
  return diagnosed();
}

} // namespace

llvm::Error execute(const FormatOptions &options, Session &session) {
  std::vector<std::string> paths;
  for (const std::string &path : options.files) {
    if (!fs::is_directory(path))
      paths.push_back(path);
    else if (llvm::Error error = findPrograms(path, paths))
      return error;
  }
  // One bad file does not hold up the others.
  llvm::Error errors = llvm::Error::success();
  for (const std::string &path : paths)
    errors = llvm::joinErrors(std::move(errors), formatFile(path, options.check, session));
  return errors;
}

} // namespace tkc::driver
