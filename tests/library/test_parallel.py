"""stdlib/parallel.tk against what one GPU would compute. Every array here has an axis for the ranks.

The simulator takes each kernel once. With TKC_EVERY_RANK_CASE=1, it takes each on every count of ranks,
target and seed.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable

import numpy as np
import pytest

from environment import ROOT
from numerics import attention_scores, f64, logsumexp, normal, prefix_sums, small_integers, softmax
from run import Case, parse_options, run_case

RANKS = (1, 2, 3, 4, 8)
TARGETS = ("sm_80", "sm_90a", "sm_100a", "sm_107a")
BF16 = {"F": "bf16"}


def case(kernel, inputs, expected, tolerance=0.0, **defines) -> Case:
    return Case(ROOT / "stdlib/parallel.tk", 0, inputs, expected, tolerance, defines, kernel)


def for_all(ranks, array):
    return np.stack([array] * ranks)


def all_gather(rng, ranks):
    x = normal(rng, (ranks, 8200))
    return case("all_gather", {"x": x}, {"y": for_all(ranks, x)}, **BF16)


def reduce_scatter(rng, ranks):
    x = small_integers(rng, (ranks, ranks, 2051))
    return case("reduce_scatter", {"x": x}, {"y": x.sum(0)}, **BF16)


def all_reduce(rng, ranks, length=2500):
    x = small_integers(rng, (ranks, length))
    return case("all_reduce", {"x": x}, {"y": for_all(ranks, x.sum(0))}, **BF16)


def all_reduce_in_shares(rng, ranks):
    return all_reduce(rng, ranks, 2**19 // ranks + 24)


def all_reduce_of_integers(rng, ranks):
    x = rng.integers(-(2**40), 2**40, (ranks, 5))
    return case("all_reduce", {"x": x}, {"y": for_all(ranks, x.sum(0))})


def all_gather_matmul(rng, ranks, m=136, n=72, k=520):
    x, w = normal(rng, (ranks, m, k)), normal(rng, (ranks, n, k))
    y = np.einsum("rmk,snk->srmn", f64(x), f64(w), optimize=True)
    return case("all_gather_matmul", {"x": x, "w": w}, {"y": y}, 4e-3, **BF16)


def matmul_reduce_scatter(rng, ranks, m=136, n=264, k=72):
    x, w = normal(rng, (ranks, ranks, m, k)), normal(rng, (ranks, n, k))
    y = np.einsum("srmk,snk->rmn", f64(x), f64(w), optimize=True)
    return case("matmul_reduce_scatter", {"x": x, "w": w}, {"y": y}, 5e-3, **BF16)


def matmul_all_reduce(rng, ranks, m=136, n=520, k=72):
    x, w = normal(rng, (ranks, m, k)), normal(rng, (ranks, n, k))
    y = np.einsum("smk,snk->mn", f64(x), f64(w), optimize=True)
    return case("matmul_all_reduce", {"x": x, "w": w}, {"y": for_all(ranks, y)}, 5e-3, **BF16)


def odd(product):
    """No row is a whole number of 16 bytes."""
    return lambda rng, ranks: product(rng, ranks, m=33, n=35, k=37)


def ring_attention(rng, ranks, causal=False):
    q, k, v = (normal(rng, (1, heads, ranks * 72, 64)) for heads in (4, 2, 2))
    scores = attention_scores(q, k.repeat(2, 1), 64**-0.5, causal)
    expected = {"o": softmax(scores) @ f64(v).repeat(2, 1), "lse": logsumexp(scores)}
    inputs, expected = (
        {name: np.stack(np.split(array, ranks, 2)) for name, array in arrays.items()}
        for arrays in ({"q": q, "k": k, "v": v}, expected)
    )
    return case("ring_attention", inputs, expected, 6e-3, CAUSAL=causal, **BF16)


TOKENS, TOP, EXPERTS, CAPACITY = 21, 2, 3, 37


def route(rng, ranks):
    """Gives the choices, of which some name no expert and some find no room; their places; and the starts."""
    experts = rng.integers(-1, ranks * EXPERTS + 1, (ranks, TOKENS * TOP), np.int32)
    places, starts = np.full_like(experts, -1), []
    for rank in range(ranks):
        choices = [np.flatnonzero(experts == rank * EXPERTS + expert) for expert in range(EXPERTS)]
        kept = np.concatenate(choices)[:CAPACITY]
        places.flat[kept] = rank * CAPACITY + np.arange(len(kept))
        starts.append(np.minimum(prefix_sums([len(each) for each in choices]), CAPACITY))
    return experts, places, np.stack(starts)


def expert_places(rng, ranks):
    experts, places, starts = route(rng, ranks)
    expected = {"places": places, "starts": starts}
    return case("expert_places", {"experts": experts}, expected, E=EXPERTS, C=CAPACITY)


def dispatch(rng, ranks):
    x, places = normal(rng, (ranks, TOKENS, 520)), route(rng, ranks)[1].reshape(ranks, TOKENS, TOP)
    rows = np.zeros((ranks * CAPACITY + 1, 520), np.float32)
    rows[places] = x[:, :, None]
    expected = {"rows": rows[:-1].reshape(ranks, CAPACITY, -1)}
    return case("dispatch", {"x": x, "places": places}, expected, C=CAPACITY, **BF16)


def combine(rng, ranks):
    rows, places = small_integers(rng, (ranks, CAPACITY, 520)), route(rng, ranks)[1]
    places, weights = places.reshape(ranks, TOKENS, TOP), small_integers(rng, (ranks, TOKENS, TOP))
    y = (rows.reshape(-1, 520)[places] * (weights * (places >= 0))[..., None]).sum(2)
    return case("combine", {"rows": rows, "places": places, "weights": weights}, {"y": y}, **BF16)


PRODUCTS = (all_gather_matmul, matmul_reduce_scatter, matmul_all_reduce)
COLLECTIVES = (all_gather, reduce_scatter, all_reduce, all_reduce_in_shares, all_reduce_of_integers)
CASES: dict[str, Callable[..., Case]] = {
    **{each.__name__: each for each in (*COLLECTIVES, *PRODUCTS, expert_places, dispatch, combine)},
    **{f"odd_{each.__name__}": odd(each) for each in PRODUCTS},
    "ring_attention": ring_attention,
    "causal_ring_attention": lambda rng, ranks: ring_attention(rng, ranks, causal=True),
}
SIMULATED = [
    ("all_reduce_in_shares", 3, "sm_90a", 0),
    ("all_gather_matmul", 3, "sm_90a", 0),
    ("all_gather_matmul", 2, "sm_100a", 2),
    ("matmul_reduce_scatter", 3, "sm_107a", 1),
    ("matmul_all_reduce", 2, "sm_90a", 2),
    ("causal_ring_attention", 3, "sm_90a", 1),
    ("expert_places", 4, "sm_80", 2),
    ("dispatch", 8, "sm_90a", 0),
    ("combine", 3, "sm_80", 1),
]
if os.environ.get("TKC_EVERY_RANK_CASE"):
    SIMULATED = list(itertools.product(CASES, RANKS, TARGETS, range(3)))


def assert_passes(case, ranks, *flags):
    case.ranks = ranks
    outcome = run_case(case, parse_options([*flags, "--timeout=300"]))
    assert not outcome.failure, f"{outcome.failure}\n{outcome.details}"


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", CASES)
def test_in_the_interpreter(tkc, rng, name, ranks):
    assert_passes(CASES[name](rng, ranks), ranks, f"--tkc={tkc}", "--on=ref")


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize(("name", "ranks", "target", "seed"), SIMULATED)
def test_in_the_simulator(tkc, rng, name, ranks, target, seed):
    flags = ["--on=sim", f"--arch={target}", f"--seed={seed}", *["--choice=0"] * ("matmul" in name)]
    assert_passes(CASES[name](rng, ranks), ranks, f"--tkc={tkc}", *flags)


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
def test_a_rack_of_72_ranks(tkc, rng):
    rack = matmul_reduce_scatter(rng, 72, m=2, n=8, k=8)
    assert_passes(rack, 72, f"--tkc={tkc}", "--on=sim", "--arch=sm_100a", "--choice=2")


@pytest.mark.gpu
@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("name", CASES)
def test_on_the_cards(tkc, rng, name, ranks):
    assert_passes(CASES[name](rng, ranks), ranks, f"--tkc={tkc}", "--on=gpu")
