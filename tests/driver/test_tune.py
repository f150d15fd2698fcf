"""`tkc tune`, `tkc bench` and the tuning file. The mock card runs nothing, and its clock is scripted."""

import ctypes
import json
import signal
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from driver.command import Cli

SOURCE = """kernel twice(x: f32[N], seed: i32 = 0) -> (y: f32[N]) {
  tune B in 512, 256
  grid n in tiles(N, B) {
    y[n] = x[n] * 2 + seed
  }
}
"""
FILE = Path("twice.tuning.jsonl")
CHOICES = "tune twice.tk --search choices"
ON_SIM = "run twice.tk --on sim --sms 132 --check --remarks"


@pytest.fixture
def card(mocked: Cli) -> Cli:
    """The choices take 64 and 32 threads, and the fastest launch has 256."""
    Path("twice.tk").write_text(SOURCE)
    mocked.environment |= {"MOCK_QUIET": "1", "MOCK_FAST_THREADS": "256"}
    return mocked


def entries(path: Path = FILE) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def store(card: Cli, /, **changes: Any) -> None:
    """An entry for N=1024 and the second choice, which the cost model never picks."""
    card(f"{CHOICES} -D N=1024", MOCK_FAST_THREADS="32")
    FILE.write_text(json.dumps(entries()[0] | changes) + "\n")


@pytest.mark.slow
def test_it_finds_the_fast_schedule_and_run_uses_it(card: Cli) -> None:
    output = card("tune twice.tk -D N=1024")
    assert "schedules: compiling" in output
    assert "2.000  B=512; line 3 with warps = 8  [kept]" in output
    assert "1.000  B=512  [untuned]" in output
    [entry] = entries()
    assert (entry["choice"], entry["hints"]) == ({"B": "512"}, {"grid0.warps": 8})
    assert (entry["us"], entry["untuned_us"], entry["sizes"]) == (50, 100, {"N": 1024})

    def launch(options: str) -> str:
        return card(f"run twice.tk {options}", MOCK_QUIET="0")

    assert "threads=256" in launch("-D N=1024 -D seed=5")
    assert "threads=64" in launch("-D N=1028")
    assert "threads=64" in launch("-D N=1024 --no-tuning")
    assert "threads=32" in launch("-D N=1024 -D B=256")
    assert ", as tuned\ntime      50.00 us" in card("bench twice.tk -D N=1024")
    assert "check: y ok" in card(f"{ON_SIM} -D N=1024")

    # Noise does not touch the file, and a narrower search does not lose what a wider one found.
    before = FILE.read_text()
    card(f"{CHOICES} -D N=1024", MOCK_FAST_THREADS="0")
    assert FILE.read_text() == before


@pytest.mark.parametrize(
    ("fault", "message"),
    [("MOCK_WRONG_THREADS", "`y`: relative error"), ("MOCK_REFUSED_THREADS", "does not run")],
)
def test_a_fast_but_wrong_candidate_is_rejected(card: Cli, fault: str, message: str) -> None:
    card.environment |= {"MOCK_FAST_THREADS": "32", fault: "32"}
    output = card(f"{CHOICES} -D N=1024")
    assert "choice 1 (B=256)" in output and "[tune-rejected]" in output and message in output
    assert entries()[0]["choice"] == {"B": "512"}


