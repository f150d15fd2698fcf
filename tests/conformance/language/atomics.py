import numpy as np

from numerics import Cases, Rng


def cases(rng: Rng) -> Cases:
    n, count = 200, 7
    for name, dtype, base in [
        ("f32", np.float32, -50),
        ("f16", np.float32, -50),
        ("bf16", np.float32, -50),
        ("i32", np.int32, -50),
        ("u32", np.uint32, 2**31 - 50),
        ("i64", np.int64, -(2**32) - 50),
        ("u64", np.uint64, 2**63 - 50),
    ]:
        values = rng.integers(0, 100, n).astype(dtype) + dtype(base)
        buckets = rng.choice(np.int32([-1, 0, 0, 0, 1, 2, 3, 5, 6, count]), n)  # Bucket 4 stays empty.
        start = np.full(count, base + 50, dtype)
        members = [np.append(values[buckets == b], start[b]) for b in range(count)]
        counts = np.array([len(group) - 1 for group in members])
        least, greatest = (np.array([f(group) for group in members], dtype) for f in (np.min, np.max))
        yield {
            "defines": {"T": name, "MOST": n},
            "inputs": {"values": values, "buckets": buckets, "least": start, "greatest": start},
            "expected": {
                "counts": counts.astype(dtype),
                "tickets": np.int32(np.arange(n) < counts[:, None]),
                "least": least,
                "greatest": greatest,
                "rise": greatest - start,
                "fall": start - least,
                "finishers": np.int32([1]),
            },
            "tolerance": 0,
        }
