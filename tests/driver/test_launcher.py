"""Generated launchers, through their C entry points and from C++, on libtksim and on a card."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import shared_library
from numerics import bf16
from shared_library import KernelError, Tensor

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
ELEMENTS = {"float32": "f32", "float16": "f16", "int32": "i32", "int64": "i64", "uint64": "u64"}


@pytest.fixture(scope="module")
def compiled(tkc: Path, nvcc: Path, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """All the programs as one object file, with its header and the runtime's beside it."""
    folder = tmp_path_factory.mktemp("launcher")
    source = folder / "all.tk"
    source.write_text("\n".join(path.read_text() for path in sorted((HERE / "programs").glob("*.tk"))))
    flags = ["--arch=sm_90a", "--nvcc-option=-no-compress", "--nvcc-option=-Xcompiler=-Wall,-Wextra"]
    strict = ["--nvcc-option=--Werror=all-warnings"]
    subprocess.run([tkc, source, "-o", folder / "all.o", *flags, *strict], check=True)
    subprocess.run([tkc, "headers", folder], check=True)
    return folder


@pytest.fixture(scope="module", params=["sim", pytest.param("gpu", marks=pytest.mark.gpu)])
def runtime(request: pytest.FixtureRequest, nvcc: Path, build_dir: Path) -> Path:
    """The CUDA runtime, or what stands in for it."""
    if request.param == "sim":
        return build_dir / "lib" / "libtksim.so"
    return max(nvcc.resolve().parents[1].glob("lib*/libcudart.so*"))


def link(cxx: Path, runtime: Path, output: Path, *inputs: Path | str) -> Path:
    subprocess.run([cxx, *inputs, runtime, f"-Wl,-rpath,{runtime.parent}", "-o", output], check=True)
    return output


