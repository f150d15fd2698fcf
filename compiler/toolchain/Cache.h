// Compiled device code on disk, shared by every tkc process of a user.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <optional>
#include <string>
#include <vector>

namespace tkc::toolchain {

/// An entry is one file that appears by rename and carries a checksum, so concurrent processes and
/// damaged files cost at most a compilation. No failure here is an error.
class Cache {
public:
  static constexpr uint64_t kDefaultLimitBytes = uint64_t{1} << 30;

  /// With an empty `folder`, nothing is kept.
  Cache(std::string folder, uint64_t limitBytes)
      : folder_(std::move(folder)), limitBytes_(limitBytes) {}
  /// By TKC_CACHE_DIR, else the user's cache folder; and by TKC_CACHE_MB, where 0 turns it off.
  static Cache fromEnvironment();

  const std::string &folder() const { return folder_; }

  /// A name for everything that an entry depends on.
  static std::string key(llvm::ArrayRef<llvm::StringRef> inputs);
  /// Tells one build of a large library from another by its size and its two ends, which hold its
  /// headers and its build id. Where it lies and when it was installed do not matter.
  static std::string fingerprint(const std::string &path);

  std::optional<std::vector<std::string>> find(const std::string &key) const;
  /// Also drops the entries used longest ago, to stay within the limit.
  void store(const std::string &key, llvm::ArrayRef<llvm::StringRef> parts) const;

private:
  std::string pathOf(const std::string &key) const;
  void trim() const;

  std::string folder_;
  uint64_t limitBytes_;
};

} // namespace tkc::toolchain
