"""What can be known of a call without making it, also for fake tensors, whose sizes may be symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import simulation
from ._derivation import describe
from ._errors import ArgumentError, CompileError
from ._kernels import Kernel
from ._libraries import HALF_BYTES, HOST, element_named, torch_dtype

_BLOCK = 128, 4  # Of a `blocked` tensor's last two axes.
_MOST_CALLS = 1024  # Shapes that keep changing would otherwise fill the memory.


def _cdiv(a: Any, b: Any) -> Any:
    return (a + b - 1) // b


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "neg", "abs", "floordiv", "mod", "lt", "le", "gt", "ge", "eq", "ne"]
    },
    "min": torch.sym_min,
    "max": torch.sym_max,
    "ceildiv": _cdiv,
    "shl": lambda a, b: a * 2**b,
    "shr": lambda a, b: a // 2**b,
    "and": operator.and_,
    "or": operator.or_,
    "select": lambda condition, a, b: a if condition else b,
    "cast": lambda a: a,
}


def _evaluate(formula: Any, kernel: Kernel, values: Mapping[str, Any]) -> Any:
    match formula:
        case int():
            return formula
        case "extent", name, tensor, axis, offset:
            if values.get(name) is not None:
                return values[name]
            if values.get(tensor) is None:
                raise ArgumentError(f"nothing gives the extent `{name}` of `{kernel.signature.name}`")
            pairs = axis == values[tensor].dim() - 1 and _holds_pairs(kernel, tensor, values)
            return values[tensor].shape[axis] * (2 if pairs else 1) - offset
        case "scalar", name, default:
            return default if values.get(name) is None else values[name]
        case name, operands if name in _OPERATIONS:
            return _OPERATIONS[name](*(_evaluate(operand, kernel, values) for operand in operands))
    raise CompileError(
        f"PyTorch cannot trace `{kernel.signature.name}`: a result's extent is more than integer arithmetic"
    )


def _holds_pairs(kernel: Kernel, name: str, values: Mapping[str, Any]) -> bool:
    both = *kernel.signature.parameters, *kernel.signature.results
    declared = next(each.element for each in both if each.name == name)
    return not HALF_BYTES.isdisjoint((declared, values.get(declared), element_named(str(values[name].dtype))))


def _device_of(kernel: Kernel, values: Mapping[str, Any]) -> torch.device:
    declared = (*kernel.signature.parameters, *kernel.signature.results)
    for each in declared:
        if each.is_tensor and isinstance(tensor := values.get(each.name), Tensor):
            return tensor.device
    raise ArgumentError(f"`{kernel.signature.name}` is given no tensor, so PyTorch cannot tell where it runs")


def _ordinal(device: torch.device) -> int:
    """A default may depend on `arch`. Fake tensors may lie on a GPU that this machine lacks."""
    return device.index if device.type == "cuda" and device.index < torch.cuda.device_count() else HOST


def described_call(
    kernel: Kernel, values: Mapping[str, Any]
) -> tuple[_native.Described, dict[str, str], int]:
    """All that decides the kernel's constants, as the native module takes it."""
    return *describe(kernel, values), _ordinal(_device_of(kernel, values))


class ImpliedValues:
    """What a kernel's call took for the scalars, constants and extents that it left out."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        self._tensors = [each.name for each in kernel.signature.parameters if each.is_tensor]
        self._settings = (*kernel.signature.constants, *kernel.signature.tuned)
        self._known: dict[object, dict[str, Any]] = {}

    def __call__(self, values: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
        known = self._look_up(values)
        return {
            name: _evaluate(known[name], self._kernel, values) if type(known[name]) is tuple else known[name]
            for name in names
            if name in known
        }

    def _look_up(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Every forward pass may come here, and describing its call would cost more than its launch."""
        tensors = map(values.get, self._tensors)
        forms = [
            (each.dtype, each.shape, each.device) if isinstance(each, Tensor) else None for each in tensors
        ]
        key = simulation(), *forms, *map(values.get, self._settings)
        try:
            return self._known[key]
        except TypeError:  # Symbolic sizes have no hash.
            return self._ask(values)
        except KeyError:
            if len(self._known) >= _MOST_CALLS:
                self._known.clear()
        return self._known.setdefault(key, self._ask(values))

    def _ask(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return dict(_native.implied_values(self._kernel._handle, *described_call(self._kernel, values)))


def empty_results(kernel: Kernel, values: Mapping[str, Any], beside: Tensor | None = None) -> list[Tensor]:
    """`values` has the arguments by name. `beside` says where a kernel without tensors runs."""
    device = _device_of(kernel, values) if beside is None else beside.device
    results = []
    for element, blocked, formulas in _native.result_formulas(
        kernel._handle, *describe(kernel, values), _ordinal(device)
    ):
        shape = [_evaluate(formula, kernel, values) for formula in formulas]
        if blocked:
            shape[-2:] = (_cdiv(size, unit) * unit for size, unit in zip(shape[-2:], _BLOCK))
        if element in HALF_BYTES:
            shape[-1] = _cdiv(shape[-1], 2)
        results.append(torch.empty(shape, dtype=torch_dtype(element), device=device))
    return results
