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

/// What the headers of CUDA and the C library declare outside any namespace, and a function cannot
/// overload: types, variables, namespaces, and macros with arguments.
constexpr llvm::StringRef kGlobals =
    "alloca assert_perror be16toh be32toh be64toh htobe16 htobe32 htobe64 htole16 htole32 htole64 "
    "le16toh le32toh le64toh isascii toascii issubnormal strdupa strndupa va_arg va_copy va_end "
    "va_list va_start cuda daylight dim3 environ fd_mask fd_set getdate_err half half2 "
    "libraryPropertyType nv nv_bfloat16 nv_bfloat162 nv_half nv_half2 optarg opterr optind optopt "
    "program_invocation_name program_invocation_short_name signgam timezone tzname u_char u_int "
    "u_long u_short uint ulong ushort tk_argument tk_kind tk_options tk_report";
/// The same, before any digits and `_t`.
constexpr llvm::StringRef kGlobalTypes =
    "blkcnt blksize caddr clock clockid comparison_fn cpu_set daddr dev div double error float "
    "fpos "
    "fsblkcnt fsfilcnt fsid gid id imaxdiv ino int intmax intptr int_fast int_least key ldiv "
    "lldiv locale loff max_align mbstate mode nlink nullptr off pid ptrdiff quad register sigset "
    "size socklen ssize suseconds time timer u_int u_quad uid uint uintmax uintptr uint_fast "
    "uint_least useconds wint";
constexpr llvm::StringRef kVectorElements =
    "char double float int long longlong short uchar uint ulong ulonglong ushort";

bool isListed(llvm::StringRef list, llvm::StringRef name) {
  return llvm::is_contained(llvm::split(list, ' '), name);
}

bool isGlobal(llvm::StringRef name) {
  // cuda.h has types such as CUdevice and cuuint32_t, and <mutex> brings pthread.h.
  if (isListed(kGlobals, name) || (name.size() > 2 && name.starts_with("CU")) ||
      name.starts_with("cuuint") || name.starts_with("pthread_"))
    return true;
  if (name.consume_back("_t"))
    return isListed(kGlobalTypes, name.rtrim("0123456789")) || name.starts_with("cookie_");
  if (name.consume_back("_l")) return name.starts_with("is") || name == "toascii";
  // As float2 and long4_32a.
  const llvm::StringRef element = name.take_while(llvm::isAlpha);
  return isListed(kVectorElements, element) &&
         isListed("1 2 3 4 4_16a 4_32a", name.drop_front(element.size()));
}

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

std::string globalIdentifier(std::string_view name) {
  const std::string safe = safeIdentifier(name);
  return isGlobal(safe) ? safe + "_" : safe;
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

bool mentions(llvm::StringRef text, llvm::StringRef name) {
  const auto inWord = [&](size_t at) {
    return at < text.size() && (llvm::isAlnum(text[at]) || text[at] == '_');
  };
  for (size_t at = text.find(name); at != llvm::StringRef::npos; at = text.find(name, at + 1))
    if (!inWord(at - 1) && !inWord(at + name.size())) return true;
  return false;
}

} // namespace tkc::codegen
