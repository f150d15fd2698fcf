"""Builds the CUDA programs of kernels/ against libtksim, runs them, and compares with NumPy."""

from __future__ import annotations

import ctypes
import hashlib
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cuda_runtime import Simulator

KERNELS = Path(__file__).resolve().parent / "kernels"


class WrongResult(AssertionError):
    pass


def build(nvcc: Path, sim: Simulator, name: str, flags: Sequence[str] = (), arch: str = "90a") -> Path:
    """A shared library with uncompressed PTX, kept in the build folder until its inputs change."""
    command = [
        *(str(nvcc), "-std=c++17", "-lineinfo", "--no-compress", "-shared", "-Xcompiler=-fPIC"),
        *(f"-gencode=arch=compute_{arch},code=compute_{arch}", "-cudart=none", "-cudadevrt=none"),
        *(*flags, str(KERNELS / f"{name}.cu"), f"-L{sim.path.parent}", "-ltksim"),
        *("-Xlinker", "-rpath", "-Xlinker", str(sim.path.parent)),
        # Lets several builds of one source live in a process.
        *("-Xcompiler=-fno-gnu-unique", "-Xlinker=-Bsymbolic"),
    ]
    sources = [path.read_text() for path in sorted(KERNELS.glob(f"{name.split('_')[0]}*.cu"))]
    key = hashlib.sha256("\0".join(command + sources).encode()).hexdigest()[:16]
    library = sim.path.parents[1] / "sim-tests" / f"{name}-{key}.so"
    if not library.exists():
        library.parent.mkdir(exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        subprocess.run([*command, "-o", partial], check=True)
        partial.replace(library)
    return library


def load(library: Path) -> ctypes.CDLL:
    """Binds it to libtksim, even in a process where PyTorch has loaded the real runtime."""
    return ctypes.CDLL(str(library), os.RTLD_DEEPBIND)


def to_bf16(values: np.ndarray) -> np.ndarray:
    bits = values.astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def from_bf16(bits: np.ndarray) -> np.ndarray:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def random_bf16(seed: int, *shape: int) -> np.ndarray:
    return to_bf16(np.random.default_rng(seed).standard_normal(shape))


def expect_close(name: str, actual: np.ndarray, expected: np.ndarray, tolerance: float) -> None:
    """`tolerance` is a share of the largest expected magnitude. NaN never passes."""
    wrong = ~(np.abs(actual - expected) <= tolerance * np.abs(expected).max())
    if wrong.any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise WrongResult(
            f"{wrong.sum()} elements of {name} are wrong; {first} is {actual[first]}, not {expected[first]}"
        )


def run_gemm(sim: Simulator, library: Path, variant: int, m: int, n: int, k: int) -> None:
    a, b = random_bf16(1, m, k), random_bf16(2, n, k)
    c = sim.upload(np.full((m, n), 0xFFFF, np.uint16), "c")
    inputs = sim.upload(a, "a"), sim.upload(b, "b"), sim.upload(b.T, "b_kn")
    sim.check(load(library).run_gemm(variant, m, n, k, *inputs, c))
    expect_close("c", from_bf16(sim.download(c)), from_bf16(a) @ from_bf16(b).T, 2**-8)


class Attention:
    """One problem, and its answers in double precision."""

    def __init__(self, heads: int, n: int, d: int, causal: bool) -> None:
        self.inputs = [random_bf16(seed, heads, n, d) for seed in range(4)]
        q, k, v, d_o = (from_bf16(bits).astype(np.float64) for bits in self.inputs)
        scale = d**-0.5
        self.scalars = (heads, n, d, int(causal), ctypes.c_float(scale), None)
        scores = q @ k.mT * scale
        if causal:
            scores = np.where(np.tri(n, dtype=bool), scores, -np.inf)
        self.lse = np.log(np.exp(scores).sum(-1))
        p = np.exp(scores - self.lse[..., None])
        self.o = p @ v
        d_scores = p * (d_o @ v.mT - (d_o * self.o).sum(-1, keepdims=True)) * scale
        self.gradients = {"dq": d_scores @ k, "dk": d_scores.mT @ q, "dv": p.mT @ d_o}

    def run_forward(self, sim: Simulator, library: Path) -> None:
        q, k, v = (sim.upload(bits, name) for bits, name in zip(self.inputs, "qkv"))
        o = sim.upload(np.full(self.o.shape, 0xFFFF, np.uint16), "o")
        lse = sim.upload(np.full(self.lse.shape, np.nan, np.float32), "lse")
        counter = sim.upload(np.zeros(1, np.uint32), "counter")
        sim.check(load(library).attention_forward(q, k, v, o, lse, counter, *self.scalars))
        expect_close("o", from_bf16(sim.download(o)), self.o, 2**-7)
        expect_close("lse", sim.download(lse), self.lse, 1e-5)

    def run_backward(self, sim: Simulator, library: Path) -> None:
        heads, n, d = self.o.shape
        q, k, v, d_o = (sim.upload(bits, name) for bits, name in zip(self.inputs, ["q", "k", "v", "d_o"]))
        o, lse = sim.upload(to_bf16(self.o), "o"), sim.upload(self.lse.astype(np.float32), "lse")
        outputs = [sim.upload(np.full(self.o.shape, 0xFFFF, np.uint16), name) for name in self.gradients]
        work = sim.upload(np.full(heads * -(-n // 128) * 128 * (d + 2) + 1, np.nan, np.float32), "work")
        backward = load(library).attention_backward
        sim.check(backward(q, k, v, o, d_o, lse, *outputs, work, *self.scalars))
        for output, (name, expected) in zip(outputs, self.gradients.items()):
            expect_close(name, from_bf16(sim.download(output)), expected, 2**-6)
