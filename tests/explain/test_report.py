"""The report agrees with the code that is generated, and its fixes work."""

import json
import math
import re
import subprocess

import pytest

from environment import ROOT
from explain.reports import explain, line_with, output_of

MATMUL = ROOT / "samples/matmul.tk"
HOPPER = ("--arch", "sm_90a")
SIZES = ("-D", "M=4096", "-D", "N=4096", "-D", "K=4096")


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a"])
def test_the_report_agrees_with_the_cuda(tkc, arch):
    options = ("--arch", arch, "-D", "BM=128", "-D", "BN=128", "-D", "BK=64")
    (grid,) = explain(tkc, MATMUL, *options, *SIZES)["grids"]
    cuda = output_of(tkc, MATMUL, "--variant", "aligned", *options)
    memory = grid["memories"][0]
    assert f"// {grid['threads']} threads and {memory['used']} bytes of shared memory" in cuda
    assert grid["symbol"] in cuda and grid["items"] == 32 * 32

    spans = sorted((b["offset"], b["offset"] + b["size"] * b["stages"]) for b in memory["buffers"])
    assert max(end for _, end in spans) <= memory["used"] <= memory["limit"]
    operands = [buffer for buffer in memory["buffers"] if buffer["name"] in ("a", "b")]
    paired = ("pair", "True") in [
        (hint["name"], hint["value"]) for hint in line_with(grid, "grid m")["hints"]
    ]
    assert sorted(buffer["size"] for buffer in operands) == [128 * 64 * (1 if paired else 2), 128 * 64 * 2]

    # The instructions of all the groups of warps make up one iteration's product.
    line = line_with(grid, "acc +=")
    (product,) = (action for action in line["actions"] if action["kind"] == "product")
    (shape,) = re.findall(r"m\d+n\d+k\d+", product["instruction"])
    (warps,) = (role["warps"] for role in grid["roles"] if role["name"] == "math")
    groups = {"sm_80": warps, "sm_90a": warps // 4, "sm_100a": 0.5 if paired else 1}[arch]
    assert product["instruction"].split(".")[0] in cuda and (arch == "sm_100a" or shape in cuda)
    assert math.prod(map(int, re.findall(r"\d+", shape))) * product["count"] * groups == 128 * 128 * 64
    (acc,) = (tile for tile in line["tiles"] if tile["name"] == "acc")
    if arch == "sm_100a":
        (columns,) = grid["memories"][1]["buffers"]
        assert (acc["home"], columns["name"], columns["size"]) == ("tensor memory", "acc", 128)
        assert [role["name"] for role in grid["roles"]] == ["math", "loader", "issuer"]
    else:
        assert acc["registers"] * warps * 32 == 128 * 128
    assert (grid["costs"][0]["runs"], grid["costs"][0]["guessed"]) == (4096 // 64, False)


@pytest.mark.parametrize(
    ("program", "options", "bound"),
    [
        ("matmul", "--choice 0", "tensor cores"),
        ("matmul", "--choice 3", "L2"),
        ("softmax", "-D F=f32 -D N=1024", "L2"),
    ],
)
def test_the_bound(tkc, program, options, bound):
    (grid,) = explain(tkc, ROOT / f"samples/{program}.tk", *HOPPER, *options.split())["grids"]
    assert grid["bound"] == bound and grid["findings"] == []
    assert sum(line["share"] for line in grid["lines"]) == pytest.approx(1, abs=0.01)


def test_the_extents_pick_the_choice(tkc):
    small = explain(tkc, MATMUL, *HOPPER, "-D", "M=512", "-D", "N=512", "-D", "K=512")
    assert explain(tkc, MATMUL, *HOPPER, *SIZES)["choice"] == 0
    assert small["choice"] == min(small["choices"], key=lambda choice: choice["microseconds"])["choice"] > 0


PRODUCT = """kernel f<BM = 128, BK = 64, STAGES = 2>(a: bf16[M, K], b: bf16[N, K]) -> (c: bf16[M, N]) {
  grid m in tiles(M, BM), n in tiles(N, 128) with warps = 4 {
    var acc = zeros(f32[BM, 128])
    for k in tiles(K, BK) with stages = STAGES { acc += a[m, k] @ b[n, k].T with swap = False }
    c[m, n] = acc
  }
}"""
COLUMN = """kernel f<ALONG = True>(x: f32[M, N]) -> (y: f32[M, N]) {
  grid i in range(M), j in tiles(N, 2048) { y[i, j] = x[i, j] if ALONG else x[j, i] }
}"""
HELD = """kernel f<N = 32>(x: f32[M, N]) -> (y: f32[M, N]) {
  grid m in tiles(M, 64) with warps = 1 { y[m] = softmax(x[m], 1) }
}"""
TRANSPOSED = """kernel f<HOME = identity>(a: bf16[M, 64], b: bf16[64, 64]) -> (c: bf16[64, M]) {
  grid m in tiles(M, 64) { c[:, m] = HOME(bf16(a[m] @ b[:])).T }
}"""
NEAREST = """kernel f<GIVEN = True>(x: bf16[M, 128], c: bf16[K, 128], norms: f32[K]) -> (least: f32[M]) {
  grid m in tiles(M, 128) with warps = 8 {
    let points = x[m]
    var best = full(f32[128, 1], inf)
    for k in tiles(K, 128) {
      let squares = norms[None, k] if GIVEN else rowsum(f32(c[k]) ** 2).T
      best = min(best, amin(squares - 2 * (points @ c[k].T), 1))
    }
    least[m, None] = best
  }
}"""

MOVED = """kernel f<START = 8>(x: bf16[M, N], inout y: bf16[M, N]) {
  grid m in tiles(M, 8), n in tiles(N, 256) { y[m, n + START] = x[m, n] }
}"""
SHIFTED = """kernel f<STEP = 8>(x: bf16[M, N]) -> (y: bf16[M, N]) {
  grid m in tiles(M, 8), n in tiles(N, 256) {
    var acc = zeros(f32[8, 256])
    for j in range(4) { acc += x[m, n + j * STEP] }
    y[m, n] = acc
  }
}"""
WEIGHTS = """kernel f<F = bf16>(x: F[M, K], w: i8[K, K]) -> (y: f32[M, K]) {
  grid m in tiles(M, 16), n in tiles(K, 64) {
    var acc = zeros(f32[16, 64])
    for k in tiles(K, 128) { acc += x[m, k] @ F(w[k, n]) }
    y[m, n] = acc
  }
}"""
COUNTED = """kernel counted(bins: i32[N]) -> (counts: i32[BINS] = 0) {
  grid n in tiles(N, 1024) { atomic_add(counts[bins[n]], 1) }
}"""
BANDED = """kernel f<EXACT = True, WINDOW = 4096, ONCE = True>(
    q: bf16[N, 64], k: bf16[N, 64], bias: f32[N, 64]) -> (o: f32[N, 64]) {
  grid m in tiles(N, 64) {
    let own = bias[m]
    var acc = zeros(f32[64, 64])
    for n in tiles(max(m.start - WINDOW, 0) if EXACT else 0, m.end if EXACT else N, 64) {
      let seen = (n.cols <= m.rows) & (m.rows - n.cols < WINDOW)
      acc += exp(where(seen, q[m] @ k[n].T + (own if ONCE else bias[m]), -inf))
    }
    o[m] = acc
  }
}"""


@pytest.mark.parametrize(
    ("finding", "source", "bad", "good"),
    [
        ("narrow-access", COLUMN, "ALONG=false", ""),
        ("narrow-access", MOVED, "START=1", ""),
        ("narrow-access", SHIFTED, "M=4096 N=4095", "M=4096 N=4096"),
        ("narrow-access", WEIGHTS, "F=tf32", ""),
        ("repeated-load", BANDED, "ONCE=false", ""),
        ("masked-trips", BANDED, "N=4096 EXACT=false", "N=4096"),
        ("masked-trips", BANDED, "N=4096 EXACT=false WINDOW=5", "N=4096 WINDOW=5"),
        ("padded-product", PRODUCT, "BM=80", ""),
        ("barrier-in-loop", NEAREST, "GIVEN=false", ""),
        ("one-stage", PRODUCT, "STAGES=1", ""),
        ("may-spill", HELD, "N=256", ""),
        ("bank-conflict", TRANSPOSED, "HOME=shared", ""),
        ("not-private", COUNTED, "N=65536 BINS=50000", "N=65536 BINS=500"),
        ("idle-sms", PRODUCT, "M=256 N=256 K=64", "M=4096 N=4096 K=64"),
        ("repacked", PRODUCT, "M=4096 N=4096 K=100", "M=4096 N=4096 K=104"),
        ("not-bulk", PRODUCT, "M=4096 N=4095 K=104", "M=4096 N=4096 K=104"),
        ("stages-do-not-fit", PRODUCT, "STAGES=20", ""),
    ],
    ids=lambda value: value if re.fullmatch("[a-z-]+", value) else "",
)
def test_a_missed_fast_path_is_found_until_it_is_mended(tkc, tmp_path, finding, source, bad, good):
    program = tmp_path / "f.tk"
    program.write_text(source)

    def findings(defines):
        (grid,) = explain(tkc, program, *HOPPER, *(f"-D{define}" for define in defines.split()))["grids"]
        return [found for found in grid["findings"] if found["id"] == finding]

    assert findings(bad) and all(found["fix"] and found["line"] for found in findings(bad))
    assert not findings(good)


def test_an_access_is_in_doubt_only_if_its_test_can_fail(tkc, tmp_path):
    program = tmp_path / "f.tk"
    program.write_text("""kernel f(x: f32[N], shift: i32, seed: i32) -> (y: f32[N]) {
      grid i in tiles(N, 1024) {
        let moved = x[i + shift]
        y[i] = moved * seed
      }
    }""")
    (grid,) = explain(tkc, program, *HOPPER, "-DN=1000000")["grids"]  # No count needs the scalars.
    assert "where they are aligned" in line_with(grid, "let moved")["actions"][0]["text"]
    assert line_with(grid, "y[i] =")["actions"][0]["text"] == "16 bytes of `y`"
    assert grid["items"] == 977 and grid["findings"] == []


@pytest.mark.parametrize(("arch", "ctas"), [("sm_80", 32), ("sm_86", 16), ("sm_120", 24), ("sm_107a", 16)])
def test_an_sm_holds_what_its_target_says(tkc, tmp_path, arch, ctas):
    program = tmp_path / "f.tk"
    program.write_text("kernel f() -> (y: f32[N]) { grid i in tiles(N, 32) with warps = 1 { y[i] = 0 } }")
    (grid,) = explain(tkc, program, "--arch", arch)["grids"]
    assert grid["occupancy"] == {"ctas": ctas, "warps": ctas, "limit": "CTAs"}


def test_each_grid_gets_its_own_findings(tkc, tmp_path):
    program = tmp_path / "two.tk"
    program.write_text("""fn square(x) = x @ x
    kernel f(x: f32[M, 16, 16]) -> (y: f32[M, 16, 16], z: f32[M, 16, 16]) {
      grid i in range(M) { y[i] = square(bf16(x[i])) }
      grid i in range(M) { z[i] = square(x[i]) }
    }""")
    grids = explain(tkc, program, *HOPPER)["grids"]
    assert ["not-tensor-cores" in [found["id"] for found in grid["findings"]] for grid in grids] == [
        False,
        True,
    ]


def test_ptxas_gives_the_registers(tkc, nvcc, tmp_path):
    program = tmp_path / "f.tk"
    program.write_text(HELD)
    (grid,) = explain(tkc, program, *HOPPER, "--ptxas-report")["grids"]
    assert grid["tile_registers"] // 2 < grid["ptxas_registers"] <= 255
    assert grid["occupancy"]["warps"] * 32 * grid["ptxas_registers"] <= 65536


def keys_in(value):
    if isinstance(value, list):
        return set().union(*map(keys_in, value))
    if not isinstance(value, dict):
        return set()
    return set(value).union(*(keys_in(v) for key, v in value.items() if key not in ("constants", "extents")))


def test_the_manual_has_each_key_and_id(tkc):
    manual = (ROOT / "docs/explain.md").read_text()
    report = json.loads(output_of(tkc, "explain", MATMUL, *HOPPER, "--json", "-DM=1", "-DN=1", "-DK=1"))
    table = manual.split("| Object | Keys |")[1].split("\n\n")[0]
    assert report["version"] == 1 and keys_in(report) == set(re.findall(r"`(\w+)`", table))
    sources = "".join(path.read_text() for path in (ROOT / "compiler/explain").glob("*.cpp"))
    ids = set(re.findall(r'\.find\(\s*[^,"]+,\s*"([a-z-]+)"', sources))
    assert ids and {name for name in ids if f"| `{name}` |" not in manual} == set()


def test_source_text_cannot_steer_the_terminal(tkc, tmp_path):
    program = tmp_path / "f.tk"
    program.write_text(HELD.replace("1) }", "1) } # \x1b[2J"))
    text = output_of(tkc, "explain", program)
    assert "[2J" in text and "\x1b" not in text


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-D M=64", 2, "leave out all the run-time extents"),
        ("-D Q=1", 2, "`Q`"),
        ("--choice 9", 2, "has no choice 9"),
        ("--html f.tk", 2, "would replace the input"),
        ("--html - --json", 2, "standard output"),
        ("--html missing/page.html", 1, "missing"),
        ("-D BK=4096 --html page.html", 1, "[out-of-shared-memory]"),
    ],
)
def test_a_failure_says_why_and_loses_nothing(tkc, tmp_path, options, status, message):
    (tmp_path / "f.tk").write_text(PRODUCT)
    (tmp_path / "page.html").write_text("old")
    done = subprocess.run(
        [tkc, "explain", "f.tk", *options.split()], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (status, "") and message in done.stderr
    assert [(tmp_path / name).read_text() for name in ("f.tk", "page.html")] == [PRODUCT, "old"]