class Device:
    """Mirrors NumPy buffers, so that any view of one can be an argument."""

    def __init__(self, library: Path) -> None:
        self.library, self.cuda = library, ctypes.CDLL(str(library), os.RTLD_DEEPBIND)
        self.buffers: dict[int, tuple[np.ndarray, int]] = {}

    def allocate(self, size: int) -> int:
        address = ctypes.c_void_p()
        assert self.cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(max(size, 1))) == 0
        return address.value or 0

    def copy(self, to: int, source: int, size: int, direction: int) -> None:
        arguments = ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size), direction
        assert size == 0 or self.cuda.cudaMemcpy(*arguments) == 0

    def tensor(self, view: np.ndarray, element: str | None = None) -> Tensor:
        base = view if view.base is None else view.base
        if id(base) not in self.buffers:
            self.buffers[id(base)] = base, self.allocate(base.nbytes)
            self.copy(self.buffers[id(base)][1], base.ctypes.data, base.nbytes, HOST_TO_DEVICE)
        address = self.buffers[id(base)][1] + view.ctypes.data - base.ctypes.data
        strides = [stride // view.itemsize for stride in view.strides]
        return Tensor(address, element or ELEMENTS[view.dtype.name], view.shape, strides)

    def __call__(self, kernel: str, *arguments: Any, **options: Any) -> shared_library.Report:
        packed = [self.tensor(value) if isinstance(value, np.ndarray) else value for value in arguments]
        try:
            return shared_library.load(self.library, kernel)(*packed, **options)
        finally:
            for base, address in self.buffers.values():
                self.copy(base.ctypes.data, address, base.nbytes, DEVICE_TO_HOST)
                assert self.cuda.cudaFree(ctypes.c_void_p(address)) == 0
            self.buffers.clear()


@pytest.fixture(scope="module")
def device(compiled: Path, runtime: Path, cxx: Path) -> Device:
    return Device(link(cxx, runtime, compiled / f"on_{runtime.name}", "-shared", compiled / "all.o"))


def normals(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def poisoned(*shape: int, dtype: type = np.float32) -> np.ndarray:
    return np.full(shape, 77, dtype)


@pytest.mark.parametrize(
    ("view", "general"),
    [
        (lambda buffer: buffer[:20, :40], False),
        (lambda buffer: buffer[:40, :20].T, True),
        (lambda buffer: buffer[19::-1, 78::-2], True),
    ],
)
def test_any_strides(device: Device, view: Callable[[np.ndarray], np.ndarray], general: bool) -> None:
    x, y, around = view(normals(40, 80)), normals(20, 40), poisoned(40, 80)
    report = device("axpy", x, y, 0.5, view(around))
    assert (report.general, report.choice) == ((True, 1) if general else (False, 0))
    expected = poisoned(40, 80)
    view(expected)[...] = 0.5 * x + y
    np.testing.assert_array_equal(around, expected)


def test_defaults_pinned_choices_and_plans(device: Device) -> None:
    x, out = normals(20, 40), poisoned(20, 40)
    assert device("axpy", x, x, None, out, choice=1, plan_only=True).constants == "F=f32 BM=8"
    assert (out == 77).all()
    assert device("axpy", x, x, None, out, choice=1).choice == 1
    np.testing.assert_array_equal(out, 3 * x)
    with pytest.raises(KernelError, match="axpy: choice 2 was not compiled"):
        device("axpy", x, x, None, out, choice=2)


@pytest.mark.parametrize(
    ("m", "n", "k", "offset", "general"),
    [
        (70, 72, 136, 0, False),
        (1, 8, 8, 0, False),
        (8, 8, 0, 0, False),
        (0, 8, 8, 0, False),
        (70, 72, 136, 1, False),
        (9, 7, 67, 0, True),
    ],
)
def test_tensor_maps_and_the_general_kernel(
    device: Device, m: int, n: int, k: int, offset: int, general: bool
) -> None:
    def operand(values: np.ndarray) -> Tensor:
        bits = np.zeros(values.size + offset, np.uint16)
        bits[offset:] = values.view(np.uint32).ravel() >> 16
        return device.tensor(bits[offset:].reshape(values.shape), "bf16")

    a, b, c = bf16(normals(m, k)), bf16(normals(n, k) + 1), poisoned(m, n)
    assert device("gemm", operand(a), operand(b), c).general == general
    np.testing.assert_allclose(c, a @ b.T, atol=1e-3)


@pytest.mark.parametrize(("k", "copied"), [(136, False), (131, True)])
@pytest.mark.parametrize("order", ["CF", "FC", "FF"])
def test_transposed_operands_need_no_general_kernel(device: Device, order: str, k: int, copied: bool) -> None:
    def operand(values: np.ndarray, layout: str) -> Tensor:
        return device.tensor(np.asarray(values.view(np.uint32) >> 16, np.uint16, order=layout), "bf16")

    m = 70 if copied else 64
    a, b, c = bf16(normals(m, k)), bf16(normals(72, k) + 1), poisoned(m, 72)
    report = device("gemm", operand(a, order[0]), operand(b, order[1]), c)
    assert not report.general and (report.workspace_bytes > 0) == copied
    np.testing.assert_allclose(c, a @ b.T, atol=1e-3)


@pytest.mark.parametrize("step", [1, -2])
def test_fills(device: Device, step: int) -> None:
    half, wide, zero = poisoned(260, 5), poisoned(260, dtype=np.int64), poisoned(260, 5, dtype=np.float16)
    rows = slice(130) if step == 1 else slice(None, None, step)
    blocks = poisoned(2 * 2 * 512, dtype=np.uint8)
    scales = Tensor(device.tensor(blocks, "e4m3").address, "e4m3", (130, 5))
    device("fills", np.full((130, 5), 0.5, np.float32), half[rows], wide[rows], zero[rows], scales)
    for tensor, value in (half, 0.5), (wide, -2), (zero, 0):
        expected = np.full_like(tensor, 77)
        expected[rows] = value
        np.testing.assert_array_equal(tensor, expected)
    matrix = blocks.reshape(2, 2, 32, 4, 4).transpose(0, 3, 2, 1, 4).reshape(256, 8)
    np.testing.assert_array_equal(matrix, np.pad(np.full((130, 5), 0x38), ((0, 126), (0, 3))))


def test_temps_and_host_branches(device: Device) -> None:
    bounds = np.zeros(1, np.int32)
    for size, twice, expected in (100, True, 6 * (normals(100) + 1.5)), (4, None, np.full(4, 4.5)):
        x, y = normals(size), poisoned(size)
        device("two_steps", x, bounds, 3, twice, y)
        np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_the_callers_workspace(device: Device) -> None:
    x, y, bounds = normals(100), poisoned(100), np.zeros(1, np.int32)
    size = device("two_steps", x, bounds, 1, None, y, plan_only=True).workspace_bytes
    assert size == 512
    for offset, given, fault in (0, 511, "needs 512 bytes of workspace, but got 511"), (4, 512, "aligned"):
        with pytest.raises(KernelError, match=fault):
            device("two_steps", x, bounds, 1, None, y, workspace=(4096 + offset, given))
    with pytest.raises(KernelError, match="the workspace overlaps one of the tensors"):
        shared = poisoned(size // 4)
        device("two_steps", x, bounds, 1, None, shared[:100], workspace=(device.tensor(shared).address, size))
    workspace = poisoned(size // 4)
    device("two_steps", x, bounds, 1, None, y, workspace=(device.tensor(workspace).address, size))
    np.testing.assert_array_equal(workspace[:100], x + 1.5)
    np.testing.assert_array_equal(y, x + 1.5)


def test_requirements_steer_the_choice(device: Device) -> None:
    for size, tile in (64, 32), (48, 16):
        y = poisoned(size)
        assert device("whole_tiles", np.zeros(size, np.float32), y).constants == f"SIZE={tile}"
        assert (y == tile).all()
    with pytest.raises(KernelError, match=r"a requirement fails at all.tk:\d+: N must fill whole tiles"):
        device("whole_tiles", normals(40), poisoned(40))
    with pytest.raises(KernelError, match="N must fill whole tiles"):
        device("whole_tiles", normals(48), poisoned(48), choice=0)


def test_names_that_cpp_uses(device: Device) -> None:
    x, y, count = normals(40), poisoned(40), np.zeros(1, np.uint64)
    device("main", x, x, 2, 2**64 - 5, y, count)
    np.testing.assert_allclose(y, 4 * x, rtol=1e-6)
    assert count[0] == 2**64 - 5


def test_interleaved_slices_may_be_read_and_written(device: Device) -> None:
    packed = normals(20, 3, 40)
    expected = 2 * packed[:, 0] + packed[:, 2]
    device("axpy", packed[:, 0], packed[:, 2], None, packed[:, 1])
    np.testing.assert_array_equal(packed[:, 1], expected)


def test_refusals_launch_nothing(device: Device) -> None:
    x, out, y, bounds = normals(4, 8), poisoned(4, 8), poisoned(8), np.zeros(1, np.int32)
    for kernel, arguments, message in [
        ("axpy", (x, x, out), "it takes 4 arguments (x, y, alpha, out), but got 3"),
        ("axpy", (x, 1.0, None, out), "`y` must be a tensor"),
        ("axpy", (x, x, x, out), "`alpha` must be a number, of type f32"),
        ("axpy", (x, x.astype(np.float16), None, out), "`y` holds f16, but must hold f32"),
        ("axpy", (x, x[0], None, out), "`y` has rank 1, but must have 2"),
        ("axpy", (x, x[:, :7], None, out), "axis 1 of `y` has extent 7, but must have 8: it is f32[M, N]"),
        ("axpy", (x, Tensor(0, "f32", (4, 8)), None, out), "`y` has elements, but a null pointer"),
        ("axpy", (x, out[::-1], None, out), "`out` is written, but it overlaps `y`"),
        ("axpy", (x, x, None, np.broadcast_to(y, (4, 8))), "`out` is written, but its strides"),
        ("two_steps", (x[0], bounds[:0], 1, None, y), "must have at least 1: it is i32[B + 1]"),
        ("two_steps", (x[0], bounds, 128, None, y), "`times` is 128, which i8 cannot hold"),
        ("two_steps", (x[0], bounds, None, None, y), "`times` must be an integer"),
        ("two_steps", (x[0], bounds, 0, None, y), '100% of "times" must be positive'),
    ]:
        with pytest.raises(KernelError, match=f"^{kernel}: ") as refusal:
            device(kernel, *arguments)
        assert message in str(refusal.value)
        assert (out == 77).all() and (y == 77).all()


def test_from_cpp(compiled: Path, runtime: Path, cxx: Path, nvcc: Path) -> None:
    on_card = "cudart" in runtime.name
    flags = ["-std=c++17", "-Wall", "-Werror", "-pthread", f"-I{compiled}", f"-DON_CARD={on_card:d}"]
    flags += ["-isystem", str(nvcc.resolve().parents[1] / "include")]
    program = link(cxx, runtime, compiled / "caller", *flags, HERE / "Caller.cpp", compiled / "all.o")
    assert subprocess.run([program], capture_output=True, text=True).stdout == "all agree\n"


def test_the_header_is_c_and_types_are_checked(compiled: Path, cxx: Path) -> None:
    def compiles(language: str, call: str) -> bool:
        source = f'#include "all.h"\nint f(float *p, const float *q, int *i) {{ return {call}; }}\n'
        command = [str(cxx), "-fsyntax-only", f"-I{compiled}", *language.split(), "-"]
        return subprocess.run(command, input=source, text=True, capture_output=True).returncode == 0

    assert compiles("-xc -std=c99 -pedantic-errors", "tk_axpy(0, 0, 0, 0)")
    assert compiles("-xc++ -std=c++17", "whole_tiles({q, {32}}, {p, {32}}).ok()")
    assert not compiles("-xc++ -std=c++17", "whole_tiles({p, {32}}, {q, {32}}).ok()")
    assert not compiles("-xc++ -std=c++17", "whole_tiles({i, {32}}, {p, {32}}).ok()")


def test_a_shared_library_reports_a_missing_card(tkc: Path, nvcc: Path, tmp_path: Path) -> None:
    flags = "--arch=sm_90a", "--variant=general"
    library = shared_library.build(HERE / "programs/axpy.tk", {}, tmp_path / "axpy.so", *flags, tkc=tkc)
    script = (
        "from shared_library import *\n"
        "empty = Tensor(0, 'f32', (0, 0))\n"
        f"load({str(library)!r}, 'axpy')(empty, empty, None, empty)"
    )
    hidden = {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(Path(shared_library.__file__).parent)}
    done = subprocess.run([sys.executable, "-c", script], env=hidden, capture_output=True, text=True)
    assert "KernelError: axpy: cannot use a GPU: " in done.stderr
