// Warp specialisation: the parts that a CTA's warps play.
#pragma once

#include "llvm/ADT/SmallVector.h"

#include <optional>
#include <string>
#include <string_view>

namespace tkc::ir {

enum class Role : uint8_t {
  Math,   ///< Holds the tiles and computes.
  Loader, ///< Fills rings in shared memory ahead of their readers.
  Issuer, ///< Starts the MMAs whose results lie in tensor memory.
  /// Tasks take the math role's place in an item that is cut into parts which run side by side.
  Task0,
  Task1,
  Task2,
  Task3,
};
constexpr int kRoles = 7, kMaxTasks = 4;

inline bool isTask(Role role) { return role >= Role::Task0; }
/// Whether it is the math role or a task.
inline bool computes(Role role) { return role == Role::Math || isTask(role); }
inline Role taskRole(int64_t task) {
  return static_cast<Role>(static_cast<int>(Role::Task0) + task);
}
inline int64_t taskNumber(Role role) {
  return static_cast<int>(role) - static_cast<int>(Role::Task0);
}

std::string_view spelling(Role role);
std::optional<Role> parseRole(std::string_view text);

struct RoleSet {
  int64_t bits = 0;

  RoleSet() = default;
  RoleSet(Role role) : bits(int64_t{1} << static_cast<int>(role)) {}
  explicit RoleSet(int64_t bits) : bits(bits) {}

  bool operator==(const RoleSet &) const = default;
  bool contains(Role role) const { return (bits & RoleSet(role).bits) != 0; }
  RoleSet operator|(RoleSet other) const { return RoleSet(bits | other.bits); }
  llvm::SmallVector<Role> members() const;
  /// As in `math | issuer`.
  std::string str() const;
};

} // namespace tkc::ir
