import numpy as np

from numerics import Cases, Rng, small_integers


def nibbles(words: np.ndarray) -> np.ndarray:
    octets = words.view(np.uint8)
    return np.stack((octets & 15, octets >> 4), -1).reshape(len(words), -1).astype(np.int8)


def cases(rng: Rng) -> Cases:
    words = rng.integers(0, 2**32, (22, 24), np.uint32)
    yield {
        "kernel": "widths",
        "inputs": {"words": words},
        "expected": {
            "nibbles": (nibbles(words) ^ 8) - 8,
            "halves": words.view(np.int16),
            "longs": words.view(np.uint64),
            "joined": (words.view(np.uint8) ^ np.arange(96, dtype=np.uint8)).view(np.uint32),
            "columns": np.ascontiguousarray(words.view(np.uint8).T).view(np.uint16),
        },
        "tolerance": 0,
    }

    x, words = small_integers(rng, (16, 256)), rng.integers(-(2**31), 2**31, (70, 32), np.int32)
    yield {
        "kernel": "product",
        "inputs": {"x": x, "words": words},
        "expected": {"y": x @ (nibbles(words) - 8).T},
        "tolerance": 0,
    }
