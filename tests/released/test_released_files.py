"""The files in this folder were written by tkc 0.1.0, and must never be written again.

A tuning entry is keyed by a hash of the tile IR's text. If one has gone stale here, then so have the files
that users have committed: keep that text as it was for the programs that 0.1.0 accepted.
"""

import json
import subprocess
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ENTRIES = [
    pytest.param(
        path.with_name(path.name.split(".")[0] + ".tk"), json.loads(line), id=f"{path.name}:{number}"
    )
    for path in sorted(HERE.glob("*.tuning.jsonl"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
]

# Each entry's hints, as they would be written in the source.
HINTED = {
    "grid0.ctas": ("reversed(tiles(N, BM)) {", "reversed(tiles(N, BM)) with ctas = 3 {"),
    "grid0.group": ("tiles(N, BN) {", "tiles(N, BN) with group = 8 {"),
    "product0.swap": ("b[n, k].T", "b[n, k].T with swap = True"),
    "store0.late": ("c[m, n] = acc", "c[m, n] = acc with late = False"),
}


def explain(tkc: Path, program: Path, entry: dict, *options: str) -> dict:
    defines = [f"-D{name}={value}" for name, value in (entry["constants"] | entry["sizes"]).items()]
    command = [tkc, "explain", program, "--json", "--kernel", entry["kernel"], "--arch", entry["arch"]]
    done = subprocess.run([*command, *defines, *options], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["kernels"][0]


def schedule(kernel: dict) -> list:
    fields = "threads", "ctas", "occupancy", "roles", "tile_registers"
    return [[grid[field] for field in fields] for grid in kernel["grids"]]


@pytest.mark.parametrize(("program", "entry"), ENTRIES)
def test_a_released_entry_is_used_with_its_hints(
    tkc: Path, tmp_path: Path, program: Path, entry: dict
) -> None:
    tuned = explain(tkc, program, entry)
    findings = {finding["id"]: finding["text"] for finding in tuned["findings"]}
    assert "tuning-stale" not in findings
    assert f"timed at {entry['us']:.2f} us" in findings["tune-choice"]
    assert tuned["constants"] == entry["constants"] | entry["choice"]

    source = program.read_text()
    for hint in entry["hints"]:
        assert source.count(HINTED[hint][0]) == 1
        source = source.replace(*HINTED[hint])
    (tmp_path / program.name).write_text(source)
    assert schedule(tuned) == schedule(
        explain(tkc, tmp_path / program.name, entry, f"--choice={tuned['choice']}")
    )


@pytest.mark.parametrize("program", ["matmul.tk", "attention.tk -DD=64 -DCAUSAL=True"])
def test_a_launcher_holds_the_released_entries(tkc: Path, program: str) -> None:
    command = [tkc, *program.split(), "--arch=sm_90a", "--variant=aligned"]
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(", as tuned") == 1  # Of each file's entries, one has hints.
