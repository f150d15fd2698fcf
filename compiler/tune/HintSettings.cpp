#include "tune/HintSettings.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace tkc::tune {
namespace {

using ir::HintKind;
using ir::OpKind;
using Site = HintSetting::Site;

constexpr llvm::StringLiteral kSiteNames[] = {"grid", "loop", "product", "store"};

struct HintInfo {
  llvm::StringLiteral spelling, place, value;
};
constexpr HintInfo kHints[] = {
#define TK_HINT(Name, spelling, place, value) {spelling, #place, #value},
#include "ir/Hints.def"
#undef TK_HINT
};

const HintInfo &infoOf(HintKind kind) { return kHints[static_cast<size_t>(kind)]; }

std::optional<Site> hintPlaceOf(const ir::Op &op) {
  if (op.is(OpKind::Grid)) return Site::Grid;
  if (op.is(OpKind::For) || op.is(OpKind::While)) return Site::Loop;
  if (op.is(OpKind::Matmul)) return Site::Product;
  if (op.is(OpKind::Store) || op.is(OpKind::Atomic)) return Site::Store;
  return std::nullopt;
}

std::vector<ir::Op *> sites(const ir::Kernel &kernel, Site site) {
  std::vector<ir::Op *> ops = ir::collect(kernel.body);
  llvm::erase_if(ops, [&](const ir::Op *op) { return hintPlaceOf(*op) != site; });
  return ops;
}

size_t countWithin(const ir::Op &op, OpKind kind) {
  return ir::collect(*op.blocks().back(), kind).size();
}

/// What the checker asks of a hint in source, on which the passes rely.
bool isValid(const HintSetting &setting, const ir::Op &op) {
  constexpr int64_t kLargestCount = 1 << 20;
  const HintInfo &hint = infoOf(setting.kind);
  const llvm::StringRef place = setting.site == Site::Grid   ? "Grid"
                                : setting.site == Site::Loop ? "Loop"
                                                             : "Statement";
  const int64_t least = hint.value.starts_with("Count"),
                most = setting.takesFlags() ? 1 : kLargestCount;
  const size_t count = setting.values.size();
  const bool counted = !hint.value.ends_with("s")   ? count == 1
                       : setting.site == Site::Grid ? count == countWithin(op, OpKind::Parallel)
                       : setting.kind == HintKind::Split ? count == 2
                                                         : count > 0;
  return hint.place == place && counted && llvm::all_of(setting.values, [&](int64_t value) {
           return least <= value && value <= most;
         });
}

/// Lists the values to try on one op. It need not know what the compiler would choose, or allow:
/// the tuner drops a hint that changes nothing or is not followed before it costs a compilation.
class Proposals {
public:
  Proposals(const ir::Op &op, Site site, int number, std::vector<HintSetting> &all)
      : op_(op), site_(site), number_(number), all_(all) {}

  void add() {
    switch (site_) {
    case Site::Grid: return addForGrid();
    case Site::Loop:
      if (countWithin(op_, OpKind::Load) > 0) each(HintKind::Stages, {2, 3, 4, 6});
      if (countWithin(op_, OpKind::Matmul) > 0) each(HintKind::Turns, {0, 1});
      return;
    case Site::Product:
      each(HintKind::Swap, {0, 1});
      each(HintKind::Late, {0, 1});
      one(HintKind::Split, {2, 1});
      return one(HintKind::Split, {1, 2});
    case Site::Store: each(HintKind::Bulk, {0, 1}); return each(HintKind::Late, {0, 1});
    }
  }

private:
  void one(HintKind kind, Ints values) {
    if (!op_.hint(kind)) all_.push_back({site_, number_, kind, std::move(values)});
  }
  void each(HintKind kind, std::initializer_list<int64_t> values) {
    for (const int64_t value : values) one(kind, {value});
  }

