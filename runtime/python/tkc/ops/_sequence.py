"""Sequence models that take the place of attention. The compiler derives their backward passes.

With `starts`, int32 prefix sums, a batch of one row holds several sequences end to end. Each then has its own
initial and final state, and tokens outside them give zeros.
"""

from __future__ import annotations

from torch import Tensor

from .._errors import ArgumentError
from .._kernels import library
from ._define import derived_operator, lowered

_linear_attention = derived_operator(library("linear_attention").linear_attention)
_gated_deltanet = derived_operator(library("gated_deltanet").gated_deltanet)
_mamba2 = derived_operator(library("linear_attention").mamba2)
_gla = derived_operator(library("channel_gates").gla)
_kda = derived_operator(library("channel_gates").kda)
_based = derived_operator(library("based").based)
_hedgehog = derived_operator(library("hedgehog").hedgehog)
_fft_conv = derived_operator(library("fft_conv").fft_conv)
_causal_conv = derived_operator(library("causal_conv").causal_conv)


def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    *,
    initial: Tensor | None = None,
    scale: float | None = None,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """On [batch, tokens, heads, D], with the float32 log-decay `g`. Gives the outputs and the final state."""
    o, final = _linear_attention(lowered(q), lowered(k), lowered(v), g, initial, scale, starts)
    return o, final


def gated_deltanet(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial: Tensor | None = None,
    scale: float | None = None,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `linear_attention`, with the delta rule at the float32 rates `beta`, for keys of unit length."""
    o, final = _gated_deltanet(lowered(q), lowered(k), lowered(v), g, beta, initial, scale, starts)
    return o, final


def gla(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    *,
    initial: Tensor | None = None,
    scale: float | None = None,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `linear_attention`, with a log-decay for each channel of the keys: `g` has the shape of `k`."""
    o, final = _gla(lowered(q), lowered(k), lowered(v), g, initial, scale, starts)
    return o, final


def kda(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    g: Tensor,
    beta: Tensor,
    *,
    initial: Tensor | None = None,
    scale: float | None = None,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """As `gated_deltanet`, with a log-decay for each channel of the keys: `g` has the shape of `k`."""
    o, final = _kda(lowered(q), lowered(k), lowered(v), g, beta, initial, scale, starts)
    return o, final


def mamba2(
    x: Tensor,
    dt: Tensor,
    a: Tensor,
    q: Tensor,
    k: Tensor,
    *,
    skip: Tensor | None = None,
    initial: Tensor | None = None,
    starts: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`q` and `k` are the paper's C and B. Gives the outputs and the final state."""
    y, final = _mamba2(lowered(x), dt, a, lowered(q), lowered(k), skip, initial, starts)
    return y, final


def based(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    """On [batch, heads, tokens, D]. Gives the outputs and the final state."""
    o, state = _based(lowered(q), lowered(k), lowered(v))
    return o, state


def hedgehog(
    q: Tensor, k: Tensor, v: Tensor, q_map: Tensor, k_map: Tensor, alpha: Tensor, beta: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """On [batch, heads, tokens, 128]. Gives the outputs and the two final states."""
    o, kv, ks = _hedgehog(*map(lowered, (q, k, v, q_map, k_map)), alpha, beta)
    return o, kv, ks


def fft_conv(u: Tensor, filters: Tensor) -> Tensor:
    """The circular convolution of [batch, heads, N] with [heads, N], for N a multiple of 1024 up to 8192."""
    if u.shape[-1] % 1024 or filters.shape[-1] != u.shape[-1]:
        raise ArgumentError(f"the lengths {u.shape[-1]} and {filters.shape[-1]} must be one multiple of 1024")
    return _fft_conv(lowered(u).unflatten(-1, (64, -1)), lowered(filters).unflatten(-1, (64, -1))).flatten(-2)


def causal_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    starts: Tensor | None = None,
) -> Tensor:
    """Convolves each channel of [batch, tokens, channels] with its row of `weight`, up to the token."""
    y: Tensor = _causal_conv(lowered(x), weight, bias, starts, ACTIVATION=activation or "identity")
    return y
