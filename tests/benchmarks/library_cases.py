"""The data of each of library.py's contests, its definition in f32, and its peers.

A sequence model is checked on its first and its last head, in the form of attention where it has one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from gemm_rivals import check_against
from programs import Program
from race import DEVICE, Check, MakeRival, Outputs, Rival, compiled_rival, normal

BF16, F32, E4M3 = torch.bfloat16, torch.float32, torch.float8_e4m3fn


@dataclass
class Case:
    inputs: Sequence[Tensor | float]
    outputs: Outputs
    check: Check
    peers: list[MakeRival] = field(default_factory=list)  # The suite's own if it runs, then `other_peers`.
    other_peers: list[str] = field(default_factory=list)

    def compiled(self, program: Program, library: Path | None) -> MakeRival:
        return partial(compiled_rival, program, library, self.inputs, self.outputs, self.check)

    def with_peer(self, launch: Callable[[], Sequence[Tensor]], check: Check | None = None) -> Case:
        self.peers.append(lambda: Rival(launch, check or self.check))
        return self


def uniform(*shape: int) -> Tensor:
    return torch.rand(*shape, device=DEVICE)


def check_heads(define: Callable[[int], Sequence[Tensor]], head_axis: int = 1, bound: float = 1e-2) -> Check:
    """`define(i)` gives the results of head i of sequence i. Only the first result may have `head_axis`."""
    expected = {i: define(i) for i in (0, -1)}

    def check(results: Sequence[Tensor]) -> str | None:
        for number, result in enumerate(results):
            if not result.isfinite().all():
                return f"result {number} is not finite"
            for i, wanted in expected.items():
                found = result.select(head_axis if number == 0 else 1, i)[i]
                if not (error := float((found - wanted[number]).norm() / wanted[number].norm())) <= bound:
                    return f"result {number} is off by {error:.2g} of its norm"
        return None

    return check


def based(b: int, h: int, n: int) -> Case:
    inputs = [normal(b, h, n, width) for width in (16, 16, 64)]

    def define(i: int) -> list[Tensor]:
        q, k, v = (x[i, i].float() for x in inputs)
        s, squares = q @ k.T / 4, (k[:, :, None] * k[:, None]).flatten(1)
        features = torch.cat([torch.ones_like(k[:, :1]), k / 2, squares / 32**0.5], 1)
        return [(1 + s + s * s / 2).tril() @ v, features.T @ v]

    return Case(inputs, Outputs(((b, h, n, 64), BF16), ((b, h, 273, 64), BF16)), check_heads(define))


def hedgehog(b: int, h: int, n: int) -> Case:
    qkv = [normal(b, h, n, 128) for _ in range(3)]
    learned = [normal(h, 128, 64) / 5, normal(h, 128, 64) / 5, 4 * uniform(h) + 2, uniform(h) + 0.5]

    def define(i: int) -> list[Tensor]:
        (q, k, v), (q_map, k_map, alpha, beta) = (
            (x[i, i].float() for x in qkv),
            (x[i].float() for x in learned),
        )
        fq, fk = (
            torch.cat([z.softmax(1), (-z).softmax(1)], 1).clamp(min=1e-6) for z in (q @ q_map, k @ k_map)
        )
        token = torch.arange(n, device=DEVICE)
        far = token // 64 <= token[:, None] // 64 - 2
        s = (q @ k.T).masked_fill(far | (token > token[:, None]), -math.inf)
        weights = beta * ((s - s.amax(1, keepdim=True)) / 128**0.5).exp() + alpha * (fq @ fk.T) * far
        return [weights @ v / (weights.sum(1, keepdim=True) + 1e-6), fk[:-64].T @ v[:-64], fk[:-64].sum(0)]

    outputs = Outputs(((b, h, n, 128), BF16), ((b, h, 128, 128), F32), ((b, h, 128), F32))
    return Case(qkv + learned, outputs, check_heads(define))


def decays(g: Tensor) -> Tensor:
    """What is left at each token of each earlier one."""
    since = g.double().cumsum(0)
    return (since[:, None] - since).float().exp().tril()


def decayed_attention(q: Tensor, k: Tensor, v: Tensor, g: Tensor) -> list[Tensor]:
    left = decays(g)
    return [(q @ k.T * left) @ v, k.T @ (left[-1, :, None] * v)]


def rates(h: int) -> Tensor:
    """From forgetting within a few tokens to remembering for many chunks."""
    return -torch.logspace(0, -3, h, device=DEVICE)


def mamba2(b: int, h: int, n: int) -> Case:
    """Heads come before tokens in the memory of x and y, as in ThunderKittens' kernel."""
    x, dt = normal(b, h, n, 64).transpose(1, 2), uniform(b, n, h)
    a, q, k = rates(h), normal(b, n, 1, 64), normal(b, n, 1, 64)
    outputs = Outputs(((b, h, n, 64), BF16), ((b, h, 64, 64), F32))
    outputs.tensors[0] = outputs.tensors[0].transpose(1, 2)

    def define(i: int) -> list[Tensor]:
        step = dt[i, :, i]
        return decayed_attention(
            q[i, :, 0].float(), k[i, :, 0].float(), step[:, None] * x[i, :, i], step * a[i]
        )

    return Case([x, dt, a, q, k], outputs, check_heads(define, 2))


