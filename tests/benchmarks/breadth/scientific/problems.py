"""Kernels of simulation, signals, graphs and statistics. Run them with `run.py --suite scientific`."""

import torch
import torch.nn.functional as F
from harness import F32_TOLERANCE, Case, bf16, f32, problem
from torch import Tensor

# ---- Products ----


@problem("product", small=(70, 200), large=(32768, 16384))
def kernel_density(m: int, n: int) -> Case:
    def reference(x: Tensor, y: Tensor, weight: Tensor) -> Tensor:
        squares = x.float().square().sum(1)[:, None] + y.float().square().sum(1) - 2 * (x @ y.T)
        return ((-squares / 64).exp() * weight).sum(1)

    return Case((bf16(m, 64), bf16(n, 64), torch.rand(n)), reference)


@problem("product", small=(72, 136, 72), large=(4096, 4096, 2048))
def complex_matmul(m: int, n: int, k: int) -> Case:
    def reference(a: Tensor, b: Tensor) -> Tensor:
        return torch.stack((a[0] @ b[0] - a[1] @ b[1], a[0] @ b[1] + a[1] @ b[0]))

    return Case((bf16(2, m, k), bf16(2, k, n)), reference)


@problem("product", small=(2, 72), large=(128, 512))
def triangle_update(c: int, n: int) -> Case:
    return Case(tuple(bf16(c, n, n) for _ in range(3)), lambda a, b, gate: a.mT @ b * gate.sigmoid())


@problem("product", small=(70, 3), large=(32768, 64))
def bilinear_form(m: int, outputs: int) -> Case:
    def reference(a: Tensor, b: Tensor, w: Tensor) -> Tensor:
        return (torch.einsum("mi,oij->moj", a, w).float() * b[:, None]).sum(2)

    return Case((bf16(m, 128), bf16(m, 128), bf16(outputs, 128, 128)), reference)


@problem("product", small=(200, 72), large=(131072, 512))
def covariance(m: int, d: int) -> Case:
    return Case((bf16(m, d), bf16(d)), lambda x, centre: ((x - centre).T @ (x - centre)).float() / m)


@problem("product", small=(70, 3), large=(16384, 64))
def block_diagonal(m: int, groups: int) -> Case:
    inputs = bf16(m, groups, 64), bf16(groups, 64, 64)
    return Case(inputs, lambda x, w: torch.einsum("mgi,gij->mgj", x, w))


@problem("product", small=(70, 72), large=(1 << 18, 256))
def fourier_features(m: int, n: int) -> Case:
    def reference(x: Tensor, w: Tensor) -> Tensor:
        return torch.stack(((x @ w).sin(), (x @ w).cos()), 1).bfloat16()

    return Case((f32(m, 3), f32(3, n)), reference)


# ---- Stencils ----


@problem("stencil", small=(3, 10, 136), large=(256, 384, 384))
def wave_step(d: int, h: int, w: int) -> Case:
    def reference(now: Tensor, before: Tensor) -> Tensor:
        p, inner = F.pad(now, (1,) * 6), slice(1, -1)
        around = p[:-2, inner, inner] + p[2:, inner, inner] + p[inner, :-2, inner] + p[inner, 2:, inner]
        return 1.4 * now - before + 0.1 * (around + p[inner, inner, :-2] + p[inner, inner, 2:])

    return Case((f32(d, h, w), f32(d, h, w)), reference, tolerance=F32_TOLERANCE)


@problem("stencil", small=(2, 20, 136), large=(16, 1080, 1920))
def sobel(batch: int, h: int, w: int) -> Case:
    def reference(x: Tensor) -> Tensor:
        across, down = x[:, :, 2:] - x[:, :, :-2], x[:, 2:] - x[:, :-2]
        across = across[:, :-2] + 2 * across[:, 1:-1] + across[:, 2:]
        down = down[:, :, :-2] + 2 * down[:, :, 1:-1] + down[:, :, 2:]
        return (across * across + down * down + 1e-6).sqrt()

    return Case((f32(batch, h, w),), reference, tolerance=F32_TOLERANCE)


@problem("stencil", small=(2, 1200), large=(256, 65536))
def fir_filter(batch: int, length: int) -> Case:
    return Case((f32(batch, length), f32(65)), lambda x, taps: F.conv1d(x[:, None], taps[None, None])[:, 0])


# ---- Points, pixels and samples ----


