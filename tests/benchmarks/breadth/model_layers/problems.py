"""Layers of vision, diffusion, speech and language models. Run them with `run.py --suite model_layers`."""

import torch
import torch.nn.functional as F
from harness import F32_TOLERANCE, Case, Result, bf16, f32, on_each_backend, problem
from torch import Tensor


def channels_first(x: Tensor) -> Tensor:
    return x.permute(0, 3, 1, 2)


def channels_last(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1)


# ---- Convolutions ----


@problem("conv", small=(1, 18, 64, 72), large=(64, 56, 128, 256))
def conv2d_strided(batch: int, side: int, ci: int, co: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return channels_last(F.conv2d(channels_first(x), channels_first(w), stride=2, padding=1))

    return Case((bf16(batch, side, side, ci), bf16(co, 3, 3, ci, scale=0.05)), reference)


@problem("conv", small=(1, 9, 64, 72), large=(32, 32, 256, 128))
def conv2d_transposed(batch: int, side: int, ci: int, co: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return channels_last(F.conv_transpose2d(channels_first(x), channels_first(w), stride=2, padding=1))

    return Case((bf16(batch, side, side, ci), bf16(ci, 4, 4, co, scale=0.05)), reference)


@problem("conv", small=(1, 10, 2), large=(32, 56, 8))
def conv2d_grouped(batch: int, side: int, groups: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return channels_last(F.conv2d(channels_first(x), channels_first(w), padding=1, groups=groups))

    return Case((bf16(batch, side, side, 32 * groups), bf16(32 * groups, 3, 3, 32, scale=0.1)), reference)


@problem("conv", small=(1, 9, 72), large=(64, 56, 192))
def depthwise_7x7(batch: int, side: int, c: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return channels_last(F.conv2d(channels_first(x), w.permute(2, 0, 1)[:, None], padding=3, groups=c))

    return Case((bf16(batch, side, side, c), bf16(7, 7, c, scale=0.1)), reference)


@problem("conv", small=(1, 64, 200), large=(16, 256, 8192))
def conv1d_dilated(batch: int, c: int, length: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return F.leaky_relu(F.conv1d(x, w.permute(1, 2, 0), padding=9, dilation=3), 0.1)

    return Case((bf16(batch, c, length), bf16(7, c, c, scale=0.03)), reference, grad_tolerance=0.05)


@problem("conv", small=(1, 48, 72), large=(128, 256, 768))
def patch_embedding(batch: int, side: int, d: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        patches = x.unflatten(3, (-1, 16)).unflatten(2, (-1, 16)).permute(0, 2, 4, 1, 3, 5)
        return F.linear(patches.flatten(3), w)

    return Case((bf16(batch, 3, side, side), bf16(d, 768, scale=0.03)), reference)


# ---- Products ----


@problem("product", small=(70, 72, 128), large=(8192, 5632, 2048))
def gated_projection(m: int, n: int, k: int) -> Case:
    inputs = bf16(m, k), bf16(n, k, scale=k**-0.5), bf16(n, k, scale=k**-0.5)
    return Case(inputs, lambda x, gate, up: F.gelu(x @ gate.T, approximate="tanh") * (x @ up.T))


@problem("product", small=(70, 64), large=(4096, 1024))
def lstm_cell(batch: int, d: int) -> Case:
    def reference(x: Tensor, h: Tensor, c: Tensor, w: Tensor, u: Tensor, bias: Tensor) -> Result:
        gates = torch.addmm(bias.flatten(), x, w.flatten(0, 1).T).addmm(h, u.flatten(0, 1).T)
        i, f, g, o = gates.chunk(4, 1)
        cell = f.sigmoid() * c + i.sigmoid() * g.tanh()
        return o.sigmoid() * cell.tanh(), cell

    weights = (bf16(4, d, d, scale=d**-0.5) for _ in range(2))
    return Case((bf16(batch, d), bf16(batch, d), bf16(batch, d), *weights, bf16(4, d)), reference)


@problem("product", small=(70, 384, 128), large=(65536, 384, 1536))
def linear_layer_norm(m: int, n: int, k: int) -> Case:
    def reference(x: Tensor, w: Tensor, residual: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return F.layer_norm(torch.addmm(residual, x, w.T), (n,), gain, bias)

    return Case((bf16(m, k), bf16(n, k, scale=k**-0.5), bf16(m, n), bf16(n), bf16(n)), reference)


@problem("product", small=(2, 196, 72, 72), large=(256, 196, 384, 768))
def token_mixing(batch: int, tokens: int, hidden: int, c: int) -> Case:
    inputs = bf16(batch, tokens, c), bf16(hidden, tokens, scale=0.1), bf16(hidden)
    return Case(inputs, lambda x, w, bias: F.gelu(w @ x + bias[:, None]))


@problem("product", small=(3, 32, 2, 70), large=(256, 32, 256, 180))
def late_interaction(queries: int, length: int, documents: int, tokens: int) -> Case:
    def reference(q: Tensor, d: Tensor) -> Tensor:
        return torch.einsum("qid,ptd->qpit", q, d).amax(3).float().sum(2)

    inputs = bf16(queries, length, 128), bf16(documents, tokens, 128)
    return Case(inputs, reference, grad_tolerance=0.2)


@problem("product", small=(2, 2, 300), large=(64, 16, 2048))
def single_query_attention(batch: int, heads: int, length: int) -> Case:
    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return F.scaled_dot_product_attention(q[:, :, None], k, v)[:, :, 0]

    inputs = bf16(batch, heads, 64), bf16(batch, heads, length, 64), bf16(batch, heads, length, 64)
    return Case(inputs, reference, eager=on_each_backend(reference))


# ---- Norms and losses ----


@problem("norm", small=(2, 9, 1152), large=(32, 1024, 1152))
def adaptive_layer_norm(batch: int, tokens: int, d: int) -> Case:
    def reference(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        return F.layer_norm(x, (d,)) * (1 + scale[:, None]) + shift[:, None]

    return Case((bf16(batch, tokens, d), bf16(batch, d), bf16(batch, d)), reference)


@problem("norm", small=(5, 5120), large=(8192, 5120))
def add_rms_norm(m: int, d: int) -> Case:
    def reference(x: Tensor, residual: Tensor, gain: Tensor) -> Result:
        total = x + residual
        return F.rms_norm(total, (d,), gain, 1e-6), total

    return Case((bf16(m, d), bf16(m, d), bf16(d)), reference)


@problem("norm", small=(600, 96), large=(64 * 56 * 56, 192))
def batch_norm_channels_last(m: int, c: int) -> Case:
    def reference(x: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
        return F.silu(F.batch_norm(x, None, None, gain, bias, training=True))

    return Case((bf16(m, c), f32(c), f32(c)), reference, grad_tolerance=0.02)


@problem("norm", small=(2, 3, 197), large=(64, 12, 197))
def padded_softmax(batch: int, heads: int, n: int) -> Case:
    def reference(scores: Tensor, lengths: Tensor) -> Tensor:
        padding = torch.arange(n, device=scores.device) >= lengths[:, None, None, None]
        return (scores * 0.125).masked_fill(padding, -torch.inf).softmax(3)

    return Case((bf16(batch, heads, n, n), torch.randint(1, n, (batch,)).int()), reference)


@problem("loss", small=(9, 1000), large=(32768, 1000))
def smoothed_cross_entropy(m: int, classes: int) -> Case:
    def reference(logits: Tensor, target: Tensor) -> Tensor:
        return F.cross_entropy(logits, target, label_smoothing=0.1)[None]

    return Case((f32(m, classes), torch.randint(classes, (m,))), reference, tolerance=F32_TOLERANCE)


@problem("loss", small=(70, 80), large=(1 << 19, 80))
def focal_loss(m: int, classes: int) -> Case:
    def reference(logits: Tensor, target: Tensor) -> Tensor:
        signed = torch.where(torch.arange(classes, device=logits.device) == target[:, None], -logits, logits)
        return (signed.sigmoid().square() * F.softplus(signed)).sum(1)

    return Case((f32(m, classes), torch.randint(classes, (m,))), reference, tolerance=F32_TOLERANCE)


# ---- Other work without products ----


@problem("other", small=(40, 70, 48), large=(2048, 2048, 128))
def manhattan_distances(m: int, n: int, d: int) -> Case:
    return Case((f32(m, d), f32(n, d)), lambda a, b: (a[:, None] - b).abs().sum(2), tolerance=F32_TOLERANCE)


@problem("other", small=(1, 12, 64), large=(16, 96, 128))
def flow_warp(batch: int, side: int, c: int) -> Case:
    def reference(x: Tensor, places: Tensor) -> Tensor:
        grid = places * (2 / (side - 1)) - 1
        return channels_last(F.grid_sample(channels_first(x), grid, align_corners=True))

    pixels = torch.cartesian_prod(torch.arange(side), torch.arange(side)).flip(1).view(side, side, 2)
    places = (
        pixels + torch.randint(-3, 3, (batch, side, side, 2)) + 0.1 + 0.8 * torch.rand(batch, side, side, 2)
    )
    return Case((f32(batch, side, side, c), places), reference, tolerance=1e-3)


@problem("other", small=(4, 10, 136), large=(256, 384, 384))
def heat_step(depth: int, h: int, w: int) -> Case:
    def reference(u: Tensor) -> Tensor:
        p, inner = F.pad(u, (1,) * 6), slice(1, -1)
        around = p[:-2, inner, inner] + p[2:, inner, inner] + p[inner, :-2, inner] + p[inner, 2:, inner]
        return u + 0.1 * (around + p[inner, inner, :-2] + p[inner, inner, 2:] - 6 * u)

    return Case((f32(depth, h, w),), reference, tolerance=F32_TOLERANCE)


@problem("other", small=(9, 8, 1100), large=(4096, 8, 4096))
def combine_experts(tokens: int, k: int, d: int) -> Case:
    def reference(rows: Tensor, places: Tensor, weights: Tensor) -> Tensor:
        return (rows[places].float() * weights[:, :, None]).sum(1).bfloat16()

    inputs = bf16(tokens * k, d), torch.randperm(tokens * k).view(tokens, k).int(), torch.rand(tokens, k)
    return Case(inputs, reference, grad_tolerance=0.02)


@problem("other", small=(40, 256), large=(8192, 7168), differentiable=False)
def quantize_groups(m: int, n: int) -> Case:
    def reference(x: Tensor) -> Result:
        groups = x.float().view(m, -1, 128)
        scales = groups.abs().amax(2, keepdim=True) / 448
        return (groups / scales).to(torch.float8_e4m3fn).view(m, n), scales[:, :, 0]

    return Case((bf16(m, n),), reference)


@problem("other", small=(5, 700), large=(8192, 4096))
def log_cumsum_exp(m: int, n: int) -> Case:
    return Case((f32(m, n),), lambda x: x.logcumsumexp(1), tolerance=F32_TOLERANCE, grad_tolerance=1e-3)