def recurrence(b: int, n: int, hk: int, h: int, d: int) -> tuple[list[Tensor], Outputs]:
    q, k = (functional.normalize(normal(b, n, hk, d, dtype=F32), dim=3).to(BF16) for _ in range(2))
    v = normal(b, n, h, d)
    return [q, k, v, uniform(b, n, h) * rates(h)], Outputs((v.shape, BF16), ((b, h, d, d), F32))


def linear_attention(b: int, n: int, hk: int, h: int, d: int) -> Case:
    inputs, outputs = recurrence(b, n, hk, h, d)

    def define(i: int) -> list[Tensor]:
        q, k, v, g = (x[i, :, i].float() for x in inputs)
        return decayed_attention(q * d**-0.5, k, v, g)

    def peer() -> Sequence[Tensor]:
        from fla.ops.simple_gla import chunk_simple_gla

        return chunk_simple_gla(*inputs, output_final_state=True)

    return Case([*inputs, d**-0.5], outputs, check_heads(define, 2)).with_peer(peer)


def gated_deltanet(b: int, n: int, hk: int, h: int, d: int) -> Case:
    inputs, outputs = recurrence(b, n, hk, h, d)
    inputs.append(uniform(b, n, h))

    def define(i: int) -> list[Tensor]:
        q, k, v, g, beta = (x[i, :, i].float() for x in inputs)
        system = beta[:, None] * (k @ k.T) * decays(g)
        corrections = torch.linalg.solve_triangular(
            system, beta[:, None] * v, upper=False, unitriangular=True
        )
        return decayed_attention(q * d**-0.5, k, corrections, g)

    def peer() -> Sequence[Tensor]:
        from fla.ops.gated_delta_rule import chunk_gated_delta_rule

        return chunk_gated_delta_rule(*inputs, output_final_state=True)

    return Case([*inputs, d**-0.5], outputs, check_heads(define, 2)).with_peer(peer)


def fft_conv(b: int, h: int, n: int) -> Case:
    """The peer is given the filters' spectra, which tkc's kernel computes itself."""
    u, filters = normal(b, h, n), normal(h, n) / math.sqrt(n)
    spectra = torch.fft.rfft(filters.float())

    def peer() -> list[Tensor]:
        return [torch.fft.irfft(torch.fft.rfft(u.float()) * spectra, n).to(BF16).view(b, h, 64, -1)]

    expected = peer()[0].float()
    inputs = [u.view(b, h, 64, -1), filters.view(h, 64, -1)]
    check = check_heads(lambda i: [expected[i, i]], bound=1.2e-2)
    return Case(inputs, Outputs((expected.shape, BF16)), check).with_peer(peer)


def check_fp8(expected: Tensor) -> Check:
    """Sums that stay in the tensor cores lose low bits, the more the longer they are."""

    def check(results: Sequence[Tensor]) -> str | None:
        error = float((results[0] - expected).abs().max() / expected.square().mean().sqrt())
        return None if error <= 0.06 else f"an element is off by {error:.2g} of the root mean square"

    return check


def fp8_matmul(n: int, fast: bool) -> Case:
    a, b, one = normal(n, n).to(E4M3), normal(n, n).to(E4M3), torch.ones((), device=DEVICE)
    case = Case([a, b, 1.0], Outputs(((n, n), BF16)), check_fp8(a.float() @ b.float().T))
    return case.with_peer(lambda: [torch._scaled_mm(a, b.T, one, one, out_dtype=BF16, use_fast_accum=fast)])


