import numpy as np

from numerics import Cases, Rng, attention_scores, f64, logsumexp, normal, prefix_sums, softmax


def cases(rng: Rng) -> Cases:
    for q_lengths, k_lengths, heads, kv_heads, d, defines in [
        ([1, 0, 131, 20], [1, 7, 140, 9], 2, 1, 64, {"CAUSAL": True}),
        ([5, 66, 3], [0, 330, 64], 2, 2, 64, {"CAUSAL": False, "BM": 64, "BN": 64}),
        ([40, 17], [150, 17], 1, 1, 128, {"CAUSAL": True}),
    ]:
        cu_q, cu_k = prefix_sums(q_lengths), prefix_sums(k_lengths)
        q = normal(rng, (cu_q[-1], heads, d), std=2)
        k, v = (normal(rng, (cu_k[-1], kv_heads, d)) for _ in range(2))
        if not defines["CAUSAL"]:
            q[..., 0], k[..., 0] = -16, 16  # All scores are negative, so a padded key would stand out.
        keys, values = (f64(x).repeat(heads // kv_heads, 1).swapaxes(0, 1) for x in (k, v))
        o, lse = np.zeros(q.shape), np.zeros((heads, cu_q[-1]))
        for b in range(len(q_lengths)):
            rows, columns = slice(*cu_q[b : b + 2]), slice(*cu_k[b : b + 2])
            scores = attention_scores(q[rows].swapaxes(0, 1), keys[:, columns], d**-0.5, defines["CAUSAL"])
            o[rows] = (softmax(scores) @ values[:, columns]).swapaxes(0, 1)
            lse[:, rows] = logsumexp(scores)
        yield {
            "defines": {**defines, "F": "bf16"},
            "inputs": {"q": q, "k": k, "v": v, "cu_q": cu_q, "cu_k": cu_k},
            "expected": {"o": o, "lse": lse},
            "tolerance": 6e-3,
        }
