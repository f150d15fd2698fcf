"""Whatever compiles can be explained."""

import json
import subprocess

import pytest

from generator import generate

ARCHS = ["sm_80", "sm_90a", "sm_100a"]


def refuse(constant):
    raise ValueError(f"{constant} is not JSON")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18))
def test_a_generated_program(tkc, tmp_path, seed):
    program, page = tmp_path / "program.tk", tmp_path / "page.html"
    program.write_text(generate(seed)[0])
    command = [tkc, "explain", program, "--arch", ARCHS[(seed + 1) % len(ARCHS)], "--json", "--html", page]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 1 and "[out-of-" in done.stderr:
        pytest.skip("it outgrows the target")
    assert done.returncode == 0, done.stderr
    (kernel,) = json.loads(done.stdout, parse_constant=refuse)["kernels"]
    for grid in kernel["grids"]:
        assert grid["occupancy"]["ctas"] >= 1 and all(finding["text"] for finding in grid["findings"])
        for memory in grid["memories"]:
            ends = [buffer["offset"] + buffer["size"] * buffer["stages"] for buffer in memory["buffers"]]
            assert max(ends, default=0) <= memory["used"] <= memory["limit"]
    assert page.read_text().count("<h2>") == len(kernel["grids"]) and '"nan' not in page.read_text()
