"""How the library's operators are declared, and how their arguments are prepared."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._subclasses import FakeTensor

from .._dispatch import Dispatcher
from .._errors import ArgumentError
from .._gradients import Backward, Forward, Gradients, Rule
from .._kernels import Kernel
from .._operators import Operator, custom_op
from .._screening import is_transforming
from .._shapes import empty_results


def operator(forward: Kernel, backward: Kernel | Callable[..., Gradients] | None = None) -> Operator:
    """Without a backward pass, it is forward only."""
    name = f"tkc::{forward.signature.name}"
    return custom_op(name, forward, backward) if backward else Operator(name, forward)


def derived_operator(forward: Kernel) -> Operator:
    return custom_op(f"tkc::{forward.signature.name}", forward)


def composite(
    results: Sequence[str] = (), backward: Callable[..., Gradients] | None = None
) -> Callable[[Callable[..., Any]], Dispatcher]:
    """Makes one operator of a function that calls kernels through `launch`. It is its own fake rule."""

    def define(function: Callable[..., Any]) -> Dispatcher:
        name = f"tkc::{function.__name__.removeprefix('_')}"
        forward = Forward(name, list(inspect.signature(function).parameters), (), results)
        rule = Rule(forward, Backward.of_function(backward)) if backward else None
        return Dispatcher(name, function, function, rule)

    return define


def has_elements(tensor: Tensor) -> bool:
    return not (issubclass(type(tensor), FakeTensor) or tensor.is_meta)


def launch(kernel: Kernel, first: Tensor, *rest: object, **keywords: object) -> Any:
    """Within a `composite`, calls the kernel; or, for fake and meta tensors, only makes its results."""
    if has_elements(first):
        return kernel._launch(first, *rest, **keywords)
    names = (parameter.name for parameter in kernel.signature.parameters)
    return kernel.signature.packed(empty_results(kernel, {**dict(zip(names, (first, *rest))), **keywords}))


def autocast_type(tensor: Tensor) -> torch.dtype:
    """The type in which products take the tensor."""
    device = "cuda" if tensor.is_cuda else "cpu"
    lowers = torch.is_autocast_enabled(device) and tensor.is_floating_point()
    return torch.get_autocast_dtype(device) if lowers else tensor.dtype


def lowered(tensor: Tensor) -> Tensor:
    dtype = autocast_type(tensor)
    return tensor if dtype == tensor.dtype else tensor.to(dtype)


# Under autocast, a training operator rounds its weights itself and hands the copies to its backward pass.
# Their gradients then come out in float32, with no rounding and no pass to widen them.


def copy_in(dtype: torch.dtype, weight: Tensor) -> Tensor:
    """Empty if none is needed, since an operator's result may not be its argument."""
    return weight.new_empty(0) if weight.dtype == dtype else weight.to(dtype)


def operand(weight: Tensor, copy: Tensor) -> Tensor:
    return weight if copy.dtype == weight.dtype else copy


def or_empty(result: Tensor | None, like: Tensor) -> Tensor:
    """An operator's result cannot be None."""
    return like.new_empty(0) if result is None else result


def as_rows(tensor: Tensor) -> Tensor:
    """A matrix stays itself, since each view costs the host a step of the backward pass."""
    return tensor if tensor.dim() == 2 else tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def tile_rows(rows: int, most: int) -> int:
    """The height of a product's tile: the least power of two, from 8 to `most`, that holds `rows`."""
    height = 8
    while height < most and height < rows:
        height *= 2
    return height


def check_same_rows(name: str, leading: Sequence[int], other_name: str, other: Sequence[int]) -> None:
    """Two tensors' leading axes must agree before they are flattened, or [B, T] would pass for [T, B].

    Either may be flat already.
    """
    is_flat = len(leading) == 1 or len(other) == 1
    if not (math.prod(leading) == math.prod(other) if is_flat else tuple(leading) == tuple(other)):
        raise ArgumentError(
            f"the rows of `{name}` have the shape {tuple(leading)}, but `{other_name}` has {tuple(other)}"
        )


def like_rows(rows: Tensor, original: Tensor) -> Tensor:
    """Gives `rows` the leading axes of `original`."""
    return rows if original.dim() == 2 else rows.view(*original.shape[:-1], rows.shape[-1])


def trains(*tensors: Tensor | None) -> bool:
    """Whether a backward pass may follow, for which the forward one has to keep more."""
    if not torch.is_grad_enabled():
        return False
    # Under a transform, a tensor does not show whether what it wraps requires grad.
    return any(each is not None and each.requires_grad for each in tensors) or is_transforming()
