import numpy as np

from numerics import Cases, Rng, f32, logsumexp, normal, softmax


def cases(rng: Rng) -> Cases:
    for vocabulary, targets, dtype in [(50257, [50256, -100, 0], "bf16"), (11, [3, 10, -100, 0, 7], "f32")]:
        targets = np.array(targets, np.int64)
        logits = normal(rng, (len(targets), vocabulary), dtype, mean=-9, std=3)
        counted, chosen = targets != -100, np.arange(vocabulary) == targets[:, None]
        lse, dloss = logsumexp(logits), normal(rng, len(targets), "f32")
        yield {
            "kernel": "cross_entropy",
            "defines": {"F": dtype},
            "inputs": {"logits": logits, "targets": targets},
            "expected": {"loss": counted * (lse - (logits * chosen).sum(1)), "lse": lse},
            "tolerance": 2e-5,
        }
        yield {
            "kernel": "cross_entropy_backward",
            "defines": {"F": dtype},
            "inputs": {"logits": logits, "targets": targets, "lse": f32(lse), "dloss": dloss},
            "expected": {"logits": (counted * dloss)[:, None] * (softmax(logits) - chosen)},
            "tolerance": 5e-3 if dtype == "bf16" else 2e-5,
        }
