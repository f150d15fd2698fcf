#include "codegen/Formula.h"

#include "llvm/ADT/STLExtras.h"

#include <fmt/format.h>

#include <numeric>

namespace tkc::codegen {
namespace {

std::string join(llvm::ArrayRef<std::string> terms, std::string_view separator,
                 std::string_view nothing) {
  std::string text;
  for (const std::string &term : terms)
    if (term != nothing) text += text.empty() ? term : std::string(separator) + term;
  return text.empty() ? std::string(nothing) : text;
}

std::string digit(const std::string &variable, int64_t weight, int64_t size, int64_t stride,
                  bool slowest) {
  if (stride == 0) return "0";
  std::string text = variable;
  if (weight > 1) text += fmt::format(" / {}", weight);
  if (!slowest) text += fmt::format(" % {}", size);
  return stride == 1 ? text : fmt::format("{} * {}", text, stride);
}

/// The most blocks of `block` entries that each repeat the first, one more `stride` higher.
int64_t repeats(llvm::ArrayRef<int64_t> table, int64_t block, int64_t stride) {
  const auto size = static_cast<int64_t>(table.size());
  int64_t matching = block;
  while (matching < size && table[matching] == table[matching - block] + stride) ++matching;
  int64_t blocks = matching / block;
  while (size / block % blocks != 0) --blocks;
  return blocks;
}

} // namespace

Table identityTable(int64_t count) {
  Table table(count);
  std::iota(table.begin(), table.end(), 0);
  return table;
}

std::string formula(llvm::ArrayRef<int64_t> table, const std::string &variable, int64_t step) {
  const auto size = static_cast<int64_t>(table.size());
  std::vector<std::string> terms;
  for (int64_t block = 1; block < size;) {
    const int64_t stride = table[block] - table[0], blocks = repeats(table, block, stride);
    if (blocks == 1) { // No pattern, so it is spelled out.
      terms.clear();
      for (int64_t i = 1; i < size; ++i)
        terms.push_back(times(fmt::format("{} == {}", variable, i * step), table[i] - table[0]));
      break;
    }
    const bool slowest = block * blocks == size;
    if (block == 1 && stride % step == 0)
      terms.push_back(digit(variable, 1, blocks * step, stride / step, slowest));
    else
      terms.push_back(digit(variable, block * step, blocks, stride, slowest));
    block *= blocks;
  }
  terms.push_back(std::to_string(table[0]));
  return sum(terms);
}

std::string digitSum(llvm::ArrayRef<Digit> digits, int dim, const std::string &variable) {
  std::vector<std::string> terms;
  int64_t weight = 1;
  for (const Digit &each : digits) {
    if (each.dim == dim)
      terms.push_back(digit(variable, weight, each.size, each.stride, &each == &digits.back()));
    weight *= each.size;
  }
  return sum(terms);
}

std::string sum(llvm::ArrayRef<std::string> terms) { return join(terms, " + ", "0"); }

std::string conjunction(llvm::ArrayRef<std::string> terms) { return join(terms, " && ", "true"); }

std::string grouped(const std::string &text) {
  return text.find(' ') == std::string::npos ? text : "(" + text + ")";
}

std::string times(const std::string &text, int64_t factor) {
  if (factor == 0 || text == "0") return "0";
  return factor == 1 ? grouped(text) : fmt::format("{} * {}", grouped(text), factor);
}

std::vector<std::string> digitSums(llvm::ArrayRef<Digit> digits, size_t rank,
                                   const std::string &variable) {
  std::vector<std::string> sums(rank);
  for (size_t dim = 0; dim < rank; ++dim)
    sums[dim] = digitSum(digits, static_cast<int>(dim), variable);
  return sums;
}

} // namespace tkc::codegen
