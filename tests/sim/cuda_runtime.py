"""The CUDA runtime through ctypes. The same code drives libtksim and NVIDIA's libcudart."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
MAX_DYNAMIC_SHARED_BYTES = 8
SHARED_MEMORY_MODE, ALLOW_OVERSIZED, ORDINARY_SHARED_BYTES = 16, 3, 227 << 10
CLUSTER_DIMENSION, PROGRAMMATIC_SERIALIZATION = 4, 6
MAP_TYPES = {"u8": 0, "u16": 1, "u32": 2, "s32": 3, "u64": 4, "f16": 6, "f32": 7, "bf16": 9, "tf32": 11}
MAP_TYPES |= {"u4": 13, "padded u4": 14}


class CudaError(Exception):
    """A call failed. In the simulator, the text is the whole report of the fault."""


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_size_t),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


@dataclass(frozen=True)
class Buffer:
    """Device memory, with the shape and type that it is read back in."""

    address: int
    like: np.ndarray

    @property
    def _as_parameter_(self) -> c_void_p:
        return c_void_p(self.address)


class Runtime:
    def __init__(self, library: Path) -> None:
        self.library = ctypes.CDLL(str(library))
        self.library.cudaGetErrorString.restype = c_char_p

    def describe(self, error: int) -> str:
        return str(self.library.cudaGetErrorString(error).decode())

    def check(self, error: int) -> None:
        if error:
            raise CudaError(self.describe(error))

    def call(self, function: str, *arguments: Any) -> None:
        self.check(getattr(self.library, function)(*arguments))

    def allocate(self, size: int, name: str) -> int:
        pointer = c_void_p()
        self.call("cudaMalloc", byref(pointer), c_size_t(size))
        return pointer.value or 0

    def upload(self, array: np.ndarray, name: str = "") -> Buffer:
        array = np.ascontiguousarray(array)
        buffer = Buffer(self.allocate(array.nbytes, name), array)
        self.call("cudaMemcpy", buffer, c_void_p(array.ctypes.data), c_size_t(array.nbytes), HOST_TO_DEVICE)
        return buffer

    def download(self, buffer: Buffer) -> np.ndarray:
        array = np.empty_like(buffer.like)
        self.call("cudaMemcpy", c_void_p(array.ctypes.data), buffer, c_size_t(array.nbytes), DEVICE_TO_HOST)
        return array

    def load(self, code: str | bytes) -> c_void_p:
        """Takes PTX; a card also takes a cubin."""
        module = c_void_p()
        image = code.encode() if isinstance(code, str) else code
        self.call("cudaLibraryLoadData", byref(module), image, None, None, 0, None, None, 0)
        return module

    def tensor_map(
        self,
        element: str,
        address: int,
        extents: Sequence[int],
        stride_bytes: Sequence[int],
        box: Sequence[int],
        swizzle_bytes: int | str = 16,
        steps: Sequence[int] = (1, 1, 1, 1, 1),
        fill_with_nan: bool = False,
    ) -> np.ndarray:
        """Axes are innermost first, and `stride_bytes` leaves out the innermost."""
        entry = c_void_p()
        name = b"cuTensorMapEncodeTiled"
        self.call("cudaGetDriverEntryPointByVersion", name, byref(entry), 12000, c_uint64(0), None)
        room = np.zeros(256, np.uint8)
        encoded = room[-room.ctypes.data % 128 :][:128]
        encode: Any = ctypes.cast(entry, ctypes.CFUNCTYPE(c_int))
        refused = encode(
            c_void_p(encoded.ctypes.data),
            MAP_TYPES[element],
            len(extents),
            c_void_p(address),
            (c_uint64 * 8)(*extents),
            (c_uint64 * 8)(*stride_bytes),
            (c_uint32 * 8)(*box),
            (c_uint32 * 8)(*steps),
            0,
            (16, 32, 64, 128, "128 in atoms of 32").index(swizzle_bytes),
            0,
            int(fill_with_nan),
        )
        self.check(refused)
        return encoded

    def launch(
        self,
        module: c_void_p,
        symbol: str,
        arguments: Sequence[Buffer | np.ndarray | np.generic],
        blocks: int = 1,
        threads: int = 32,
        shared_bytes: int = 0,
        cluster: int = 1,
        overlaps_previous: bool = False,
    ) -> None:
        """Runs a kernel to its end."""
        kernel = c_void_p()
        self.call("cudaLibraryGetKernel", byref(kernel), module, symbol.encode())
        if shared_bytes > ORDINARY_SHARED_BYTES:
            self.call("cudaFuncSetAttribute", kernel, SHARED_MEMORY_MODE, ALLOW_OVERSIZED)
        elif shared_bytes:
            self.call("cudaFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED_BYTES, shared_bytes)
        wanted = [[CLUSTER_DIMENSION, 0, cluster, 1, 1]] * (cluster > 1)
        wanted += [[PROGRAMMATIC_SERIALIZATION, 0, 1, 0, 0]] * overlaps_previous
        attributes = np.array([words + [0] * 13 for words in wanted], np.uint32)
        config = LaunchConfig(
            (blocks, 1, 1), (threads, 1, 1), shared_bytes, None, attributes.ctypes.data, len(wanted)
        )
        values = [np.asarray(np.uint64(a.address) if isinstance(a, Buffer) else a) for a in arguments]
        pointers = (c_void_p * len(values))(*[value.ctypes.data for value in values])
        self.call("cudaLaunchKernelExC", byref(config), kernel, pointers)
        self.call("cudaDeviceSynchronize")


class Simulator(Runtime):
    def __init__(self, build_dir: Path) -> None:
        self.path = build_dir / "lib" / "libtksim.so"
        super().__init__(self.path)
        self.library.tksimLastFault.restype = c_char_p
        self.library.tksimAllocate.restype = c_void_p
        self.library.tksimInstructionCount.restype = c_uint64
        self.library.tksimBytesLoaded.restype = c_uint64

    def reset(self, seed: int = 0, sms: int = 4, check_races: bool = True) -> None:
        self.library.tksimReset(c_uint64(seed), sms, int(check_races))

    def count(self, prefix: str) -> int:
        """How often, since the last reset, a warp ran an opcode that starts with `prefix`."""
        return int(self.library.tksimInstructionCount(prefix.encode()))

    def describe(self, error: int) -> str:
        return str(self.library.tksimLastFault().decode()) or super().describe(error)

    def allocate(self, size: int, name: str) -> int:
        return int(self.library.tksimAllocate(c_uint64(size), name.encode()))
