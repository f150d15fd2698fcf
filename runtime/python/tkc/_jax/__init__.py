"""Calls on JAX's arrays. Each is a pure function, which XLA runs through its foreign function interface."""

from __future__ import annotations

import contextlib
from typing import Any

import jax

from .._bridge import spell
from .._errors import ArgumentError
from .._kernels import Kernel
from .._libraries import Jax, NumPy, is_jax_device, library_of
from .._signature import Parameter
from . import _gradients  # noqa: F401 (it registers its rule)
from ._primitive import Call

# An eager call finds its executable here, and a traced one its trace.
_compiled = jax.jit(Call.__call__, static_argnums=0, inline=True)


def _tensor(parameter: Parameter, value: Any) -> Any:
    name, library = parameter.name, library_of(value)
    if parameter.direction == "result":
        raise ArgumentError(f"JAX's arrays cannot be written, so a call on them takes no tensor for `{name}`")
    if isinstance(library, Jax):
        return value
    if not isinstance(library, NumPy):
        raise ArgumentError(
            f"`{name}` must be an array of JAX or NumPy, like the others, but it has type "
            f"`{type(value).__name__}`"
        )
    if parameter.direction == "inout":
        raise ArgumentError(
            f"a call on JAX's arrays would not write the NumPy array `{name}`; pass a JAX array, and take "
            "its last value from the results"
        )
    return value


def _scalar(name: str, value: Any) -> Any:
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(
            f"the scalar `{name}` is traced, but the host needs its value; make it a static argument, or "
            "declare it as a tensor of one element"
        )
    return value.item() if getattr(value, "size", 0) == 1 else value


def call(kernel: Kernel, values: dict[str, Any]) -> Any:
    """Gives the results, and then the last value of each `inout` tensor."""
    signature = kernel.signature
    arrays, others = {}, {}
    for each in (*signature.parameters, *signature.results):
        if (value := values.pop(each.name, None)) is None:
            continue
        if each.is_tensor:
            arrays[each.name] = _tensor(each, value)
        else:
            others[each.name] = _scalar(each.name, value)
    device = values.pop("device", None)
    if device is not None and not is_jax_device(device):
        raise ArgumentError(f"with JAX's arrays, `device` must be one of `jax.devices()`, not {device!r}")
    others |= {name: spell(value) for name, value in values.items()}

    with jax.default_device(device) if device else contextlib.nullcontext():
        outputs = _compiled(Call.of(kernel, arrays, others), arrays)
    updated = (each for each in signature.parameters if each.direction == "inout")
    found = [outputs.get(each.name) for each in (*signature.results, *updated)]
    return tuple(found) if len(found) > 1 else found[0] if found else None
