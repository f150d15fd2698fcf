"""More problems without matrix products. Run them with `run.py --suite more_rows`."""

import torch
import torch.nn.functional as F
from harness import F32_TOLERANCE, Case, Result, bf16, f32, problem
from torch import Tensor

# ---- Images ----


@problem("image", small=(2, 20, 72), large=(1024, 96, 96))
def upsample_bilinear(c: int, h: int, w: int) -> Case:
    def reference(x: Tensor) -> Tensor:
        return F.interpolate(x[None], scale_factor=2, mode="bilinear")[0]

    return Case((f32(c, h, w),), reference, tolerance=F32_TOLERANCE)


@problem("image", small=(200, 7), large=(256 * 2048, 7))
def global_avg_pool(n: int, side: int) -> Case:
    return Case((bf16(n, side, side),), lambda x: x.mean((1, 2)))


@problem("image", small=(2, 21, 600), large=(16, 21, 65536))
def channel_softmax(batch: int, c: int, pixels: int) -> Case:
    return Case((bf16(batch, c, pixels),), lambda x: x.softmax(1))


@problem("image", small=(2, 20, 136), large=(512, 250, 250))
def reflection_pad(c: int, h: int, w: int) -> Case:
    return Case((bf16(c, h, w),), lambda x: F.pad(x, (3, 3, 3, 3), mode="reflect"), tolerance=0)


@problem("image", small=(2, 10, 136), large=(512, 128, 128))
def pixel_shuffle(c: int, h: int, w: int) -> Case:
    return Case((bf16(c, 4, h, w),), lambda x: F.pixel_shuffle(x, 2)[:, 0], tolerance=0)


@problem("image", small=(1200,), large=(1 << 22,))
def box_iou(n: int) -> Case:
    def reference(a: Tensor, b: Tensor) -> Tensor:
        overlap = (torch.minimum(a[:, 2:], b[:, 2:]) - torch.maximum(a[:, :2], b[:, :2])).relu().prod(1)
        return overlap / ((a[:, 2:] - a[:, :2]).prod(1) + (b[:, 2:] - b[:, :2]).prod(1) - overlap)

    corners = torch.tensor([0, 0, 1, 1])
    return Case((torch.rand(n, 4) + corners, torch.rand(n, 4) + corners), reference, tolerance=F32_TOLERANCE)


@problem("image", small=(2, 4, 40), large=(256, 32, 64))
def max_pool3d(c: int, depth: int, side: int) -> Case:
    """Ties are common in bfloat16, and `max` shares their gradient out, which PyTorch does not."""
    return Case((bf16(c, depth, side, side),), lambda x: F.max_pool3d(x, 2), tolerance=0, grad_tolerance=0.2)


@problem("image", small=(2, 12, 300), large=(64, 96, 55 * 55))
def local_response_norm(batch: int, c: int, pixels: int) -> Case:
    return Case((f32(batch, c, pixels),), lambda x: F.local_response_norm(x, 5), tolerance=F32_TOLERANCE)


# ---- Sequences ----


