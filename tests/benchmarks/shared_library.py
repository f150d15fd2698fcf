"""Calls kernels that `tkc --emit shared` built, through their C entry points (tk/entry.h).

library = build(Path("matmul.tk"), {}, Path("matmul.so"))
matmul = load(library, "matmul")
report = matmul(a, b, c)        # Parameters, then results, on PyTorch's current stream.
launch = matmul.bind(a, b, c)   # The same with the arguments packed once, for timing.
launch()
"""

from __future__ import annotations

import ctypes
import importlib
import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
DEFAULT_TKC = Path(os.environ.get("TKC_BUILD_DIR", ROOT / "build")) / "bin" / "tkc"

_DEFAULT, _TENSOR, _INTEGER, _REAL = range(4)
_TORCH_TYPES = {
    "float32": "f32",
    "float16": "f16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "e8m0",
    "bool": "bool",
    **{f"int{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"u{bits}" for bits in (8, 16, 32, 64)},
}


class KernelError(RuntimeError):
    """The launcher refused a call, or CUDA failed."""


@dataclass(frozen=True)
class Tensor:
    """Device memory without PyTorch. Shape and strides count elements; no strides is row-major."""

    address: int
    element: str
    shape: Sequence[int]
    strides: Sequence[int] | None = None

    @staticmethod
    def of(tensor: Any) -> Tensor:
        if not tensor.is_cuda:
            raise KernelError("a tensor is not on a GPU")
        element = _TORCH_TYPES[str(tensor.dtype).removeprefix("torch.")]
        return Tensor(tensor.data_ptr(), element, tensor.shape, tensor.stride())


@dataclass(frozen=True)
class Report:
    """What the launcher picked."""

    choice: int
    general: bool
    constants: str
    workspace_bytes: int
    estimate_us: float


class _Argument(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("type", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("integer", ctypes.c_int64),
        ("real", ctypes.c_double),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("stream", ctypes.c_void_p),
        ("workspace", ctypes.c_void_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("pinned", ctypes.c_int32),
        ("choice", ctypes.c_int32),
        ("plan_only", ctypes.c_int32),
    )


class _Report(ctypes.Structure):
    _fields_ = (
        ("choice", ctypes.c_int32),
        ("general", ctypes.c_int32),
        ("constants", ctypes.c_char_p),
        ("workspace_bytes", ctypes.c_size_t),
        ("estimate_us", ctypes.c_double),
        ("message", ctypes.c_char * 512),
    )


def _pack(value: Any) -> _Argument:
    if value is None:
        return _Argument(kind=_DEFAULT)
    if isinstance(value, int):
        return _Argument(kind=_INTEGER, integer=value)
    if isinstance(value, float):
        return _Argument(kind=_REAL, real=value)
    tensor = value if isinstance(value, Tensor) else Tensor.of(value)
    extents = ctypes.c_int64 * len(tensor.shape)
    strides = None if tensor.strides is None else extents(*tensor.strides)
    element, shape = tensor.element.encode(), extents(*tensor.shape)
    return _Argument(_TENSOR, len(shape), element, tensor.address, shape, strides)


class Launch:
    """A call with its arguments packed. It keeps them alive."""

    def __init__(self, entry: Callable[..., int], values: Sequence[Any], options: _Options) -> None:
        self._entry, self._values, self._options, self._report = entry, values, options, _Report()
        self._packed = [_pack(value) for value in values]
        self._arguments = (_Argument * len(values))(*self._packed)
        uses_torch = any(hasattr(value, "data_ptr") for value in values)
        self._cuda = importlib.import_module("torch").cuda if uses_torch else None

    def __call__(self) -> None:
        if self._cuda:
            self._options.stream = self._cuda.current_stream().cuda_stream
        options, report = ctypes.byref(self._options), ctypes.byref(self._report)
        if self._entry(self._arguments, len(self._values), options, report):
            raise KernelError(self._report.message.decode())

    @property
    def report(self) -> Report:
        """Of the last call."""
        last = self._report
        constants = last.constants.decode()
        return Report(last.choice, bool(last.general), constants, last.workspace_bytes, last.estimate_us)


@dataclass(frozen=True)
class Kernel:
    """Arguments are tensors, numbers, or None for a scalar's default."""

    entry: Callable[..., int]

    def bind(
        self,
        *arguments: Any,
        choice: int | None = None,
        workspace: tuple[int, int] | None = None,
        plan_only: bool = False,
    ) -> Launch:
        """`choice` pins a `tune` choice. `workspace` is an address and a size in bytes."""
        address, size = workspace or (None, 0)
        options = _Options(None, address, size, choice is not None, choice or 0, plan_only)
        return Launch(self.entry, arguments, options)

    def __call__(self, *arguments: Any, **options: Any) -> Report:
        launch = self.bind(*arguments, **options)
        launch()
        return launch.report


def build(
    tk_file: Path,
    defines: Mapping[str, object],
    out_path: Path,
    *flags: str,
    tkc: Path = DEFAULT_TKC,
) -> Path:
    """Compiles for the GPU present, unless `flags` has --arch. Returns `out_path`."""
    settings = [f"-D{name}={value}" for name, value in defines.items()]
    subprocess.run([tkc, tk_file, "--emit=shared", "-o", out_path, *settings, *flags], check=True)
    return out_path


def load(path: Path, kernel: str) -> Kernel:
    """It keeps to the runtime that it was linked with, even where PyTorch has loaded another."""
    return Kernel(ctypes.CDLL(str(Path(path).resolve()), os.RTLD_DEEPBIND)[f"tk_{kernel}"])
