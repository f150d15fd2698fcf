#include "support/Source.h"

#include <algorithm>

namespace tkc {
namespace {

constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool continuesCodePoint(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

} // namespace

SourceFile::SourceFile(std::string path, std::string text)
    : path_(std::move(path)), text_(std::move(text)) {
  if (text_.starts_with(kByteOrderMark)) text_.erase(0, kByteOrderMark.size());
  lineStarts_.push_back(0);
  for (size_t i = 0; i < text_.size(); ++i) {
    const bool endsLine = text_[i] == '\n' || (text_[i] == '\r' && text_[i + 1] != '\n');
    if (endsLine) lineStarts_.push_back(static_cast<uint32_t>(i + 1));
  }
}

int SourceFile::lineOf(uint32_t offset) const {
  return static_cast<int>(std::ranges::upper_bound(lineStarts_, offset) - lineStarts_.begin());
}

int SourceFile::columnOf(uint32_t offset) const {
  const uint32_t start = lineStart(lineOf(offset));
  const std::string_view before = text().substr(start, offset - start);
  return 1 + static_cast<int>(before.size() - std::ranges::count_if(before, continuesCodePoint));
}

std::string_view SourceFile::lineText(int line) const {
  if (line < 1 || static_cast<size_t>(line) > lineStarts_.size()) return {};
  const std::string_view rest = text().substr(lineStart(line));
  return rest.substr(0, rest.find_first_of("\r\n"));
}

} // namespace tkc
