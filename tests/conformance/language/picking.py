import numpy as np

from numerics import Cases, Rng, normal, small_integers


def picking(rng: Rng) -> dict:
    at = np.int32([3, 0, 11, 12, -1])
    x = normal(rng, (5, 12, 40), "f32")
    rows, columns = rng.integers(-2, 14, (5, 5)), rng.integers(0, 44, (5, 12, 3), np.uint8)
    rows[0, 0] = 2**32 + 1
    padded = np.pad(x, ((0, 0), (0, 8), (0, 8)))  # Small negative indices wrap into the zeros.
    near, b = np.minimum(rows, 12), np.arange(5)
    along = np.take_along_axis(padded[:, :12], np.int64(columns), 2)
    changed = padded.copy()
    changed[b, at] = 1
    changed[b, 2:6, at + 1] += x[:, :4, 0]
    changed[:, :8, 39] = x[:, 4:, 0]
    return {
        "kernel": "pick",
        "inputs": {"x": x, "rows": rows, "columns": columns, "at": at},
        "expected": {
            "row": padded[b, at, :40],
            "element": padded[b, at - 1, 2 * at],
            "window": np.stack([padded[i, :12][:, at[i] - 2 + 3 * np.arange(8)] for i in b]),
            "chosen": padded[b[:, None], near, 1:40:2],
            "pairs": padded[b[:, None, None], near[:, :, None], columns[:, :1]],
            "along": along,
            "own": along[:, :, 0],
            "changed": changed[:, :12, :40],
        },
        "tolerance": 0,
    }


def cases(rng: Rng) -> Cases:
    yield picking(rng)

    x, table = small_integers(rng, (16, 192)), small_integers(rng, 16, 50)
    codes = rng.integers(0, 16, (64, 192), np.uint8)
    yield {
        "kernel": "codebook",
        "inputs": {"x": x, "codes": codes, "table": table},
        "expected": {"y": x @ table[codes].T},
        "tolerance": 0,
    }

    x, columns = small_integers(rng, (21, 70), 50), np.int32([5, 0, 69, 5])
    spread = np.zeros((42, 70))
    spread[1::2] = x + (np.arange(21)[:, None] // 16 + 1) * 16
    yield {
        "kernel": "steps",
        "inputs": {"x": x, "columns": columns},
        "expected": {
            "pooled": x[::2, ::3] + np.pad(x, ((1, 0), (0, 2)), constant_values=9)[::2, 2::3],
            "mixed": x[1:14:3, columns].T,
            "spread": spread,
        },
        "tolerance": 0,
    }
