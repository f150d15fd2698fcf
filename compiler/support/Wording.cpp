#include "support/Wording.h"

#include <fmt/core.h>

namespace tkc {

std::string listNames(llvm::ArrayRef<std::string> names) {
  std::string list;
  for (size_t i = 0; i < names.size(); ++i)
    list += fmt::format("{}`{}`", i == 0 ? "" : i + 1 < names.size() ? ", " : " and ", names[i]);
  return list;
}

OptionNames &optionNames() {
  static OptionNames names;
  return names;
}

void appendDefine(std::string &defines, std::string_view name, std::string_view value) {
  if (!defines.empty()) defines += optionNames().betweenDefines;
  defines += fmt::format("{}{}={}", optionNames().define, name, value);
}

} // namespace tkc
