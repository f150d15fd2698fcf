"""A direct call of a kernel that is not plain: PyTorch has to see it, or its tensors are lazy."""

from __future__ import annotations

import hashlib
import itertools
import sys
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import tensor_on
from ._kernels import Kernel
from ._operators import Operator
from ._screening import PLAIN_TYPES, is_watched, is_wrapped, stored
from ._shapes import empty_results

_serial_numbers = itertools.count()


def _named(kernel: Kernel, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> dict[str, Any]:
    names = (each.name for each in kernel.signature.parameters)
    return {**dict(zip(names, arguments)), **keywords}


def call_with_copies(kernel: Kernel, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> Any:
    """Runs the kernel on copies of its lazy tensors, and passes on what it writes to those."""
    copies = tuple(map(stored, arguments)), {name: stored(value) for name, value in keywords.items()}
    found = _native.call(kernel._handle, *copies)
    given, used = _named(kernel, arguments, keywords), _named(kernel, *copies)
    signature = kernel.signature
    for each in (*signature.parameters, *signature.results):
        if each.direction != "in" and given.get(each.name) is not used.get(each.name):
            given[each.name].copy_(used[each.name])
    return signature.packed(
        [
            result if given.get(each.name) is None else given[each.name]
            for each, result in zip(signature.results, signature.unpacked(found))
        ]
    )


def _operator_of(kernel: Kernel, written: tuple[str, ...]) -> Operator:
    """The operator that stands for the kernel's calls that are given these results to write."""
    if written not in kernel._operators:
        # Caches of compiled graphs outlive the process, and know an operator by its name alone.
        digest = hashlib.sha256(repr((kernel._origin, written)).encode()).hexdigest()[:12]
        name = f"tkc_calls::{kernel.signature.name}_{digest}_{next(_serial_numbers)}"
        # This is where a direct call gets its backward pass. With none, that pass raises.
        kernel._operators[written] = Operator(
            name, kernel, backward=None, written=written, title=kernel.signature.name
        )
    return kernel._operators[written]


def _is_seen(value: object) -> bool:
    return isinstance(value, Tensor) and (
        type(value) not in PLAIN_TYPES
        or (torch.is_grad_enabled() and (value.requires_grad or is_wrapped(value)))
    )


def _call(kernel: Kernel, arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
    signature = kernel.signature
    values = _named(kernel, arguments, keywords)
    is_well_formed = len(values) == len(arguments) + len(keywords) and values.keys() <= signature.keywords
    if not is_well_formed or not (is_watched() or any(map(_is_seen, values.values()))):
        return call_with_copies(kernel, arguments, keywords)  # It also says what is wrong.

    device = (
        None if any(each.name == "device" for each in signature.parameters) else values.pop("device", None)
    )
    tensors = [each.name for each in (*signature.parameters, *signature.results) if each.is_tensor]
    if all(values.get(name) is None for name in tensors):  # PyTorch places a call by its tensors.
        place: Any = tensor_on(device)
        values.update(zip((each.name for each in signature.results), empty_results(kernel, values, place)))
    given = {each.name: values.pop(each.name, None) for each in signature.results}
    written = {name: tensor for name, tensor in given.items() if tensor is not None}
    operator = _operator_of(kernel, tuple(written))
    made = iter(operator.signature.unpacked(operator(**values, **written)))
    return signature.packed([next(made) if tensor is None else tensor for tensor in given.values()])


_uncompiled_call = torch._disable_dynamo(_call)  # Unlike `torch.compiler.disable`, it imports nothing yet.


def call_in_sight(kernel: Kernel, arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
    """Makes the call as an operator, if autograd, a transform, a tracer or a subclass has to see it."""
    # `torch.compile` breaks its graph at a direct call, and is not to follow it here.
    call = _uncompiled_call if "torch._dynamo" in sys.modules else _call
    return call(kernel, arguments, keywords)
