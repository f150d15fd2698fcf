import numpy as np

from numerics import Cases, Rng, f64, small_integers, softmax


def latest(x: np.ndarray) -> np.ndarray:
    positions = np.maximum.accumulate(np.where(x != 0, np.arange(x.shape[1]), 0), 1)
    return np.take_along_axis(x, positions, 1)


def restarting_sums(x: np.ndarray) -> np.ndarray:
    sums = x.copy()
    for row in range(1, len(x)):
        sums[row] += sums[row - 1] * (x[row] != 0)
    return sums


def cases(rng: Rng) -> Cases:
    for shape in [(5, 7), (24, 80), (33, 1)]:
        x, holed = small_integers(rng, shape), small_integers(rng, shape)
        holed[rng.random(shape) < 1 / (shape[1] + 1)] = np.nan
        t, h = f64(x), f64(holed)
        floor_of_t = np.broadcast_to(t.min(0) + 0.5 + np.arange(shape[1]), shape)
        scans = [
            t.cumsum(1),
            t[::-1].cumsum(0)[::-1],
            latest(t),
            latest(t[:, ::-1])[:, ::-1],
            restarting_sums(t),
        ]
        yield {
            "inputs": {"x": x, "holed": holed},
            "expected": {
                "by_row": np.stack([t.sum(1), t.max(1), t.min(1), t.mean(1), h.max(1), h.min(1)], 1),
                "by_column": np.stack([t.sum(0), t.max(0), (t > 0).sum(0), t.mean(0)]),
                "whole": f64([t.sum(), t.max() - t.min(), (t > 2).any() + 2 * (t > -3).all()]),
                "firsts": np.stack([t.argmax(1), h.argmax(1)], 1),
                "truths": np.stack([(t == 3).any(1), (t != -3).all(1)], 1),
                "scans": np.stack(scans),
                "weights": softmax(t),
                "halves": np.stack([np.tril(h), np.triu(h, 1), np.tril(np.triu(t), 2)]),
                "shuffled": np.stack([t, floor_of_t]).transpose(2, 0, 1),
            },
            "tolerance": 5e-6,
        }
