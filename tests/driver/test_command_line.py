"""Options, exit statuses and files. Nothing here needs CUDA."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from driver.command import Cli

RUN = "run axpy.tk --on ref -D M=3 -D N=5"
STEPS = "run host.tk --on ref --kernel two_steps -D N=3"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no file or command"),
        ("compile axpy.tk", "`compile` is neither a command nor a file"),
        ("axpy.tk --fast", "--fast"),
        ("run", "FILE is required"),
        ("axpy.tk --arch sm_75", "no target `sm_75`"),
        ("axpy.tk --emit sass", "sass"),
        ("axpy.tk -o axpy.txt", "cannot tell from `axpy.txt` what to emit"),
        ("axpy.tk --emit cuda -o axpy.tk", "would replace the input"),
        ("axpy.tk --emit cuda -o axpy.h", "where the header goes"),
        ("axpy.tk --stop-after nothing", "there is no pass `nothing`"),
        ("axpy.tk --print-after nothing", "there is no pass `nothing`"),
        ("axpy.tk --stop-after simplify --emit ptx", "cannot `--emit ptx`"),
        ("axpy.tk --choice 2", "has no choice 2; its last is 1"),
        ("axpy.tk --kernel other", "has no kernel `other`\nhelp: it has `axpy`"),
        ("axpy.tk -D F", "not of the form NAME=VALUE"),
        ("axpy.tk -D F=f16 -D F=f32", "gives `F` two values"),
        ("axpy.tk -D G=1", "no constant `G`\nhelp: `-D` can set `F`, `BM` and `bias`"),
        ("axpy.tk -D M=1", "`M` is a run-time value"),
        ("check axpy.tk -D alpha=1", "`alpha` is a run-time value"),
        ("axpy.tk -D x=1", "`x` is a tensor"),
        ("axpy.tk -D bias=yes", "true or false, not `yes`"),
        ("run host.tk", "several kernels: `fills`, `two_steps`"),
        ("run axpy.tk --on ref -D M=3", "add `-D N=VALUE`"),
        ("run axpy.tk --on ref -D M=3 -D N=-1", "from 0 to 2146435072, not `-1`"),
        (f"{RUN} -D alpha=much", "`alpha` has type f32, which cannot hold `much`"),
        (f"{RUN} --in out=x.npy", "`out` is a result"),
        (f"{RUN} --in alpha=x.npy", "give it as `-D alpha=VALUE`"),
        (f"{RUN} --out x=x.npy", "`x` is only read"),
        (f"{RUN} --out z=x.npy", "has no tensor `z`"),
        (f"{RUN} --seed -1", "not a whole number"),
        (f"{RUN} --sms 0", "from 1 to 1024"),
        ("run axpy.tk --on gpu --sms 2", "a GPU has its own"),
        (f"{STEPS} -D B=1 -D times=1", "`bounds` holds i32"),
        (f"{STEPS} --in bounds=bounds.npy", "`times`"),
        (f"{STEPS} --in bounds=bounds.npy -D times=128", "type i8, which cannot hold `128`"),
    ],
)
def test_wrong_usage(cli: Cli, line: str, message: str) -> None:
    np.save("bounds.npy", np.zeros(2, np.int32))
    assert message in cli(line, status=2)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("missing.tk", "missing.tk"),
        ("missing.tkir", "cannot read `missing.tkir`"),
        ("empty.tk", "has no kernel to compile"),
        ("run empty.tk", "has no kernel to run"),
        ("axpy.tk -o no/such.cu", "there is no folder `no`"),
        ("axpy.tk -o /dev/full", "No space left"),
        (f"{RUN} --in x=missing.npy", "missing.npy"),
        (f"{RUN} --in x=axpy.tk", "axpy.tk"),
        (f"{RUN} --in x=floats.npy", "`x`"),
        (f"{RUN} --out out=no/such.npy", "no/such.npy"),
        (f"{STEPS} -D times=1 --in bounds=floats.npy", "`bounds`"),
        (f"{STEPS} -D times=0 --in bounds=bounds.npy", '100% of "times" must be positive'),
        ("run axpy.tk --on ref -D M=2000000000 -D N=2000000000", "`x`"),
    ],
)
def test_faults(cli: Cli, line: str, message: str) -> None:
    Path("empty.tk").touch()
    np.save("floats.npy", np.ones(2, np.float32))
    np.save("bounds.npy", np.zeros(2, np.int32))
    assert message in cli(line, status=1)


def test_version_and_help(cli: Cli) -> None:
    assert re.fullmatch(r"tkc \d+\.\d+\.\d+\n", cli("--version"))
    assert cli("help run") == cli("run --help")


def test_the_manual_has_every_option(cli: Cli, source_dir: Path) -> None:
    manual = (source_dir / "docs" / "command-line.md").read_text()
    helps = "".join(cli(f"{command} --help") for command in ("", "check", "run", "headers"))
    options = set(re.findall(r"(?m)^  (--?[\w-]+)", helps)) - {"-h", "--version"}
    assert len(options) > 20
    assert not [option for option in options if f"`{option}" not in manual]


def test_it_runs_alone_wherever_it_is_copied(cli: Cli, tkc: Path) -> None:
    cli.program = Path(shutil.copy(tkc, cli.folder))
    cli.environment = {"TKC_CUDA_HOME": "/nonexistent"}
    source = "kernel k(x: f32[N]) -> (y: f32[N]) { grid n in tiles(N, 8) { y[n] = relu(x[n]) } }"
    assert "ran k on ref" in cli("run - --on ref -D N=3", stdin=source)
    assert "__global__" in cli("-", stdin=source)
    libraries = subprocess.run(["ldd", tkc], capture_output=True, text=True, check=True).stdout
    assert "libc.so" in libraries
    assert not re.findall(r"lib(?:LLVM|fmt|z|tinfo|stdc|cuda|nvrtc)\S*", libraries)


def test_a_missing_toolkit_has_a_fix(cli: Cli) -> None:
    for line in "axpy.tk --emit ptx", "axpy.tk -o axpy.so", "run axpy.tk --on sim -D M=1 -D N=1":
        output = cli(line, status=1, TKC_CUDA_HOME="/nonexistent")
        assert "TKC_CUDA_HOME is `/nonexistent`, which has no " in output
        assert "help: set it to a CUDA toolkit" in output


def test_cuda_comes_with_a_header_and_is_deterministic(cli: Cli) -> None:
    cli("axpy.tk -o first.cu")
    assert Path("first.cu").read_text() == cli("axpy.tk")
    assert "///   -> out: f32[M, N]\n" in Path("first.h").read_text()
    assert "bias" not in Path("first.h").read_text()
    cli("axpy.tk -o second.cu -D bias=true -D F=bf16")
    assert "const tk::View<const float, 1> &bias" in Path("second.h").read_text()
    assert "const tk::View<tk::bf16, 2> &out" in Path("second.h").read_text()


def test_a_failure_keeps_old_files(cli: Cli) -> None:
    Path("bad.tk").write_text("kernel k() -> (y: f32[4]) { grid i in range(1) { y[0] = 1.0 } }")
    for name in "old.cu", "old.npy":
        Path(name).write_text("old")
    Path("old.h").mkdir()
    before = sorted(Path().iterdir())
    assert "it is a folder" in cli("axpy.tk -o old.cu", status=1)
    assert "bad.tk:1:" in cli("run bad.tk --on ref --out y=old.npy", status=1)
    assert Path("old.cu").read_text() == Path("old.npy").read_text() == "old"
    assert sorted(Path().iterdir()) == before


def test_ir_text_is_an_input(cli: Cli) -> None:
    cli("axpy.tk -o axpy.tkir")
    assert cli("axpy.tkir --emit ir") == Path("axpy.tkir").read_text()
    assert cli(RUN.replace("axpy.tk", "axpy.tkir")) == cli(RUN)
    assert cli("axpy.tkir --list-choices") == "0 axpy F=f32 BM=16\n1 axpy F=f32 BM=8\n"


def test_passes_can_be_watched(cli: Cli) -> None:
    passes = re.findall(r"# axpy after (\S+)", cli("axpy.tk -D BM=8 --print-after all"))
    assert len(passes) > 2
    stopped = cli(f"axpy.tk -D BM=8 --print-after all --stop-after {passes[1]}")
    assert re.findall(r"# \w+ after (\S+)", stopped) == passes[:2]


def test_inputs_fix_types_extents_and_optional_tensors(cli: Cli) -> None:
    x, bias = np.arange(6, dtype=np.float16).reshape(2, 3), np.array([10, 20, 30], np.float32)
    np.save("x.npy", x)
    np.save("bias.npy", bias)
    output = cli("run axpy.tk --on ref --in x=x.npy --in y=x.npy --in bias=bias.npy --out out=out.npy")
    assert output == (
        "ran axpy on ref (the interpreter) with F=f16 BM=16 M=2 N=3\n"
        "out: f16[2, 3] = 10, 23, 36, 19, 32, 45\n"
    )
    np.testing.assert_array_equal(np.load("out.npy"), 3 * x + bias.astype(np.float16), strict=True)


def test_random_inputs_are_seeded_normals(cli: Cli) -> None:
    def draw(options: str) -> np.ndarray:
        cli(f"run axpy.tk --on ref -D M=300 -D N=300 --out out=out.npy {options}")
        return np.load("out.npy").astype(np.float64)

    y = draw("-D alpha=0")
    assert abs(y.mean()) < 0.02 and abs(y.std() - 1) < 0.02 and abs((y**4).mean() - 3) < 0.15
    assert abs(draw("-D alpha=-1").var() - 2) < 0.05  # x and y are independent.
    np.testing.assert_array_equal(draw("-D alpha=0 --seed 0"), y)
    assert (draw("-D alpha=0 --seed 1") != y).mean() > 0.99


def test_bytes_and_bools_are_random_too(cli: Cli) -> None:
    Path("bytes.tk").write_text("kernel f(inout a: i8[N], inout b: u8[N], inout c: bool[N]) { }")
    cli("run bytes.tk --on ref -D N=20000 --out a=a.npy --out b=b.npy --out c=c.npy")
    a, b, c = (np.load(f"{name}.npy") for name in "abc")
    assert abs(a.mean()) < 1 and abs(b.mean() - 128) < 1 and abs(c.mean() - 0.5) < 0.02
    assert abs(a.std() - 32) < 1 and abs(b.std() - 32) < 1


def test_headers_are_the_runtime(cli: Cli, source_dir: Path) -> None:
    runtime = source_dir / "runtime" / "include"
    for line in "headers", "headers here":
        folder = Path(cli(line).strip())
        assert {path.relative_to(folder): path.read_text() for path in folder.rglob("*.*")} == {
            path.relative_to(runtime): path.read_text() for path in runtime.rglob("*.*")
        }
