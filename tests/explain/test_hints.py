"""Each choice is printed as a hint that gives that choice."""

import re
import subprocess

import pytest

from environment import ROOT
from explain.reports import explain, line_with, paste_hints
from run import find_programs, load_cases

PROGRAMS = {
    "samples/matmul.tk": "",
    "samples/softmax.tk": "-D F=bf16 -D N=65536",
    "samples/attention.tk": "-D D=128 -D CAUSAL=true",
    "tests/conformance/gemm/swiglu.tk": "",
    "tests/conformance/gemm/split_k.tk": "",
    "tests/conformance/sequence/mamba2.tk": "-D P=64 -D S=64",
    "tests/conformance/rows/transpose.tk": "-D T=bf16",
}


def lowered(tkc, program, options):
    command = [tkc, program, "--stop-after", "finish", *options]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    code = re.sub(r"schedule \[.*?^\]", "", done.stdout, flags=re.DOTALL | re.MULTILINE)
    return code, len(re.findall("hint-not-followed|stages-do-not-fit", done.stderr))


def pin(tkc, program, options, folder):
    """Pastes the hints into a copy, which must lower as the program does. Gives it, and its options."""
    report = explain(tkc, program, *options)
    options = [*options, "--choice", str(report["choice"]), "-I", program.parent]
    pinned = folder / program.name
    pinned.write_text(paste_hints(report, program))
    assert "warps = " in pinned.read_text()
    (code, refusals), (pinned_code, pinned_refusals) = (
        lowered(tkc, each, options) for each in (program, pinned)
    )
    assert pinned_code == code and pinned_refusals <= refusals
    return pinned, options


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a", "sm_100a", "sm_107a"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_printed_hints_give_the_same_code(tkc, tmp_path, name, arch):
    pinned, options = pin(tkc, ROOT / name, [*PROGRAMS[name].split(), "--arch", arch], tmp_path)
    again = explain(tkc, pinned, *options)
    assert all(hint["given"] for grid in again["grids"] for line in grid["lines"] for hint in line["hints"])


def constants_of(case):
    """The case's `<>` constants: those that it defines, and those that its inputs' shapes give."""
    pattern = rf"kernel {case.kernel or '[a-z_0-9]+'}\s*(?:<(.*?)>)?\((.*?)\)\s*(?:->|\{{)"
    declared, parameters = re.search(pattern, case.program.read_text(), re.DOTALL).groups("")
    values = {"T": "f32"}  # The one type that a case leaves to its inputs.
    for name, extents in re.findall(r"(\w+): \w+\[(.*?)\]", parameters):
        if name in case.inputs:
            values |= dict(zip(map(str.strip, extents.split(",")), case.inputs[name].shape, strict=False))
    values |= case.defines
    return [f"-D{name}={values[name]}" for name in re.findall(r"(?:^|,)\s*(\w+)", declared) if name in values]


@pytest.mark.slow
@pytest.mark.parametrize(
    "program", find_programs([ROOT / "tests/conformance"], ""), ids=lambda path: path.stem
)
def test_they_do_for_each_conformance_program(tkc, tmp_path, program):
    for kernel, case in {case.kernel: case for case in reversed(load_cases(program, 0))}.items():
        options = [*constants_of(case), "--arch", "sm_90a", *(["--kernel", kernel] if kernel else [])]
        pin(tkc, program, options, tmp_path)


def hints_of(grid, text):
    return {hint["name"]: hint["value"] for hint in line_with(grid, text)["hints"]}


def test_changed_hints_are_followed_and_printed_back(tkc, tmp_path):
    on_grid = {"warps": "4", "cluster": "(1, 2)", "group": "3", "descending": "(True, False)"}
    program = tmp_path / "pinned.tk"
    program.write_text(f"""kernel f(a: bf16[M, K], b: bf16[N, K]) -> (c: bf16[M, N]) {{
      grid m in tiles(M, 128), n in tiles(N, 64) with {", ".join(map(" = ".join, on_grid.items()))} {{
        var acc = zeros(f32[128, 64])
        for k in tiles(K, 64) with stages = 3 {{
          acc += a[m, k] @ b[n, k].T with swap = True
        }}
        c[m, n] = acc with bulk = False
      }}
    }}""")
    (grid,) = explain(tkc, program, "--arch", "sm_90a")["grids"]
    assert hints_of(grid, "grid m").items() >= on_grid.items()
    assert hints_of(grid, "for k") == {"stages": "3"}
    assert hints_of(grid, "acc +=")["swap"] == "True"
    assert hints_of(grid, "c[m, n]") == {"bulk": "False"}


def test_tasks_are_printed_back(tkc, tmp_path):
    program = tmp_path / "recurrence.tk"
    program.write_text("""kernel f(q: bf16[B, N, 64], k: bf16[B, N, 64], v: bf16[B, N, 64])
        -> (o: bf16[B, N, 64]) {
      grid b in range(B) {
        var state = zeros(f32[64, 64])
        for n in tiles(N, 64) {
          o[b, n] = q[b, n] @ bf16(state)
          state += k[b, n].T @ v[b, n] with task = 1
        }
      }
    }""")
    (grid,) = explain(tkc, program, "--arch", "sm_90a")["grids"]
    assert (hints_of(grid, "o[b, n] =")["task"], hints_of(grid, "state +=")["task"]) == ("0", "1")
    assert ("task1", "task0") in [(channel["from"], channel["to"]) for channel in grid["channels"]]


def test_hints_go_where_a_statement_can_take_them(tkc, tmp_path):
    program = tmp_path / "calls.tk"
    program.write_text("""fn short(x, y) = x @ y.T
    fn long(x, y) {
      return x @ y.T
    }
    kernel f(a: bf16[M, 64], b: bf16[128, 64]) -> (c: f32[M, 128], d: f32[M, 128], e: f32[M, 128]) {
      grid m in tiles(M, 128) {
        let x, y = a[m], b[:]
        c[m] = short(x, y)
        d[m] = long(x, y[:] * 2) with swap = True
        e[m] = long(x, y[:] * 3) with swap = False
      }
    }""")
    (grid,) = explain(tkc, program, "--arch", "sm_90a")["grids"]
    assert not hints_of(grid, "fn short") and "swap" in hints_of(grid, "c[m] =")
    assert "swap" not in hints_of(grid, "return")
    assert (hints_of(grid, "d[m] =")["swap"], hints_of(grid, "e[m] =")["swap"]) == ("True", "False")


def test_an_imported_function_gets_its_hints_on_the_call(tkc, tmp_path):
    (tmp_path / "other.tk").write_text("fn square(x) {\n  return x @ x\n}\n")
    program = tmp_path / "caller.tk"
    program.write_text("""import "other.tk"
    kernel f(x: bf16[B, 64, 64]) -> (y: f32[B, 64, 64]) {
      grid b in range(B) {
        y[b] = square(x[b])
      }
    }""")
    (grid,) = explain(tkc, program, "--arch", "sm_90a")["grids"]
    assert "split" in hints_of(grid, "y[b] =") and not hints_of(grid, "return")
