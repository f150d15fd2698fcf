// Hints that are put on a checked kernel from outside its source.
#pragma once

#include "ir/Kernel.h"

#include "llvm/ADT/StringRef.h"

namespace tkc::tune {

/// One hint on one op. An op is known by its kind and its number among those, in program order.
struct HintSetting {
  enum class Site : uint8_t { Grid, Loop, Product, Store };

  Site site;
  int number;
  ir::HintKind kind;
  Ints values;

  bool operator==(const HintSetting &) const = default;
  bool sameName(const HintSetting &other) const {
    return site == other.site && number == other.number && kind == other.kind;
  }
  /// Such as "grid0.cluster".
  std::string name() const;
  bool takesFlags() const;
  /// As in source, such as "cluster = (2, 1)".
  std::string source() const;
  /// One with no values, from its `name`.
  static std::optional<HintSetting> named(llvm::StringRef name);
};

/// Sorted by op and hint.
using HintSettings = std::vector<HintSetting>;

/// With `added` in place of any setting of that name.
HintSettings with(HintSettings settings, const HintSetting &added);

/// Null if the kernel has no such op.
ir::Op *findSite(const ir::Kernel &kernel, const HintSetting &setting);

/// A copy with the hints on it. Null if one has no op, a value that no source could give it, or a
/// hint of the source in its way.
std::unique_ptr<ir::Kernel> applyHints(const ir::Kernel &kernel, const HintSettings &settings);

/// The single hints that are worth a measurement. Those that the source gives are left alone.
std::vector<HintSetting> hintsToTry(const ir::Kernel &kernel);

} // namespace tkc::tune
