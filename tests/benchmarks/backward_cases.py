"""The cases of backward.py. Each gives its entrants by name."""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.utils._pytree import tree_leaves

import tkc
from programs import CONFORMANCE, ROOT
from race import DEVICE, MakeRival, Rival, normal
from tkc import ops

sys.path.append(str(ROOT / "tests/python"))
from operator_table import CASES

Entrants = dict[str, MakeRival]
TOLERANCE = 0.03  # Both sides round to bf16.
DERIVED = "derived"


def pull_back(function: Callable, inputs: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]]:
    """Runs the forward pass now. The backward pass is given a gradient for the first result."""
    leaves = [each.detach().requires_grad_() for each in inputs]
    first = tree_leaves(function(*leaves))[0]
    seeded = torch.Generator(DEVICE).manual_seed(0)
    cotangent = torch.randn(first.shape, generator=seeded, device=DEVICE).to(first.dtype)
    return partial(
        torch.autograd.grad, first, leaves, cotangent.bfloat16().to(first.dtype), retain_graph=True
    )


def difference(found: Sequence[Tensor], expected: Sequence[Tensor]) -> str | None:
    for position, (ours, theirs) in enumerate(zip(found, expected, strict=True)):
        if not (error := float((ours - theirs).float().norm() / theirs.float().norm())) <= TOLERANCE:
            return f"gradient {position} has a relative error of {error:.2g}"
    return None


def against(peer: str, theirs: Callable, ours: Callable, *inputs: Tensor) -> Entrants:
    @functools.cache
    def rival(function: Callable) -> Rival:
        return Rival(pull_back(function, inputs), lambda found: difference(found, rival(theirs).launch()))

    return {peer: partial(rival, theirs), DERIVED: partial(rival, ours)}


