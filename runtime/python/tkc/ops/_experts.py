"""The products of a mixture of experts."""

from __future__ import annotations

from torch import Tensor

from .._gradients import Gradients, Needs
from .._kernels import library
from ._define import lowered, operator


def _gradients(x: Tensor, w: Tensor, starts: Tensor, dy: Tensor, needs: Needs) -> Gradients:
    return {
        "dx": _input_gradient(dy, w, starts) if "x" in needs else None,
        "dw": _weight_gradient(dy, x, starts) if "w" in needs else None,
    }


_KERNELS = library("grouped")
_grouped_matmul = operator(_KERNELS.grouped_matmul, _gradients)
_input_gradient = operator(_KERNELS.grouped_input_gradient)
_weight_gradient = operator(_KERNELS.grouped_weight_gradient)


def grouped_matmul(x: Tensor, weights: Tensor, starts: Tensor) -> Tensor:
    """Rows `starts[e]` up to `starts[e + 1]` of `x`, times `weights[e].T`.

    `starts` is int32. Rows outside it give zeros.
    """
    return _grouped_matmul(lowered(x), lowered(weights), starts)
