import numpy as np

from numerics import Cases, Rng, f64, normal


def cases(rng: Rng) -> Cases:
    for dtype, rows in [
        ("i32", np.int32([2, 2**30, 2**28 + 1, -1, -(2**31), 2**31 - 1, 5])),
        ("i64", np.int64([2**32, 2**32 + 1, 3, -(2**32) + 2, 2**62, -(2**63)])),
        ("u32", np.uint32([2**31, 4, 2**32 - 1])),
    ]:
        x = normal(rng, (5, 4), "f32")
        hits = f64([[int(row) == r for r in range(5)] for row in rows])
        read, written = hits @ x, hits.T @ np.ones((len(rows), 4))
        yield {
            "defines": {"I": dtype},
            "inputs": {"x": x, "rows": rows},
            "expected": {"gathered": read, "picked": read, "scattered": written, "poked": written},
            "tolerance": 0,
        }
