"""Softmax and rotary embeddings."""

from __future__ import annotations

from torch import Tensor

from .._gradients import Gradients
from .._kernels import library
from ._define import as_rows, like_rows, operator
from ._sharding import sharded


def _rotary_gradients(
    cosines: Tensor,
    sines: Tensor,
    offsets: Tensor | None,
    dy: Tensor,
    INTERLEAVED: str,
    BACKWARD: str,
) -> Gradients:
    turns_back = BACKWARD.lower() == "false"
    return {"dx": _rotary(dy, cosines, sines, offsets, INTERLEAVED=INTERLEAVED, BACKWARD=turns_back)}


_softmax = operator(library("softmax").softmax, library("softmax").softmax_backward)
_rotary = operator(library("rotary").rotary, _rotary_gradients)


@sharded("*D", x="*D")
def softmax(x: Tensor) -> Tensor:
    """Along the last axis. Each width is compiled on its own."""
    return like_rows(_softmax(as_rows(x)), x)


@sharded("*hND", x="*hND", cosines="LP", sines="LP", offsets="*")
def rotary(
    x: Tensor, cosines: Tensor, sines: Tensor, *, offsets: Tensor | None = None, interleaved: bool = False
) -> Tensor:
    """Turns pairs of columns of `x`, [batch, heads, tokens, D], by tables of [positions, pairs].

    `offsets` has the position of each sequence's first token, as int32. A position outside the tables gives
    NaN. Asking for the tables' gradient raises.
    """
    y: Tensor = _rotary(x, cosines, sines, offsets, INTERLEAVED=interleaved)
    return y
