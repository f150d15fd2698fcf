#include "toolchain/Cache.h"

#include "toolchain/Folders.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <unistd.h>
#include <utime.h>

namespace tkc::toolchain {
namespace {

namespace fs = llvm::sys::fs;

/// Only files with these endings are ever removed: entries, and entries being written.
constexpr llvm::StringLiteral kSuffix = ".tkc-cache", kPartialSuffix = ".tkc-partial";
/// A partial entry of this age has lost its writer.
constexpr std::chrono::minutes kAbandonedAfter{10};
/// Part of every key, so that no other version of tkc or of this format reads an entry.
constexpr llvm::StringLiteral kVersion = "tkc " TKC_VERSION ", cache format 1\n";

/// Each part follows a line with its length.
std::string pack(llvm::ArrayRef<llvm::StringRef> parts) {
  std::string packed;
  for (const llvm::StringRef part : parts) (packed += std::to_string(part.size()) + '\n') += part;
  return packed;
}

std::optional<std::vector<std::string>> unpack(llvm::StringRef packed) {
  std::vector<std::string> parts;
  while (!packed.empty()) {
    size_t size = 0;
    if (packed.consumeInteger(10, size) || !packed.consume_front("\n") || size > packed.size())
      return std::nullopt;
    parts.push_back(packed.take_front(size).str());
    packed = packed.drop_front(size);
  }
  return parts;
}

/// Unlike `writeFile`, it names the partial file so that `trim` finds what a killed writer leaves.
void publish(const std::string &path, llvm::StringRef contents) {
  llvm::SmallString<32> unique;
  fs::createUniquePath(".%%%%%%%%", unique, false);
  const std::string partial = (path + "." + llvm::Twine(getpid()) + unique + kPartialSuffix).str();
  std::error_code error;
  llvm::raw_fd_ostream out(partial, error, fs::CD_CreateNew);
  if (error) return;
  out << contents;
  out.close();
  if (out.has_error() || fs::rename(partial, path)) std::ignore = fs::remove(partial);
  out.clear_error();
}

} // namespace

Cache Cache::fromEnvironment() {
  uint64_t limitBytes = kDefaultLimitBytes;
  uint32_t megabytes = 0;
  if (!llvm::StringRef(std::getenv("TKC_CACHE_MB")).getAsInteger(10, megabytes))
    limitBytes = uint64_t{megabytes} << 20;
  if (limitBytes == 0) return {"", 0};
  if (const llvm::StringRef folder = std::getenv("TKC_CACHE_DIR"); !folder.empty())
    return {folder.str(), limitBytes};
  llvm::SmallString<128> folder;
  return {llvm::sys::path::cache_directory(folder) ? joinPath(folder, "tkc") : "", limitBytes};
}

std::string Cache::key(llvm::ArrayRef<llvm::StringRef> inputs) {
  llvm::BLAKE3 hash;
  hash.update(kVersion);
  for (const llvm::StringRef input : inputs) {
    hash.update(std::to_string(input.size()) + '\n');
    hash.update(input);
  }
  return llvm::toHex(hash.final<20>(), true);
}

std::string Cache::fingerprint(const std::string &path) {
  constexpr uint64_t kSampleBytes = 64 << 10;
  uint64_t size = 0;
  if (fs::file_size(path, size)) return path;
  const uint64_t length = std::min(size, kSampleBytes);
  const auto head = llvm::MemoryBuffer::getFileSlice(path, length, 0);
  const auto tail = llvm::MemoryBuffer::getFileSlice(path, length, size - length);
  if (!head || !tail) return path;
  return key({std::to_string(size), (*head)->getBuffer(), (*tail)->getBuffer()});
}

std::string Cache::pathOf(const std::string &key) const {
  return joinPath(folder_, key + kSuffix.str());
}

std::optional<std::vector<std::string>> Cache::find(const std::string &key) const {
  if (folder_.empty()) return std::nullopt;
  const std::string path = pathOf(key);
  // Not mapped, since a file that shrinks under its mapping stops the process.
  const auto entry = llvm::MemoryBuffer::getFile(path, false, false, /*IsVolatile=*/true);
  if (!entry) return std::nullopt;
  const auto [checksum, packed] = (*entry)->getBuffer().split('\n');
  if (checksum != Cache::key({key, packed})) return std::nullopt;
  utime(path.c_str(), nullptr); // Marks it as used.
  return unpack(packed);
}

void Cache::store(const std::string &key, llvm::ArrayRef<llvm::StringRef> parts) const {
  if (folder_.empty() || fs::create_directories(folder_)) return;
  const std::string packed = pack(parts);
  publish(pathOf(key), Cache::key({key, packed}) + '\n' + packed);
  trim();
}

void Cache::trim() const {
  struct Entry {
    llvm::sys::TimePoint<> used;
    uint64_t bytes;
    std::string path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(folder_, error), end; !error && file != end;
       file.increment(error)) {
    const bool partial = file->path().ends_with(kPartialSuffix);
    if (!partial && !file->path().ends_with(kSuffix)) continue;
    const auto status = file->status();
    if (!status) continue;
    const llvm::sys::TimePoint<> used = status->getLastModificationTime();
    if (partial && used + kAbandonedAfter < std::chrono::system_clock::now() &&
        !fs::remove(file->path()))
      continue;
    entries.push_back({used, status->getSize(), file->path()});
    total += status->getSize();
  }
  if (total <= limitBytes_) return;
  llvm::sort(entries, [](const Entry &a, const Entry &b) { return a.used < b.used; });
  for (const Entry &entry : entries) {
    if (total <= limitBytes_) break;
    if (!fs::remove(entry.path)) total -= entry.bytes;
  }
}

} // namespace tkc::toolchain