def attention(d: int, causal: bool, n: int) -> Entrants:
    def cudnn(*qkv: Tensor) -> Tensor:
        with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
            return F.scaled_dot_product_attention(*qkv, is_causal=causal)

    plain = partial(tkc.load(CONFORMANCE / "attention/forward.tk").attention, CAUSAL=causal)
    return against("cuDNN", cudnn, plain, *normal(3, 16384 // n, 2048 // d, n, d))


def variant(name: str, b: int = 4, h: int = 16, n: int = 4096, d: int = 128) -> Entrants:
    window, cap = 1024 if name == "window" else n, 5.0
    slopes = 2.0 ** torch.linspace(-1, -8, h, device=DEVICE)
    decay = F.logsigmoid(4 + normal(b, h, n, dtype=torch.float32)).cumsum(-1)
    blocks = create_block_mask(lambda b, h, i, j: (j <= i) & (i - j < window), None, None, n, n, DEVICE)
    compiled = torch.compile(flex_attention, dynamic=False, fullgraph=True)

    def flex(q: Tensor, k: Tensor, v: Tensor, decay: Tensor | None = None) -> Tensor:
        scores = {
            "cap": lambda score, b, h, i, j: cap * torch.tanh(score * (1 / cap)),
            "alibi": lambda score, b, h, i, j: score - slopes[h] * (i - j),
            "decay": lambda score, b, h, i, j: score - decay[b, h, j],
        }
        return compiled(q, k, v, score_mod=scores.get(name), block_mask=blocks)

    file, kernel, keywords = {
        "window": ("sliding_window", "sliding_window", {"window": window}),
        "cap": ("soft_cap", "soft_cap", {"cap": cap}),
        "alibi": ("learned_biases", "alibi", {"slopes": slopes}),
        "decay": ("learned_biases", "forgetting", {}),
    }[name]
    ours = partial(tkc.load(ROOT / f"samples/attention/{file}.tk")[kernel], **keywords)
    return against("FlexAttention", flex, ours, *normal(3, b, h, n, d), *[decay] * (name == "decay"))


def layer(name: str, m: int = 8192, n: int = 4096) -> Entrants:
    x, w, other = normal(m, n), normal(n, n) * n**-0.5, normal(n, n) * n**-0.5
    file, kernel, theirs, keywords, inputs = {
        "matmul": ("gemm/matmul", "matmul", ops.linear, {}, (x, w)),
        "gelu": (
            "gemm/linear",
            "linear",
            partial(ops.linear, activation="gelu"),
            {"ACTIVATION": "gelu"},
            (x, w, w[0].float()),
        ),
        "swiglu": ("gemm/swiglu", "swiglu", ops.swiglu, {}, (x, w, other)),
        "softmax": ("rows/softmax", "softmax_narrow", ops.softmax, {}, (normal(4 * m, n),)),
        "layernorm": ("rows/layernorm", "layernorm", ops.layer_norm, {}, (normal(4 * m, n), x[0], x[1])),
    }[name]
    return against(
        "by hand", theirs, partial(tkc.load(CONFORMANCE / f"{file}.tk")[kernel], **keywords), *inputs
    )


def linear_attention(h: int, d: int) -> Entrants:
    backward = tkc.load(
        ROOT / "tests/benchmarks/by_hand/linear_attention_backward.tk"
    ).linear_attention_backward
    by_hand = tkc.custom_op(
        f"by_hand::linear_attention{d}", tkc.library("linear_attention").linear_attention, backward
    )
    g = -0.1 * torch.rand(8, 4096, h, device=DEVICE)
    return against("by hand", by_hand, ops.linear_attention, *normal(3, 8, 4096, h, d), g)


def sequence(name: str, **sizes: int) -> Entrants:
    """The definition is too slow for these sizes, so the same kernels are checked on a short sequence."""
    case = CASES[name]
    inputs, short = case.make(DEVICE, **sizes), case.make(DEVICE, **sizes | {"B": 1, "L": 200, "J": 200})

    @functools.cache
    def check() -> str | None:
        with torch.device(DEVICE):
            expected = pull_back(case.definition, [each.float() for each in short])()
        return difference(pull_back(case.function, short)(), expected)

    return {
        "forward": lambda: Rival(lambda: case.function(*inputs), lambda _: None),
        DERIVED: functools.cache(lambda: Rival(pull_back(case.function, inputs), lambda _: check())),
    }


@dataclass(frozen=True)
class Table:
    peer: str
    cases: dict[str, Callable[[], Entrants]]


_WIDE = {"B": 8, "L": 4096, "e": 16, "g": 16, "s": 128, "v": 128}
_SEQUENCES = {
    "mamba2": {"B": 16, "L": 4096, "e": 16, "g": 1, "s": 64, "v": 64},
    "gated_deltanet": _WIDE,
    "gla": _WIDE,
    "kda": _WIDE,
    "based": {"B": 16, "H": 16, "L": 4096},
    "hedgehog": {"B": 8, "e": 16, "J": 4096},
    "fft_conv": {"B": 16, "H": 1024, "n": 4096},
    "causal_conv": {"B": 8, "L": 4096, "c": 4096},
}
TABLES = {
    "variants": Table(
        "FlexAttention", {name: partial(variant, name) for name in ("window", "cap", "alibi", "decay")}
    ),
    "sequences": Table(
        "forward", {name: partial(sequence, name, **sizes) for name, sizes in _SEQUENCES.items()}
    ),
    "recurrence": Table(
        "by hand", {f"{h}x{d}": partial(linear_attention, h, d) for h, d in ((32, 64), (16, 128))}
    ),
    "layers": Table(
        "by hand",
        {name: partial(layer, name) for name in ("matmul", "gelu", "swiglu", "softmax", "layernorm")},
    ),
    "attention": Table(
        "cuDNN",
        {
            f"{d}{'c' * causal}/{n}": partial(attention, d, causal, n)
            for d, causal, n in itertools.product((64, 128), (False, True), (1024, 4096, 16384))
        },
    ),
}
