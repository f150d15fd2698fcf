"""Loops that leave early agree with the interpreter, however they are pipelined.

An exit that depends on a tile makes loads and products start in vain. Each pipeline has its own way to
drop those, so bodies, exits and schedules are crossed. Items leave after different numbers of iterations.
"""

import itertools
import subprocess

import pytest

PROGRAM = """
kernel leaves(a: bf16[M, 64], b: bf16[K, 64], v: bf16[K, 64], g: f32[K]) -> (c: f32[M, 64]) {{
  grid m in tiles(M, 128) {hints} {{
    let q, limit = a[m], f32(m.start) * 0.6 + 20.0
    var acc, total = zeros(f32[128, 64]), zeros(f32[128, 1])
    {loop}
    c[m] = acc + total
  }}
}}
"""
BODIES = {
    "attention": "let p = exp2(q @ b[k].T * 0.05)\ntotal += rowsum(p)\nacc = acc * 0.5 + bf16(p) @ v[k]",
    "one_tile": "let keys = b[k]\nlet p = exp2(q @ keys.T * 0.05)\ntotal += rowsum(p)\nacc += bf16(p) @ keys",
    "gemm": "acc += a[m + k.start] @ b[k]\ntotal += 64.0 + sum(g[k])",
}
EXITS = {
    "reduced": "amin(total) > limit",
    "element": "total[0, 0] > limit",
    "either": "k.end >= K or amin(total) > limit",
    "result": "amax(abs(acc)) > limit * 0.3",
    "scalar": "g[k.start] * 40.0 + f32(k.start) > limit",
    "counted": "k.start >= m.start or k.end > K - 60",
}
LOOPS = {
    "last": "for k in tiles(K, 64) {{\n{body}\nif {exit} {{ break }}\n}}",
    "first": "for k in tiles(K, 64) {{\nif {exit} {{ break }}\n{body}\n}}",
    "skips": "for k in tiles(K, 64) {{\nif g[k.start] < 0 {{ continue }}\n{body}\nif {exit} {{ break }}\n}}",
    "endless": "var i = 0\nwhile True {{\nlet k = span(i, 64)\ni += 64\n{body}\n"
    "if i > K or {exit} {{ break }}\n}}",
}
SCHEDULES = [("sm_90a", ""), ("sm_90a", "with loader = False"), ("sm_80", ""), ("sm_100a", "")]
CROSSED = list(itertools.product(BODIES, EXITS, LOOPS))
CASES = [
    *(
        pytest.param(*case, hints, ["--on", "sim", "--sms", "2", "--arch", arch], marks=pytest.mark.slow)
        for case, (arch, hints) in list(itertools.product(CROSSED, SCHEDULES))[::3]
    ),
    *(pytest.param(*case, "", ["--on", "gpu"], marks=pytest.mark.gpu) for case in CROSSED),
]


@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(("body", "exit", "loop", "hints", "options"), CASES)
def test_a_loop_that_leaves_early_is_right(tkc, tmp_path, body, exit, loop, hints, options):
    program = tmp_path / "leaves.tk"
    program.write_text(
        PROGRAM.format(hints=hints, loop=LOOPS[loop].format(body=BODIES[body], exit=EXITS[exit]))
    )
    command = [tkc, "run", program, "-DM=640", "-DK=448", "--check", *options]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[:2000]
