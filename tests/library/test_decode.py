"""stdlib/decode.tk against attention over each sequence's own keys, in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f64, logsumexp, normal, softmax


def check_decode(check, rng, lengths, heads, kv_heads, d, page, dtype="bf16"):
    """Unused slots hold NaN, and unused entries of the table point anywhere."""
    batch, max_pages = len(lengths), -(-max(lengths) // page) + 1
    q = normal(rng, (batch, heads, d), dtype, std=2)
    k_cache, v_cache = np.full((2, batch * max_pages, page, kv_heads, d), np.nan, np.float32)
    table = rng.permutation(batch * max_pages).reshape(batch, max_pages).astype(np.int32)
    o, lse = np.zeros(q.shape), np.zeros(q.shape[:2])
    for b, length in enumerate(lengths):
        k, v = normal(rng, (2, length, kv_heads, d), dtype)
        slots = table[b, np.arange(length) // page], np.arange(length) % page
        k_cache[slots], v_cache[slots] = k, v
        unused = table[b, -(-length // page) :]
        unused[:] = rng.choice([-1, 0, 2**31 - 1], len(unused))
        keys, values = (f64(x).repeat(heads // kv_heads, 1) for x in (k, v))
        scores = np.einsum("hd,nhd->hn", f64(q[b]), keys) * d**-0.5
        o[b], lse[b] = np.einsum("hn,nhd->hd", softmax(scores), values), logsumexp(scores)
    inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "table": table, "lengths": np.int32(lengths)}
    check("decode.tk", "paged_decode", {"F": dtype}, inputs, {"o": o, "lse": lse})


@pytest.mark.parametrize("page", [16, 256])
def test_uneven_sequences(check, rng, page):
    check_decode(check, rng, [700, 0, 1, 65], 8, 2, 128, page)


@pytest.mark.parametrize(
    ("lengths", "heads", "kv_heads", "d", "page", "dtype"),
    [
        ([70, 5], 20, 1, 64, 1, "bf16"),  # More query heads in a group than a tile has rows.
        ([129], 3, 3, 80, 64, "f16"),
        ([300, 64], 2, 1, 256, 8, "bf16"),
        ([20000], 4, 1, 64, 32, "bf16"),  # More splits than the merge takes at once.
        ([0], 2, 1, 64, 16, "bf16"),
    ],
)
def test_odd_shapes(check_without_sim, rng, lengths, heads, kv_heads, d, page, dtype):
    check_decode(check_without_sim, rng, lengths, heads, kv_heads, d, page, dtype)


@pytest.mark.parametrize(("heads", "page", "text"), [(2, 48, "the page size"), (3, 16, "divide evenly")])
def test_it_refuses_what_it_cannot_do(check_without_sim, rng, heads, page, text):
    q, cache = normal(rng, (1, heads, 64)), normal(rng, (1, page, 2, 64))
    inputs = {"q": q, "k_cache": cache, "v_cache": cache, "table": np.int32([[0]]), "lengths": np.int32([1])}
    with pytest.raises(AssertionError, match=text):
        check_without_sim("decode.tk", "paged_decode", {"F": "bf16"}, inputs, {"o": q})
