#include "layout/SortNetwork.h"

#include "layout/Algebra.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <array>

namespace tkc {
namespace {

enum class Holder : uint8_t { Register, Lane, Warp };
/// What holds each bit of a position, from the lowest.
using Numbering = llvm::SmallVector<Holder, 16>;

class NetworkPlanner {
public:
  NetworkPlanner(Shape shape, int dim, int64_t warps)
      : dim_(dim), rank_(static_cast<int>(shape.size())), bits_(llvm::Log2_64_Ceil(shape[dim])) {
    // Longer runs in each thread mean fewer shuffles.
    constexpr int64_t kShortRun = 4, kLongRun = 32;
    shape[dim] = int64_t{1} << bits_;
    const int64_t run = std::clamp(product(shape) / (warps * kLanes), kShortRun, kLongRun);
    shape[dim] = ceilDiv(shape[dim], static_cast<int64_t>(llvm::bit_floor<uint64_t>(run)));
    const Layout threads = coalesced(shape, dim, 1, warps);
    setAside(Holder::Register, threads.reg(), 0);
    lanes_ = setAside(Holder::Lane, threads.lane(), bits_);
    warps_ = setAside(Holder::Warp, threads.warp(), std::min(lanes_, bits_ - lanes_));
    registers_ = bits_ - lanes_ - warps_;
  }

  SortNetwork plan(int64_t kept) {
    constexpr int kVectorBits = 2;
    const int vector = std::min(registers_, kVectorBits);
    const Layout unsorted = layoutOf(numbered({{Holder::Register, vector},
                                               {Holder::Lane, lanes_},
                                               {Holder::Warp, warps_},
                                               {Holder::Register, registers_ - vector}}));
    // The line is halved from the top: first within threads, and last across warps.
    const int runBits = static_cast<int>(llvm::Log2_64_Ceil(kept));
    numbering_ = blocked();
    std::reverse(numbering_.begin() + runBits, numbering_.end());

    const auto merge = [&](int bits) {
      // Runs go up and down in turn, by the bit on which they will next meet.
      const int turn = bits < runBits ? bits : bits_ - 1;
      for (int bit = bits - 1; bit >= 0; --bit) addStep(bit, bits < bits_ ? int64_t{1} << turn : 0);
    };
    for (int bits = 1; bits <= runBits; ++bits) merge(bits);
    while (bits_ > runBits) {
      addStep(bits_ - 1, 0);
      --bits_;
      dropSpareRegisters();
      merge(runBits);
    }
    return {unsorted, std::move(phases_)};
  }

private:
  /// Keeps the digits that are not along the line. Gives how many bits of the line the holder has,
  /// at most `most`; any other threads along it hold copies.
  int setAside(Holder holder, const Digits &digits, int most) {
    Digits &others = others_[static_cast<size_t>(holder)];
    int64_t along = 1;
    for (const Digit &digit : digits)
      if (digit.dim == dim_)
        along *= digit.size;
      else
        others.push_back(digit);
    const int bits = std::min(llvm::countr_zero<uint64_t>(along), most);
    if (holder != Holder::Register) others.push_back(Digit::copies(along >> bits));
    return bits;
  }

  static Numbering numbered(std::initializer_list<std::pair<Holder, int>> groups) {
    Numbering numbering;
    for (const auto &[holder, bits] : groups) numbering.append(bits, holder);
    return numbering;
  }
  Numbering blocked() const {
    return numbered(
        {{Holder::Register, registers_}, {Holder::Lane, lanes_}, {Holder::Warp, warps_}});
  }
  /// The warps change places with the last lanes.
  Numbering crossed() const {
    return numbered({{Holder::Register, registers_},
                     {Holder::Lane, lanes_ - warps_},
                     {Holder::Warp, warps_},
                     {Holder::Lane, warps_}});
  }

  Layout layoutOf(const Numbering &numbering) const {
    std::array<Digits, 3> digits;
    for (auto [bit, holder] : llvm::enumerate(numbering))
      digits[static_cast<size_t>(holder)].push_back({2, dim_, int64_t{1} << bit});
    for (auto [own, others] : llvm::zip(digits, others_)) llvm::append_range(own, others);
    return {rank_, digits[0], digits[1], digits[2]};
  }

  /// Lanes and warps beyond the line's end stay, as padding.
  void dropSpareRegisters() {
    for (; std::ssize(numbering_) > bits_ && numbering_.back() == Holder::Register; --registers_)
      numbering_.pop_back();
  }

  void addStep(int bit, int64_t run) {
    if (numbering_[bit] == Holder::Warp)
      numbering_ = blocked()[bit] == Holder::Warp ? crossed() : blocked();
    const Layout layout = layoutOf(numbering_);
    if (phases_.empty() || phases_.back().layout != layout ||
        phases_.back().length != int64_t{1} << bits_)
      phases_.push_back({layout, int64_t{1} << bits_, {}, {}});
    phases_.back().steps.push_back(int64_t{1} << bit);
    phases_.back().runs.push_back(run);
  }

  int dim_, rank_;
  int bits_;                                  ///< Of a position in what is left of the line.
  int registers_ = 0, lanes_ = 0, warps_ = 0; ///< Bits along the line, padding included.
  std::array<Digits, 3> others_;
  Numbering numbering_;
  std::vector<SortNetwork::Phase> phases_;
};

} // namespace

SortNetwork SortNetwork::plan(const Shape &shape, int dim, int64_t kept, int64_t warps) {
  return NetworkPlanner(shape, dim, warps).plan(kept);
}

std::optional<StepPlace> placeOfStep(const Layout &layout, int dim, int64_t step) {
  for (const bool inLanes : {false, true}) {
    const Digits &digits = inLanes ? layout.lane() : layout.reg();
    for (int64_t bit = 1; step > 0 && count(digits) % (2 * bit) == 0; bit *= 2)
      if (evaluate(digits, bit, layout.rank())[dim] == step) return StepPlace{inLanes, bit};
  }
  return std::nullopt;
}

} // namespace tkc
