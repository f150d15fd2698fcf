"""Asks the compiler for derived kernels, for whichever library takes the gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from . import _native
from ._bridge import spell
from ._errors import ArgumentError
from ._kernels import Kernel
from ._libraries import HOST, element_named

DIFFERENTIABLE = "f32", "tf32", "f16", "bf16"


def describe(kernel: Kernel, values: Mapping[str, Any]) -> tuple[_native.Described, dict[str, str]]:
    """The tensors and the constants. Only sizes that decide a constant become numbers."""
    signature = kernel.signature
    described: list[tuple[str, tuple[int, ...]] | None] = []
    for parameter in (*signature.parameters, *signature.results):
        tensor = values.get(parameter.name) if parameter.is_tensor else None
        if tensor is None:
            described.append(None)
            continue
        if not hasattr(tensor, "dtype"):
            raise ArgumentError(
                f"`{parameter.name}` must be a tensor, but it has type `{type(tensor).__name__}`"
            )
        if not (element := element_named(str(tensor.dtype))):
            raise ArgumentError(
                f"the tensor given for `{parameter.name}` holds {tensor.dtype}, which no kernel takes"
            )
        if parameter.constant_axes and len(tensor.shape) != len(parameter.extents):
            raise ArgumentError(f"`{parameter}` cannot be a tensor of shape {tuple(tensor.shape)}")
        sizes = (
            int(size) if axis in parameter.constant_axes else 0 for axis, size in enumerate(tensor.shape)
        )
        described.append((element, tuple(sizes)))
    constants = (*signature.constants, *signature.tuned)
    return tuple(described), {name: spell(values[name]) for name in constants if values.get(name) is not None}


def _extents_to_give(kernel: Kernel) -> list[str]:
    """Those that only its results have, for a kernel without constants."""
    signature = kernel.signature
    absent = (None,) * (len(signature.parameters) + len(signature.results))
    formulas = dict(_native.implied_values(kernel._handle, absent, {}, HOST))
    results = {each.name for each in signature.results}
    return [name for name in signature.extents if formulas[name][2] in results]


class DerivedKernels:
    """For the gradients of `inputs`, given those of `outputs`, or of all that can have one.

    `values`, `given` and `wanted` sort the backward kernel's parameters and results. Each maps their names to
    those in the forward kernel: of what it left, of an output whose gradient is given, or of an input.
    If the one wanted gradient is a view of the one given, `axes_of_view` maps its axes to those.
    """

    def __init__(
        self,
        kernel: Kernel,
        call: tuple[_native.Described, dict[str, str], int],
        inputs: Sequence[str],
        outputs: Sequence[str],
        deterministic: bool,
    ) -> None:
        handles, bindings, self._overrides, self.axes_of_view = _native.derive(
            kernel._handle,
            *call,
            tuple(map(str.encode, inputs)),
            tuple(map(str.encode, outputs)),
            deterministic,
        )
        self.forward, self.backward = (Kernel(each, kernel._origin) for each in handles)
        sources, targets = (
            (*each.signature.parameters, *each.signature.results) for each in (self.forward, self.backward)
        )
        names: dict[str, dict[str, str]] = {"value": {}, "given": {}, "wanted": {}}
        for target, (kind, position) in zip(targets, bindings):
            names[kind][target.name] = sources[position].name
        self.values, self.given, self.wanted = names.values()
        self.extents = _extents_to_give(self.backward)  # The forward call has to pass these on.

    def refusal(self, title: str) -> str | None:
        """Why these kernels must not be derived in turn."""
        why = f"`{title}` has no second derivative, since it uses `detach` or `with_grad`"
        return why if self._overrides else None
