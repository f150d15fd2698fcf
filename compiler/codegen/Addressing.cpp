#include "codegen/Addressing.h"

#include <numeric>

namespace tkc::codegen {

Coordinates::Coordinates(const Layout &layout) : reg(digitSums(layout.reg(), layout.rank(), "i")) {
  for (int dim = 0; dim < layout.rank(); ++dim) thread.push_back(Printer::threadPart(layout, dim));
}

Addressing::Addressing(Printer &p, const Op &op, llvm::ArrayRef<std::string> thread,
                       llvm::ArrayRef<std::string> reg)
    : p_(p), access_(ir::Access::of(op)), tensor_(p(access_.tensor)),
      parameter_(p.kernel.parameterOf(access_.tensor)) {
  const size_t rank = access_.axes.size(),
               firstBlocked = parameter_ && parameter_->blocked ? rank - 2 : rank;
  const int lastDim = access_.axes.back().dim;
  firstMerged_ = lastDim < 0 || access_.axisOf(lastDim) + size_t{1} == rank
                     ? rank
                     : static_cast<size_t>(access_.axisOf(lastDim));
  std::vector<std::string> fixed, varying, merged, blocked, tests, gathered;
  // A gather within rows starts from the address of each row, which its elements share.
  const bool startsFromRow = isElementwise(p, op) && firstBlocked == rank && unitAxis() >= 0 &&
                             unitIndex().gathers() && bitWidth(access_.tensor->type.element) >= 8;
  std::string inRow;
  for (auto [axis, at] : llvm::enumerate(access_.axes)) {
    const Code index = p.element(at.index);
    std::string position = sum({fmt::format("tk::u64({})", index.text),
                                at.windowed() ? p.code(at.offset).at(Code::Product) : "0"});
    std::string tested = index.text, step = "0";
    if (axis >= firstMerged_) {
      std::string place =
          fmt::format("tk::u32({}) / {}", sum({thread[at.dim], reg[at.dim]}), weight(axis));
      if (axis > firstMerged_) place += fmt::format(" % {}", access_.tensor->type.shape[axis]);
      merged.push_back(scaled(axis, place));
      if (axis > firstMerged_) continue;
      tested = sum({fmt::format("tk::u32({})", index.text), place});
    } else if (at.dim >= 0) {
      position = sum({position, grouped(thread[at.dim])});
      step = reg[at.dim];
      tested = sum({fmt::format("tk::u32({})", index.text), thread[at.dim], step});
    }
    if (op.is(OpKind::Copy) && op.has(Attr::Guarded) && isUnit(axis))
      leftInRow_ = fmt::format("{} - ({})", p(access_.extent(axis)), tested);
    tests.push_back(at.windowed()
                        ? fmt::format("tk::inside({}, {}, {})", tested, p(at.begin), p(at.end))
                        : fmt::format("tk::inside({}, {})", tested, p(access_.extent(axis))));
    if (at.gathers()) gathered.push_back(tests.back());
    if (axis >= firstBlocked) {
      blocked.push_back(sum({position, step}));
    } else if (picksRank(axis)) {
      (at.gathers() || at.dim >= 0 ? varying : fixed)
          .push_back(scaled(axis, sum({position, step})));
    } else if (startsFromRow && isUnit(axis)) {
      inRow = position;
    } else {
      (at.gathers() ? varying : fixed).push_back(scaled(axis, position));
      varying.push_back(scaled(axis, step));
    }
  }
  if (!blocked.empty())
    varying.push_back(fmt::format("tk::blocked_offset({}, {})", fmt::join(blocked, ", "),
                                  p(access_.extent(rank - 1))));
  if (access_.mask)
    tests.push_back(gathered.emplace_back(p.element(access_.mask).at(Code::Comparison)));
  gatheredInside_ = conjunction(gathered);
  inside = conjunction(tests);
  std::string first = sum(fixed);
  if (!thread.empty()) {
    const std::string name = p.fresh(access_.tensor->name + "_at");
    const bool hides = isElementwise(p, op) && walksRows() && reg[unitIndex().dim] != "0";
    p.line("const tk::u64 {} = {};", name, hides ? fmt::format("tk::opaque({})", first) : first);
    first = name;
  }
  offset = denseOffset_ = sum({first, sum(varying), sum(merged)});
  if (!merged.empty())
    denseOffset_ = sum({first, sum(varying), grouped(thread[lastDim]), reg[lastDim]});
  if (startsFromRow)
    tensor_ = fmt::format("tk::moved({}, {})", tensor_, std::exchange(offset, inRow));
}

std::string Addressing::vectorTest(int64_t width, const Shape &shape) const {
  std::vector<std::string> origin, tests;
  for (auto [axis, at] : llvm::enumerate(access_.axes)) {
    if (!at.gathers())
      origin.push_back(
          scaled(axis, sum({fmt::format("tk::u64({})", p_(at.index)),
                            at.windowed() ? p_.code(at.offset).at(Code::Product) : "0"})));
    else if (at.windowed())
      origin.push_back(scaled(axis, fmt::format("tk::u64({})", p_(at.offset))));
    if (axis >= firstMerged_ && !isUnit(axis))
      tests.push_back(fmt::format("{}.strides[{}] == {}", tensor_, axis, weight(axis)));
    if (axis > firstMerged_) continue;
    if (!isUnit(axis) && axis != firstMerged_) {
      if (at.gathers() || (at.dim >= 0 && shape[at.dim] > 1))
        tests.push_back(fmt::format("{}.strides[{}] % {} == 0", tensor_, axis, width));
      continue;
    }
    for (const std::string &edge :
         {at.windowed() ? p_(at.begin) : "0", p_(at.windowed() ? at.end : access_.extent(axis))})
      tests.push_back(fmt::format("tk::splits_no_run<{}>({}, {}, {})",
                                  width / std::gcd(width, weight(axis)), p_(at.index),
                                  shape[at.dim] / weight(axis), edge));
  }
  tests.insert(tests.begin(), fmt::format("{}.aligned<{}>({})", tensor_, width, sum(origin)));
  return conjunction(tests);
}

std::string Addressing::arguments(const std::string &also) const {
  return fmt::format("{}, {}, {}", tensor_, offset, conjunction({inside, also}));
}

std::string Addressing::copyArguments() const {
  return leftInRow_.empty() ? arguments() : arguments() + ", " + leftInRow_;
}

bool Addressing::isElementwise(const Printer &p, const Op &op) {
  constexpr int64_t kLeast = 8;
  return !p.multiplies && (op.is(OpKind::Load) || op.is(OpKind::Store)) && !op.has(Attr::Vector) &&
         Printer::registersOf(op.is(OpKind::Load) ? op.result() : op.operands().back()) >= kLeast;
}

std::string Addressing::interiorTest(const Shape &shape) const {
  std::vector<std::string> tests;
  for (auto [axis, at] : llvm::enumerate(access_.axes)) {
    if (at.gathers() || axis > firstMerged_) continue;
    const std::string bounds =
        at.windowed() ? fmt::format("{}, {}", p_(at.begin), p_(at.end)) : p_(access_.extent(axis));
    tests.push_back(fmt::format("tk::inside({}, {})", p_(at.index), bounds));
    if (at.dim >= 0)
      tests.push_back(fmt::format("tk::inside(tk::u32({}) + {}, {})", p_(at.index),
                                  shape[at.dim] / weight(axis) - 1, bounds));
  }
  return conjunction(tests);
}

std::string Addressing::interiorArguments(const std::string &also) const {
  return fmt::format("{}, {}, {}", tensor_, offset, conjunction({gatheredInside_, also}));
}

std::string Addressing::vectorArguments(const std::string &also) const {
  return fmt::format("{}, {}, {}", tensor_, denseOffset_, conjunction({inside, also}));
}

int64_t Addressing::weight(size_t axis) const {
  return axis < firstMerged_
             ? 1
             : product(llvm::ArrayRef(access_.tensor->type.shape).drop_front(axis + 1));
}

int Addressing::unitAxis() const {
  const ir::Type &type = access_.tensor->type; // Elements that share bytes always lie in rows.
  if (picksRank(type.rank() - 1)) return -1;
  return parameter_ && bitWidth(type.element) != 4 ? parameter_->facts.unitAxis : type.rank() - 1;
}

std::string Addressing::scaled(size_t axis, const std::string &index) const {
  if (picksRank(axis)) return fmt::format("{}.slice({})", tensor_, index);
  if (isUnit(axis) || index == "0") return index;
  // A temp is contiguous, so constant extents give constant strides, which cost no registers.
  const ir::Type &type = access_.tensor->type;
  const auto later = llvm::ArrayRef(type.shape).drop_front(axis + 1);
  if (!parameter_ && !access_.tensor->def()->has(Attr::Pitched) && later.size() == 1 &&
      later.front() > 0 && bitWidth(type.element) >= 8)
    return fmt::format("tk::u64({}) * {}", index, later.front());
  return fmt::format("{}.along({}, {})", tensor_, axis, index);
}

} // namespace tkc::codegen
