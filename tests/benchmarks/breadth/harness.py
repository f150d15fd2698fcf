"""What a suite's problems.py is written with: cases, `problem`, input makers and attention's peers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

Result: TypeAlias = Tensor | tuple[Tensor, ...]
Function = Callable[..., Result]
Sizes = tuple[int, ...]

F32_TOLERANCE, HALF_TOLERANCE = 1e-4, 2e-2


def call_plainly(kernel: Any, *inputs: Tensor) -> Result:
    return kernel(*inputs)


@dataclass(frozen=True)
class Case:
    """A problem at one size. Every function takes `inputs`; `call` takes the kernel first.

    Gradients reach only what a function is passed, so `reference` and `call` must not use a tensor that
    was made beforehand from an input that requires one. `reference` must also take its 16-bit inputs widened
    to float32.
    """

    inputs: tuple[Tensor, ...]
    reference: Function  # Defines the answer, and races both eagerly and under torch.compile.
    call: Function = call_plainly
    eager: Mapping[str, Function] = field(default_factory=dict)  # More peers.
    compiled: Mapping[str, Function] = field(default_factory=dict)  # More peers, for torch.compile.
    tolerance: float = (
        HALF_TOLERANCE  # Of the error's norm, relative to the answer's. Integers must be equal.
    )
    grad_tolerance: float = (
        0  # A gradient is allowed the largest of this, `tolerance`, and its type's tolerance.
    )
    frozen: tuple[int, ...] = ()  # The positions of float inputs that need no gradient.
    compiles_backward: bool = True  # If torch.compile takes minutes over it, only eager PyTorch races.
    tf32: bool = False  # Whether PyTorch may multiply f32 as tf32.


@dataclass(frozen=True)
class Problem:
    name: str
    family: str
    small: Sizes
    large: Sizes
    differentiable: bool
    build: Callable[..., Case]

    def case(self, sizes: Sizes, device: str) -> Case:
        torch.manual_seed(0)
        with torch.device(device):
            return self.build(*sizes)


PROBLEMS: dict[str, Problem] = {}


def problem(
    family: str, small: Sizes, large: Sizes, differentiable: bool = True
) -> Callable[[Callable[..., Case]], Problem]:
    """A problem is differentiable unless it updates an input, or has no float input or no float result."""

    def register(build: Callable[..., Case]) -> Problem:
        PROBLEMS[build.__name__] = Problem(build.__name__, family, small, large, differentiable, build)
        return PROBLEMS[build.__name__]

    return register


# ---- Inputs ----


def bf16(*shape: int, scale: float = 1.0) -> Tensor:
    return (torch.randn(shape) * scale).bfloat16()


def f32(*shape: int) -> Tensor:
    return torch.randn(shape)


def i8(*shape: int) -> Tensor:
    return torch.randint(-128, 128, shape, dtype=torch.int8)


def qkv(*shape: int) -> tuple[Tensor, Tensor, Tensor]:
    return bf16(*shape), bf16(*shape), bf16(*shape)


# ---- Attention's peers ----


def on_each_backend(run: Function, flash: bool = True) -> dict[str, Function]:
    """`run`, with scaled_dot_product_attention held to each kernel in turn. The flash one takes no mask."""

    def on(backend: SDPBackend) -> Function:
        def held(*inputs: Tensor) -> Result:
            with sdpa_kernel(backend):
                return run(*inputs)

        return held

    peers = {"cudnn": on(SDPBackend.CUDNN_ATTENTION), "efficient": on(SDPBackend.EFFICIENT_ATTENTION)}
    return peers | {"flash": on(SDPBackend.FLASH_ATTENTION)} if flash else peers


def attention(
    inputs: tuple[Tensor, ...],
    dense: Callable[..., Tensor] | None = None,
    flex: Callable[..., dict[str, Any]] | None = None,
) -> Case:
    """Races PyTorch's attention kernels under a mask or bias, and FlexAttention with some options.

    `dense` gives the former and `flex` the latter, from the inputs that follow q, k and v.
    """

    def plain(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor) -> Tensor:
        mask = dense(*rest) if dense else None
        if mask is not None and mask.is_floating_point():
            mask = mask.to(q.dtype)
        return F.scaled_dot_product_attention(q, k, v, mask)

    compiled: dict[str, Function] = {}
    if flex:
        compiled["flex"] = lambda q, k, v, *rest: flex_attention(q, k, v, **flex(*rest))
    return Case(inputs, plain, eager=on_each_backend(plain, flash=dense is None), compiled=compiled)


def masked_attention(inputs: tuple[Tensor, ...], sees: Callable[[Tensor, Tensor], Tensor]) -> Case:
    n = inputs[0].shape[2]
    mask = sees(torch.arange(n)[:, None], torch.arange(n))
    blocks = create_block_mask(lambda b, h, i, j: sees(i, j), None, None, n, n, inputs[0].device)
    return attention(inputs, lambda *_: mask, lambda *_: {"block_mask": blocks})
