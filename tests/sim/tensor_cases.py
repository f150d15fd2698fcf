"""Products for the tensor core of Blackwell and Rubin: their random operands, and NumPy's answers."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from probes import decode, encode, width_of

E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass(frozen=True)
class Case:
    architecture: int = 100
    a: str = "bf16"
    b: str = "bf16"
    d: str = "f32"
    # The tile of one block, or of one pair.
    m: int = 128
    n: int = 128
    k: int = 64
    # How many values of k share a scale: 16 for ue4m3 scales, 32 for ue8m0, or 0 for none.
    block: int = 0
    a_is_km: bool = False
    b_is_kn: bool = False
    a_in_tensor_memory: bool = False
    swizzle: int = 128
    load_shape: str = "32x32b"
    paired: bool = False
    stages: int = 3

    def __str__(self) -> str:
        changed = [
            (f.name, getattr(self, f.name)) for f in fields(self) if getattr(self, f.name) != f.default
        ]
        return "-".join(name if value is True else f"{name}={value}" for name, value in changed) or "plain"

    @staticmethod
    def bits_of(element: str) -> int:
        return 4 if element == "e2m1" else width_of(element)


@dataclass
class Operand:
    """`rows` x k. The scales are row-major, and `values` has them applied."""

    stored: np.ndarray
    scales: np.ndarray
    values: np.ndarray

    def blocked_scales(self) -> np.ndarray:
        """In atoms of 128 rows x 4 scales, as cuBLASLt takes them."""
        padded = np.pad(self.scales, ((0, -len(self.scales) % 128), (0, 0)))
        rows, count = padded.shape
        return padded.reshape(rows // 128, 4, 32, count // 4, 4).transpose(0, 3, 2, 1, 4)


def random_operand(seed: int, element: str, rows: int, k: int, block: int, mn_major: bool) -> Operand:
    rng = np.random.default_rng(seed)
    if element == "e2m1":
        codes = rng.integers(0, 16, (rows, k), np.uint8)
        stored, values = codes[:, 0::2] | codes[:, 1::2] << 4, E2M1[codes]
    else:
        stored = encode(rng.standard_normal((rows, k)), element)
        if element == "tf32":
            stored &= 0xFFFFE000
        values = decode(stored, element)
    scales = rng.integers(*((40, 72) if block == 16 else (124, 131)), (rows, k // (block or k)), np.uint8)
    if block:
        factors = decode(scales, "e4m3") if block == 16 else 2.0 ** (scales - 127.0)
        values = values * factors.repeat(block, axis=1)
    return Operand(stored.T if mn_major else stored, scales, values)


def operands_of(case: Case, m: int, n: int, k: int) -> tuple[Operand, Operand]:
    return (
        random_operand(1, case.a, m, k, case.block, case.a_is_km),
        random_operand(2, case.b, n, k, case.block, case.b_is_kn),
    )
