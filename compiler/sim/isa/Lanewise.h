// Defines an instruction by what it does in one lane.
#pragma once

#include "sim/isa/Decoder.h"
#include "sim/machine/Cluster.h"

namespace tkc::sim {

namespace detail {

template <typename T> using Stored = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T> constexpr Type operandType() {
  if constexpr (std::is_same_v<T, bool>)
    return pred;
  else if constexpr (std::is_same_v<T, float>)
    return {Type::F32, 32};
  else if constexpr (std::is_same_v<T, double>)
    return {Type::F64, 64};
  else
    return sizeof(T) == 8 ? b64 : b32;
}

template <typename T> T loadLane(const void *row, unsigned lane) {
  Stored<T> bits;
  std::memcpy(&bits, static_cast<const char *>(row) + lane * sizeof(bits), sizeof(bits));
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(bits);
  else
    return T(bits);
}

template <typename T> Stored<T> toStored(T value) {
  if constexpr (std::is_same_v<T, bool>)
    return value ? allLanes : 0;
  else if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<Stored<T>>(value);
  else
    return Stored<T>(value);
}

template <typename Function, typename Result, typename... Sources, size_t... Index>
void defineLanewise(Decoder &d, Function function, Result (Function::*)(Sources...) const,
                    std::index_sequence<Index...>) {
  const Operand dest = d.dest(operandType<Result>());
  const std::array<Operand, sizeof...(Sources)> sources{d.source(operandType<Sources>())...};
  d.define([=](Warp &warp, const Instruction &, Lanes lanes) {
    const void *const rows[] = {warp.row(sources[Index])...};
    auto compute = [&](unsigned lane) {
      return toStored(function(loadLane<Sources>(rows[Index], lane)...));
    };
    if (std::has_single_bit(lanes)) {
      warp.set(dest, firstLane(lanes), compute(firstLane(lanes)));
      return Step::Next;
    }
    // Idle lanes are computed too, so that the loop vectorises.
    Stored<Result> results[warpSize];
    for (unsigned lane = 0; lane < warpSize; ++lane) results[lane] = compute(lane);
    warp.set(dest, lanes, results);
    return Step::Next;
  });
}

template <typename Function, typename Result, typename... Sources>
auto indicesOf(Result (Function::*)(Sources...) const) -> std::index_sequence_for<Sources...>;

} // namespace detail

/// The result and parameter types of `function` are those of the operands; `bool` is a predicate.
/// It must be safe on any bits.
template <typename Function> void lanewise(Decoder &d, Function function) {
  detail::defineLanewise(d, function, &Function::operator(),
                         decltype(detail::indicesOf(&Function::operator())){});
}

/// The slower form, for rare instructions: `function` maps the zero-extended bits of up to four
/// sources to those of the result. The operands must have been named already.
template <typename Function> void bitwise(Decoder &d, Function function) {
  d.define([=](Warp &warp, const Instruction &self, Lanes lanes) {
    for (const unsigned lane : EachLane{lanes}) {
      uint64_t in[4] = {};
      for (size_t i = 0; i < self.sources.size(); ++i) in[i] = warp.get(self.sources[i], lane);
      warp.set(self.dests[0], lane, function(in));
    }
    return Step::Next;
  });
}

/// `a * b + c` in each lane of three rows of f32, rounded once.
void fusedMultiplyAdd(uint32_t (&results)[warpSize], const void *a, const void *b, const void *c);

/// Calls `visit(T{})` with the unsigned type that stores `type`.
template <typename Visit> void withStorage(Type type, Visit visit) {
  if (type.isWide())
    visit(uint64_t{});
  else
    visit(uint32_t{});
}

/// Calls `visit(T{})` with the C++ integer type that `type` names.
template <typename Visit> void withInteger(Decoder &d, Type type, Visit visit) {
  if (!type.isInteger() || type.count != 1 || type.bits == 8)
    d.unsupported();
  else if (type.bits == 16)
    type.isSigned() ? visit(int16_t{}) : visit(uint16_t{});
  else if (type.bits == 32)
    type.isSigned() ? visit(int32_t{}) : visit(uint32_t{});
  else
    type.isSigned() ? visit(int64_t{}) : visit(uint64_t{});
}

} // namespace tkc::sim