@problem("sequence", small=(3, 20, 128), large=(8192, 32, 128))
def rotary_interleaved(tokens: int, heads: int, d: int) -> Case:
    def reference(x: Tensor, angles: Tensor) -> Tensor:
        even, odd, cos, sin = x[..., 0::2], x[..., 1::2], angles[:, None].cos(), angles[:, None].sin()
        return torch.stack((even * cos - odd * sin, even * sin + odd * cos), 3).flatten(2).bfloat16()

    return Case((bf16(tokens, heads, d), f32(tokens, d // 2)), reference)


@problem("sequence", small=(1, 6, 600), large=(8, 2048, 2048))
def causal_conv1d(batch: int, c: int, length: int) -> Case:
    def reference(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.conv1d(F.pad(x, (3, 0)), w[:, None], bias, groups=c))

    def by_taps(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        taps = F.pad(x, (3, 0)).unfold(2, length, 1).unbind(2)
        return F.silu(
            sum((w[:, k, None].float() * tap for k, tap in enumerate(taps)), bias[:, None])
        ).bfloat16()

    return Case((bf16(batch, c, length), bf16(c, 4), bf16(c)), reference, compiled={"by taps": by_taps})


@problem("sequence", small=(6, 2504), large=(2048, 16384))
def reverse_cumsum(m: int, n: int) -> Case:
    def reference(x: Tensor, keep: Tensor) -> Tensor:
        return (x * keep).flip(1).float().cumsum(1).flip(1).bfloat16()

    return Case((bf16(m, n), torch.rand(m, n) < 0.5), reference)


@problem("sequence", small=(2, 32, 200), large=(16, 512, 2048))
def linear_recurrence(batch: int, length: int, d: int) -> Case:
    from torch._higher_order_ops.associative_scan import associative_scan

    def reference(gate: Tensor, x: Tensor) -> Tensor:
        for gap in (1 << i for i in range((length - 1).bit_length())):
            x = x + gate * F.pad(x[:, :-gap], (0, 0, gap, 0))
            gate = gate * F.pad(gate[:, :-gap], (0, 0, gap, 0), value=1)
        return x

    def by_scan(gate: Tensor, x: Tensor) -> Tensor:
        return associative_scan(lambda p, q: (p[0] * q[0], p[1] * q[0] + q[1]), (gate, x), 1)[1]

    inputs = torch.rand(batch, length, d), f32(batch, length, d)
    return Case(inputs, reference, compiled={"compile": by_scan}, tolerance=F32_TOLERANCE)


# ---- Statistics ----


@problem("statistics", small=(700, 32, 10), large=(1 << 20, 32, 64), differentiable=False)
def segment_sum(n: int, d: int, k: int) -> Case:
    def reference(x: Tensor, labels: Tensor) -> Result:
        return x.new_zeros(k, d).index_add_(0, labels, x), x.new_zeros(k).index_add_(0, labels, x.new_ones(n))

    inputs = f32(n, d), torch.randint(k, (n,))
    return Case(inputs, reference, lambda kernel, *inputs: kernel(*inputs, K=k), tolerance=F32_TOLERANCE)


@problem("statistics", small=(5000,), large=(1 << 26,), differentiable=False)
def quantize_tensor(n: int) -> Case:
    """The largest magnitude is 127 times a power of two, so that all rivals round alike."""

    def reference(x: Tensor) -> Result:
        largest = x.abs().max().float()[None]
        return (x.float() * (127 / largest)).round().to(torch.int8), largest

    x = bf16(n).clamp(-7, 7)
    x[n // 3] = 127 / 16
    return Case((x,), reference)


@problem("statistics", small=(2, 70, 320), large=(32, 4096, 320))
def group_moments(batch: int, pixels: int, c: int) -> Case:
    def reference(x: Tensor) -> Tensor:
        groups = x.float().unflatten(2, (-1, 10))
        return torch.stack((groups.mean((1, 3)), groups.square().mean((1, 3))), 1)

    return Case((bf16(batch, pixels, c),), reference, tolerance=1e-3)


@problem("statistics", small=(9, 128), large=(1 << 18, 128))
def cosine_similarity(m: int, d: int) -> Case:
    return Case(
        (bf16(m, d), bf16(m, d)), lambda a, b: F.cosine_similarity(a.float(), b.float()), tolerance=1e-3
    )


@problem("statistics", small=(6, 512), large=(65536, 512))
def row_differences(m: int, n: int) -> Case:
    return Case((f32(m, n),), lambda x: (x / x.abs().amax(1, keepdim=True)).diff(), tolerance=F32_TOLERANCE)


# ---- Moving data ----


@problem("move", small=(1500,), large=(1 << 26,))
def hard_swish(n: int) -> Case:
    return Case((f32(n).half(),), F.hardswish)


@problem("move", small=(10, 300, 77), large=(16384, 1500, 777))
def concat_channels(m: int, p: int, q: int) -> Case:
    return Case((bf16(m, p), bf16(m, q)), lambda a, b: torch.cat((a, b), 1), tolerance=0)


@problem("move", small=(3, 500, 300), large=(8192, 4096, 1024))
def take_along_rows(m: int, n: int, k: int) -> Case:
    return Case((bf16(m, n), torch.randint(n, (m, k))), lambda x, index: x.gather(1, index), tolerance=0)


@problem("move", small=(50, 128, 4, 11), large=(1 << 20, 128, 8192, 50))
def embedding_bag(rows: int, d: int, bags: int, length: int) -> Case:
    inputs = f32(rows, d), torch.randint(rows, (bags, length))
    return Case(inputs, lambda table, ids: F.embedding_bag(ids, table, mode="sum"), tolerance=F32_TOLERANCE)


@problem("move", small=(6, 200, 150), large=(1 << 17, 1 << 17, 256), differentiable=False)
def sparse_matvec(m: int, n: int, longest: int) -> Case:
    def reference(values: Tensor, columns: Tensor, starts: Tensor, x: Tensor) -> Tensor:
        return torch.segment_reduce(values * x[columns], "sum", offsets=starts, unsafe=True)

    starts = F.pad(torch.randint(1, longest, (m,)).cumsum(0), (1, 0)).int()
    values, columns = f32(int(starts[-1])), torch.randint(n, (int(starts[-1]),)).int()
    matrix = torch.sparse_csr_tensor(starts, columns, values, (m, n), check_invariants=False)
    eager = {"sparse": lambda values, columns, starts, x: matrix @ x}
    return Case((values, columns, starts, f32(n)), reference, eager=eager, tolerance=F32_TOLERANCE)
