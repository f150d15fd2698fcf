#include "layout/SharedAccess.h"

#include "layout/Algebra.h"

#include "llvm/ADT/STLExtras.h"

#include <array>
#include <numeric>

namespace tkc {
namespace {

constexpr int kChunkBits = 128, kMatrixRows = 8;

/// The longest aligned run of neighbours along the contiguous dim that the region allows.
int64_t longestRun(const SharedLayout &memory, const SharedRegion &region) {
  const int inner = memory.inner;
  if (region.steps[inner] != 1) return 1;
  return std::gcd(std::gcd<int64_t>(kChunkBits / memory.elementBits, memory.shape[inner]),
                  std::gcd(region.starts[inner], region.shape[inner]));
}

/// Whether each word holds two neighbouring bytes of each of two rows, as a transposing matrix
/// instruction takes them.
bool holdsBytePairs(const Layout &layout, const Digit &along, const Digit &across) {
  const Digits &reg = layout.reg();
  return along.stride == 2 && across.stride == 2 && reg.size() >= 2 &&
         reg[0] == Digit{2, across.dim, 1} && reg[1] == Digit{2, along.dim, 1};
}

/// An 8x8 matrix of 16-bit pairs has four lanes along each row, and a word of it in each.
std::optional<SharedAccess> asMatrices(const Layout &layout, const SharedLayout &memory,
                                       const SharedRegion &region) {
  const int64_t perWord = 32 / memory.elementBits;
  if (perWord == 0 || layout.lane().size() != 2) return std::nullopt;
  const Digit along = layout.lane()[0], across = layout.lane()[1];
  if (along.isCopies() || across.isCopies() || along.dim == across.dim || along.size != 4 ||
      longestRun(memory, region) * memory.elementBits != kChunkBits)
    return std::nullopt;
  for (int dim = 0; dim < layout.rank(); ++dim)
    if (layout.covered(dim) != region.shape[dim]) return std::nullopt;
  const bool transposed = along.dim != memory.inner;
  if (transposed && (across.dim != memory.inner || perWord == 1 || perWord > 4))
    return std::nullopt;
  if (transposed && perWord == 4 ? !holdsBytePairs(layout, along, across)
                                 : along.stride != perWord || across.stride != 1 ||
                                       registerRun(layout, along.dim) < perWord)
    return std::nullopt;

  // An instruction's matrices must lie as the first one's do, so they span whole digits.
  int64_t matrices = 1, covered = 1;
  for (const Digit &digit : layout.reg()) {
    covered *= digit.size & -digit.size;
    matrices = std::clamp<int64_t>(covered / perWord, 1, 4);
    if (digit.size & (digit.size - 1)) break;
  }
  using Kind = SharedAccess::Kind;
  SharedAccess access{
      transposed ? Kind::TransposedMatrix : Kind::Matrix, matrices * perWord, {}, layout.reg()};
  for (int lane = 0; lane < kLanes; ++lane) {
    Ints at = evaluate(layout.reg(), lane / kMatrixRows % matrices * perWord, layout.rank());
    at[transposed ? along.dim : across.dim] += lane % kMatrixRows;
    access.lanes.push_back(at);
  }
  return access;
}

} // namespace

SharedAccess planSharedAccess(const Layout &layout, const SharedLayout &memory,
                              const SharedRegion &region, bool matrices) {
  if (matrices)
    if (std::optional<SharedAccess> access = asMatrices(layout, memory, region)) return *access;
  SharedAccess access{.order = layout.reg()};
  access.width = std::min(registerRun(layout, memory.inner), longestRun(memory, region));
  for (int lane = 0; lane < kLanes; ++lane)
    access.lanes.push_back(evaluate(layout.lane(), lane, layout.rank()));
  return access;
}

SharedAccess planReorderedAccess(const Layout &layout, const SharedLayout &memory,
                                 const SharedRegion &region, bool matrices) {
  SharedAccess own = planSharedAccess(layout, memory, region, matrices);
  if (own.kind != SharedAccess::Kind::Vector || memory.elementBits < 8) return own;
  SharedAccess other =
      planSharedAccess(withRunFirst(layout, memory.inner), memory, region, matrices);
  return other.width > own.width ? other : own;
}

int64_t bankCycles(const SharedAccess &access, const SharedLayout &memory,
                   const SharedRegion &region) {
  constexpr int kBanks = 32;
  const int64_t bytes = access.width * memory.elementBits / 8;
  const bool vector = access.kind == SharedAccess::Kind::Vector;
  const int64_t words = vector ? ceilDiv(bytes, 4) : 4; // At each address.
  const int64_t together = kBanks / words, lanes = vector ? kLanes : bytes / 4 * kMatrixRows;
  int64_t cycles = 0;
  for (int64_t first = 0; first < lanes; first += together) {
    llvm::SmallVector<int64_t, kBanks> seen;
    std::array<int64_t, kBanks> load{};
    for (Ints at : llvm::ArrayRef(access.lanes).slice(first, together)) {
      for (auto [c, start, step] : llvm::zip(at, region.starts, region.steps)) c = start + c * step;
      const int64_t word = memory.swizzle(memory.offset(at) * memory.elementBits / 8) / 4;
      if (llvm::is_contained(seen, word)) continue;
      seen.push_back(word);
      ++load[word % kBanks];
    }
    cycles += *llvm::max_element(load);
  }
  return cycles;
}

} // namespace tkc
