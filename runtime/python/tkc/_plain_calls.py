"""A direct call of a kernel that is not plain: PyTorch has to see it, or its tensors are lazy."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import tensor_on
from ._kernels import Kernel
from ._operators import Operator
from ._schemas import made_up_name
from ._screening import PLAIN_TYPES, is_watched, is_wrapped, stored
from ._shapes import empty_results
from ._signature import Signature

_serial_numbers = itertools.count()


def call_with_copies(kernel: Kernel, arguments: tuple[object, ...], keywords: Mapping[str, object]) -> Any:
    """Runs the kernel on copies of its lazy tensors, and passes on what it writes to those."""
    copies = tuple(map(stored, arguments)), {name: stored(value) for name, value in keywords.items()}
    found = _native.call(kernel._handle, *copies)
    signature = kernel.signature
    given, used = signature.named(arguments, keywords), signature.named(*copies)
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
        title = kernel.signature.name
        name = made_up_name(title, (kernel._origin, written))
        kernel._operators[written] = Operator(name, kernel, written=written, title=title, derives=True)
    return kernel._operators[written]


def _is_seen(value: object) -> bool:
    return isinstance(value, Tensor) and (
        type(value) not in PLAIN_TYPES
        or (torch.is_grad_enabled() and (value.requires_grad or is_wrapped(value)))
    )


def _is_well_formed(
    signature: Signature, arguments: tuple[object, ...], keywords: Mapping[str, object]
) -> bool:
    by_position = [each.name for each in signature.parameters[: len(arguments)]]
    return len(by_position) == len(arguments) and all(
        name in signature.keywords and name not in by_position for name in keywords
    )


def _call_operator(
    kernel: Kernel,
    signature: Signature,
    values: dict[str, Any],
    operator_of: Callable[[tuple[str, ...]], Operator],
) -> Any:
    device = (
        None if any(each.name == "device" for each in signature.parameters) else values.pop("device", None)
    )
    tensors = [each.name for each in (*signature.parameters, *signature.results) if each.is_tensor]
    if all(values.get(name) is None for name in tensors):  # PyTorch places a call by its tensors.
        place: Any = tensor_on(device)
        values.update(zip((each.name for each in signature.results), empty_results(kernel, values, place)))
    given = {each.name: values.pop(each.name, None) for each in signature.results}
    written = {name: tensor for name, tensor in given.items() if tensor is not None}
    operator = operator_of(tuple(written))
    made = iter(operator.signature.unpacked(operator(**values, **written)))
    return signature.packed([next(made) if tensor is None else tensor for tensor in given.values()])


def _call(kernel: Kernel, arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
    signature = kernel.signature
    values = signature.named(arguments, keywords)
    if not _is_well_formed(signature, arguments, keywords) or not (
        is_watched() or any(map(_is_seen, values.values()))
    ):
        return call_with_copies(kernel, arguments, keywords)  # It also says what is wrong.
    return _call_operator(kernel, signature, values, functools.partial(_operator_of, kernel))


_uncompiled_call = torch._disable_dynamo(_call)  # Unlike `torch.compiler.disable`, it imports nothing yet.


def call_in_sight(kernel: Kernel, arguments: tuple[object, ...], keywords: dict[str, object]) -> Any:
    """Makes the call as an operator, if autograd, a transform, a tracer or a subclass has to see it."""
    # Where `torch.compile` has broken its graph, it is not to follow the call here.
    call = _uncompiled_call if "torch._dynamo" in sys.modules else _call
    return call(kernel, arguments, keywords)


class TracedCall:
    """What `torch.compile` traces in place of a direct call."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._signature = kernel, kernel.signature
        self._key = str(next(_serial_numbers))  # A trace would make a symbol of a number that changes.
        self._signature.keywords  # noqa: B018 (a trace cannot fill a cache)
        _traced_calls[self._key] = self

    def __call__(self, /, *arguments: object, **keywords: object) -> Any:
        if not _is_well_formed(self._signature, arguments, keywords):
            return _uncompiled_call(self._kernel, arguments, keywords)
        values = self._signature.named(arguments, keywords)
        return _call_operator(self._kernel, self._signature, values, self._operator_of)

    def _operator_of(self, written: tuple[str, ...]) -> Operator:
        operator: Operator = getattr(self, _attach_operator(self._key, written))
        return operator


_traced_calls: weakref.WeakValueDictionary[str, TracedCall] = weakref.WeakValueDictionary()


def _attach_operator(key: str, written: tuple[str, ...]) -> str:
    """A trace cannot define an operator, but it can run this, and then read the attribute that it names."""
    call, attribute = _traced_calls[key], "_and_".join(["operator", *written])
    setattr(call, attribute, _operator_of(call._kernel, written))
    return attribute


# This is `torch.compiler.assume_constant_result`, without its import of the whole compiler.
vars(_attach_operator)["_dynamo_marked_constant"] = True
