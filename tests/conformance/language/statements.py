import numpy as np

from numerics import Cases, Rng, f64, small_integers


def collatz_steps(n: int) -> int:
    steps = 0
    while n != 1:
        n, steps = 3 * n + 1 if n % 2 else n // 2, steps + 1
    return steps


def cases(rng: Rng) -> Cases:
    for n, defines in [(45, {}), (70, {"first": 49, "BN": 64, "BASE": 16, "DIGITS": 2}), (5, {"first": 5})]:
        first = defines.get("first", 0)
        x, levels = rng.integers(1, 700, n, np.int32), small_integers(rng, n)
        active, v = np.arange(n) >= first, (f64(x) - 1) * 3 / 4
        steps = np.int32([collatz_steps(int(value)) for value in x]) * active
        folded = 0
        for i in reversed(range(1, n - first, 4)):
            folded = (folded * 7 + i) % 1009
        yield {
            "defines": defines,
            "inputs": {"x": x, "levels": levels},
            "expected": {
                "steps": steps,
                "levels": np.where(active, (levels + v - 2) * v / 8, levels),
                "low_bytes": x % 256,
                "summary": np.int32([steps.sum(), folded, 1 if 2 * first >= n else 2]),
            },
            "tolerance": 1e-6,
        }