@problem("elementwise", small=(200,), large=(16384,))
def nbody(n: int) -> Case:
    def reference(position: Tensor, mass: Tensor) -> Tensor:
        apart = position - position[:, None]
        return (apart * (mass * (apart.square().sum(2) + 0.1).rsqrt() ** 3)[:, :, None]).sum(1)

    return Case((f32(n, 3), torch.rand(n)), reference, tolerance=F32_TOLERANCE)


@problem("elementwise", small=(2, 1100), large=(256, 224 * 224))
def normalize_image(batch: int, pixels: int) -> Case:
    def reference(x: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
        return ((x / 255 - centre) / spread).mT.bfloat16().contiguous()

    image = torch.randint(256, (batch, pixels, 3), dtype=torch.uint8)
    return Case((image, torch.rand(3), torch.rand(3) + 0.5), reference, grad_tolerance=0.05)


@problem("elementwise", small=(300,), large=(1 << 22,))
def rotate_points(n: int) -> Case:
    inputs = f32(n, 3, 3), f32(n, 3)
    return Case(inputs, lambda matrix, point: (matrix * point[:, None]).sum(2), tolerance=F32_TOLERANCE)


@problem("elementwise", small=(1100,), large=(1 << 24,))
def black_scholes(n: int) -> Case:
    def reference(spot: Tensor, strike: Tensor, years: Tensor) -> Tensor:
        spread = 0.3 * years.sqrt()
        d = ((spot / strike).log() + 0.065 * years) / spread
        return spot * torch.special.ndtr(d) - strike * (-0.02 * years).exp() * torch.special.ndtr(d - spread)

    return Case(tuple(torch.rand(n) + 0.5 for _ in range(3)), reference, tolerance=F32_TOLERANCE)


@problem("move", small=(1100, 50), large=(1 << 25, 1024))
def interpolate_table(n: int, entries: int) -> Case:
    def reference(x: Tensor, table: Tensor) -> Tensor:
        place = x * (entries - 1)
        below = place.long()
        return torch.lerp(table[below], table[below + 1], place - below)

    return Case((torch.rand(n) * 0.999, f32(entries)), reference)


@problem("move", small=(50, 300), large=(1 << 17, 1 << 21))
def edge_messages(nodes: int, edges: int) -> Case:
    def reference(x: Tensor, source: Tensor, target: Tensor, weight: Tensor) -> Tensor:
        return torch.zeros_like(x).index_add(0, target, x[source] * weight[:, None])

    ends = [torch.randint(nodes, (edges,), dtype=torch.int32) for _ in range(2)]
    return Case((f32(nodes, 64), *ends, f32(edges)), reference, tolerance=F32_TOLERANCE)


# ---- Sums and recurrences ----


@problem("reduce", small=(200, 70), large=(8192, 8192))
def sinkhorn_step(m: int, n: int) -> Case:
    return Case(
        (f32(m, n), f32(m)), lambda cost, u: -(u[:, None] - cost).logsumexp(0), tolerance=F32_TOLERANCE
    )


@problem("reduce", small=(200, 72), large=(4096, 16384))
def correlation(m: int, n: int) -> Case:
    def reference(x: Tensor, y: Tensor) -> Tensor:
        p, q = x.float(), y.float()
        sx, sy = p.sum(0), q.sum(0)
        spreads = ((p * p).sum(0) - sx * sx / m) * ((q * q).sum(0) - sy * sy / m)
        return ((p * q).sum(0) - sx * sy / m) * spreads.rsqrt()

    return Case((bf16(m, n), bf16(m, n)), reference)


@problem("scan", small=(5, 1100), large=(16, 1 << 22), differentiable=False)
def spiking_neurons(steps: int, n: int) -> Case:
    def reference(current: Tensor) -> Tensor:
        potential, spikes = torch.zeros_like(current[0], dtype=torch.float32), []
        for each in current:
            potential = 0.5 * potential + each
            spikes.append(potential > 1)
            potential = torch.where(potential > 1, 0, potential)
        return torch.stack(spikes)

    return Case((bf16(steps, n),), reference)


@problem("scan", small=(20,), large=(1 << 17,))
def composite_rays(rays: int) -> Case:
    def reference(density: Tensor, colour: Tensor) -> Tensor:
        weight = (density - density.cumsum(1)).exp() * (1 - (-density).exp())
        return (weight[:, :, None] * colour).sum(1)

    return Case((torch.rand(rays, 128) / 16, torch.rand(rays, 128, 3)), reference, tolerance=F32_TOLERANCE)
