"""What the native module calls when it leaves its fast path."""

from __future__ import annotations

import contextlib
import numbers
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from ._errors import ArgumentError, CompileError, Diagnostic, Error, InternalError, KernelWarning, RunError
from ._libraries import element_named, is_jax_device, library_of, type_name

# These are found while compiling or running, but the arguments are to blame.
_ABOUT_ARGUMENTS = {
    "argument-rank",
    "extent-too-large",
    "negative-extent",
    "require-failed",
    "tensor-overlap",
}

_ERRORS = {"compiling": CompileError, "running": RunError, "internal": InternalError}  # By stage.

_simulation: ContextVar[tuple[str | None, int] | None] = ContextVar("tkc.simulate", default=None)
simulation = _simulation.get


@contextlib.contextmanager
def simulate(arch: str | None = None, *, seed: int = 0) -> Iterator[None]:
    """Within it, this thread compiles its calls on CPU tensors for `arch`, and runs them in the simulator.

    `seed` picks the order in which warps and asynchronous work go.
    """
    token = _simulation.set((arch, seed))
    try:
        yield
    finally:
        _simulation.reset(token)


def _diagnostics(fields: Sequence[tuple[Any, ...]]) -> list[Diagnostic]:
    """One that several `tune` choices share appears once."""
    return [Diagnostic(*each) for each in dict.fromkeys(fields)]


def fail(stage: str, fields: Sequence[tuple[Any, ...]]) -> NoReturn:
    diagnostics = _diagnostics(fields)
    if stage == "arguments" or all(each.id in _ABOUT_ARGUMENTS for each in diagnostics):
        kind: type[Error] = ArgumentError
    else:
        kind = _ERRORS[stage]
    raise kind("\n".join(map(str, diagnostics)), diagnostics)


def warn(fields: Sequence[tuple[Any, ...]]) -> None:
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("tkc."):  # Find the user's line.
        frame, level = frame.f_back, level + 1
    for diagnostic in _diagnostics(fields):
        warnings.warn(str(diagnostic), KernelWarning, stacklevel=level)


def spell(value: object) -> str:
    """A constant as the language writes it."""
    if value is None or type(value) in (str, bool, int, float):
        return str(value)
    if isinstance(value, (tuple, list)):
        return f"({''.join(f'{spell(each)}, ' for each in value)})"
    if element := element_named(value.__name__ if isinstance(value, type) else str(value)):
        return element
    if isinstance(value, numbers.Real):
        return str(int(value)) if isinstance(value, numbers.Integral) else repr(float(value))
    if type(value).__module__ == "numpy" and type(value).__name__ in ("bool", "bool_"):
        return str(value)
    raise ArgumentError(
        f"{value!r} is no constant: one is a number, a bool, None, a dtype, a tuple, or a name as a string"
    )


def tensor_on(device: object) -> object:
    """An empty tensor that says where a kernel without tensors runs, and whose results it gives."""
    if is_jax_device(device):
        return sys.modules["jax"].numpy.empty(0)
    if device is None and "torch" not in sys.modules:
        import numpy

        return numpy.empty(0, "float32")
    import torch

    return torch.empty(0, dtype=torch.float32, device=device)


__all__ = ["fail", "library_of", "simulate", "simulation", "spell", "tensor_on", "type_name", "warn"]
