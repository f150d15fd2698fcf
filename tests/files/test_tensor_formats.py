"""tkc reads the .npy files that NumPy writes, and writes what NumPy and a plain reader expect."""

import json
import struct
import subprocess
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

COPY = """
kernel copy<T>(x: T[B, M, N]) -> (y: T[B, M, N], z: T[B, M, N]) {
  grid b in range(B), m in tiles(M, 4), n in tiles(N, 4) {
    y[b, m, n] = x[b, m, n]
    z[b, m, n] = x[b, m, n]
  }
}
"""
SHAPE = (2, 3, 6)

Copy = Callable[..., subprocess.CompletedProcess[str]]


@pytest.fixture
def copy(tkc: Path, tmp_path: Path) -> Copy:
    (tmp_path / "copy.tk").write_text(COPY)

    def run(source: str, *options: str, target: str = "y.npy") -> subprocess.CompletedProcess[str]:
        command = [str(tkc), "run", "copy.tk", "--on", "ref", "--in", f"x={source}", "--out", f"y={target}"]
        return subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)

    return run


def sample(dtype: str, shape: tuple[int, ...] = SHAPE) -> np.ndarray:
    rng, kind = np.random.default_rng(0), np.dtype(dtype)
    if kind.kind in "iu":
        return np.frombuffer(rng.bytes(int(np.prod(shape)) * kind.itemsize), kind).reshape(shape)
    return (rng.normal(size=shape) > 0) if kind.kind == "b" else rng.normal(size=shape).astype(kind)


def save_safetensors(path: Path, **tensors: tuple[str, bytes]) -> None:
    header: dict = {"__metadata__": {"format": "pt"}}
    data = b""
    for name, (dtype, raw) in tensors.items():
        header[name] = {"dtype": dtype, "shape": SHAPE, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def load_safetensors(path: Path) -> dict:
    """Gives each tensor's type and bytes, and the metadata."""
    contents = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", contents)[0]
    header = json.loads(contents[8:start])
    metadata = header.pop("__metadata__", None)
    edges = sorted(edge for entry in header.values() for edge in entry["data_offsets"])
    assert [0, *edges][::2] == [*edges, len(contents) - start][::2], "the format allows no gaps"
    assert start % 8 == 0
    return {"metadata": metadata} | {
        name: (entry["dtype"], contents[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("endian", ["<", ">"])
@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "b1"])
def test_npy_types_and_orders(copy: Copy, tmp_path: Path, code: str, endian: str, order: str) -> None:
    x = (np.asfortranarray if order == "F" else np.ascontiguousarray)(sample(endian + code))
    np.save(tmp_path / "x.npy", x)
    assert copy("x.npy").stderr == ""
    np.testing.assert_array_equal(
        np.load(tmp_path / "y.npy"), x.astype("f4" if code == "f8" else code), strict=True
    )


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("shape", [SHAPE, (2, 0, 5)])
def test_npy_versions(copy: Copy, tmp_path: Path, version: tuple[int, int], shape: tuple[int, ...]) -> None:
    with (tmp_path / "x.npy").open("wb") as file:
        np.lib.format.write_array(file, sample("f4", shape), version)
    assert copy("x.npy").stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), sample("f4", shape), strict=True)


def test_float64_is_rounded_once(copy: Copy, tmp_path: Path) -> None:
    # By way of float32 this would be a tie, and go down to 1.
    np.save(tmp_path / "x.npy", np.full(SHAPE, 1 + 2.0**-8 + 2.0**-40))
    assert copy("x.npy", "-D", "T=bf16").stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), np.full(SHAPE, 1 + 2.0**-7, "f4"), strict=True)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros(SHAPE, "c8"), "complex numbers"),
        (np.zeros(SHAPE, "U2"), "strings"),
        (np.zeros(SHAPE, "O"), "Python objects"),
        (np.zeros(SHAPE, [("a", "f4")]), "records with named fields"),
        (np.zeros(SHAPE, "V2"), "a type that NumPy itself lacks"),
        (np.float32(1), "must have rank 3"),
    ],
)
def test_npy_refusals_leave_the_output(copy: Copy, tmp_path: Path, array: np.ndarray, cause: str) -> None:
    np.save(tmp_path / "x.npy", array)
    (tmp_path / "y.npy").write_text("old")
    result = copy("x.npy")
    assert result.returncode == 1
    assert cause in result.stderr
    assert (tmp_path / "y.npy").read_text() == "old"


@pytest.mark.parametrize(
    ("dtype", "raw", "values"),
    [
        ("BF16", b"\x80\x3f\x40\xc0", [1, -3]),
        ("F16", b"\x00\x3c\x00\xc2", [1, -3]),
        ("F8_E4M3", b"\x38\xfe", [1, -448]),
        ("F8_E5M2", b"\x3c\xc2", [1, -3]),
        ("F8_E8M0", b"\x7f\x82", [1, 8]),
        ("F4", b"\xd2", [1, -3]),
        ("F64", struct.pack("<2d", 1, -3), [1, -3]),
    ],
)
def test_safetensors_floats(copy: Copy, tmp_path: Path, dtype: str, raw: bytes, values: list[int]) -> None:
    save_safetensors(tmp_path / "x.safetensors", other=("U8", bytes(36)), x=(dtype, raw * 18))
    assert copy("x.safetensors").stderr == ""
    assert np.load(tmp_path / "y.npy").ravel().tolist() == values * 18


def test_safetensors_gains_results_and_loses_nothing(copy: Copy, tmp_path: Path) -> None:
    x, other = ("BF16", sample("u2").tobytes()), ("C64", bytes(range(144)) * 2)
    save_safetensors(tmp_path / "all.safetensors", x=x, other=other)
    assert copy("all.safetensors", "--out", "z=all.safetensors", target="all.safetensors").stderr == ""
    kept = {"metadata": {"format": "pt"}, "x": x, "other": other}
    assert load_safetensors(tmp_path / "all.safetensors") == kept | {"y": x, "z": x}


def test_output_keeps_its_link_and_mode(copy: Copy, tmp_path: Path) -> None:
    np.save(tmp_path / "x.npy", sample("i4"))
    (tmp_path / "real.npy").touch(mode=0o600)
    (tmp_path / "y.npy").symlink_to("real.npy")
    assert copy("x.npy").stderr == ""
    np.testing.assert_array_equal(np.load(tmp_path / "real.npy"), sample("i4"))
    assert (tmp_path / "real.npy").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("kept", [3, 9, 40, -1])
def test_a_truncated_array_says_so(copy: Copy, tmp_path: Path, kept: int) -> None:
    path = tmp_path / "x.npy"
    np.save(path, np.zeros(SHAPE, "f4"))
    path.write_bytes(path.read_bytes()[:kept])
    result = copy("x.npy")
    assert result.returncode == 1
    assert "x.npy" in result.stderr
    assert "truncated" in result.stderr
