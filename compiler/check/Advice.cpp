#include "check/Advice.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

namespace tkc::check {
namespace {

struct Advice {
  std::string_view words; ///< Separated by spaces.
  std::string_view text;
};

constexpr Advice kNames[] = {
    {"true", "write `True`"},
    {"false", "write `False`"},
    {"none null NULL nullptr nil", "write `None`"},
    {"INFINITY Inf infinity", "write `inf`"},
    {"NAN NaN", "write `nan`"},
    {"pass", "there is no `pass`: a block may be empty"},
    {"float float32 fp32", "write `f32`"},
    {"double float64 fp64 f64", "there is no `f64`: the widest float is `f32`"},
    {"half float16 fp16 __half", "write `f16`"},
    {"bfloat16 __nv_bfloat16", "write `bf16`"},
    {"fp8 f8 float8 float8e4nv float8_e4m3fn float8e5 float8_e5m2",
     "the 8-bit floats are `e4m3` and `e5m2`"},
    {"fp4 f4", "write `e2m1`"},
    {"int4 s4", "write `i4`"},
    {"uint4", "write `u4`"},
    {"int int32 int32_t", "write `i32`"},
    {"long int64 int64_t", "write `i64`"},
    {"short int16 int16_t", "write `i16`"},
    {"char int8 int8_t", "write `i8`"},
    {"uint8 uint8_t", "write `u8`"},
    {"uint16 uint16_t", "write `u16`"},
    {"unsigned uint uint32 uint32_t", "write `u32`"},
    {"uint64 uint64_t size_t", "write `u64`"},
    {"int1 boolean", "write `bool`"},
    {"constexpr", "a kernel's constants stand in `<>`: `kernel name<BLOCK>(...)`"},
    {"Tensor", "a tensor's type is its element type and extents: `f32[M, N]`"},

    {"program_id num_programs blockIdx gridDim",
     "a `grid` names its work items: `grid m in tiles(M, BM) { ... }`"},
    {"threadIdx blockDim",
     "there are no threads to index: compute on whole tiles, as in `y[m] = 2 * x[m]`"},
    {"__syncthreads debug_barrier",
     "remove it: every statement sees all earlier writes of its work item"},
    {"make_block_ptr advance make_tensor_descriptor data_ptr stride",
     "there are no pointers: index the tensor with spans, as in `a[m, k]`"},
    {"static_range", "write `const for i in range(...)`"},
    {"static_assert", "write `require condition, \"text\"`"},
    {"device_assert", "write `assert condition, \"text\"`"},
    {"printf device_print static_print", "write `print(\"x is\", x)`"},

    {"dot matmul mm bmm mma einsum", "write `a @ b`"},
    {"trans transpose t", "write `x.T`, or `permute(x, axes)`"},
    {"astype cast type_as", "write `x.to(f32)` or `f32(x)`"},
    {"unsqueeze expand_dims newaxis", "index with `None`, as in `x[:, None]`"},
    {"squeeze item", "index the axis with 0, as in `x[:, 0]`"},
    {"expand expand_as broadcast", "write `broadcast_to(x, shape)`"},
    {"flatten ravel", "write `reshape(x, (n,))`"},
    {"cat concatenate stack hstack vstack join", "write `concat((a, b), axis)`"},
    {"ones ones_like", "write `full(f32[R, C], 1)`"},
    {"zeros_like empty empty_like", "write `zeros(x.dtype[R, C])`"},
    {"full_like", "write `full(x.dtype[R, C], value)`"},
    {"len size numel",
     "a tile's or tensor's extents are `x.shape[0]`, `x.shape[1]`, ...; a span's is `s.size`"},
    {"enumerate zip", "loop over `range(n)`, and index"},
    {"contiguous clone copy detach cuda",
     "remove it: tiles are values, and their layout is the compiler's work"},
    {"select", "write `where(c, a, b)`"},
    {"masked_fill masked_fill_", "write `where(mask, value, x)`"},
    {"associative_scan", "write `scan(f, x, axis)`"},
    {"argmin", "write `argmax(-x, axis)`"},
    {"pow powf power", "write `x ** y` if `y` is a constant, else `exp2(y * log2(x))`"},
    {"kthvalue", "write `topk(x, K, largest = False)`, and take the last"},
    {"index_select take take_along_dim embedding",
     "index the tensor with a tile of integers: `table[ids[m], n]`"},
    {"scatter scatter_", "index the tensor with a tile of integers: `table[ids[m], n] = value`"},
    {"scatter_add scatter_add_ index_add index_add_",
     "write `atomic_add(table[ids[m], n], value)`"},
    {"roll pad", "shift the span, as in `x[m, n - 1]`: reads outside a tensor give zero"},
    {"chunk split unbind", "slice it: `x[:, :HALF]` and `x[:, HALF:]`"},
    {"repeat tile repeat_interleave", "add an axis with `None`, then `broadcast_to` and `reshape`"},
    {"one_hot", "compare indices: `n.cols == ids[m, None]`"},
    {"eye", "compare indices: `arange(N)[:, None] == arange(N)[None, :]`"},
    {"outer", "write `a[:, None] * b[None, :]`"},
    {"linear", "write `x @ w.T`"},
    {"norm", "write `sqrt(sum(x * x, axis))`"},
    {"std variance", "subtract `mean(x, axis)`, and take the `mean` of the squares"},
    {"logsumexp log_softmax",
     "with `peak = amax(x, axis)`, the log of the sum is `peak + log(sum(exp(x - peak), axis))`"},
    {"prod cumprod", "write `scan(f, x, axis)`, with `fn f(a, b) = a * b`"},
    {"sign", "write `i32(x > 0) - i32(x < 0)`"},
    {"leaky_relu", "write `where(x > 0, x, x * slope)`"},
    {"logical_and logical_or logical_not", "write `&`, `|` or `~`"},
    {"dropout randn rand_like", "`rand(seed, index)` gives uniform numbers in [0, 1)"},
    {"square", "write `x * x`"},
    {"reciprocal", "write `1 / x`"},
    {"fma fmaf", "write `a * b + c`, which the compiler fuses"},
    {"clip", "write `clamp(x, lo, hi)`"},
    {"ceil_div ceildiv div_up", "write `cdiv(a, b)`"},
    {"isinf", "write `abs(x) == inf`"},
    {"fabs fabsf", "write `abs`"},
    {"fmax fmaxf", "write `max`"},
    {"fmin fminf", "write `min`"},
    {"__expf expf", "write `exp`"},
    {"atomicAdd", "write `atomic_add(t[...], value)`"},
    {"pi PI M_PI", "declare it: `const PI = 3.141592653589793`"},
};

constexpr Advice kMembers[] = {
    {"mT t", "write `.T`"},
    {"type element_ty", "write `.dtype`"},
    {"size len length numel ndim", "the extents are `.shape[0]`, `.shape[1]`, ..."},
    {"stop", "write `.end`"},
    {"begin", "write `.start`"},
    {"columns", "write `.cols`"},
    {"indices", "write `.index`"},
};

constexpr Advice kKeywords[] = {
    {"dim dims", "write `axis`"},
    {"keepdim keepdims keep_dims", "remove it: a reduction always keeps its axis, with extent 1"},
    {"other padding_option", "write `fill`"},
    {"boundary_check",
     "remove it: reads outside a tensor give zero, and writes outside it are dropped"},
    {"dtype out_dtype",
     "the element type is part of a tile type, as in `zeros(f32[R, C])`, or is a cast: `f32(x)`"},
    {"mask", "only `load` and `store` take a mask; select with `where`, or point the index outside "
             "the tensor"},
};

constexpr Advice kHintAdvice[] = {
    {"num_warps", "write `warps`"},
    {"num_stages", "write `stages`, on the loop"},
    {"num_ctas", "write `cluster`, with one count for each grid variable"},
    {"unroll loop_unroll_factor", "write `const for` to unroll a loop"},
};

std::string lookUp(llvm::ArrayRef<Advice> table, std::string_view word) {
  for (const Advice &advice : table)
    if (llvm::is_contained(llvm::split(advice.words, ' '), llvm::StringRef(word)))
      return std::string(advice.text);
  return {};
}

} // namespace

std::string adviceForName(std::string_view name) { return lookUp(kNames, name); }
std::string adviceForMember(std::string_view member) { return lookUp(kMembers, member); }
std::string adviceForKeyword(std::string_view keyword) { return lookUp(kKeywords, keyword); }
std::string adviceForHint(std::string_view hint) { return lookUp(kHintAdvice, hint); }

bool isForeignModule(std::string_view name) {
  return llvm::is_contained({"tl", "triton", "torch", "np", "numpy", "jnp", "math", "libdevice",
                             "std", "F", "nn", "jax", "lax"},
                            name);
}

} // namespace tkc::check
