"""stdlib/decode.tk against attention over each sequence's own keys, in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f64, logsumexp, normal, softmax


def check_decode(check, rng, lengths, heads, kv_heads, d, page, dtype="bf16", cache=None):
    """Unused slots hold NaN, and unused entries of the table point anywhere."""
    batch, max_pages = len(lengths), -(-max(lengths) // page) + 1
    q = normal(rng, (batch, heads, d), dtype, std=2)
    k_cache, v_cache = np.full((2, batch * max_pages, page, kv_heads, d), np.nan, np.float32)
    table = rng.permutation(batch * max_pages).reshape(batch, max_pages).astype(np.int32)
    o, lse = np.zeros(q.shape), np.zeros(q.shape[:2])
    for b, length in enumerate(lengths):
        k, v = normal(rng, (2, length, kv_heads, d), cache or dtype)
        slots = table[b, np.arange(length) // page], np.arange(length) % page
        k_cache[slots], v_cache[slots] = k, v
        unused = table[b, -(-length // page) :]
        unused[:] = rng.choice([-1, 0, 2**31 - 1], len(unused))
        keys, values = (f64(x).repeat(heads // kv_heads, 1) for x in (k, v))
        scores = np.einsum("hd,nhd->hn", f64(q[b]), keys) * d**-0.5
        o[b], lse[b] = np.einsum("hn,nhd->hd", softmax(scores), values), logsumexp(scores)
    inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "table": table, "lengths": np.int32(lengths)}
    check("decode.tk", "paged_decode", {"F": dtype, "C": cache or dtype}, inputs, {"o": o, "lse": lse})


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


@pytest.mark.parametrize(("dtype", "cache", "page"), [("bf16", "e4m3", 16), ("f16", "e5m2", 64)])
def test_the_query_keeps_its_precision_over_an_fp8_cache(check, rng, dtype, cache, page):
    check_decode(check, rng, [300, 5], 4, 1, 128, page, dtype, cache)


def test_pages_and_lengths_out_of_range_give_nan(check, rng):
    """The first two are valid, since an entry past the length counts for nothing."""
    table = np.zeros((7, 40), np.int32)
    table[1, 1], table[2, 1], table[3, 0], table[4, 39] = 7, 2, -1, 2**31 - 1
    lengths = np.int32([640, 16, 17, 1, 640, 641, -1])
    q, cache = normal(rng, (7, 1, 16)), np.ones((2, 16, 1, 16), np.float32)
    o = np.where(np.arange(7)[:, None, None] < 2, np.ones(q.shape), np.nan)
    inputs = {"q": q, "k_cache": cache, "v_cache": cache, "table": table, "lengths": lengths}
    check("decode.tk", "paged_decode", {"F": "bf16"}, inputs, {"o": o})


def test_very_large_scores(check, rng):
    """All keys are equal, so each weighs the same, in splits of different sizes."""
    q = normal(rng, (1, 8, 128), std=1e5)
    k_cache, v_cache = (
        np.broadcast_to(normal(rng, 128, std=1e5), (20, 16, 1, 128)),
        normal(rng, (20, 16, 1, 128)),
    )
    o = np.broadcast_to(f64(v_cache).reshape(-1, 128)[:300].mean(0), q.shape)
    lse = f64(q) @ f64(k_cache[0, 0, 0]) * 128**-0.5
    table, lengths = np.arange(20, dtype=np.int32)[None], np.int32([300])
    inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "table": table, "lengths": lengths}
    check("decode.tk", "paged_decode", {"F": "bf16"}, inputs, {"o": o, "lse": lse}, seed=2)


@pytest.mark.parametrize(("heads", "page", "text"), [(2, 48, "the page size"), (3, 16, "divide evenly")])
def test_it_refuses_what_it_cannot_do(check_without_sim, rng, heads, page, text):
    q, cache = normal(rng, (1, heads, 64)), normal(rng, (1, page, 2, 64))
    inputs = {"q": q, "k_cache": cache, "v_cache": cache, "table": np.int32([[0]]), "lengths": np.int32([1])}
    with pytest.raises(AssertionError, match=text):
        check_without_sim("decode.tk", "paged_decode", {"F": "bf16"}, inputs, {"o": q})