def test_an_interruption_keeps_what_was_measured(card: Cli) -> None:
    done = subprocess.run(
        [card.program, "tune", "twice.tk", "-D", "N=1024", "--json", "--jobs", "1"],
        env=card.environment | {"MOCK_FAST_THREADS": "32", "MOCK_INTERRUPT_AT_LOAD": "3"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == -signal.SIGINT
    report = json.loads(done.stdout)
    assert report["interrupted"] and len(report["trials"]) == 2
    assert entries() == [report["entry"]] and report["entry"]["choice"] == {"B": "256"}


def test_the_file_is_sorted_and_keeps_what_is_not_its_own(card: Cli) -> None:
    foreign = '{"version": 2, "kernel": "twice", "news": [1,2]}'
    FILE.write_text(foreign + "\n")
    card(f"{CHOICES} --case N=1024 --case N=512")
    card(f"{CHOICES} -D N=512", MOCK_OTHER_CARD="1", MOCK_FAST_THREADS="32")
    found = [(entry.get("card"), entry.get("sizes")) for entry in entries()]
    assert sorted(found[:3], key=str) == [
        ("Mock Card 2", {"N": 512}),
        ("Mock Card", {"N": 1024}),
        ("Mock Card", {"N": 512}),
    ]
    assert found.index(("Mock Card", {"N": 512})) + 1 == found.index(("Mock Card", {"N": 1024}))
    assert FILE.read_text().endswith(foreign + "\n")
    assert "B=512" in card("run twice.tk -D N=512")
    assert "B=256" in card("run twice.tk -D N=512", MOCK_OTHER_CARD="1")
    assert "B=512" in card("run twice.tk -D N=512", MOCK_OTHER_CARD="1", MOCK_SMS="114")


def test_processes_can_share_a_file(card: Cli) -> None:
    sizes = [512, 1024, 1536, 2048]
    command: list[str | Path] = [card.program, *CHOICES.split(), "--json"]
    running = [
        subprocess.Popen([*command, f"-DN={n}"], env=card.environment, stdout=subprocess.DEVNULL)
        for n in sizes
    ]
    assert [process.wait() for process in running] == [0] * len(sizes)
    assert [entry["sizes"]["N"] for entry in entries()] == sizes


def test_an_entry_follows_the_program_and_not_its_text(card: Cli) -> None:
    store(card)
    Path("twice.tk").write_text("# A comment.\n" + SOURCE.replace("[n]", "[i]").replace("n in", "i in"))
    assert "B=256" in card("run twice.tk -D N=1024")
    Path("twice.tk").write_text(SOURCE.replace("* 2", "* 3"))
    output = card("run twice.tk -D N=1024")
    assert "[tuning-stale]" in output and "B=512" in output
    card(f"{CHOICES} -D N=1024")
    assert len(entries()) == 1 and "warning" not in card("run twice.tk -D N=1024")


@pytest.mark.parametrize(
    "changes",
    [
        {"hints": {"grid0.warps": 0}},
        {"hints": {"grid0.warps": 64}},
        {"hints": {"grid0.warps": []}},
        {"hints": {"grid7.warps": 4}},
        {"hints": {"grid0.cluster": [2, 2, 2]}},
        {"hints": {"grid0.stages": 2}},
        {"hints": {"grid0.magic": 1}},
        {"choice": {"B": "7"}},
        {"sizes": {}},
        {"tensors": {"x": "aligned 5", "y": "aligned 0"}},
        {"us": "fast"},
        {"only_on": "Tuesdays"},
    ],
    ids=json.dumps,
)
def test_a_bad_entry_is_passed_over(card: Cli, changes: dict[str, Any]) -> None:
    store(card, **changes)
    assert "B=512" in card("run twice.tk -D N=1024")
    assert "call.prefer" not in card("twice.tk --variant aligned")


@pytest.mark.parametrize("line", ["<<<<<<< HEAD", "[" * 100_000], ids=["conflict", "deep"])
def test_a_damaged_file_is_read_but_not_written(card: Cli, line: str) -> None:
    store(card)
    damaged = FILE.read_text() + line + "\n"
    FILE.write_text(damaged)
    output = card("run twice.tk -D N=1024")
    assert "twice.tuning.jsonl:2:1: warning" in output and "B=256" in output
    assert "line 2 of `twice.tuning.jsonl`" in card(f"{CHOICES} -D N=512", status=1)
    assert FILE.read_text() == damaged


def test_a_byte_order_mark_is_no_damage(card: Cli) -> None:
    store(card)
    FILE.write_text(FILE.read_text(), encoding="utf-8-sig")
    card(f"{CHOICES} -D N=512")
    assert len(FILE.read_text().splitlines()) == 2


def test_mistakes(card: Cli) -> None:
    assert "is left alone" in card(f"{CHOICES} -D N=8 --tuning twice.tk", status=1)
    assert Path("twice.tk").read_text() == SOURCE
    assert "no tuning file `no.jsonl`" in card("run twice.tk -D N=8 --tuning no.jsonl", status=1)
    assert "`M`" in card(f"{CHOICES} --case N=8 --case M=8", status=2)
    assert "--dry-run" in card("tune - -D N=8", status=2, stdin=SOURCE)
    assert "nothing is saved" in card(f"{CHOICES} -D N=8 --dry-run")
    for command in "tune", "bench":
        assert "timing needs a GPU" in card(f"{command} twice.tk -D N=8", status=1, MOCK_INIT="100")
    assert not FILE.exists()


def test_a_scalar_counts_if_it_steers_the_work(card: Cli) -> None:
    Path("twice.tk").write_text(SOURCE.replace("tiles(N, B)", "tiles(N + seed, B)"))
    card(f"{CHOICES} -D N=1024 -D seed=4", MOCK_FAST_THREADS="32")
    assert entries()[0]["sizes"] == {"N": 1024, "seed": 4}
    assert "B=256" in card("run twice.tk -D N=1024 -D seed=4")
    assert "B=512" in card("run twice.tk -D N=1024 -D seed=8")


@pytest.mark.slow
def test_a_launcher_uses_the_file(card: Cli, cxx: Path, build_dir: Path) -> None:
    import shared_library

    runtime = build_dir / "lib" / "libtksim.so"
    cuda, sms, address = ctypes.CDLL(str(runtime)), ctypes.c_int(), ctypes.c_void_p()
    assert cuda.cudaDeviceGetAttribute(ctypes.byref(sms), 16, 0) == 0
    store(card, sms=sms.value, hints={"grid0.warps": 8}, card="tkc simulator")
    [own] = entries()
    others = [own | {"card": "Another", "hints": {"grid0.warps": 4}, "us": 1}]
    others += [own | {"sizes": {"N": 512}, "hints": {}}, own | {"sizes": {"N": 256}, "sms": 999}]
    FILE.write_text("".join(json.dumps(entry) + "\n" for entry in [own, *others]))
    card("twice.tk --arch sm_90a -o twice.o --nvcc-option=-no-compress")
    link: list[str | Path] = [
        cxx,
        "-shared",
        "twice.o",
        runtime,
        f"-Wl,-rpath,{runtime.parent}",
        "-o",
        "twice.so",
    ]
    subprocess.run(link, check=True)
    kernel = shared_library.load(Path("twice.so").resolve(), "twice")

    assert cuda.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(8192)) == 0
    base, values = address.value or 0, np.arange(2048, dtype=np.float32)
    for n, choice in (1024, 1), (512, 1), (256, 0), (1020, 0):
        assert cuda.cudaMemcpy(address, values.ctypes, ctypes.c_size_t(8192), 1) == 0
        x, y = (shared_library.Tensor(base + at, "f32", [n], [1]) for at in (0, 4096))
        assert kernel(x, 1, y).choice == choice
        result = np.empty_like(values)
        assert cuda.cudaMemcpy(result.ctypes, address, ctypes.c_size_t(8192), 2) == 0
        assert (result[1024 : 1024 + n] == 2 * values[:n] + 1).all()
        assert kernel(x, 1, y, choice=0).choice == 0


def bench(card: Cli, line: str) -> dict[str, Any]:
    return dict(json.loads(card(f"bench {line} --json --launches 3").splitlines()[0]))


@pytest.mark.slow
def test_bench_counts_what_is_inside_the_tensors(card: Cli) -> None:
    report = bench(card, "gemm.tk -D M=200 -D N=72 -D K=136 --choice 1")
    assert report["flops"] == 2 * 200 * 72 * 136
    assert report["bytes"] == 2 * (200 + 72) * 136 + 4 * 200 * 72
    assert (report["us"], report["launches"], report["exact"]) == (100, 3, True)
    assert report["peak_tflop_per_s"] == pytest.approx(132 * 4096 * 1e9 / 1e12, abs=0.01)
    assert report["peak_gb_per_s"] == 100
    text = card("bench gemm.tk -D M=200 -D N=72 -D K=136 --choice 1 --flops 27033600000 --bytes 1000000")
    assert "270.3 TFLOP/s: 50% of the card's 541" in text and "10.0 GB/s: 10% of the card's 100" in text


@pytest.mark.slow
def test_bench_follows_counts_from_its_inputs(card: Cli) -> None:
    Path(
        "ragged.tk"
    ).write_text("""kernel ragged(x: f16[B, L, 16], lengths: i32[B], inout y: f32[B, 16, 16]) {
      grid b in range(B) {
        view rows = x[b, :lengths[b]]
        for m in tiles(lengths[b], 16) { y[b] += rows[m].T @ rows[m] }
      }
    }""")
    np.save("lengths.npy", np.array([5, 0, 40], np.int32))
    report = bench(card, "ragged.tk -D L=4096 --in lengths=lengths.npy")
    assert report["flops"] == 2 * 16 * 16 * 45
    assert report["bytes"] == 2 * (2 * 45 * 16) + 4 * 3 + 2 * 4 * 3 * 256


@pytest.mark.gpu
def test_on_a_card(cli: Cli) -> None:
    Path("step.tk").write_text("""kernel step(x: f32[M, N], inout y: f32[M, N]) {
      tune BM in 8, 32
      grid m in tiles(M, BM), n in tiles(N, 128) { y[m, n] += x[m, n] }
    }""")
    case = "step.tk -D M=2048 -D N=1000"
    output = cli(f"tune {case}")
    assert "warning" not in output and "rejected" not in output
    assert "check: y ok" in cli(f"run {case} --check")
    report = bench(cli, case)
    assert report["tuned"] and report["bytes"] == 3 * 4 * 2048 * 1000
    assert 0.1 < report["gb_per_s"] / report["peak_gb_per_s"] < 2


@pytest.mark.slow
def test_a_derived_backward_kernel_is_tuned(card: Cli) -> None:
    Path("product.tk").write_text(
        "kernel product(a: bf16[M, K], b: bf16[K, 64]) -> (c: bf16[M, 64] = 0) {\n"
        "  grid m in tiles(M, 64) {\n"
        "    var acc = zeros(f32[64, 64])\n"
        "    for k in tiles(K, 64) { acc += a[m, k] @ b[k] }\n"
        "    c[m] = acc\n  }\n}\n"
    )
    call = "product.tk --grad --wrt a -D M=512 -D K=512"
    card(f"tune {call} --search choices")
    [entry] = entries(Path("product.tuning.jsonl"))
    assert (entry["kernel"], list(entry["choice"])) == ("product_backward", ["CHOICE"])
    assert ", as tuned\n" in card(f"bench {call}")
