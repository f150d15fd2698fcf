"""stdlib/decode.tk and prefill.tk against attention over each sequence's own keys, in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import f32, f64, logsumexp, normal, softmax


def attend_pages(rng, lengths, counts, heads, kv_heads, d, page, dtype="bf16", cache=None, dv=None, **form):
    """Gives inputs for the last `counts` tokens of each sequence, and their results.

    With `dv`, the values are the first columns of the keys. Unused slots hold NaN, and unused entries of
    the table, before the window too, point anywhere.
    """
    batch, max_pages, window = len(lengths), -(-max(lengths) // page) + 1, form.get("WINDOW", 2**30)
    k_cache, v_cache = np.full((2, batch * max_pages, page, kv_heads, d), np.nan, np.float32)
    table = rng.permutation(batch * max_pages).reshape(batch, max_pages).astype(np.int32)
    rows = []
    for b, (length, count) in enumerate(zip(lengths, counts)):
        q = normal(rng, (count, heads, d), dtype, std=2)
        k, v = normal(rng, (2, length, kv_heads, d), cache or dtype)
        slots = table[b, np.arange(length) // page], np.arange(length) % page
        k_cache[slots], v_cache[slots] = k, v
        for unused in table[b, -(-length // page) :], table[b, : max(length - count - window + 1, 0) // page]:
            unused[:] = rng.choice([-1, 0, 2**31 - 1], len(unused))
        keys, values = (f64(x).repeat(heads // kv_heads, 1) for x in (k, k[..., :dv] if dv else v))
        scores = np.einsum("qhd,nhd->qhn", f64(q), keys) * d**-0.5 * form.get("k_scale", 1)
        if "CAP" in form:
            scores = form["CAP"] * np.tanh(scores / form["CAP"])
        ages = (np.arange(length - count, length)[:, None] - np.arange(length))[:, None]
        scores = np.where((ages >= 0) & (ages < window), scores, -np.inf)
        if "sinks" in form:
            scores = np.concatenate([scores, np.broadcast_to(form["sinks"][:, None], (count, heads, 1))], 2)
        o = np.einsum("qhn,nhd->qhd", softmax(scores)[..., :length], values) * form.get("v_scale", 1)
        rows.append((q, o, logsumexp(scores)))
    q, o, lse = map(np.concatenate, zip(*rows))
    inputs = {"q": q, "k_cache": k_cache, "v_cache": v_cache, "table": table, "lengths": np.int32(lengths)}
    defines = {"F": dtype, "C": cache or dtype} | {name: form[name] for name in form if name.isupper()}
    inputs |= {name: np.atleast_1d(f32(form[name])) for name in form if name.islower()}
    return defines, inputs, {"o": o, "lse": lse}


def check_decode(check, rng, lengths, *sizes, **form):
    counts = [form.get("TOKENS", 1)] * len(lengths)
    check("decode.tk", "paged_decode", *attend_pages(rng, lengths, counts, *sizes, **form))


def check_prefill(check, rng, lengths, counts, *sizes, **form):
    defines, inputs, expected = attend_pages(rng, lengths, counts, *sizes, **form)
    check(
        "prefill.tk",
        "paged_prefill",
        defines,
        inputs | {"starts": np.int32([0, *np.cumsum(counts)])},
        expected,
    )


def check_mla(check, rng, lengths, heads, d, dv, page, cache=None, **form):
    batch, counts = len(lengths), [form.get("TOKENS", 1)] * len(lengths)
    defines, inputs, expected = attend_pages(
        rng, lengths, counts, heads, 1, d, page, cache=cache, dv=dv, **form
    )
    inputs |= {"q": inputs["q"].reshape(batch, -1, d), "cache": inputs.pop("k_cache")[:, :, 0]}
    del inputs["v_cache"]
    expected = {"o": expected["o"].reshape(batch, -1, dv), "lse": expected["lse"].reshape(batch, -1)}
    check("decode.tk", "mla_decode", defines | {"DV": dv, "scale": d**-0.5}, inputs, expected)


SINKS = f32([3, -np.inf, 0, 100])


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


def test_several_tokens_with_every_option(check, rng):
    form = {"TOKENS": 3, "WINDOW": 300, "CAP": 4.0, "sinks": SINKS, "k_scale": 0.5, "v_scale": 3.0}
    check_decode(check, rng, [700, 3, 0, 65], 4, 2, 64, 16, "bf16", "e4m3", **form)


@pytest.mark.parametrize(("page", "window", "rows"), [(1, 1, 8), (128, 70, 8), (32, 2**31 - 1, 64)])
def test_windows_over_any_pages(check_without_sim, rng, page, window, rows):
    check_decode(check_without_sim, rng, [200, 5, 129], 6, 2, 32, page, TOKENS=5, WINDOW=window, ROWS=rows)


def test_prefill(check, rng):
    check_prefill(check, rng, [150, 0, 300, 17], [150, 0, 3, 16], 2, 1, 128, 16)


@pytest.mark.parametrize(("page", "cache"), [(8, "e4m3"), (192, None), (256, None)])
def test_prefill_with_every_option(check_without_sim, rng, page, cache):
    form = {"WINDOW": 150, "CAP": 4.0, "sinks": SINKS, "k_scale": 0.5, "v_scale": 3.0}
    check_prefill(check_without_sim, rng, [450, 9], [210, 9], 4, 2, 32, page, "f16", cache, **form)


def test_prefill_gives_nan_for_a_wrong_sequence(check_without_sim, rng):
    """The first is valid. Then come a page outside, a length past the table, and one below its queries."""
    table, lengths = np.int32([[0, 9], [0, 2], [0, 1], [0, 1]]), np.int32([16, 17, 33, 1])
    q, cache = normal(rng, (9, 1, 16)), np.ones((2, 16, 1, 16), np.float32)
    o = np.ones(q.shape) * np.array([1, 1, *[np.nan] * 6, 0])[:, None, None]
    inputs = {"q": q, "k_cache": cache, "v_cache": cache, "table": table, "lengths": lengths}
    inputs["starts"] = np.int32([0, 2, 4, 6, 8])
    check_without_sim("prefill.tk", "paged_prefill", {"F": "bf16"}, inputs, {"o": o})


def test_latent_attention(check, rng):
    check_mla(check, rng, [70, 1, 0], 16, 576, 512, 64, ROWS=16)


@pytest.mark.parametrize("length", [200, 900])  # With one split, and with several.
def test_latent_attention_with_every_option(check_without_sim, rng, length):
    form = {"TOKENS": 3, "WINDOW": length - 50, "CAP": 4.0, "sinks": SINKS, "ROWS": 8}
    check_mla(check_without_sim, rng, [length, 3], 4, 96, 64, 16, "e4m3", **form)


def test_latent_attention_gives_nan_for_a_wrong_sequence(check_without_sim, rng):
    table, lengths = np.int32([[0, 9], [0, 2], [0, 1]]), np.int32([16, 17, 33])
    inputs = {"q": normal(rng, (3, 2, 32)), "cache": np.ones((2, 16, 32), np.float32)}
    o = np.ones((3, 2, 16)) * np.array([1, np.nan, np.nan])[:, None, None]
    defines = {"F": "bf16", "DV": 16, "scale": 1}
    check_without_sim(
        "decode.tk", "mla_decode", defines, inputs | {"table": table, "lengths": lengths}, {"o": o}
    )
