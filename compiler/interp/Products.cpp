// The matrix products of TileOps.h. Doubles hold every product of two f32 exactly, and every sum of
// 8-bit integers that a tile can give, so one kernel serves all types.
#include "interp/Messages.h"
#include "interp/TileOps.h"
#include "support/BlockScales.h"
#include "support/Elements.h"
#include "support/HostTensor.h"

#include <cmath>
#include <cstring>
#include <fmt/format.h>

// The loader picks the copy that suits the CPU.
#if defined(__x86_64__) && defined(__GLIBC__)
#define TK_ALSO_FOR_AVX2 __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define TK_ALSO_FOR_AVX2
#endif

namespace tkc::interp {
namespace {

/// A block of 6x8 sums takes 12 of AVX2's 16 registers, which leaves 3 for the operands.
constexpr int64_t kBlockRows = 6, kLanes = 4, kBlockColumns = 2 * kLanes;
using Lanes = double __attribute__((vector_size(kLanes * sizeof(double))));
using BlockSums = double[kBlockRows][kBlockColumns];

/// `left` has rows of `depth` elements. `right` has `depth` rows of `kBlockColumns`.
TK_ALSO_FOR_AVX2 void multiplyBlock(const double *left, const double *right, int64_t depth,
                                    BlockSums &result) {
  Lanes sums[kBlockRows][2] = {};
  for (int64_t k = 0; k < depth; ++k) {
    Lanes low, high;
    std::memcpy(&low, right + k * kBlockColumns, sizeof(low));
    std::memcpy(&high, right + k * kBlockColumns + kLanes, sizeof(high));
#pragma GCC unroll 6
    for (int64_t row = 0; row < kBlockRows; ++row) {
      sums[row][0] += left[row * depth + k] * low;
      sums[row][1] += left[row * depth + k] * high;
    }
  }
  std::memcpy(result, sums, sizeof(sums));
}

const float *asFloats(const ir::Value *value, const void *elements, std::vector<float> &floats) {
  floats.resize(value->type.elements());
  convertElements(elements, value->type.element, floats.data(), ElementType::F32,
                  value->type.elements());
  return floats.data();
}

/// Calls `finish(position, sums, count)` for each piece of a row of the product.
template <class Finish>
void multiply(const float *left, const float *right, int64_t rows, int64_t columns, int64_t depth,
              ProductScratch &scratch, Finish finish) {
  // Whatever lies in the padding reaches only sums that are dropped.
  std::vector<double> &lefts = scratch.rows, &panel = scratch.panel;
  lefts.resize(roundUp(rows, kBlockRows) * depth);
  panel.resize(depth * kBlockColumns);
  std::copy_n(left, rows * depth, lefts.begin());
  for (int64_t column = 0; column < columns; column += kBlockColumns) {
    const int64_t width = std::min(kBlockColumns, columns - column);
    for (int64_t k = 0; k < depth; ++k)
      std::copy_n(right + k * columns + column, width, &panel[k * kBlockColumns]);
    for (int64_t row = 0; row < rows; row += kBlockRows) {
      BlockSums sums;
      multiplyBlock(&lefts[row * depth], panel.data(), depth, sums);
      for (int64_t i = 0; i < std::min(kBlockRows, rows - row); ++i)
        finish((row + i) * columns + column, sums[i], width);
    }
  }
}

} // namespace

MaybeFault matmul(const ir::Op &op, const void *left, const void *right, void *result,
                  ProductScratch &scratch) {
  const ir::Type &type = op.result()->type;
  const int64_t rows = type.shape[type.rank() - 2], columns = type.shape.back();
  const int64_t depth = op.operand(0)->type.shape.back();
  const float *a = asFloats(op.operand(0), left, scratch.left);
  const float *b = asFloats(op.operand(1), right, scratch.right);
  MaybeFault fault;
  for (int64_t batch = 0; batch < (type.rank() == 3 ? type.shape[0] : 1); ++batch) {
    const auto run = [&](auto finish) {
      multiply(&a[batch * rows * depth], &b[batch * depth * columns], rows, columns, depth, scratch,
               finish);
    };
    const int64_t first = batch * rows * columns;
    if (type.element == ElementType::F32) {
      run([&](int64_t position, const double *sums, int64_t count) {
        std::copy_n(sums, count, static_cast<float *>(result) + first + position);
      });
      continue;
    }
    run([&](int64_t position, const double *sums, int64_t count) {
      for (int64_t i = 0; i < count; ++i) {
        const auto sum = static_cast<int64_t>(sums[i]);
        static_cast<int32_t *>(result)[first + position + i] = static_cast<int32_t>(sum);
        if (sum == static_cast<int32_t>(sum) || fault) continue;
        fault = {errorAt(op.location, "overflow",
                         fmt::format("signed overflow: this product is {}, which does not fit i32",
                                     sum)),
                 first + position + i};
      }
    });
  }
  return fault;
}

void scaled(const ir::Op &op, const void *elements, const void *scales, void *result) {
  const ir::Type &type = op.operand(0)->type;
  const Shape &blocks = op.operand(1)->type.shape;
  std::vector<float> factors;
  asFloats(op.operand(1), scales, factors);
  if (scalesAreUnsigned(type.element, op.operand(1)->type.element))
    for (float &factor : factors) factor = std::abs(factor);
  convertElements(elements, type.element, result, ElementType::F32, type.elements());
  const int64_t width = type.shape.back() / blocks.back();
  auto *next = static_cast<float *>(result);
  forEachRow(type.shape, [&](llvm::ArrayRef<int64_t> row) {
    int64_t first = 0;
    for (int axis = 0; axis < type.rank(); ++axis)
      first = first * blocks[axis] + row[axis] / (type.shape[axis] / blocks[axis]);
    for (int64_t block = 0; block < blocks.back(); ++block)
      for (int64_t i = 0; i < width; ++i) *next++ *= factors[first + block];
  });
}

} // namespace tkc::interp
