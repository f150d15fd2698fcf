import numpy as np

from numerics import Cases, Rng, f64, normal, small_integers


def cases(rng: Rng) -> Cases:
    for vocabulary, d, tokens in [(50, 136, 77), (3, 5, 9)]:
        ids = rng.integers(-1, vocabulary + 1, tokens).astype(np.int32)
        one_hot = f64(ids[:, None] == np.arange(vocabulary))
        table = normal(rng, (vocabulary, d))
        yield {
            "kernel": "embedding",
            "inputs": {"table": table, "ids": ids},
            "expected": {"out": one_hot @ table},
            "tolerance": 0,
        }
        dout, dtable = small_integers(rng, (tokens, d), 50), small_integers(rng, (vocabulary, d), 50)
        yield {
            "kernel": "embedding_backward",
            "inputs": {"dout": dout, "ids": ids, "dtable": dtable},
            "expected": {"dtable": dtable + one_hot.T @ dout},
            "tolerance": 0,
        }
