import numpy as np

from numerics import ROUND, Cases, Rng, f32


def cases(rng: Rng) -> Cases:
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    halves = f32(halves[np.isfinite(halves)])
    # Ties and their f32 neighbours, which go wrong if they are rounded to f16 on the way.
    ties = halves[halves.view(np.uint32) % 2**16 == 0]
    around = np.concatenate([np.nextafter(ties, f32(-np.inf)), ties, np.nextafter(ties, f32(np.inf))])
    for source, target, x in [
        ("f16", "e5m2", halves),
        ("f32", "e4m3", np.append(around, f32(np.nan))),
        ("f32", "e2m1", around),
        ("f16", "bf16", np.append(halves, f32([np.inf, -np.inf, np.nan]))),
    ]:
        yield {
            "defines": {"FROM": source, "TO": target},
            "inputs": {"x": x},
            "expected": {"y": ROUND[target](x)},
            "tolerance": 0,
        }
