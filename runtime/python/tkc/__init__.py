"""Calls kernels written in tkc's tile language on PyTorch tensors, NumPy arrays and whatever speaks DLPack.

kernels = tkc.load("attention.tk")
o, lse = kernels.attention(q, k, v, CAUSAL=True)
y = tkc.ops.attention(q, k, v, causal=True)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from . import _native
from ._bridge import simulate
from ._errors import (
    ArgumentError,
    CompileError,
    Diagnostic,
    Error,
    GradientError,
    GroupError,
    InternalError,
    KernelWarning,
    RunError,
)
from ._kernels import Kernel, Kernels, compile, library, load
from ._signature import Parameter, Signature

__all__ = [
    "ArgumentError",
    "CompileError",
    "Diagnostic",
    "Error",
    "GradientError",
    "GroupError",
    "InternalError",
    "Kernel",
    "KernelWarning",
    "Kernels",
    "Parameter",
    "RunError",
    "Signature",
    "compile",
    "library",
    "load",
    "simulate",
]
__version__: str = _native.version

if TYPE_CHECKING:
    from . import ops as ops
    from ._groups import Group as Group
    from ._groups import group_of as group_of
    from ._operators import Operator as Operator
    from ._operators import custom_op as custom_op
else:

    def __getattr__(name: str) -> Any:
        """What needs PyTorch is imported on first use."""
        if name == "ops":
            return importlib.import_module(".ops", __name__)
        if name in ("Operator", "custom_op"):
            return getattr(importlib.import_module("._operators", __name__), name)
        if name in ("Group", "group_of"):
            return getattr(importlib.import_module("._groups", __name__), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
