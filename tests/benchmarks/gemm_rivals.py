"""The data of one matrix product, and the rivals that compute it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from programs import Program
from race import Check, MakeRival, Outputs, Rival, compiled_rival, normal, race
from tables import Column

# TF32 holds bf16 exactly, so the f32 reference loses nothing by it.
torch.set_float32_matmul_precision("high")


def check_against(expected: Tensor) -> Check:
    """Each element may be off by a bf16 rounding, and by those of partial sums. NaN never passes."""
    allowed = expected.abs() / 128 + 0.02 * expected.square().mean().sqrt()

    def check(results: Sequence[Tensor]) -> str | None:
        wrong = ~((results[0] - expected).abs_() <= allowed)
        if not wrong.any():
            return None
        m, n = divmod(int(wrong.view(torch.uint8).argmax()), wrong.shape[1])
        found, wanted = float(results[0][m, n]), float(expected[m, n])
        return f"{int(wrong.sum())} elements are wrong; [{m}, {n}] is {found:.4g}, not {wanted:.4g}"

    return check


class Product:
    def __init__(self, shape: tuple[int, int, int], libraries: dict[Program, Path | None]) -> None:
        self.shape, self.libraries = shape, libraries
        m, n, k = shape
        # Sums of about 1 are where an activation bends.
        self.a, self.b = normal(m, k), normal(n, k) / math.sqrt(k)
        self.outputs = Outputs(((m, n), torch.bfloat16))
        self.c = self.outputs.tensors[0]
        self.sums = self.a.float() @ self.b.float().T
        self.check = check_against(self.sums)

    def race(self, entrants: dict[str, MakeRival], rounds: int) -> Column:
        measurements = race(entrants, self.outputs, rounds, launches=6, rest=2)
        return Column(self.shape, 2 * math.prod(self.shape), measurements)

    def compiled(self, program: Program, inputs: list[Tensor], check: Check) -> MakeRival:
        return partial(compiled_rival, program, self.libraries[program], inputs, self.outputs, check)

    def plain(self, program: Program) -> MakeRival:
        return self.compiled(program, [self.a, self.b], self.check)

    def with_b_transposed(self, program: Program) -> MakeRival:
        return self.compiled(program, [self.a, self.b.T.contiguous()], self.check)

    def with_gelu(self, program: Program) -> MakeRival:
        bias = normal(self.shape[1], dtype=torch.float32)
        check = check_against(torch.nn.functional.gelu(self.sums + bias))
        return self.compiled(program, [self.a, self.b, bias], check)

    def cublas(self) -> Rival:
        return Rival(lambda: [torch.mm(self.a, self.b.T, out=self.c)], self.check)

    def triton(self) -> Rival:
        """The configuration that wins a short race on this shape."""
        import triton_matmul

        def configured(config: triton_matmul.Config) -> Rival:
            launch = triton_matmul.prepare(self.a, self.b, self.c, config)
            return Rival(launch, self.check, f"{config.rows}x{config.columns}")

        entrants: dict[str, MakeRival] = {
            str(config): partial(configured, config) for config in triton_matmul.CONFIGS
        }
        trial = self.race(entrants, rounds=1).measurements
        best = min(trial, key=lambda name: (bool(trial[name].fault), trial[name].microseconds or math.inf))
        return entrants[best]()
