"""Tensor cores and TMA, against their rules written out in NumPy."""

import math

import numpy as np
import pytest

from probes import decode, encode, module_of, symbol_of
from tile_probes import REGISTERS, SHARED_BYTES, THREADS, Map, mma, ragged, tma

LANES = np.arange(32)
ROW, PAIR = LANES // 4, LANES % 4 * 2


def summed_as_by_a_card(old, left, right):
    """Each term keeps 25 bits below the largest exponent, and the sum keeps 23 below its own."""
    terms = [old, *(left * right)]
    if not np.isfinite(terms).all():
        return sum(map(float, terms))

    def exponent(x):
        return max(math.frexp(x)[1] - 1, -126)

    exponents = [exponent(old), *(exponent(x) + exponent(y) for x, y in zip(left, right))]
    top = max((e for e, term in zip(exponents, terms) if term), default=0)
    total = math.ldexp(sum(math.trunc(math.ldexp(term, 25 - top)) for term in terms), top - 25)
    kept = math.ldexp(math.trunc(math.ldexp(total, 23 - exponent(total))), exponent(total) - 23)
    return kept if abs(kept) < 2.0**128 else math.copysign(math.inf, kept)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("scale", [1, 2.0**-40, 2.0**-66, 2.0**62], ids=["one", "small", "tiny", "huge"])
@pytest.mark.parametrize("special", [0, np.inf, np.nan])
def test_bf16_sums_are_exact_to_the_bit(sim, scale, special):
    rng = np.random.default_rng(0)
    a, b = (
        rng.standard_normal((rows, 16)) * 2.0 ** rng.integers(-6, 3, (rows, 16)) * scale for rows in (16, 8)
    )
    a[3], b[2, 5] = 0, special
    a, b = encode(a, "bf16"), encode(b, "bf16")
    old = (rng.standard_normal((16, 8)) * scale**2 * rng.integers(0, 2, (16, 8))).astype(np.float32)

    state = np.zeros((THREADS, REGISTERS), np.uint32)
    for i in range(4):
        state[LANES, i] = old.view(np.uint32)[ROW + i // 2 * 8, PAIR + i % 2]
        state[LANES, 16 + i] = a.view(np.uint32)[ROW + i % 2 * 8, LANES % 4 + i // 2 * 4]
    for i in range(2):
        state[LANES, 24 + i] = b.view(np.uint32)[ROW, LANES % 4 + i * 4]
    probe, registers, unused = (
        mma("f32", "bf16", "bf16", 16),
        sim.upload(state),
        np.zeros(SHARED_BYTES, np.uint8),
    )
    arguments = [sim.upload(unused), registers, np.uint64(0), unused[:128]]
    sim.launch(sim.load(module_of([probe])), symbol_of(probe), arguments, 1, THREADS, SHARED_BYTES + 8)

    after = sim.download(registers).view(np.float32)
    left, right = decode(a, "bf16"), decode(b, "bf16")
    for lane, i in np.ndindex(32, 4):
        m, n = ROW[lane] + i // 2 * 8, PAIR[lane] + i % 2
        expected = summed_as_by_a_card(float(old[m, n]), left[m], right[n])
        np.testing.assert_equal(after[lane, i], np.float32(expected), err_msg=f"at {m}, {n}")


def run_copy(sim, probe):
    """Shared memory and the tensor, in 16-bit elements, before and after."""
    outcome = probe.run(sim, sim.load(module_of([probe])), symbol_of(probe))
    starts = np.cumsum([THREADS * REGISTERS * 2, SHARED_BYTES // 2])
    before, after = (
        np.split(words.ravel().view(np.uint16), starts) for words in (outcome.sources, outcome.values)
    )
    return before[1], before[2], after[1], after[2]


def unswizzled(shared, rows):
    chunks = shared.reshape(-1, 8, 8)
    return np.array([chunks[row, np.arange(8) ^ row % 8].ravel() for row in range(rows)])


@pytest.mark.parametrize("row", [0, 16, 21])
def test_a_ragged_view_loads_none_of_its_neighbours_rows(sim, row):
    _, tensor, shared, _ = run_copy(sim, ragged("load", 7, 21, row))
    view = np.vstack([tensor.reshape(-1, 64)[7:28], np.zeros((16, 64), np.uint16)])
    np.testing.assert_array_equal(unswizzled(shared, 16), view[row : row + 16])


def test_a_ragged_view_stores_none_of_its_neighbours_rows(sim):
    shared, before, _, after = run_copy(sim, ragged("store", 7, 21, 16))
    expected = before.reshape(-1, 64).copy()
    expected[23:28] = unswizzled(shared, 5)
    np.testing.assert_array_equal(after.reshape(-1, 64), expected)


def test_a_store_is_clipped_in_units_of_16_bytes(sim):
    shared, before, _, after = run_copy(
        sim, tma("store", "bf16", Map((99, 50), (256,), (64, 16), 128), (64, 40))
    )
    expected = before.reshape(-1, 128).copy()
    expected[40:50, 64:104] = unswizzled(shared, 10)[:, :40]
    np.testing.assert_array_equal(after.reshape(-1, 128), expected)


def test_a_load_is_filled_element_by_element(sim):
    _, tensor, shared, _ = run_copy(sim, tma("load", "bf16", Map((43, 9), (256,), (64, 16), 128), (-8, -3)))
    expected = np.pad(tensor.reshape(-1, 128)[:9, :43], ((3, 4), (8, 13)))
    np.testing.assert_array_equal(unswizzled(shared, 16), expected)
