import itertools

import numpy as np

from numerics import Cases, Rng, small_integers


def exact(kernel: str, y: np.ndarray, **inputs: np.ndarray) -> dict:
    return {"kernel": kernel, "inputs": inputs, "expected": {"y": y}, "tolerance": 0}


def cases(rng: Rng) -> Cases:
    x, w = small_integers(rng, (19, 22, 64)), small_integers(rng, (3, 3, 32, 64))
    padded = np.pad(x, ((1, 1), (1, 1), (0, 0)))
    taps = itertools.product(range(3), range(3))
    y = sum(padded[r : r + 18 : 2, s : s + 22 : 2] @ w[r, s].T for r, s in taps)
    yield exact("strided", y, x=x, w=w)

    x, w = small_integers(rng, (72, 200)), small_integers(rng, (5, 64, 72))
    padded = np.pad(x, ((0, 0), (6, 6)))
    yield exact("dilated", sum(w[tap] @ padded[:, 3 * tap :][:, :200] for tap in range(5)), x=x, w=w)

    x, w = small_integers(rng, (10, 13, 72)), small_integers(rng, (3, 5, 72))
    padded = np.pad(x, ((1, 1), (2, 2), (0, 0)))
    taps = itertools.product(range(3), range(5))
    yield exact("depthwise", sum(padded[r : r + 10, s : s + 13] * w[r, s] for r, s in taps), x=x, w=w)

    x = small_integers(rng, (2, 11, 40))
    yield exact("interleaved", (x * x[0]).transpose(1, 0, 2).reshape(22, 40), x=x)

    x, label = small_integers(rng, (7, 40)), np.int32([3, 39, 0, -1, 40, 3, 17])
    picked = np.pad(x, ((0, 0), (0, 1)))[np.arange(7), label]
    yield exact("margin", ((x * x).sum(1) - 3 * picked)[:, None], x=x, label=label)

    x, w = small_integers(rng, (70, 64)), small_integers(rng, (384, 64))
    yield exact("wide", x @ w.T, x=x, w=w)
