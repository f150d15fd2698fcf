from numerics import ROUND, Cases, Rng, attention_scores, f32, f64, logsumexp, normal, softmax


def cases(rng: Rng) -> Cases:
    for batch, heads, kv_heads, nq, nk, d, defines in [
        (1, 2, 1, 100, 141, 64, {"F": "bf16", "CAUSAL": True}),
        (1, 1, 1, 130, 70, 128, {"F": "bf16", "CAUSAL": False}),
        (2, 2, 2, 37, 9, 64, {"F": "f16", "CAUSAL": True}),  # Rows with no keys.
        (1, 1, 1, 330, 66, 64, {"F": "f16", "CAUSAL": False, "BM": 64, "BN": 64}),
    ]:
        dtype, group, scale = defines["F"], heads // kv_heads, d**-0.5
        q, dout = (normal(rng, (batch, heads, nq, d), dtype) for _ in range(2))
        k, v = (normal(rng, (batch, kv_heads, nk, d), dtype) for _ in range(2))
        if dtype == "f16":
            q[..., 0], k[..., 0] = -32, 32  # exp(0 - lse) overflows for a padded key.
        keys, values = f64(k).repeat(group, 1), f64(v).repeat(group, 1)
        scores = attention_scores(q, keys, scale, defines["CAUSAL"])
        p = softmax(scores)
        dp = f64(dout) @ values.swapaxes(2, 3)
        ds = scale * p * (dp - (p * dp).sum(3, keepdims=True))
        by_group = (batch, kv_heads, group, nk, d)
        yield {
            "defines": {**defines, "scale": scale},
            "inputs": {
                "q": q,
                "k": k,
                "v": v,
                "dout": dout,
                "o": ROUND[dtype](p @ values),
                "lse": f32(logsumexp(scores)),
            },
            "expected": {
                "dq": ds @ keys,
                "dk": (ds.swapaxes(2, 3) @ f64(q)).reshape(by_group).sum(2),
                "dv": (p.swapaxes(2, 3) @ f64(dout)).reshape(by_group).sum(2),
            },
            "tolerance": 1e-2,
        }
