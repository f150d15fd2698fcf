"""The problems: for each, its inputs, PyTorch's answer, and how the program in programs/ is called.

The operators come from KernelBench (levels 1 and 2), tritonbench, Liger-Kernel and attention-gym, or from
well-known models. Sizes are scaled so that a call takes from about 20 us to 2 ms on an H100.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from harness import (
    F32_TOLERANCE,
    Case,
    Function,
    Result,
    attention,
    bf16,
    f32,
    i8,
    masked_attention,
    problem,
    qkv,
)
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask

# ---- Matrix products ----


@problem("gemm", small=(77, 91, 133), large=(8205, 5921, 2949))
def gemm_irregular(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k, n)), lambda a, b: a @ b)


@problem("gemm", small=(128, 136, 127), large=(4096, 4096, 4095))
def gemm_odd_k(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(n, k)), lambda a, b: a @ b.T)


@problem("gemm", small=(128, 301, 128), large=(4096, 50257, 768))
def gemm_vocabulary(m: int, n: int, k: int) -> Case:
    """torch.compile pads the rows of its result, while tkc's is contiguous."""
    return Case((bf16(m, k), bf16(n, k)), lambda x, w: x @ w.T)


@problem("gemm", small=(72, 136, 48), large=(2048, 4096, 2048))
def gemm_f32(m: int, n: int, k: int) -> Case:
    return Case((f32(m, k), f32(k, n)), lambda a, b: a @ b, tolerance=F32_TOLERANCE)


@problem("gemm", small=(72, 136, 80), large=(4096, 4096, 4096))
def gemm_tf32(m: int, n: int, k: int) -> Case:
    return Case((f32(m, k), f32(k, n)), lambda a, b: a @ b, tolerance=3e-3, tf32=True)


@problem("gemm", small=(72, 136, 256), large=(4096, 4096, 4096), differentiable=False)
def gemm_int8(m: int, n: int, k: int) -> Case:
    return Case((i8(m, k), i8(n, k)), lambda a, b: torch._int_mm(a, b.T))


@problem("gemm", small=(200, 264, 32), large=(16384, 16384, 32))
def gemm_small_k(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k, n)), lambda a, b: a @ b)


@problem("gemm", small=(300, 16, 128), large=(262144, 16, 512))
def gemm_tall_skinny(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k, n)), lambda a, b: a @ b)


@problem("gemm", small=(10, 2504), large=(2048, 65536))
def gemv(m: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k)), lambda a, x: a @ x)


@problem("gemm", small=(16, 24, 4224), large=(256, 256, 524288))
def gemm_large_k(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, k), bf16(k, n)), lambda a, b: a @ b)


@problem("gemm", small=(6, 32), large=(32768, 32))
def gemm_small_batched(batch: int, n: int) -> Case:
    return Case((bf16(batch, n, n), bf16(batch, n, n)), lambda a, b: a @ b)


@problem("gemm", small=(72, 136, 128), large=(2048, 4096, 8192))
def gemm_transposed(m: int, n: int, k: int) -> Case:
    return Case((bf16(k, m), bf16(n, k)), lambda a, b: a.T @ b.T)


@problem("gemm", small=(264,), large=(4096,))
def gemm_triangular(n: int) -> Case:
    def lower(x: Tensor) -> Tensor:
        """The upper triangles are no variables, so they get no gradient."""
        return x.tril() if x.requires_grad else x

    inputs = bf16(n, n).tril(), bf16(n, n).tril()
    return Case(inputs, lambda a, b: lower(a) @ lower(b), lambda kernel, a, b: kernel(lower(a), lower(b)))


@problem("gemm", small=(200, 64), large=(4096, 4096))
def gemm_symmetric(n: int, k: int) -> Case:
    return Case((bf16(n, k),), lambda a: a @ a.T)


# ---- Matrix products fused with other work ----


@problem("fused gemm", small=(72, 328, 64), large=(1024, 8192, 8192))
def gemm_logsumexp(m: int, n: int, k: int) -> Case:
    inputs = bf16(m, k), bf16(n, k, scale=k**-0.5), bf16(n)
    return Case(inputs, lambda x, w, bias: F.linear(x, w, bias).float().logsumexp(1), tolerance=1e-3)


