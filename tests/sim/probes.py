"""Small kernels that each show what one instruction does, for a card and the simulator to run."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from ctypes import c_void_p
from dataclasses import dataclass, field

import numpy as np

from cuda_runtime import Runtime

HEADER = ".version 8.5\n.target sm_90a\n.address_size 64\n.extern .shared .align 1024 .b8 memory[];\n"


@dataclass
class Outcome:
    """What a probe wrote. `sources[i]` are the inputs of `values[i]`, where outputs have their own."""

    values: np.ndarray
    sources: np.ndarray | None = None


@dataclass
class Probe:
    name: str
    parameters: str
    body: str
    run: Callable[[Runtime, c_void_p, str], Outcome]
    # Given the simulator's values and the card's, says which agree.
    agree: Callable[[np.ndarray, np.ndarray], np.ndarray] = field(default=np.equal)


def symbol_of(probe: Probe) -> str:
    return f"probe_{zlib.crc32(probe.name.encode()):08x}"


def module_of(probes: Sequence[Probe]) -> str:
    kernels = (f".visible .entry {symbol_of(p)}({p.parameters}) {{\n{p.body}\nret;\n}}\n" for p in probes)
    return HEADER + "".join(kernels)


def generator_for(name: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(name.encode()))


FLOAT_TYPES = {"f64": 64, "f32": 32, "tf32": 32, "f16": 16, "bf16": 16, "e4m3": 8, "e5m2": 8}


def width_of(type_name: str) -> int:
    element = type_name.removesuffix("x2")
    return (FLOAT_TYPES.get(element) or int(element[1:])) * (1 if element == type_name else 2)


def decode(bits: np.ndarray, element: str) -> np.ndarray:
    """The values of the elements in the low bits of `bits`, as doubles."""
    low = bits.astype(f"u{width_of(element) // 8}")
    with np.errstate(invalid="ignore"):
        if element in ("f64", "f32", "f16"):
            return low.view(f"f{low.itemsize}").astype(np.float64)
        if element == "tf32":
            return decode(low >> 13 << 13, "f32")
        if element == "bf16":
            return decode(low.astype(np.uint32) << 16, "f32")
        if element == "e5m2":
            return decode(low.astype(np.uint16) << 8, "f16")
        if element == "e4m3":
            wide = low.astype(np.uint16)
            value = decode((wide & 0x80) << 8 | (wide & 0x7F) << 7, "f16") * 256
            return np.where(low & 0x7F == 0x7F, np.nan, value)
    return (low.view(f"i{low.itemsize}") if element[0] == "s" else low).astype(np.float64)


def encode(values: np.ndarray, element: str) -> np.ndarray:
    """Bits near `values`; how they are rounded does not matter to a probe."""
    with np.errstate(over="ignore", invalid="ignore"):
        if element in ("f64", "f32", "f16"):
            return values.astype(f"f{width_of(element) // 8}").view(f"u{width_of(element) // 8}")
        if element == "tf32":
            return encode(values, "f32")
        if element == "bf16":
            return (encode(values, "f32") >> 16).astype(np.uint16)
        if element == "e5m2":
            return (encode(values, "f16") >> 8).astype(np.uint8)
        if element == "e4m3":
            half = encode(np.clip(values, -448, 448) / 256, "f16")
            return (half >> 8 & 0x80 | half >> 7 & 0x7F).astype(np.uint8)
        return (values * 40).astype(np.int64).astype(f"u{width_of(element) // 8}")


def float_agreement(
    type_name: str, relative: float = 0, absolute: float = 0
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The same bits, or within the tolerances if there are any. Any NaN stands for any other."""
    element = type_name.removesuffix("x2")
    width = width_of(element)

    def agree(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
        same = np.ones(ours.shape, bool)
        for shift in range(0, width_of(type_name), width):
            a, b = decode(ours >> shift, element), decode(theirs >> shift, element)
            equal = ((ours ^ theirs) >> shift).astype(f"u{width // 8}") == 0
            with np.errstate(invalid="ignore"):
                close = (np.abs(a - b) < relative * np.abs(a) + absolute) & np.isfinite(a)
            same &= equal | close | (np.isnan(a) & np.isnan(b))
        return same

    return agree
