// How an SM's registers and warps go round the CTAs of a schedule.
#pragma once

#include "analysis/GridContext.h"
#include "targets/Registers.h"

namespace tkc::passes {

/// What an SM is taken to hold of a grid without MMAs.
constexpr int64_t kResidentWarps = 32;

/// The warps of one CTA, with the loader's and the issuer's warpgroup.
inline int64_t warpsWithRoles(const Schedule &schedule) {
  return schedule.hasRoles() ? roundUp(schedule.allMathWarps() + 1, kWarpgroup)
                             : schedule.warps / schedule.spread;
}

inline int64_t roundDownRegisters(int64_t registers) {
  return registers / kRegisterUnit * kRegisterUnit;
}

/// What each thread has before any registers move between roles.
inline int64_t registersAtLaunch(const Target &target, const Schedule &schedule) {
  return roundDownRegisters(
      target.registersPerSm /
      (roundUp(warpsWithRoles(schedule) * schedule.ctas, kWarpgroup) * kLanes));
}

/// On the host: how many clusters of `size` CTAs run at once, if an SM holds `ctas` CTAs.
inline Value *residentClusters(Builder &host, int64_t size, int64_t ctas) {
  const Type count = Type::scalar(ElementType::I32);
  if (size > 1)
    return host.value(OpKind::ResidentClusters, {host.i32(size), host.i32(ctas)}, count);
  return host.elementwise(OpKind::Mul, {host.value(OpKind::SmCount, {}, count), host.i32(ctas)});
}

/// The same for a schedule's clusters. Those that fall back to pairs can use any two SMs that a
/// pair can.
inline Value *residentClusters(Builder &host, const Schedule &schedule, int64_t ctas) {
  if (!schedule.fallsBackToPairs()) return residentClusters(host, schedule.cluster, ctas);
  Value *whole = host.elementwise(
      OpKind::FloorDiv, {residentClusters(host, 2, ctas), host.i32(schedule.cluster / 2)});
  return host.elementwise(OpKind::Max, {whole, host.i32(1)});
}

} // namespace tkc::passes
