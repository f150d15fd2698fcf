import numpy as np
from numpy.typing import ArrayLike

from numerics import Cases, Rng


def read(x: np.ndarray, *indices: ArrayLike, fill: int = 0) -> np.ndarray:
    """x[indices], where an index outside gives `fill`."""
    padded = np.pad(x, 20, constant_values=fill)
    return padded[tuple(np.asarray(index) + 20 for index in indices)]


def cases(rng: Rng) -> Cases:
    for rows, lo, hi in [(21, 1, 5), (4, -1, 9), (16, 3, 2)]:
        x, cube = rng.integers(1, 99, (rows, 12), np.int32), rng.integers(1, 99, (3, 5, 6), np.int32)
        picks, four, every = rng.integers(-1, 13, rows, np.int32), np.arange(4), np.arange(rows)
        s, j, extent = lo + four, np.array([[0, 3]]), max(hi - lo, 0)
        along = np.arange(-1, 7)
        framed = np.where(
            (along >= 0) & (along < extent), read(x, lo + along, 9 + four[:, None], fill=-7), -7
        )
        strips = [
            x[1, 2:6],
            x[1, :4],
            x[1, 8:],
            read(x, 1, 10 + four),
            read(x, 0, s),
            read(x, 0, s + 1) + 100 * read(x, 0, s + 7),
            read(x, 0, s - 3),
            read(x, 0, 2 * s + 1),
            [*read(x, 0, lo // 2 + four[:2]), lo, (lo + 4) * 4],
            s + s[3],
            read(cube, 2, s, 5 - s),
            read(x, s + 1, 10) * (four + 1 < extent),
            [extent] * 4,
        ]
        yield {
            "defines": {"lo": lo, "hi": hi},
            "inputs": {"x": x, "cube": cube, "picks": picks},
            "expected": {
                "strips": np.int32(strips),
                "corner": cube[0, 1::2, :3] + cube[0, 4, 3:],
                "patch": np.stack([read(face, s[:, None], j) for face in cube]),
                "lookup": read(cube[1], (s[:, None] + j)[..., None], np.arange(6)),
                "framed": framed,
                "chosen": read(x, every, picks),
                "marks": (np.arange(12) == picks[:, None]) * (every[:, None] + 1),
                "kept": np.where(np.arange(12) < picks[:, None], x, -1),
                "odd": x * (every[:, None] % 2),
            },
            "tolerance": 0,
        }