  void addForGrid() {
    const size_t variables = countWithin(op_, OpKind::Parallel);
    each(HintKind::Persistent, {0, 1});
    if (countWithin(op_, OpKind::Matmul) == 0) {
      each(HintKind::Warps, {1, 2, 4, 8, 16});
      return each(HintKind::Ctas, {2, 4, 8});
    }
    each(HintKind::Warps, {4, 8, 12, 16});
    each(HintKind::Ctas, {1, 2, 3});
    for (const HintKind flag :
         {HintKind::Loader, HintKind::Dynamic, HintKind::Pair, HintKind::OneRing})
      each(flag, {0, 1});
    each(HintKind::Group, {1, 4, 8, 16});
    one(HintKind::Cluster, Ints(variables, 1));
    for (size_t variable = 0; variable < variables; ++variable)
      for (const int64_t size : {2, 4}) {
        Ints cluster(variables, 1);
        cluster[variable] = size;
        one(HintKind::Cluster, cluster);
      }
  }

  const ir::Op &op_;
  Site site_;
  int number_;
  std::vector<HintSetting> &all_;
};

} // namespace

std::string HintSetting::name() const {
  return fmt::format("{}{}.{}", kSiteNames[static_cast<size_t>(site)].str(), number,
                     ir::spelling(kind));
}

bool HintSetting::takesFlags() const { return infoOf(kind).value.starts_with("Flag"); }

std::string HintSetting::source() const {
  std::vector<std::string> texts;
  for (const int64_t value : values)
    texts.push_back(!takesFlags() ? std::to_string(value) : value ? "True" : "False");
  const std::string list = fmt::format("{}", fmt::join(texts, ", "));
  return fmt::format("{} = {}", ir::spelling(kind), values.size() == 1 ? list : "(" + list + ")");
}

std::optional<HintSetting> HintSetting::named(llvm::StringRef name) {
  const auto [op, spelling] = name.split('.');
  const llvm::StringRef word = op.rtrim("0123456789");
  const auto *site = llvm::find(kSiteNames, word);
  const auto *hint = std::ranges::find(kHints, spelling, &HintInfo::spelling);
  int number = 0;
  if (site == std::end(kSiteNames) || hint == std::end(kHints) ||
      op.drop_front(word.size()).getAsInteger(10, number))
    return std::nullopt;
  return HintSetting{static_cast<Site>(site - kSiteNames), number,
                     static_cast<HintKind>(hint - kHints)};
}

HintSettings with(HintSettings settings, const HintSetting &added) {
  llvm::erase_if(settings, [&](const HintSetting &setting) { return setting.sameName(added); });
  const auto later = llvm::find_if(settings, [&](const HintSetting &setting) {
    return std::tie(added.site, added.number, added.kind) <
           std::tie(setting.site, setting.number, setting.kind);
  });
  settings.insert(later, added);
  return settings;
}

ir::Op *findSite(const ir::Kernel &kernel, const HintSetting &setting) {
  const std::vector<ir::Op *> ops = sites(kernel, setting.site);
  return setting.number < std::ssize(ops) ? ops[setting.number] : nullptr;
}

std::unique_ptr<ir::Kernel> applyHints(const ir::Kernel &kernel, const HintSettings &settings) {
  std::unique_ptr<ir::Kernel> copy = kernel.clone();
  for (const HintSetting &setting : settings) {
    ir::Op *op = findSite(*copy, setting);
    if (!op || op->hint(setting.kind) || !isValid(setting, *op)) return nullptr;
    op->hints.push_back({setting.kind, setting.values, op->location});
  }
  return copy;
}

std::vector<HintSetting> hintsToTry(const ir::Kernel &kernel) {
  // An unrolled loop can hold any number of ops, and each costs several compilations.
  constexpr size_t kMostOfAKind = 8;
  std::vector<HintSetting> all;
  for (const Site site : {Site::Grid, Site::Loop, Site::Product, Site::Store})
    for (const auto [number, op] : llvm::enumerate(sites(kernel, site)))
      if (number < kMostOfAKind && (site == Site::Grid || op->enclosing(OpKind::Grid)))
        Proposals(*op, site, static_cast<int>(number), all).add();
  return all;
}

} // namespace tkc::tune
