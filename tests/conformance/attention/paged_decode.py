import numpy as np

from numerics import Cases, Rng, f64, normal, softmax


def cases(rng: Rng) -> Cases:
    for lengths, heads, kv_heads, d, page, splits in [
        ([300, 0, 1, 65], 8, 2, 128, 16, 4),
        ([700, 129], 3, 1, 64, 256, 2),
        ([70, 5], 20, 1, 64, 1, 3),
    ]:
        batch, max_pages = len(lengths), -(-max(lengths) // page) + 1
        q = normal(rng, (batch, heads, d), std=2)
        # Unused slots hold NaN, and unused table entries point anywhere.
        k_cache, v_cache = np.full((2, batch * max_pages, page, kv_heads, d), np.nan, np.float32)
        table = rng.permutation(batch * max_pages).reshape(batch, max_pages).astype(np.int32)
        o = np.zeros(q.shape)
        for b, length in enumerate(lengths):
            k, v = (normal(rng, (length, kv_heads, d)) for _ in range(2))
            slots = table[b, np.arange(length) // page], np.arange(length) % page
            k_cache[slots], v_cache[slots] = k, v
            unused = table[b, -(-length // page) :]
            unused[:] = rng.choice([-1, 0, 2**31 - 1], len(unused))
            keys, values = (f64(x).repeat(heads // kv_heads, 1) for x in (k, v))
            weights = softmax(np.einsum("hd,nhd->hn", f64(q[b]), keys) * d**-0.5)
            o[b] = np.einsum("hn,nhd->hd", weights, values)
        yield {
            "defines": {"F": "bf16", "SPLITS": splits},
            "inputs": {
                "q": q,
                "k_cache": k_cache,
                "v_cache": v_cache,
                "table": table,
                "lengths": np.int32(lengths),
            },
            "expected": {"o": o},
            "tolerance": 6e-3,
        }
