import numpy as np

from numerics import Cases, Rng, f64, small_integers


def reciprocals(row: list[int]) -> int:
    total = 0
    for i in reversed(range(1, len(row), 2)):
        if row[i] == 0:
            continue
        total += 100 // row[i]
        if total > 150:
            break
        total += i * (row[i] != 3)
    return total


def count_down(row: list[int]) -> int:
    return next(steps for steps in range(1, 10) if steps in (row[0] + 1, 9) or row[steps] == 5)


def equal_pairs(row: list[int]) -> int:
    pairs = 0
    for i in range(len(row)):
        pairs += row[: i + 1].count(row[i])
        if pairs > 14:
            break
        pairs += 2
    return pairs


def weighted(row: list[int]) -> int:
    seen = 0
    for i, weight in (0, 1), (2, 2), (3, 3), (4, 4), (5, 5):
        if row[i] == 0:
            break
        seen += 1 if row[i] < 5 else 10 * weight
    return seen


def scalars(row: list[int]) -> list[int]:
    above = next((i for i, x in enumerate(row) if x > 7), -1) + 100 * len(str(100 * len(row)))
    last = row.index(9) if 9 in row else len(row) - 1
    return [above, reciprocals(row), count_down(row), equal_pairs(row), weighted(row), min(row[0], 1), last]


def product_until(a: np.ndarray, b: np.ndarray, keep: np.ndarray, limit: float) -> np.ndarray:
    acc = np.zeros((len(a), len(b)))
    for step in np.flatnonzero(keep):
        k = slice(64 * step, 64 * step + 64)
        acc += f64(a[:, k]) @ f64(b[:, k]).T
        if acc.max() > limit:
            break
    return acc


def cases(rng: Rng) -> Cases:
    x = rng.integers(0, 10, (40, 12), np.int32)
    x[0] = 9
    yield {
        "kernel": "scalars",
        "inputs": {"x": x},
        "expected": {"y": np.int32([scalars(row) for row in x.tolist()])},
        "tolerance": 0,
    }

    yield {
        "kernel": "launches",
        "defines": {"passes": 3},
        "inputs": {"y": np.int32([10])},
        "expected": {"y": np.int32([14])},
        "tolerance": 0,
    }

    a, b = small_integers(rng, (192, 600)), small_integers(rng, (64, 600))
    a[:64] *= 8  # This item stops at once, and the last never does.
    a[128:, 64:] = 0
    keep, limit = np.int32([1, 0, 1, 1, 0, 0, 1, 1, 1, 1]), 200
    c = np.concatenate([product_until(rows, b, keep, limit) for rows in np.split(a, 3)])
    yield {
        "kernel": "products",
        "defines": {"limit": limit},
        "inputs": {"a": a, "b": b, "keep": keep},
        "expected": {"c": c},
        "tolerance": 0,
    }
