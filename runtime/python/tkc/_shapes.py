"""A call's results without the call, for PyTorch's fake tensors, whose sizes may be symbols."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._bridge import spell
from ._errors import ArgumentError, CompileError
from ._kernels import Kernel
from ._libraries import element_named, torch_dtype

_BLOCK = 128, 4  # Of a `blocked` tensor's last two axes.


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
    declared = next(each.element for each in kernel.signature.parameters if each.name == name)
    return "e2m1" in (declared, values.get(declared), element_named(str(values[name].dtype)))


def empty_results(kernel: Kernel, values: Mapping[str, Any]) -> list[Tensor]:
    """`values` has the arguments by name. Only sizes that decide a constant become numbers."""
    signature = kernel.signature
    described: list[tuple[str, tuple[int, ...]] | None] = []
    device = None
    for parameter in (*signature.parameters, *signature.results):
        tensor = values.get(parameter.name) if parameter.is_tensor else None
        if tensor is None:
            described.append(None)
            continue
        if not (element := element_named(str(tensor.dtype))):
            raise ArgumentError(
                f"the tensor given for `{parameter.name}` holds {tensor.dtype}, which no kernel takes"
            )
        if parameter.constant_axes and tensor.dim() != len(parameter.extents):
            raise ArgumentError(f"`{parameter}` cannot be a tensor of shape {tuple(tensor.shape)}")
        sizes = (
            int(size) if axis in parameter.constant_axes else 0 for axis, size in enumerate(tensor.shape)
        )
        described.append((element, tuple(sizes)))
        device = device or tensor.device
    constants = (*signature.constants, *signature.tuned)
    settings = {name: spell(values[name]) for name in constants if values.get(name) is not None}

    results = []
    for element, blocked, formulas in _native.result_formulas(kernel._handle, tuple(described), settings):
        shape = [_evaluate(formula, kernel, values) for formula in formulas]
        if blocked:
            shape[-2:] = (_cdiv(size, unit) * unit for size, unit in zip(shape[-2:], _BLOCK))
        if element == "e2m1":
            shape[-1] = _cdiv(shape[-1], 2)
        results.append(torch.empty(shape, dtype=torch_dtype(element), device=device))
    return results
