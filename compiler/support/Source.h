// Source files, and places in them.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace tkc {

class SourceFile {
public:
  /// Drops a UTF-8 byte order mark. Lines end in LF, CRLF or CR.
  SourceFile(std::string path, std::string text);

  const std::string &path() const { return path_; }
  std::string_view text() const { return text_; }
  /// Lines and columns count from 1. Columns count code points.
  int lineOf(uint32_t offset) const;
  int columnOf(uint32_t offset) const;
  uint32_t lineStart(int line) const { return lineStarts_[line - 1]; }
  /// Without its line ending.
  std::string_view lineText(int line) const;

private:
  std::string path_, text_;
  std::vector<uint32_t> lineStarts_;
};

/// A range of source text. Inside an inlined function, `caller` is the place of the call.
struct Location {
  const SourceFile *file = nullptr;
  uint32_t offset = 0, length = 0;
  const Location *caller = nullptr;

  bool known() const { return file != nullptr; }
  int line() const { return file ? file->lineOf(offset) : 0; }
};

/// The place of `part`, which lies within the text of `file`.
inline Location locationOf(const SourceFile &file, std::string_view part) {
  return {&file, static_cast<uint32_t>(part.data() - file.text().data()),
          static_cast<uint32_t>(part.size())};
}

/// Owns what locations point to, so it outlives all syntax trees and IR.
class Sources {
public:
  const SourceFile &add(std::string path, std::string text) {
    return files_.emplace_back(std::move(path), std::move(text));
  }
  const Location *keep(const Location &call) { return &calls_.emplace_back(call); }

private:
  std::deque<SourceFile> files_;
  std::deque<Location> calls_;
};

} // namespace tkc
