"""The array libraries whose tensors kernels take. None is imported before one of its tensors arrives."""

from __future__ import annotations

import abc
import functools
import importlib.util
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ._errors import ArgumentError

HOST = -1  # In place of a GPU's ordinal.
_DLPACK_GPUS = 2, 13  # Device memory, and managed memory.
_LEGACY_STREAM = 1  # DLPack's name for stream 0.
_ALIGNED_ADDRESS = 256

# What PyTorch, NumPy and ml_dtypes call each element type.
DTYPE_NAMES = {
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "e4m3": "float8_e4m3fn",
    "e5m2": "float8_e5m2",
    "e8m0": "float8_e8m0fnu",
    "e2m1": "float4_e2m1fn_x2",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    "bool": "bool",
    "tf32": "float32",
    "i4": "uint8",
    "u4": "uint8",
}
# The types of which a byte holds two elements.
HALF_BYTES = frozenset(("e2m1", "i4", "u4"))
_ELEMENTS = {dtype: element for element, dtype in reversed(DTYPE_NAMES.items())}


def element_named(dtype: str) -> str | None:
    return _ELEMENTS.get(dtype.removeprefix("torch."))


def type_name(tensor: object) -> str:
    return str(getattr(tensor, "dtype", "a type"))


class HostArray(NamedTuple):
    address: int
    element: str  # Empty if no kernel takes it.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    read_only: bool


class Placeholder(NamedTuple):
    """Stands for a contiguous tensor that has no memory yet."""

    shape: tuple[int, ...]
    dtype: object