def block_scaled(rows: int, k: int, block_rows: int) -> tuple[Tensor, Tensor, Tensor]:
    """The elements, their scales, and what they stand for."""
    elements, scales = normal(rows, k).to(E4M3), uniform(k // 128, rows // block_rows) + 0.5
    wide = scales.T.repeat_interleave(block_rows, 0).repeat_interleave(128, 1)
    return elements, scales, elements.float() * wide


def fp8_block_matmul(m: int, n: int, k: int) -> Case:
    (a, a_scales, wide_a), (b, b_scales, wide_b) = block_scaled(m, k, 1), block_scaled(n, k, 128)
    case = Case([a, a_scales, b, b_scales], Outputs(((m, n), BF16)), check_fp8(wide_a @ wide_b.T))
    case.other_peers, by_rows = ["cuBLASLt"], b_scales.T.contiguous()
    return case.with_peer(lambda: [torch._scaled_mm(a, b.T, a_scales.T, by_rows.T, out_dtype=BF16)])


def uneven_starts(experts: int, rows: int) -> Tensor:
    """The busiest expert has seven times the rows of the idlest."""
    order = torch.randperm(experts, generator=torch.Generator().manual_seed(0))
    ends = torch.linspace(1, 7, experts)[order].double().cumsum(0)
    return functional.pad((ends / ends[-1] * rows).round().int(), (1, 0)).to(DEVICE)


def grouped_product(x: Tensor, weights: Sequence[Tensor], starts: Tensor) -> Tensor:
    return torch.cat([own.float() @ w.float().T for own, w in zip(x.split(starts.diff().tolist()), weights)])


def grouped_matmul(experts: int, rows: int, n: int, k: int) -> Case:
    x, w, starts = normal(rows, k), normal(experts, n, k) / math.sqrt(k), uneven_starts(experts, rows)
    case = Case(
        [x, w, starts], Outputs(((rows, n), BF16)), check_against(grouped_product(x, list(w), starts))
    )
    return case.with_peer(lambda: [x @ w[0].T], check_against(x.float() @ w[0].float().T))


def grouped_fp8_block_matmul(experts: int, rows: int, n: int, k: int) -> Case:
    (x, x_scales, wide_x), starts = block_scaled(rows, k, 1), uneven_starts(experts, rows)
    w, w_scales, wide_w = zip(*(block_scaled(n, k, 128) for _ in range(experts)))
    inputs = [x, x_scales, torch.stack(w), torch.stack(w_scales), starts]
    return Case(inputs, Outputs(((rows, n), BF16)), check_fp8(grouped_product(wide_x, wide_w, starts)))


def fp8_attention(d: int, causal: bool, n: int) -> Case:
    """The definition takes the same rounded inputs, so the error is that of the weights and the sums."""
    h = 2048 // d
    inputs = [normal(1, h, n, d).to(E4M3) for _ in range(3)]

    def define(i: int) -> list[Tensor]:
        q, k, v = (x[i, i].float() for x in inputs)
        scores = q @ k.T * d**-0.5
        if causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
        return [scores.softmax(1) @ v, scores.logsumexp(1)]

    outputs = Outputs(((1, h, n, d), BF16), ((1, h, n), F32))
    return Case([*inputs, d**-0.5], outputs, check_heads(define, bound=0.03))


def linear_case(inputs: list[Tensor], define: Callable[..., list[Tensor]]) -> Case:
    """`define` is the peer too, on the inputs as they are. It rounds between its steps."""
    expected = define(*(x.float() for x in inputs))

    def check(results: Sequence[Tensor]) -> str | None:
        errors = [float((found - wanted).norm() / wanted.norm()) for found, wanted in zip(results, expected)]
        return None if all(error <= 5e-3 for error in errors) else f"the results are off by {errors}"

    outputs = Outputs(*((result.shape, BF16) for result in expected))
    return Case(inputs, outputs, check).with_peer(partial(define, *inputs))


def linear_training(m: int, n: int, k: int) -> Case:
    def define(x: Tensor, w: Tensor, bias: Tensor) -> list[Tensor]:
        sums = functional.linear(x, w, bias)
        return [functional.gelu(sums, approximate="tanh"), sums]

    return linear_case([normal(m, k), normal(n, k) / math.sqrt(k), normal(n)], define)


def linear_residual(m: int, n: int, k: int) -> Case:
    inputs = [normal(m, k), normal(n, k) / math.sqrt(k), normal(m, n), normal(n)]
    return linear_case(inputs, lambda x, w, residual, bias: [residual + functional.linear(x, w, bias)])


def linear_input_gradient(m: int, n: int, k: int) -> Case:
    inputs = [normal(m, n), normal(n, k) / math.sqrt(n), normal(m, k)]
    through_gelu = partial(torch.ops.aten.gelu_backward, approximate="tanh")
    return linear_case(inputs, lambda dy, w, sums: [through_gelu(dy @ w, sums)])


def linear_weight_gradient(m: int, n: int, k: int) -> Case:
    return linear_case([normal(m, n), normal(m, k)], lambda dy, x: [dy.T @ x])