@problem("fused gemm", small=(72, 96, 64), large=(1024, 8192, 8192))
def gemm_group_norm(m: int, n: int, k: int) -> Case:
    def reference(x: Tensor, w: Tensor, bias: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.silu(F.group_norm(F.linear(x, w, bias), n // 32, gamma, beta))

    return Case((bf16(m, k), bf16(n, k, scale=k**-0.5), bf16(n), bf16(n), bf16(n)), reference)


@problem("fused gemm", small=(136, 128, 192), large=(131072, 128, 512))
def gemm_back_to_back(m: int, d: int, hidden: int) -> Case:
    return Case((bf16(m, d), bf16(hidden, d), bf16(d, hidden)), lambda x, up, down: F.relu(x @ up.T) @ down.T)


@problem("fused gemm", small=(16, 136, 1024), large=(16, 28672, 8192))
def gemm_int4(m: int, n: int, k: int) -> Case:
    def reference(x: Tensor, packed: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        fields = torch.stack((packed >> 4, packed & 15), 2).view(n, k // 128, 128)
        return x @ ((fields.bfloat16() - 8) * scale[..., None] + zero[..., None]).view(n, k).T

    packed, scale, zero = i8(n, k // 2).view(torch.uint8), bf16(n, k // 128), bf16(n, k // 128)
    eager: dict[str, Function] = {}
    if packed.is_cuda:
        repacked = torch._convert_weight_to_int4pack(packed, 8)
        factors = torch.stack((scale.T, zero.T), 2).contiguous()
        eager["int4pack"] = lambda x, *_: torch._weight_int4pack_mm(x, repacked, 128, factors)
    return Case((bf16(m, k), packed, scale, zero), reference, eager=eager)


@problem("fused gemm", small=(50, 72, 136, 128), large=(65536, 16384, 2048, 2048))
def gemm_gather(tokens: int, m: int, n: int, k: int) -> Case:
    return Case(
        (bf16(tokens, k), torch.randint(tokens, (m,)).int(), bf16(n, k)), lambda x, ids, w: x[ids] @ w.T
    )


@problem("fused gemm", small=(12, 1040), large=(8192, 8192))
def gemv_gather(m: int, k: int) -> Case:
    inputs = i8(8, m, k), torch.tensor([5, 2]).int(), bf16(k)
    return Case(inputs, lambda w, ids, x: w[ids].to(x.dtype) @ x)


# ---- Convolutions and pooling ----


def call_with_taps(weights: Tensor, *axes: int) -> Function:
    """Passes the weights tap by tap. They are permuted beforehand, or in each call if they are trained."""
    taps = weights.permute(axes).contiguous()
    return lambda kernel, x, w: kernel(x, w.permute(axes).contiguous() if w.requires_grad else taps)


@problem("conv", small=(2, 64, 128, 200), large=(32, 64, 128, 16384))
def conv1d(batch: int, ci: int, co: int, length: int) -> Case:
    w = bf16(co, ci, 3)
    return Case((bf16(batch, ci, length), w), lambda x, w: F.conv1d(x, w), call_with_taps(w, 2, 0, 1))


@problem("conv", small=(1, 10, 64), large=(64, 56, 128))
def conv2d_nhwc(batch: int, side: int, c: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return F.conv2d(x.movedim(-1, 1), w.movedim(-1, 1), padding=1).movedim(1, -1)

    return Case((bf16(batch, side, side, c), bf16(c, 3, 3, c)), reference)


@problem("conv", small=(1, 16, 128, 8), large=(16, 16, 128, 256))
def conv2d_nchw(batch: int, ci: int, co: int, side: int) -> Case:
    w = bf16(co, ci, 3, 3)
    return Case((bf16(batch, ci, side, side), w), lambda x, w: F.conv2d(x, w), call_with_taps(w, 2, 3, 0, 1))


@problem("conv", small=(1, 16), large=(128, 224))
def conv2d_stem(batch: int, side: int) -> Case:
    inputs = bf16(batch, 3, side, side), bf16(64, 3, 7, 7)
    return Case(
        inputs, lambda x, w: F.conv2d(x, w, stride=2, padding=3), lambda kernel, x, w: kernel(x, w.flatten(1))
    )


@problem("conv", small=(2, 3, 20), large=(16, 64, 256))
def conv2d_depthwise(batch: int, c: int, side: int) -> Case:
    inputs = f32(batch, c, side, side), f32(c, 3, 3)
    return Case(inputs, lambda x, w: F.conv2d(x, w[:, None], groups=c), tolerance=F32_TOLERANCE)


@problem("conv", small=(1, 3, 64), large=(8, 32, 64))
def conv3d(batch: int, side: int, c: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return F.conv3d(x.movedim(-1, 1), w.movedim(-1, 1), padding=1).movedim(1, -1)

    return Case((bf16(batch, side, side, side, c), bf16(c, 3, 3, 3, c)), reference)


@problem("conv", small=(2, 2, 40), large=(64, 64, 112))
def max_pool2d(batch: int, c: int, side: int) -> Case:
    """A few windows in millions hold a tie. There `max` shares the gradient out, and PyTorch does not."""
    return Case(
        (f32(batch, c, side, side),), lambda x: F.max_pool2d(x, 3, 2, 1), tolerance=0, grad_tolerance=2e-3
    )


@problem("conv", small=(3, 1500), large=(512, 65536))
def avg_pool1d(c: int, length: int) -> Case:
    return Case((f32(c, length),), lambda x: F.avg_pool1d(x, 8, 1, 4), tolerance=F32_TOLERANCE)


# ---- Norms that are not along rows ----


@problem("norm", small=(1, 16, 4200), large=(32, 64, 16384))
def group_norm(batch: int, c: int, pixels: int) -> Case:
    return Case(
        (f32(batch, c, pixels), f32(c), f32(c)),
        lambda x, gamma, beta: F.group_norm(x, 8, gamma, beta),
        lambda kernel, *inputs: kernel(*inputs, 8),
        tolerance=F32_TOLERANCE,
    )


@problem("norm", small=(2, 3, 4200), large=(32, 64, 16384))
def batch_norm(batch: int, c: int, pixels: int) -> Case:
    def reference(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        return F.batch_norm(x, None, None, gamma, beta, training=True)

    return Case((f32(batch, c, pixels), f32(c), f32(c)), reference, tolerance=F32_TOLERANCE)


@problem("norm", small=(1, 2, 112), large=(64, 64, 112))
def instance_norm(batch: int, c: int, side: int) -> Case:
    return Case((bf16(batch, c, side, side),), lambda x: F.instance_norm(x))


@problem("norm", small=(2, 64, 200), large=(32, 64, 16384))
def channel_rms_norm(batch: int, c: int, pixels: int) -> Case:
    def reference(x: Tensor) -> Tensor:
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-5)

    return Case((f32(batch, c, pixels),), reference, tolerance=F32_TOLERANCE)


# ---- Reductions ----


@problem("reduce", small=(2, 70, 131), large=(8, 4096, 4095))
def column_sum(batch: int, m: int, n: int) -> Case:
    return Case((f32(batch, m, n),), lambda x: x.sum(1), tolerance=F32_TOLERANCE)


@problem("reduce", small=(10000,), large=(1 << 26,))
def mean_squared_error(n: int) -> Case:
    return Case((f32(n), f32(n)), lambda x, y: F.mse_loss(x, y)[None], tolerance=F32_TOLERANCE)


@problem("reduce", small=(3, 5001), large=(2048, 50257), differentiable=False)
def argmax_rows(m: int, n: int) -> Case:
    return Case((bf16(m, n),), lambda x: x.argmax(1))


@problem("reduce", small=(2, 70, 131), large=(8, 4096, 4095), differentiable=False)
def argmax_columns(batch: int, m: int, n: int) -> Case:
    return Case((f32(batch, m, n),), lambda x: x.argmax(1))


@problem("reduce", small=(5, 40, 128), large=(2048, 400, 128))
def jagged_mean(batch: int, longest: int, d: int) -> Case:
    def reference(x: Tensor, offsets: Tensor) -> Tensor:
        return torch.segment_reduce(x, "mean", offsets=offsets, unsafe=True)

    offsets = F.pad(torch.randint(1, longest, (batch,)).cumsum(0), (1, 0))
    return Case((f32(int(offsets[-1]), d), offsets), reference, tolerance=F32_TOLERANCE)


# ---- Scans and sorting ----


@problem("scan", small=(2, 9000), large=(1024, 32768))
def cumsum_rows(m: int, n: int) -> Case:
    return Case((f32(m, n),), lambda x: x.cumsum(1), tolerance=F32_TOLERANCE)


@problem("scan", small=(9000,), large=(1 << 25,))
def cumsum_vector(n: int) -> Case:
    return Case((f32(n),), lambda x: x.cumsum(0), tolerance=F32_TOLERANCE)


@problem("scan", small=(300, 40), large=(4096, 8192))
def cumprod_columns(m: int, n: int) -> Case:
    return Case(
        (1 + 0.01 * f32(m, n),), lambda x: x.cumprod(0), tolerance=F32_TOLERANCE, compiles_backward=False
    )


@problem("scan", small=(1, 3, 304), large=(2, 1536, 2048))
def selective_scan(batch: int, d: int, length: int) -> Case:
    """PyTorch has no kernel for this, so its peers are weak."""
    from torch._higher_order_ops.associative_scan import associative_scan

    def by_doubling(gain: Tensor, drive: Tensor) -> Tensor:
        for gap in (1 << i for i in range((length - 1).bit_length())):
            drive = drive + gain * F.pad(drive[..., :-gap], (gap, 0))
            gain = gain * F.pad(gain[..., :-gap], (gap, 0), value=1)
        return drive

    def by_scan(gain: Tensor, drive: Tensor) -> Tensor:
        return associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (gain, drive), 3)[1]

    def solved(states: Callable[[Tensor, Tensor], Tensor]) -> Function:
        def run(u: Tensor, delta: Tensor, a: Tensor, b: Tensor, c: Tensor, skip: Tensor) -> Tensor:
            step = delta.float()[:, :, None]
            h = states(torch.exp(step * a[..., None]), step * u[:, :, None] * b[:, None])
            return ((h * c[:, None]).sum(2) + skip[:, None] * u).bfloat16()

        return run

    u, delta = bf16(batch, d, length), (0.1 * torch.rand(batch, d, length)).bfloat16()
    inputs = u, delta, -f32(d, 16).exp(), bf16(batch, 16, length), bf16(batch, 16, length), f32(d)
    return Case(inputs, solved(by_doubling), compiles_backward=False, compiled={"compile": solved(by_scan)})


@problem("scan", small=(20, 256), large=(65536, 256))
def top_k(m: int, n: int) -> Case:
    distinct = f32(m, n).argsort(1).float()  # PyTorch does not say which of equal values it picks.
    return Case((distinct,), lambda x: tuple(x.topk(8)), tolerance=0)


@problem("scan", small=(2, 1024), large=(8192, 1024))
def sort_rows(m: int, n: int) -> Case:
    distinct = f32(m, n).argsort(1).float()  # A tie would leave open which element gets which gradient.
    return Case((distinct,), lambda x: x.sort(1).values, tolerance=0)


# ---- Moving data ----


@problem("move", small=(72, 136), large=(8192, 8192))
def transpose(m: int, n: int) -> Case:
    return Case((bf16(m, n),), lambda x: x.T.contiguous(), tolerance=0)


@problem("move", small=(2, 1200), large=(512, 224 * 224), differentiable=False)
def permute_channels(batch: int, pixels: int) -> Case:
    def reference(x: Tensor) -> Tensor:
        return x.mT.to(torch.bfloat16, memory_format=torch.contiguous_format) / 255

    return Case((i8(batch, pixels, 3).view(torch.uint8),), reference)


@problem("move", small=(50, 264, 40), large=(128256, 4096, 16384))
def embedding(rows: int, d: int, tokens: int) -> Case:
    inputs = bf16(rows, d), torch.randint(rows, (tokens,))
    return Case(inputs, lambda table, ids: F.embedding(ids, table), tolerance=0)


@problem("move", small=(20, 136, 40), large=(50257, 768, 32768))
def embedding_backward(rows: int, d: int, tokens: int) -> Case:
    return Case(
        (f32(tokens, d), (rows ** torch.rand(tokens)).long() - 1),  # As in text, low ids are far more common.
        lambda dy, ids: torch.ops.aten.embedding_dense_backward(dy, ids, rows, -1, False),
        lambda kernel, *inputs: kernel(*inputs, V=rows),
        eager={"index_add": lambda dy, ids: dy.new_zeros(rows, d).index_add_(0, ids, dy)},
        tolerance=F32_TOLERANCE,
    )


@problem("move", small=(3, 1100, 50), large=(4096, 4096, 1024))
def scatter_add(m: int, n: int, bins: int) -> Case:
    return Case(
        (f32(m, n), torch.randint(bins, (m, n))),
        lambda x, index: x.new_zeros(m, bins).scatter_add_(1, index, x),
        lambda kernel, *inputs: kernel(*inputs, BINS=bins),
        tolerance=F32_TOLERANCE,
    )


@problem("move", small=(5000,), large=(1 << 24,), differentiable=False)
def histogram(n: int) -> Case:
    return Case((torch.rand(n),), lambda x: torch.histc(x, 256, 0, 1), tolerance=0)


# ---- Losses, optimisers and other elementwise work ----


@problem("elementwise", small=(3, 2504), large=(2048, 16384))
def kl_divergence(m: int, n: int) -> Case:
    inputs = f32(m, n).log_softmax(1), f32(m, n).softmax(1)
    return Case(
        inputs, lambda log_q, p: F.kl_div(log_q, p, reduction="batchmean")[None], tolerance=F32_TOLERANCE
    )


@problem("elementwise", small=(3, 2504), large=(1024, 128256))
def js_divergence(m: int, n: int) -> Case:
    def reference(log_q: Tensor, log_p: Tensor) -> Result:
        lq, lp = log_q.float(), log_p.float()
        q, p = lq.exp(), lp.exp()
        lm = torch.log(0.5 * (p + q))
        return (0.5 * (p * (lp - lm) + q * (lq - lm))).sum(1), (0.5 * q * (lq - lm)).bfloat16()

    return Case((bf16(m, n).log_softmax(1), bf16(m, n).log_softmax(1)), reference)


@problem("elementwise", small=(2500,), large=(1 << 25,), differentiable=False)
def adam(n: int) -> Case:
    step, lr, beta1, beta2, eps = 100, 0.1, 0.9, 0.999, 1e-8
    steps = torch.tensor(float(step))

    def reference(p: Tensor, m: Tensor, v: Tensor, g: Tensor) -> Result:
        m.lerp_(g, 1 - beta1)
        v.lerp_(g * g, 1 - beta2)
        p.sub_(lr / (1 - beta1**step) * m / ((v / (1 - beta2**step)).sqrt() + eps))
        return p, m, v

    def fused(p: Tensor, m: Tensor, v: Tensor, g: Tensor) -> Result:
        settings: dict[str, Any] = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": eps, "weight_decay": 0.0}
        torch._fused_adam_([p], [g], [m], [v], [], [steps], amsgrad=False, maximize=False, **settings)
        return p, m, v

    def call(kernel: Any, p: Tensor, m: Tensor, v: Tensor, g: Tensor) -> Result:
        kernel(p, m, v, g, step, lr)
        return p, m, v

    return Case(
        (f32(n), f32(n), torch.rand(n), f32(n)), reference, call, {"fused": fused}, tolerance=F32_TOLERANCE
    )


@problem("elementwise", small=(10, 601), large=(8192, 4095))
def bias_gelu(m: int, n: int) -> Case:
    return Case(
        (bf16(m, n), f32(m), bf16(n)), lambda x, scale, bias: F.gelu(x * scale[:, None] + bias).bfloat16()
    )


@problem("elementwise", small=(2, 24, 14), large=(128, 1024, 14))
def channel_gate(batch: int, c: int, side: int) -> Case:
    def reference(x: Tensor, gate: Tensor, residual: Tensor) -> Tensor:
        return F.relu(x * gate.sigmoid()[..., None, None] + residual)

    inputs = bf16(batch, c, side, side), bf16(batch, c), bf16(batch, c, side, side)
    return Case(inputs, reference, grad_tolerance=5e-2)  # Rounding moves some sums across the kink.


# ---- Attention ----


@problem("attention", small=(1, 2, 136, 64), large=(4, 16, 2048, 64))
def attention_bias(batch: int, heads: int, n: int, d: int) -> Case:
    return attention(
        (*qkv(batch, heads, n, d), bf16(heads, n, n)),
        lambda bias: bias[None],
        lambda bias: {"score_mod": lambda s, b, h, i, j: s + bias[h, i, j]},
    )


@problem("attention", small=(1, 2, 200, 128), large=(4, 16, 4096, 128))
def attention_alibi(batch: int, heads: int, n: int, d: int) -> Case:
    slopes = torch.exp2(-8 * torch.arange(1, heads + 1) / heads)
    ahead = torch.arange(n) - torch.arange(n)[:, None]
    bias = (slopes[:, None, None] * ahead).masked_fill(ahead > 0, -math.inf).bfloat16()[None]
    options = {
        "score_mod": lambda s, b, h, i, j: s + slopes[h] * (j - i),
        "block_mask": create_block_mask(lambda b, h, i, j: j <= i, None, None, n, n, slopes.device),
    }
    case = attention((*qkv(batch, heads, n, d), slopes), lambda _: bias, lambda _: options)
    return replace(case, frozen=(3,))  # The slopes are not learned.


@problem("attention", small=(1, 1, 300, 128), large=(2, 16, 8192, 128))
def attention_documents(batch: int, heads: int, n: int, d: int) -> Case:
    starts = torch.randint(n, (7,))
    first = torch.zeros(n, dtype=torch.int64).scatter(0, starts, starts).cummax(0).values.int()
    return masked_attention((*qkv(batch, heads, n, d), first), lambda i, j: (j >= first[i]) & (j <= i))


@problem("attention", small=(1, 1, 384, 128), large=(2, 16, 8192, 128))
def attention_block_sparse(batch: int, heads: int, n: int, d: int) -> Case:
    kept = (torch.rand(n // 128, n // 128) < 0.2).fill_diagonal_(True)
    counts, blocks = kept.sum(1).int(), (~kept).int().argsort(dim=1, stable=True).int()
    return masked_attention((*qkv(batch, heads, n, d), counts, blocks), lambda i, j: kept[i // 128, j // 128])


@problem("attention", small=(1, 2, 136, 64), large=(4, 16, 2048, 64))
def attention_sigmoid(batch: int, heads: int, n: int, d: int) -> Case:
    """FlexAttention cannot say this, so the peers write the scores to memory."""
    return Case(qkv(batch, heads, n, d), lambda q, k, v: torch.sigmoid(q @ k.mT * d**-0.5 - math.log(n)) @ v)


@problem("attention", small=(2, 2, 49, 32), large=(4096, 4, 49, 32))
def attention_short(batch: int, heads: int, n: int, d: int) -> Case:
    return attention(qkv(batch, heads, n, d))


@problem("attention", small=(1, 2, 136, 77, 40), large=(32, 8, 4096, 77, 40))
def attention_cross(batch: int, heads: int, nq: int, nk: int, d: int) -> Case:
    return attention((bf16(batch, heads, nq, d), bf16(batch, heads, nk, d), bf16(batch, heads, nk, d)))


@problem("attention", small=(1, 2, 153, 72), large=(32, 16, 729, 72))
def attention_odd_head(batch: int, heads: int, n: int, d: int) -> Case:
    return attention(qkv(batch, heads, n, d))
