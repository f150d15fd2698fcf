"""`tkc run` and `--emit` with NVIDIA's compiler."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from driver.command import Cli

pytestmark = pytest.mark.usefixtures("nvcc")

AXPY = "run axpy.tk -D M=20 -D N=40"


def test_every_listed_choice_runs(cli: Cli, on: str) -> None:
    listed = cli(f"{AXPY} --on {on} --list-choices").splitlines()
    assert listed == ["0 axpy F=f32 BM=16", "1 axpy F=f32 BM=8"]
    for line in listed:
        number, _, constants = line.split(maxsplit=2)
        output = cli(f"{AXPY} --on {on} --choice {number} --check")
        assert re.match(rf"ran axpy on {on} \(.*\) with {constants} M=20 N=40\n", output)
        assert "check: out ok: relative error" in output


@pytest.mark.parametrize("sizes", ["M=70 N=72 K=136", "M=70 N=71 K=67", "M=8 N=8 K=0", "M=0 N=8 K=8"])
def test_aligned_unaligned_and_empty_tensors(cli: Cli, on: str, sizes: str) -> None:
    assert "check: c ok" in cli(f"run gemm.tk --on {on} --check -D {sizes.replace(' ', ' -D ')}")


def test_fills_and_temps(cli: Cli, on: str) -> None:
    output = cli(f"run host.tk --on {on} --kernel fills -D M=3 -D N=5 --check")
    assert "wide: i64[3] = -2, -2, -2\n" in output
    assert output.count(" ok: ") == 4
    np.save("x.npy", np.arange(5, dtype=np.float32))
    np.save("bounds.npy", np.zeros(1, np.int32))
    steps = "--kernel two_steps --in x=x.npy --in bounds=bounds.npy -D times=2 -D twice=true"
    assert "y: f32[5] = 6, 10, 14, 18, 22\n" in cli(f"run host.tk --on {on} {steps}")


def test_a_choice_whose_requirement_fails_is_passed_over(cli: Cli, on: str) -> None:
    line = f"run host.tk --on {on} --kernel whole_tiles"
    output = cli(f"{line} -D N=48 --remarks --check")
    assert "with SIZE=16 N=48" in output
    assert "choice 0 (SIZE=32) refuses these arguments" in output
    assert "N must fill whole tiles" in cli(f"{line} -D N=40", status=1)


def test_an_unwritten_element_shows(cli: Cli, on: str) -> None:
    Path("half.tk").write_text("kernel k() -> (y: f32[2]) { grid i in range(1) { y[0] = 1.0 } }")
    assert re.search(r"y: f32\[2\] = 1, -?nan\n", cli(f"run half.tk --on {on}"))
    assert "half.tk:1:16: error:" in cli(f"run half.tk --on {on} --check", status=1)


def test_dump_saves_what_ran(cli: Cli) -> None:
    assert "on sim (sm_90a, 3 SMs, seed 7)" in cli(f"{AXPY} --arch sm_90 --sms 3 --seed 7 --dump new/saved")
    assert "axpy_choice0_grid0" in Path("new/saved/axpy.cu").read_text()
    ptx = Path("new/saved/axpy.ptx").read_text()
    assert re.findall(r"\.entry (\w+)", ptx) == ["axpy_choice0_grid0"]
    assert re.search(r'\.file\s+\d+ ".*axpy\.tk"', ptx)


def test_ptx_and_cubin(cli: Cli) -> None:
    entries = re.findall(r"\.entry (\w+)", cli("axpy.tk --emit ptx"))
    assert sorted(entries) == ["axpy_choice0_grid0", "axpy_choice1_grid0", "axpy_general_grid0"]
    for _ in "compiled", "cached":
        report = cli("axpy.tk --variant general -o axpy.cubin --ptxas-report")
        assert re.search(r"axpy_general_grid0.*0 bytes spill stores.*Used \d+ registers", report, re.S)
        assert "warning" not in report
        assert Path("axpy.cubin").read_bytes().startswith(b"\x7fELF")


def test_a_spill_is_a_warning_at_the_grid(cli: Cli) -> None:
    Path("big.tk").write_text(
        "kernel big(x: f32[M, 256]) -> (y: f32[M, 256]) {\n"
        "  grid m in tiles(M, 160) with warps = 4 { let tile = x[m]; y[m] = tile / sum(tile) }\n}"
    )
    for _ in "compiled", "cached":
        output = cli("big.tk --variant aligned -o big.cubin")
        assert re.search(r"big.tk:2:3: warning: `big` spills registers: \d+ bytes stored", output)


def test_the_cache_is_shared_and_survives_damage(cli: Cli, tmp_path: Path) -> None:
    cache = tmp_path / "cache"
    cli.environment["TKC_CACHE_DIR"] = str(cache)
    line = "axpy.tk --emit ptx --choice 0 --variant aligned"
    with ThreadPoolExecutor(3) as pool:
        (ptx,) = set(pool.map(cli, [line] * 3))
    (entry,) = cache.iterdir()
    inode, whole = entry.stat().st_ino, entry.read_bytes()
    assert cli(line) == ptx
    assert entry.stat().st_ino == inode  # It was not written again.

    entry.write_bytes(whole.replace(b".entry", b".ENTRY"))
    assert cli(line) == ptx
    assert entry.read_bytes() == whole
    assert cli(f"{line} -D F=f16") != ptx
    assert len(list(cache.iterdir())) == 2

    shutil.rmtree(cache)
    assert cli(line, TKC_CACHE_MB="0") == ptx
    assert not cache.exists()


def test_a_toolkit_that_is_not_one(cli: Cli, tmp_path: Path) -> None:
    (tmp_path / "cuda" / "lib").mkdir(parents=True)
    (tmp_path / "cuda" / "lib" / "libnvrtc.so.13").write_text("not a library")
    assert "cannot load NVRTC from" in cli("axpy.tk --emit ptx", status=1, CUDA_HOME=str(tmp_path / "cuda"))


def test_an_old_toolkit_yields_to_a_later_one(cli: Cli, nvcc: Path, tmp_path: Path) -> None:
    (tmp_path / "old" / "lib64").mkdir(parents=True)
    for name in "libnvrtc.so", "libnvrtc.so.12", "libnvrtc.so.12.4.127":
        (tmp_path / "old" / "lib64" / name).write_text("not a library")
    cli.environment |= {"CUDA_HOME": str(tmp_path / "old"), "CUDA_PATH": str(nvcc.resolve().parents[1])}
    assert ".entry" in cli("axpy.tk --emit ptx")


def test_kernel_names_do_not_collide_with_generated_ones(cli: Cli) -> None:
    body = "(x: f32[N]) -> (y: f32[N]) { grid n in tiles(N, 32) { y[n] = x[n] } }\n"
    names = "k", "k_general", "k_general_0", "k_grid0", "k_plan"
    Path("names.tk").write_text("".join(f"kernel {name}{body}" for name in names))
    assert len(set(re.findall(r"\.entry (\w+)", cli("names.tk --emit ptx")))) == 2 * len(names)
    functions = re.findall(r"(?m)^(?:tk::Status|tk::Plan) (k\w*)\(.*", cli("names.tk"))
    assert len(set(functions)) == 2 * len(names) and "k_grid0" not in functions


def test_a_fault_in_the_simulator_has_its_place_and_calls(cli: Cli) -> None:
    Path("k.tk").write_text(
        'fn positive(v) {\n  assert v > 0, "must be positive"\n}\n'
        "kernel k(n: i32) -> (y: f32[4] = 0) {\n  grid i in range(2) {\n    positive(n - i)\n  }\n}"
    )
    assert "ran k on sim" in cli("run k.tk --on sim -D n=1")
    output = cli("run k.tk --on sim -D n=1 --debug", status=1)
    assert re.search(r"must be positive.*k.tk:2:\d+: error: .*k.tk:6:5: note: called from", output, re.S)


def test_lowered_ir_runs_if_the_tensors_suit_it(cli: Cli) -> None:
    last = re.findall(r"`([\w-]+)`", cli("gemm.tk --stop-after none", status=2))[-1]
    cli(f"gemm.tk --choice 1 --stop-after {last} -o gemm.tkir")
    sizes = "--on sim -D M=64 -D N=64 -D K="
    assert cli(f"run gemm.tkir {sizes}128") == cli(f"run gemm.tk --choice 1 {sizes}128")
    assert cli(f"run gemm.tkir {sizes}127") == cli(f"run gemm.tk --choice 1 {sizes}127")  # It repacks.
    cli(f"axpy.tk --stop-after {last} -o axpy.tkir")
    assert "`x` lacks the layout" in cli("run axpy.tkir --on sim -D M=4 -D N=127", status=1)


@pytest.mark.parametrize(
    ("arch", "instruction"), [("sm_103a", "tcgen05.mma"), ("sm_110a", "tcgen05.mma"), ("sm_121", "mma.sync")]
)
def test_the_other_blackwell_cards(cli: Cli, nvcc: Path, arch: str, instruction: str) -> None:
    sizes = "-D M=200 -D N=136 -D K=136"
    output = cli(f"run gemm.tk {sizes} --arch {arch} --on sim --check --ptxas-report --dump .")
    assert "check: c ok" in output and f"for '{arch}'" in output
    assert instruction in Path("gemm.ptx").read_text()


@pytest.mark.slow
def test_a_spill_in_the_library_is_only_a_remark(cli: Cli, source_dir: Path) -> None:
    """The same text with one more line is the user's own, who can do something about it."""
    options = "--kernel rms_norm_backward -D Z=bf16 -D D=65536 --arch sm_80 --variant aligned -o norm.cubin"
    text = (source_dir / "stdlib/norm.tk").read_text()
    Path("norm.tk").write_text(text)
    assert cli(f"norm.tk {options}") == ""
    assert re.search(r"remark: .* spills registers", cli(f"norm.tk {options} --remarks"))
    Path("norm.tk").write_text(text + "# Mine.\n")
    assert re.search(r"warning: .* spills registers", cli(f"norm.tk {options}"))
