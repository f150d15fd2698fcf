import numpy as np

from numerics import Cases, Rng, f64, normal, prefix_sums


def cases(rng: Rng) -> Cases:
    for counts, n, k in [([0, 131, 1, 0, 40, 0], 136, 72), ([3, 330, 0, 64], 24, 41)]:
        offsets = prefix_sums(counts)
        groups = [slice(lo, hi) for lo, hi in zip(offsets, offsets[1:])]
        x, dy = normal(rng, (sum(counts), k)), normal(rng, (sum(counts), n))
        w = normal(rng, (len(counts), n, k))
        yield {
            "kernel": "grouped_matmul",
            "inputs": {"x": x, "w": w, "offsets": offsets},
            "expected": {"y": np.concatenate([f64(x[g]) @ f64(w[e]).T for e, g in enumerate(groups)])},
            "tolerance": 4e-3,
        }
        yield {
            "kernel": "grouped_weight_gradient",
            "inputs": {"x": x, "dy": dy, "starts": offsets[:-1], "ends": offsets[1:]},
            "expected": {"dw": np.stack([f64(dy[g]).T @ f64(x[g]) for g in groups])},
            "tolerance": 4e-3,
        }
