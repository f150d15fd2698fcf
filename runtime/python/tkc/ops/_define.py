"""How the library's operators are declared, and how their arguments are prepared."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from .. import _gradients
from .._gradients import Backward, Forward, Gradients
from .._kernels import Kernel
from .._operators import Operator, custom_op
from .._shapes import empty_results


def operator(forward: Kernel, backward: Kernel | Callable[..., Gradients] | None = None) -> Operator:
    return custom_op(f"tkc::{forward.signature.name}", forward, backward)


def composite(
    results: Sequence[str] = (), backward: Callable[..., Gradients] | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Makes one operator of a function that calls kernels through `launch`. It is its own fake rule."""

    def define(function: Callable[..., Any]) -> Any:
        name = function.__name__.removeprefix("_")
        definition = torch.library.custom_op(f"tkc::{name}", function, mutates_args=())
        definition.register_fake(function)
        if backward:
            forward = Forward(name, list(inspect.signature(function).parameters), (), results)
            _gradients.register(definition, forward, Backward.of_function(backward))
        return getattr(torch.ops.tkc, name).default

    return define


def launch(kernel: Kernel, first: Tensor, *rest: object, **keywords: object) -> Any:
    """Calls the kernel; or, for tensors that have no elements behind them, only makes its results."""
    if not isinstance(first, FakeTensor) and not first.is_meta:
        return kernel(first, *rest, **keywords)
    names = (parameter.name for parameter in kernel.signature.parameters)
    results = empty_results(kernel, {**dict(zip(names, (first, *rest))), **keywords})
    return results[0] if len(results) == 1 else results


def autocast_type(tensor: Tensor) -> torch.dtype:
    """The type in which products take the tensor."""
    device = tensor.device.type
    lowers = device != "meta" and torch.is_autocast_enabled(device) and tensor.is_floating_point()
    return torch.get_autocast_dtype(device) if lowers else tensor.dtype


def lowered(tensor: Tensor) -> Tensor:
    return tensor.to(autocast_type(tensor))


def as_rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def like_rows(rows: Tensor, original: Tensor) -> Tensor:
    """Gives `rows` the leading axes of `original`."""
    return rows.view(*original.shape[:-1], rows.shape[-1])


def trains(*tensors: Tensor | None) -> bool:
    """Whether a backward pass may follow, for which the forward one has to keep more."""
    return torch.is_grad_enabled() and any(each is not None and each.requires_grad for each in tensors)
