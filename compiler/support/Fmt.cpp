// fmt's out-of-line parts. Distributions ship them only as a shared library, on which tkc must not
// depend; as a header-only library, fmt would be compiled again in every file.
#include <fmt/format.h>

// Clang 22 rejects this macro of fmt 10. In C++20 a plain literal is checked just as well.
#undef FMT_STRING
#define FMT_STRING(text) text
#include <fmt/format-inl.h>

#include <locale>

FMT_BEGIN_NAMESPACE
namespace detail {

template dragonbox::decimal_fp<float> dragonbox::to_decimal(float) noexcept;
template dragonbox::decimal_fp<double> dragonbox::to_decimal(double) noexcept;
template thousands_sep_result<char> thousands_sep_impl(locale_ref);
template char decimal_point_impl(locale_ref);
#if FMT_VERSION / 10000 == 10
template void vformat_to(buffer<char> &, string_view, vformat_args<>::type, locale_ref);
#endif

} // namespace detail
FMT_END_NAMESPACE
