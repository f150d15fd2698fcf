"""The data of one variant of attention, and the rivals that compute it.

The expected values come from the definition, in f32, one head of one sequence at a time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from attention_rivals import compare
from programs import Program
from race import DEVICE, MakeRival, Outputs, Rival, compiled_rival, normal

if TYPE_CHECKING:
    from variants import Variant


@functools.cache
def approximate_tanh() -> Callable[[Tensor], Tensor]:
    """An operator that Inductor lowers to the instruction behind `fast_tanh`; torch.tanh is slower."""
    from torch._inductor.lowering import make_pointwise, register_lowering
    from torch._inductor.virtualized import ops

    def tanh(x: Tensor) -> Tensor:
        return torch.tanh(x)

    def instruction(x: object) -> object:
        return ops.inline_asm_elementwise(x, asm="tanh.approx.f32 $0, $1;")

    operator = torch.library.custom_op("tkc::tanh", tanh, mutates_args=(), schema="(Tensor x) -> Tensor")
    operator.register_fake(tanh)
    operator.register_vmap(lambda info, axes, x: (operator(x), axes[0]))
    register_lowering(torch.ops.tkc.tanh)(lambda x: make_pointwise(instruction)(x))
    return torch.ops.tkc.tanh.default


class Case:
    """Its tensors are [batch, head, token, width]. Packed sequences make one batch."""

    def __init__(self, variant: Variant) -> None:
        self.variant, self.scale = variant, variant.head_size**-0.5
        lengths = variant.lengths if variant.packed else variant.lengths[:1]
        self.starts = [0, *itertools.accumulate(lengths)]
        batch = 1 if variant.packed else len(variant.lengths)
        shape = batch, variant.heads, self.starts[-1], variant.head_size
        self.qkv = [normal(*shape) for _ in range(3)]
        self.o = torch.empty(shape, dtype=torch.float32, device=DEVICE)
        self.lse = torch.empty(shape[:3], dtype=torch.float32, device=DEVICE)
        for b, h, bounds in itertools.product(
            range(batch), range(variant.heads), zip(self.starts, self.starts[1:])
        ):
            at = b, h, slice(*bounds)
            self.o[at], self.lse[at] = self.attend(*(tensor[at].float() for tensor in self.qkv))

        o_layout = (shape[2], shape[1], shape[3]) if variant.packed else shape, torch.bfloat16
        self.outputs = Outputs(o_layout, *([(shape[:3], torch.float32)] if variant.from_library else []))

    def attend(self, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        scores, cap = q @ k.T * self.scale, self.variant.cap
        if cap:
            scores = cap * torch.tanh(scores / cap)
        seen = torch.ones_like(scores, dtype=torch.bool).tril()
        if self.variant.window:
            seen = seen.triu(1 - self.variant.window)
        scores = scores.masked_fill(~seen, -math.inf)
        return scores.softmax(1) @ v, scores.logsumexp(1)

    def check(self, results: Sequence[Tensor]) -> str | None:
        faults = map(compare, ("o", "lse"), results, (self.o, self.lse))
        return "; ".join(filter(None, faults)) or None

    def check_packed(self, results: Sequence[Tensor]) -> str | None:
        return self.check([results[0].transpose(0, 1)[None]])

    def compiled(self, program: Program, library: Path | None) -> MakeRival:
        variant = self.variant
        inputs, check = [*self.qkv], self.check
        if variant.packed:
            inputs = [tensor[0].transpose(0, 1).contiguous() for tensor in self.qkv]
            inputs.append(torch.tensor(self.starts, dtype=torch.int32, device=DEVICE))
            check = self.check_packed
        scalars = [value for value in (variant.window, variant.cap, self.scale) if value]
        return partial(compiled_rival, program, library, [*inputs, *scalars], self.outputs, check)

    def mask(self) -> Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]:
        if window := self.variant.window:
            return lambda b, h, query, key: (key <= query) & (query - key < window)
        if self.variant.packed:
            numbers = [number for number, n in enumerate(self.variant.lengths) for _ in range(n)]
            sequence = torch.tensor(numbers, dtype=torch.int32, device=DEVICE)
            return lambda b, h, query, key: (key <= query) & (sequence[query] == sequence[key])
        return lambda b, h, query, key: key <= query

    def flex(self, fast_tanh: bool) -> MakeRival:
        return partial(self.make_flex, fast_tanh)

    def make_flex(self, fast_tanh: bool) -> Rival:
        """The block mask is built once, outside the timing, and the log-sum-exp is not asked for."""
        tokens, cap = self.starts[-1], self.variant.cap or math.inf
        blocks = create_block_mask(self.mask(), None, None, tokens, tokens, device=DEVICE)
        tanh = approximate_tanh() if fast_tanh else torch.tanh

        def capped(score: Tensor, b: Tensor, h: Tensor, query: Tensor, key: Tensor) -> Tensor:
            return cap * tanh(score * (1 / cap))

        # Past Dynamo's limit on recompilations, `fullgraph` fails rather than run eagerly.
        attention = torch.compile(flex_attention, dynamic=False, fullgraph=True)
        score_mod = capped if self.variant.cap else None
        return Rival(lambda: [attention(*self.qkv, score_mod=score_mod, block_mask=blocks)], self.check)
