#include "ir/Role.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tkc::ir {
namespace {

constexpr std::string_view kRoleSpellings[kRoles] = {"math",  "loader", "issuer", "task0",
                                                     "task1", "task2",  "task3"};

} // namespace

std::string_view spelling(Role role) { return kRoleSpellings[static_cast<int>(role)]; }

std::optional<Role> parseRole(std::string_view text) {
  const auto *found = llvm::find(kRoleSpellings, text);
  if (found == std::end(kRoleSpellings)) return std::nullopt;
  return static_cast<Role>(found - kRoleSpellings);
}

llvm::SmallVector<Role> RoleSet::members() const {
  llvm::SmallVector<Role> roles;
  for (int index = 0; index < kRoles; ++index)
    if (contains(static_cast<Role>(index))) roles.push_back(static_cast<Role>(index));
  return roles;
}

std::string RoleSet::str() const {
  return llvm::join(llvm::map_range(members(), [](Role role) { return spelling(role); }), " | ");
}

} // namespace tkc::ir
