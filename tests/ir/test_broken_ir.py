"""A share of the random edits that mutate.py and damage.py make."""

from pathlib import Path

import damage
import mutate
import pytest


@pytest.mark.slow
@pytest.mark.usefixtures("nvcc")
@pytest.mark.parametrize("first", range(0, 120, 40))
def test_the_verifier_refuses_what_the_simulator_would(tkc: Path, first: int) -> None:
    verdicts = {seed: mutate.try_seed(tkc, seed) for seed in range(first, first + 40)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.failed} == {}
    assert {"refused", "clean"} <= {verdict.kind for verdict in verdicts.values()}


@pytest.mark.slow
def test_damaged_ir_gets_cuda_or_an_error(tkc: Path) -> None:
    assert {damage.try_seed(tkc, seed) for seed in range(400)} == {"compiled", "refused"}
