"""Functions from CUDA headers give the right values, wherever they run."""

import math
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from driver.command import Cli
from numerics import bf16

PLACES = ["ref", "sim", "sim --arch sm_80", pytest.param("gpu", marks=pytest.mark.gpu)]
APPLY = 'import "f.cuh"\nkernel k(x: f32[N]) -> (y: f32[N]) { grid n in tiles(N, 32) { y[n] = f(x[n]) } }'


def write(files: dict[str, str | bytes]) -> None:
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)


def f_of_one(cli: Cli, options: str = "", on: str = "ref") -> float:
    np.save("x.npy", np.ones(3, np.float32))
    cli(f"run k.tk --on {on} --in x=x.npy --out y=y.npy {options}")
    return float(np.load("y.npy")[0])


def mix(x: np.ndarray) -> np.ndarray:
    primes = np.array([2654435761, 2246822519, 3266489917, 668265263], np.uint32)
    return (x ^ x >> 15) * primes[x & 3]


@pytest.mark.slow
@pytest.mark.parametrize("on", PLACES)
def test_values(cli: Cli, on: str) -> None:
    random = np.random.default_rng(0)
    x, h = random.standard_normal((11, 50), np.float32), bf16(random.standard_normal((11, 50)))
    k = random.integers(-300, 300, (11, 50), np.int32)
    x[0, 1] = x[0, 0]
    exact = {
        "leaked": np.where(x > 0, 2 * x, 0.125 * x - 0.25 * x),
        "rooted": bf16(np.sqrt(np.abs(h))),
        "tripled": (bf16(3 * h) + 3 * k).astype(np.float32),
        "mixed": mix(mix(k.astype(np.uint32))),
        "clamped": k.clip(-128, 127),
        "running": np.maximum.accumulate(x, 1),
        "inside": (x[:, :1] <= x) & (x <= 1),
        "picked": np.array([1, 2, 1, 3, 4, 5, 6, 3, 4]),
        "scalars": k[:, 0].clip(-128, 127) - 1,
    }
    for name, array in {"x": x, "h": h, "k": k}.items():
        np.save(f"{name}.npy", array)
    outputs = " ".join(f"--out {name}={name}.npy" for name in [*exact, "activated"])
    cli(f"run calls.tk --on {on} --in x=x.npy --in h=h.npy --in k=k.npy {outputs}")
    for name, expected in exact.items():
        np.testing.assert_array_equal(np.load(f"{name}.npy"), expected, name)
    gelu = 0.5 * x * (1 + np.vectorize(math.erf)(x / math.sqrt(2)))
    np.testing.assert_allclose(np.load("activated.npy"), gelu, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("on", PLACES[1:])
def test_round_a_pipelined_product(cli: Cli, on: str) -> None:
    assert "check: c ok" in cli(f"run fused.tk --on {on} -D M=70 -D N=72 -D K=136 --check")


@pytest.mark.slow
def test_generated_files_stand_alone_and_link_together(cli: Cli, nvcc: Path, cxx: Path) -> None:
    cli("fused.tk --arch sm_80 --variant general -o one.cu --namespace one")
    cli("calls.tk -D ACT=leaky --arch sm_80 --variant general -o two.o")
    for header in Path().glob("*.cuh"):
        header.unlink()
    flags = ["-arch=sm_80", "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror", "--Werror=all-warnings"]
    subprocess.run([nvcc, *flags, "-I" + cli("headers").strip(), "-c", "one.cu"], check=True)
    subprocess.run([cxx, "-shared", "one.o", "two.o", "-o", "both.so"], check=True)


@pytest.mark.slow
def test_only_the_device_computes_a_call(cli: Cli) -> None:
    """Constant arguments invite folding, moving to the host, and estimates."""
    source = Path("fused.tk").read_text().replace("tiles(K, 64)", "tiles(i32(saturate8(1000)), 64)")
    write({"k.tk": source})
    assert "call" in cli("explain k.tk -D M=64 -D N=64 -D K=200 --json")
    assert "check: c ok" in cli("run k.tk --on sim -D M=64 -D N=64 -D K=200 --check")


def test_ir_text_carries_the_header(cli: Cli) -> None:
    write({"k.tk": APPLY, "f.cuh": '__device__ float f(float x) { return x + sizeof("a\\n"); } // é'})
    cli("k.tk -o k.tkir")
    Path("f.cuh").unlink()
    assert cli("k.tkir --emit ir") == Path("k.tkir").read_text()
    np.save("x.npy", np.ones(3, np.float32))
    cli("run k.tkir --on ref --in x=x.npy --out y=y.npy")
    assert np.load("y.npy")[0] == 4


@pytest.mark.slow
@pytest.mark.parametrize("on", ["ref", "sim"])
def test_no_cache_outlives_an_included_file(cli: Cli, on: str) -> None:
    header = '#include "value.h"\n__device__ float f(float x) { return x * VALUE; }'
    write({"k.tk": APPLY, "f.cuh": header, "far/value.h": "#define VALUE 2"})
    assert f_of_one(cli, "-I far", on) == 2
    write({"far/value.h": "#define VALUE 3"})
    assert f_of_one(cli, "-I far", on) == 3
    write({"value.h": "#define VALUE 4"})
    assert f_of_one(cli, "-I far", on) == 4


TWICE = "__device__ float twice(float x) { return 2 * x; }\n"
USE = "__device__ float f(float x) { return twice(x); }"

INCLUDES: dict[str, dict[str, str | bytes]] = {
    "once": {"f.cuh": '#include "a.h"\n#include "./a.h"\n' + USE, "a.h": "#pragma once\n" + TWICE},
    "first under a false condition": {
        "f.cuh": '#if 0\n#include "a.h"\n#include "missing.h"\n#endif\n#include "a.h"\n' + USE,
        "a.h": "#pragma once\n" + TWICE,
    },
    "first under a true condition": {
        "f.cuh": '#if 1\n#include "a.h"\n#endif\n#include "a.h"\n' + USE,
        "a.h": "#pragma once\n" + TWICE,
    },
    "a cycle": {
        "f.cuh": '#pragma once\n#include "sub/a.h"\n' + USE,
        "sub/a.h": '#ifndef A\n#define A\n#include "../f.cuh"\n' + TWICE + "#endif",
    },
    "twice on purpose": {
        "f.cuh": '__device__ float f(float x) { return 0\n#include "a.h"\n#include "a.h"\n; }',
        "a.h": "+ x // no end of line \\",
    },
    "not in comments or strings": {
        "f.cuh": '/*\n#include "a.h"\n*/ constexpr char kText[] = R"(\n#include "a.h"\n)";\n'
        "constexpr int kMany = 1'000; /* */ # include <a.h> // ok\n".replace("; /* */", ";\n/* */")
        + USE,
        "a.h": TWICE,
    },
    "asked after": {
        "f.cuh": '#if __has_include("a.h") && !__has_include("b.h")\n#include "a.h"\n#endif\n' + USE,
        "a.h": TWICE,
    },
    "saved on Windows": {
        "f.cuh": b'\xef\xbb\xbf#include "a b.h"\r\n// Gr\xf6\xdfe\r\n#define F(x) \\\r\n twice(x)\r\n'
        b"__device__ float f(float x) { return F(x); }",
        "a b.h": TWICE,
    },
}


@pytest.mark.slow
@pytest.mark.parametrize("form", INCLUDES)
def test_includes(cli: Cli, form: str) -> None:
    write({"k.tk": APPLY, **INCLUDES[form]})
    assert f_of_one(cli, "-I .") == 2


@pytest.mark.slow
def test_headers_keep_their_names_apart(cli: Cli) -> None:
    header = '#define SCALE {}\n#include "../shared.h"\n__device__ float {}(float x) {{ return scaled(x); }}'
    write(
        {
            "shared.h": "#pragma once\n__device__ float scaled(float x) { return x * SCALE; }",
            "a/f.cuh": header.format(2, "g"),
            "b/f.cuh": header.format(5, "h"),
            "k.tk": APPLY.replace('"f.cuh"', '"a/f.cuh"\nimport "b/f.cuh"\nfn f(x) = g(h(x))'),
        }
    )
    assert f_of_one(cli) == 10
    write({"k.tk": Path("k.tk").read_text().replace("g(h(x))", "scaled(x)")})
    assert "[ambiguous-name]" in cli("check k.tk", 1)


def test_a_fault_in_a_function_is_reported_at_the_call(cli: Cli) -> None:
    header = "__device__ float t[2] = {1, 2};\n__device__ float f(float x) { return t[int(x * 1e6f)]; }"
    write({"k.tk": APPLY, "f.cuh": header})
    messages = cli("run k.tk --on ref -D N=4", 1)
    assert messages.startswith("k.tk:2:70: error: this imported function fails: in the simulator")
    assert "[call-failed]" in messages


@pytest.mark.parametrize(
    ("header", "cause"),
    [('#include "f.cuh"', "[nesting-too-deep]"), (USE.encode("utf-16"), "UTF-16")],
)
def test_unreadable_headers(cli: Cli, header: str | bytes, cause: str) -> None:
    write({"k.tk": APPLY, "f.cuh": header})
    assert cause in cli("check k.tk", 1)


def test_includes_that_double_are_refused(cli: Cli) -> None:
    write({f"{i}.h": f'#include "{i + 1}.h"\n' * 2 for i in range(60)})
    write({"k.tk": APPLY, "f.cuh": '#include "0.h"', "60.h": "int" + " " * 1000})
    assert "[file-too-large]" in cli("check k.tk", 1)


def test_what_is_missing_is_named(cli: Cli, tkc: Path) -> None:
    assert "TKC_CUDA_HOME" in cli("check fused.tk", 1, TKC_CUDA_HOME=str(cli.folder))
    cli.program = Path(shutil.copy(tkc, cli.folder))
    assert "`tkc-cuh` is neither beside tkc nor on PATH" in cli("check fused.tk", 1, PATH="")
