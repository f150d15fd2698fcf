#include "interp/Shadow.h"

#include "ir/Builder.h"

#include <gtest/gtest.h>
#include <random>

namespace tkc::interp {
namespace {

constexpr int64_t kElements = 6;

/// The language's rules, with every access kept.
struct History {
  std::vector<std::pair<int64_t, Touch>> touches[kElements];
  bool written[kElements] = {};

  bool faults(int64_t item, Touch touch, int64_t element) {
    if (touch != Touch::Exclusive && !written[element]) return true;
    for (const auto [other, how] : touches[element])
      if (other != item && (how != touch || touch == Touch::Exclusive)) return true;
    touches[element].emplace_back(item, touch);
    written[element] = true;
    return false;
  }
};

TEST(Shadow, FindsTheFaultsThatAWholeHistoryShows) {
  ir::Block block;
  ir::Builder builder(block);
  const ir::Op *ops[] = {builder.create(ir::OpKind::Load), builder.create(ir::OpKind::Store),
                         &builder.create(ir::OpKind::Atomic)->set(ir::Attr::Combine, "add"),
                         &builder.create(ir::OpKind::Atomic)->set(ir::Attr::Combine, "max")};
  std::mt19937 random(6);
  int races = 0, early = 0, clean = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    SCOPED_TRACE(trial);
    const bool startsWritten = trial % 2;
    Shadow shadow = llvm::cantFail(Shadow::create({ElementType::F32, {kElements}}, startsWritten));
    shadow.beginGrid(true);
    History history;
    std::ranges::fill(history.written, startsWritten);
    std::optional<Shadow::Conflict> conflict;
    for (int64_t step = 0, item = 0; step < 10 && !conflict; ++step, item += random() % 3 == 0) {
      if (random() % 5 == 0) {
        shadow.beginGrid(true);
        for (auto &touches : history.touches) touches.clear();
      }
      const ir::Op &op = *ops[step == 0 ? 1 : random() % 4];
      const Footprint footprint = {{{0, static_cast<int64_t>(random() % (kElements - 1)), 2}}};
      int64_t wanted = -1;
      footprint.all([&](int64_t, int64_t element) {
        if (history.faults(item, touchOf(op), element)) wanted = element;
        return wanted < 0;
      });
      conflict = shadow.record(op, item, footprint);
      ASSERT_EQ(conflict ? conflict->offset : -1, wanted);
      if (!conflict)
        ASSERT_EQ(shadow.unwritten(), std::ranges::count(history.written, false));
      else
        ASSERT_EQ(conflict->earlier.has_value(), history.written[wanted]);
    }
    ++(!conflict ? clean : conflict->earlier ? races : early);
  }
  EXPECT_GT(std::min({races, early, clean}), 100);
}

} // namespace
} // namespace tkc::interp
