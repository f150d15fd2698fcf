#include "sim/machine/Clock.h"

namespace tkc::sim {
namespace {

/// One of the two if that knows all, so that equal knowledge tends to be the same object.
std::shared_ptr<const Clock> joined(const std::shared_ptr<const Clock> &a,
                                    const std::shared_ptr<const Clock> &b) {
  if (a == b || a->includes(*b)) return a;
  if (b->includes(*a)) return b;
  auto both = std::make_shared<Clock>(*a);
  both->join(*b);
  return both;
}

} // namespace

Knowledge Knowledge::ofStream(uint32_t gpu, uint32_t operations) {
  Contents made;
  made.ended.resize(gpu + 1);
  made.ended[gpu] = operations;
  Knowledge knowledge;
  knowledge.contents = std::make_shared<Contents>(std::move(made));
  return knowledge;
}

Knowledge Knowledge::of(ClusterId cluster, const Clock &clock) {
  auto inside = std::make_shared<Clock>(clock);
  inside->outside = {};
  Knowledge knowledge;
  knowledge.contents = std::make_shared<Contents>(Contents{{}, {{cluster, std::move(inside)}}});
  knowledge.join(clock.outside);
  return knowledge;
}

bool Knowledge::covers(ClusterId cluster, Epoch epoch, bool proxyFenced) const {
  if (!contents) return false;
  if (contents->hasEnded(cluster)) return true;
  const auto found = std::ranges::lower_bound(contents->clusters, cluster, {},
                                              [](const auto &entry) { return entry.first; });
  return found != contents->clusters.end() && found->first == cluster &&
         found->second->covers(epoch, proxyFenced ? Clock::GlobalProxyFenced : Clock::Happened);
}

void Knowledge::fence() {
  if (!contents) return;
  auto fenced = std::make_shared<Contents>(*contents);
  for (auto &[cluster, clock] : fenced->clusters) {
    auto copy = std::make_shared<Clock>(*clock);
    copy->fence(Clock::GlobalProxyFenced);
    if (!clock->includes(*copy)) clock = std::move(copy);
  }
  contents = std::move(fenced);
}

void Knowledge::merge(const Knowledge &other) {
  if (!contents) {
    contents = other.contents;
    return;
  }
  const Contents &a = *contents, &b = *other.contents;
  Contents both{a.ended};
  both.ended.resize(std::max(a.ended.size(), b.ended.size()));
  for (size_t gpu = 0; gpu < b.ended.size(); ++gpu)
    both.ended[gpu] = std::max(both.ended[gpu], b.ended[gpu]);
  for (auto x = a.clusters.begin(), y = b.clusters.begin();
       x != a.clusters.end() || y != b.clusters.end();) {
    const bool takesX = y == b.clusters.end() || (x != a.clusters.end() && x->first <= y->first);
    const bool takesY = x == a.clusters.end() || (y != b.clusters.end() && y->first <= x->first);
    const auto &[cluster, clock] = takesX ? *x : *y;
    if (!both.hasEnded(cluster))
      both.clusters.emplace_back(cluster, takesX && takesY ? joined(clock, y->second) : clock);
    x += takesX;
    y += takesY;
  }
  if (both == b)
    contents = other.contents;
  else if (both != a)
    contents = std::make_shared<Contents>(std::move(both));
}

} // namespace tkc::sim
