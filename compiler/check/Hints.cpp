#include "check/Hints.h"

#include "check/Advice.h"
#include "check/Conversions.h"
#include "syntax/Suggest.h"

#include "llvm/ADT/STLExtras.h"

namespace tkc::check {
namespace {

enum class HintValue : uint8_t { Count, Counts, Flag, Flags, Index };

struct HintInfo {
  ir::HintKind kind;
  std::string_view spelling;
  HintPlace place;
  HintValue value;

  bool takesFlags() const { return value == HintValue::Flag || value == HintValue::Flags; }
  bool takesSeveral() const { return value == HintValue::Counts || value == HintValue::Flags; }
  int least() const { return value == HintValue::Index ? 0 : 1; }
};

constexpr HintInfo kHints[] = {
#define TK_HINT(Name, spelling, place, value)                                                      \
  {ir::HintKind::Name, spelling, HintPlace::place, HintValue::value},
#include "ir/Hints.def"
#undef TK_HINT
};

/// Far above what any target can honour, and low enough that the passes cannot overflow.
constexpr int64_t kLargestCount = int64_t{1} << 20;

Failure refuseUnknown(Emitter &emitter, std::string_view name, Location where) {
  std::vector<std::string_view> names;
  std::string all;
  for (const HintInfo &hint : kHints) {
    names.push_back(hint.spelling);
    all += fmt::format("{}{}", all.empty() ? "" : ", ", hint.spelling);
  }
  return emitter.error(where, "unknown-hint", "there is no hint `{}`", name)
      .help("the hints are {}", all)
      .helpText(syntax::didYouMean(name, names))
      .helpText(adviceForHint(name));
}

bool checkPlace(Emitter &emitter, const HintInfo &hint, const syntax::Stmt &statement,
                Location where) {
  const auto *counting = statement.as<syntax::ForStmt>();
  const bool isLoop = (counting && !counting->unrolled()) || statement.as<syntax::WhileStmt>();
  if (hint.place == HintPlace::Grid && !statement.as<syntax::GridStmt>())
    return emitter.error(where, "misplaced-hint", "`{}` is a hint for a `grid`", hint.spelling)
        .help("move it to the grid's first line: `grid ... with {} = ... {{`", hint.spelling);
  if (hint.place == HintPlace::Loop && !isLoop)
    return emitter
        .error(where, "misplaced-hint", "`{}` is a hint for a loop{}", hint.spelling,
               counting ? ", and a `const for` leaves none" : "")
        .help("move it to a loop's first line: `for ... with {} = ... {{`", hint.spelling);
  return true;
}

bool checkCount(Emitter &emitter, const HintInfo &hint, const syntax::Stmt &statement,
                const Operand &value, size_t count) {
  const auto *grid = statement.as<syntax::GridStmt>();
  if (hint.place == HintPlace::Grid && hint.takesSeveral() && count != grid->iterations.size())
    return emitter.error(value.location, "bad-hint-value",
                         "`{}` takes one value for each variable of the grid, so {}, not {}",
                         hint.spelling, grid->iterations.size(), count);
  if (hint.kind == ir::HintKind::Split && count != 2)
    return emitter.error(value.location, "bad-hint-value",
                         "`split` takes two counts, (row parts, column parts), not {}", count);
  return true;
}

} // namespace

HintPlace placeOf(ir::HintKind kind) { return kHints[static_cast<size_t>(kind)].place; }

std::optional<ir::Hint> checkHint(Emitter &emitter, const syntax::Stmt &statement,
                                  std::string_view name, Location nameLocation,
                                  const Operand &value) {
  const HintInfo *hint =
      llvm::find_if(kHints, [&](const HintInfo &each) { return each.spelling == name; });
  if (hint == std::end(kHints)) return refuseUnknown(emitter, name, nameLocation);
  if (!checkPlace(emitter, *hint, statement, nameLocation) ||
      !checkConstant(emitter, value, "a hint's value"))
    return std::nullopt;

  const bool several = hint->takesSeveral() && value.tuple() && !value.tuple()->elements.empty();
  ir::Hint result{hint->kind, {}, nameLocation};
  for (const Object &element :
       several ? llvm::ArrayRef(value.tuple()->elements) : llvm::ArrayRef<Object>(value)) {
    const bool allowed = hint->takesFlags()
                             ? element.is<bool>()
                             : element.is<Integer>() && element.integer() >= hint->least() &&
                                   element.integer() <= kLargestCount;
    if (!allowed)
      return emitter.error(value.location, "bad-hint-value", "`{}` takes {}{}, not {}", name,
                           hint->takesFlags() ? "True or False"
                                              : fmt::format("an integer from {} to {}",
                                                            hint->least(), kLargestCount),
                           hint->takesSeveral() ? ", or a tuple of them" : "", spell(value));
    result.values.push_back(static_cast<int64_t>(element.integer()));
  }
  if (!checkCount(emitter, *hint, statement, value, result.values.size())) return std::nullopt;
  return result;
}

} // namespace tkc::check
