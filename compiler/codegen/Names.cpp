#include "codegen/Names.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>

namespace tkc::codegen {
namespace {

constexpr llvm::StringRef kReserved =
    "alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t "
    "char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr "
    "constinit continue decltype default delete do double dynamic_cast else enum explicit export "
    "extern false float for friend goto if inline int long mutable namespace new noexcept not "
    "not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires "
    "restrict return short signed sizeof static static_assert static_cast struct switch template "
    "this thread_local throw true try typedef typeid typename typeof union unsigned using virtual "
    "void volatile wchar_t while xor xor_eq "
    // Macros and built-ins in lower or mixed case.
    "assert blockDim blockIdx defined errno gridDim linux main math_errhandling offsetof printf "
    "std "
    "stderr stdin stdout threadIdx tk unix warpSize L_ctermid L_cuserid L_tmpnam P_tmpdir";

/// As cudaStreamDefault and cuMemAlloc, but not cu_seqlens.
bool isCudaName(llvm::StringRef name) {
  return (name.consume_front("cuda") || name.consume_front("cu")) && !name.empty() &&
         llvm::isUpper(name.front());
}

bool mayClash(llvm::StringRef name) {
  static const llvm::StringSet<> reserved(llvm::from_range, llvm::split(kReserved, ' '));
  // M and BN are safe; EOF, M_PI and M_PIf are not.
  const bool macroLike = name.size() > 2 && llvm::none_of(name.take_front(3), llvm::isLower) &&
                         llvm::isUpper(name.front());
  return macroLike || isCudaName(name) || reserved.contains(name);
}

} // namespace

std::string safeIdentifier(std::string_view name) {
  std::string safe;
  for (const char c : name) {
    if (c == '_' && !safe.empty() && safe.back() == '_') continue;
    if (llvm::isAlnum(c) || c == '_')
      safe += c;
    else
      safe += fmt::format("x{:02x}", static_cast<unsigned char>(c));
  }
  if (safe.empty() || !llvm::isAlpha(safe.front())) safe.insert(0, "v");
  return mayClash(safe) && safe.back() != '_' ? safe + "_" : safe;
}

std::string quoted(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || (c == '?' && literal.back() == '?'))
      literal += {'\\', c};
    else if (c == '\n')
      literal += "\\n";
    else if (llvm::isPrint(c))
      literal += c;
    else
      literal += fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  }
  return literal + '"';
}

std::string commentText(std::string_view text) {
  std::string line;
  for (const char c : text) line += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  // A final backslash, also as a trigraph, would join the next line to the comment.
  return llvm::StringRef(line).rtrim("\\?/ ").ltrim().str();
}

std::string Names::fresh(std::string_view wanted) {
  const std::string base = safeIdentifier(wanted);
  std::string name = base;
  while (!taken_.try_emplace(name, 0).second)
    name = fmt::format("{}{}{}", base, base.back() == '_' ? "" : "_", ++taken_[base]);
  return name;
}

} // namespace tkc::codegen
