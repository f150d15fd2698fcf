"""As much of CuPy as tkc uses, over the host's memory, to go with the mock driver."""

from __future__ import annotations

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DLPACK_CUDA, _DLPACK_BFLOAT = 2, 4
current = threading.local()
allocations: list[tuple[int, tuple[int, ...]]] = []


class ndarray:
    def __init__(self, array: np.ndarray, card: int) -> None:
        self.array, self.card = array, card

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, self.card

    def __dlpack__(self, stream: int) -> object:
        is_bf16 = self.array.dtype.name == "bfloat16"  # NumPy's DLPack does not know it.
        capsule = (self.array.view("u2") if is_bf16 else self.array).__dlpack__()
        if is_bf16:
            ctypes.c_uint8.from_address(_capsule_pointer(capsule, b"dltensor") + 20).value = _DLPACK_BFLOAT
        device = (ctypes.c_int32 * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
        device[:] = [_DLPACK_CUDA, self.card]
        return capsule


def empty(shape: tuple[int, ...], dtype: Any) -> ndarray:
    allocations.append((current.card, shape))
    return ndarray(np.empty(shape, dtype), current.card)


@contextlib.contextmanager
def _on_card(card: int) -> Iterator[None]:
    current.card = card
    yield


cuda = SimpleNamespace(
    Device=_on_card, get_current_stream=lambda card: SimpleNamespace(ptr=current.streams[card])
)
