// Index arithmetic as C++ text.
#pragma once

#include "layout/Layout.h"

#include <vector>

namespace tkc::codegen {

using Table = std::vector<int64_t>;

/// 0, 1, ..., `count` - 1.
Table identityTable(int64_t count);

/// An expression that gives `table[variable / step]`, for `variable` a multiple of `step`.
/// A table that a layout made becomes a short sum of digits, such as `i / 2 % 2 * 8 + i / 4`.
std::string formula(llvm::ArrayRef<int64_t> table, const std::string &variable, int64_t step = 1);

/// What `variable`, split into `digits`, adds along `dim`.
std::string digitSum(llvm::ArrayRef<Digit> digits, int dim, const std::string &variable);
/// That for each dim.
std::vector<std::string> digitSums(llvm::ArrayRef<Digit> digits, size_t rank,
                                   const std::string &variable);

/// Joins the terms that are not "0"; gives "0" if there are none.
std::string sum(llvm::ArrayRef<std::string> terms);
/// Joins the terms that are not "true"; gives "true" if there are none.
std::string conjunction(llvm::ArrayRef<std::string> terms);
/// `text * factor`, with parentheses if need be.
std::string times(const std::string &text, int64_t factor);
/// In parentheses, unless it is one word.
std::string grouped(const std::string &text);

} // namespace tkc::codegen
