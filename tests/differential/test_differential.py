"""A few generated programs, and the tools that find and shrink a failing one."""

from __future__ import annotations

import pytest

import fuzz
from generator import generate
from reducer import reduce


def assert_agrees(seed, *options):
    verdict = fuzz.try_seed(seed, fuzz.parse_options([str(seed), *map(str, options)]))
    assert verdict.kind == "agrees", verdict.details


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("seed", range(1000, 1032))
def test_simulator_agrees(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--arch", ["sm_90a", "sm_100a", "sm_80", "sm_107a"][seed // 2 % 4])


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("seed", range(300, 304))
def test_sorts_gathers_and_calls_agree(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--arch", ["sm_90a", "sm_100a", "sm_80", "sm_107a"][seed % 4])


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("seed", [15, 31, 47])
def test_tasks_agree(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--arch", "sm_90a")


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
def test_a_loop_writes_columns_only_once_their_last_tile_is_read(tkc):
    assert_agrees(30546, "--tkc", tkc, "--arch", "sm_107a")


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("seed", range(4))
def test_ranks_agree(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--across", "--arch", ["sm_90a", "sm_100a", "sm_80", "sm_107a"][seed])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16, 23))
def test_gradients_agree_with_forward_mode(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--on", "ref", "--grad")


@pytest.mark.slow
def test_a_wrong_gradient_is_noticed(tkc, tmp_path):
    trial = fuzz.Trial(1, tmp_path, fuzz.parse_options(["1", "--tkc", str(tkc), "--on", "ref", "--grad"]))
    x = next(each for each in trial.tensors if each.role == "in" and each.dtype in ("f32", "f16", "bf16"))
    first = f"f32({x.name}[{', '.join('0' * len(x.shape))}])"
    kernel = f"kernel generated( {x.name}: {x.dtype}{list(x.shape)}) -> (y: f32[1])"
    kernel += " { grid i in range(1) { y[0] = VALUE } }"
    assert trial.judge(kernel.replace("VALUE", f"{first} + {first}")).kind == "agrees"
    assert trial.judge(kernel.replace("VALUE", f"{first} + detach({first})")).kind == "differs"


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(1000, 1030))
def test_gpu_agrees(tkc, seed):
    assert_agrees(seed, "--tkc", tkc, "--on", "gpu")


@pytest.mark.usefixtures("nvcc")
def test_a_wrong_result_is_noticed(tkc, tmp_path):
    trial = fuzz.Trial(1000, tmp_path, fuzz.parse_options(["1000", "--tkc", str(tkc)]))
    trial.flags += ["-D", "zero=1"]
    output = next(tensor for tensor in trial.tensors if tensor.role == "inout")
    parameter = f"inout {output.name}: {output.dtype}{list(output.shape)}"
    store = f"{output.name}[{', '.join('0' * len(output.shape))}] = zero"
    verdict = trial.judge(f"kernel k({parameter}, zero: i32 = 0) {{ grid i in range(1) {{ {store} }} }}")
    assert verdict.kind == "differs"


def test_reducer_keeps_only_what_the_failure_needs():
    seed = next(seed for seed in range(1000, 1100) if generate(seed)[0].count(" @ ") > 3)
    text, _ = generate(seed)
    assert text == generate(seed)[0]
    reduced = reduce(text, lambda candidate: " @ " in candidate)
    assert reduced.count(" @ ") == 1
    assert len(reduced) < len(text) / 2