def _describe_array(array: Any, name: str) -> HostArray:
    """NumPy's own DLPack leaves out the types of ml_dtypes."""
    size = max(array.itemsize, 1)
    if any(stride % size for stride in array.strides):
        raise ArgumentError(
            f"the strides of `{name}`, {array.strides}, are not whole elements of {size} bytes"
        )
    address, read_only = array.__array_interface__["data"]
    element = array.dtype.isnative and element_named(array.dtype.name)
    return HostArray(address, element or "", array.shape, tuple(s // size for s in array.strides), read_only)


def numpy_dtype(element: str) -> Any:
    if element in ("bf16", "e4m3", "e5m2", "e8m0"):
        import ml_dtypes

        return getattr(ml_dtypes, DTYPE_NAMES[element])
    return "uint8" if element == "e2m1" else DTYPE_NAMES[element]


def _contiguous_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    strides: tuple[int, ...] = (1,)
    for size in shape[:0:-1]:
        strides = (strides[0] * (size or 1), *strides)
    return strides


def torch_dtype(element: str) -> Any:
    import torch

    return getattr(torch, DTYPE_NAMES[element], torch.uint8)


class Library(abc.ABC):
    """That of a call's first tensor gives the stream, the results and the workspace.

    One that tracks its tensors also has `note_writes`, and the attributes that `PyTorch` screens calls with.
    One that runs every call itself has `stages_calls`.
    """

    exchange: object = None  # DLPack's table of C functions, with which a call runs no Python.
    has_streams = True

    @abc.abstractmethod
    def allocator(self, element: str, shape: tuple[int, ...], ordinal: int) -> Callable[[], object]: ...

    def stream(self, ordinal: int) -> int:
        return 0

    def synchronize(self, ordinal: int) -> None:
        raise ArgumentError("a NumPy array cannot be used with tensors on a GPU")

    def export(self, tensor: Any, name: str) -> object:
        """A DLPack capsule or a `HostArray`, for a tensor of any library, ready on this one's stream."""
        owner = library_of(tensor)
        if isinstance(owner, NumPy):
            return _describe_array(tensor, name)
        try:
            if isinstance(owner, PyTorch):
                tensor = tensor.detach()
            kind, ordinal = tensor.__dlpack_device__()
            options = {"stream": self.stream(ordinal) or _LEGACY_STREAM} if kind in _DLPACK_GPUS else {}
            try:
                return tensor.__dlpack__(**options, max_version=(1, 3), copy=False)
            except TypeError:  # It speaks DLPack from before 1.0.
                return tensor.__dlpack__(**options)
        except (BufferError, RuntimeError, ValueError) as error:
            raise ArgumentError(f"`{name}` cannot be shared through DLPack: {error}") from error


class NumPy(Library):
    def allocator(self, element: str, shape: tuple[int, ...], ordinal: int) -> Callable[[], object]:
        import numpy

        return functools.partial(numpy.empty, shape, numpy_dtype(element))


class PyTorch(Library):
    def __init__(self) -> None:
        import torch

        from . import _screening

        self.torch = torch
        self.probes, self.is_watched = _screening.PROBES, _screening.is_watched
        self.is_recording = torch.is_grad_enabled
        self.lazy_marks, self.recording_marks = _screening.LAZY_MARKS, _screening.RECORDING_MARKS
        self.plain_types = _screening.PLAIN_TYPES
        # `torch.autograd.graph.increment_version` only wraps this, at three times the cost.
        self.note_writes = torch._C._increment_version
        self.exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        # What code from `torch.compile` allocates with. `torch.empty` costs as much as a launch.
        self.empty_on_current = getattr(torch._C._dynamo.guards, "_empty_strided_cuda", None)

    def allocator(self, element: str, shape: tuple[int, ...], ordinal: int) -> Callable[[], object]:
        # DLPack's table allocates too, but its tensors would hide from `record_stream` and CUDA graph trees.
        dtype = torch_dtype(element)
        device = self.torch.device("cpu") if ordinal == HOST else self.torch.device("cuda", ordinal)
        empty = functools.partial(self.torch.empty, shape, dtype=dtype, device=device)
        if (
            element == "e2m1"
        ):  # With deterministic algorithms, `torch.empty` fills, and cannot fill this type.
            return lambda: empty(dtype=self.torch.uint8).view(dtype)
        if ordinal == HOST or not self.empty_on_current:
            return empty
        quick, current = self.empty_on_current, self.torch._C._cuda_getDevice
        strides = _contiguous_strides(shape)
        if current() == ordinal and self.torch.cuda.device_count() == 1:  # No other can become current.
            return functools.partial(quick, shape, strides, dtype)
        return lambda: quick(shape, strides, dtype) if current() == ordinal else empty()

    def stream(self, ordinal: int) -> int:
        return int(self.torch.cuda.current_stream(ordinal).cuda_stream)

    def synchronize(self, ordinal: int) -> None:
        self.torch.cuda.current_stream(ordinal).synchronize()


class CuPy(Library):
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")

    def allocator(self, element: str, shape: tuple[int, ...], ordinal: int) -> Callable[[], object]:
        dtype = numpy_dtype(element)

        def allocate() -> object:
            with self.cupy.cuda.Device(ordinal):
                return self.cupy.empty(shape, dtype)

        return allocate

    def stream(self, ordinal: int) -> int:
        return int(self.cupy.cuda.get_current_stream(ordinal).ptr)

    def synchronize(self, ordinal: int) -> None:
        self.cupy.cuda.get_current_stream(ordinal).synchronize()


class Other(Library):
    """DLPack has no way to allocate from Python, so results come from a library that speaks it back."""

    has_streams = False

    def deputy(self, ordinal: int) -> Library:
        if ordinal == HOST:
            return _the(NumPy)
        for module, kind in ("torch", PyTorch), ("cupy", CuPy):
            if importlib.util.find_spec(module):
                return _the(kind)
        raise ArgumentError("calls on this library's GPU tensors need PyTorch or CuPy, to hold the results")

    def allocator(self, element: str, shape: tuple[int, ...], ordinal: int) -> Callable[[], object]:
        return self.deputy(ordinal).allocator(element, shape, ordinal)

    def stream(self, ordinal: int) -> int:
        return self.deputy(ordinal).stream(ordinal)

    def synchronize(self, ordinal: int) -> None:
        self.deputy(ordinal).synchronize(ordinal)


class Jax(Other):
    """XLA runs its calls. Only tuning, and the calls of another library, read its arrays through DLPack."""

    stages_calls = True

    def stream(self, ordinal: int) -> int:
        return 0


class Placeholders(Other):
    def export(self, tensor: Any, name: str) -> object:
        element = element_named(str(tensor.dtype)) or ""
        strides = _contiguous_strides(tensor.shape) if tensor.shape else ()
        return HostArray(_ALIGNED_ADDRESS, element, tensor.shape, strides, read_only=False)


@functools.cache
def _the(kind: Callable[[], Library]) -> Library:
    return kind()


_TENSOR_TYPES = (
    ("torch", "Tensor", PyTorch),
    ("numpy", "ndarray", NumPy),
    ("cupy", "ndarray", CuPy),
    ("jax", "Array", Jax),
    (__name__, "Placeholder", Placeholders),
)


def library_of(value: object) -> Library | None:
    """It depends only on the value's type. None for what is no tensor."""
    for module, name, kind in _TENSOR_TYPES:
        if isinstance(value, getattr(sys.modules.get(module), name, ())):
            return _the(kind)
    return _the(Other) if hasattr(type(value), "__dlpack__") else None


def is_jax_device(device: object) -> bool:
    return isinstance(device, getattr(sys.modules.get("jax"), "Device", ()))


def jax_comes_first(tensors: Iterable[object]) -> bool:
    """NumPy's arrays do not count, since JAX takes them for its own."""
    libraries = (each for each in map(library_of, tensors) if each and not isinstance(each, NumPy))
    return isinstance(next(libraries, None), Jax)
