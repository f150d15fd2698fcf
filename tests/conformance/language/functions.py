import numpy as np

from numerics import Cases, Rng, prefix_sums


def cases(rng: Rng) -> Cases:
    for d, counts, repeats, plain in [(4, [2, 0, 6], 2, True), (10, [5], 1, False)]:
        batch, bounds = len(counts), prefix_sums(counts)
        x, extra = rng.integers(-9, 10, (2, d), np.int32), rng.integers(-9, 10, d // 2, np.int32)
        table, flat = (
            rng.integers(1, 99, (bounds[-1], 8), np.int32),
            rng.integers(1, 99, repeats * batch, np.int32),
        )
        mixed = 2 * x[:, : d // 2] + 1 + (x if plain else np.abs(x))[:, d // 2 :]
        ends = [np.append(table[lo:hi, 7], [0] * 4)[:4] for lo, hi in zip(bounds, bounds[1:])]
        facts = [
            [3 * v + 1 if v % 2 else v // 2, v + 100, 3 * v, batch, not plain, (2**63 + 5) % 1000]
            for v in flat[::repeats]
        ]
        yield {
            "defines": {"repeats": repeats} | ({} if plain else {"OP": "abs"}),
            "inputs": {"x": x, "table": table, "bounds": bounds, "flat": flat}
            | ({} if plain else {"extra": extra}),
            "expected": {
                "mixed": (-mixed if d > 4 else mixed) + (mixed.sum() if plain else extra),
                "ends": np.int32(ends),
                "facts": np.int32(facts),
                "gain": np.array([d**-0.5]),
            },
            "tolerance": 1e-6,
        }
