from numerics import Cases, Rng, dequantize, normal, uniform


def cases(rng: Rng) -> Cases:
    for m, n, k, alpha, defines in [
        (130, 136, 192, 0.25, {}),
        (5, 9, 48, 1.0, {}),
        (24, 100, 1312, 0.003, {"BM": 128, "BN": 128, "BK": 128}),
        (136, 200, 576, 2.0, {"BM": 128, "BN": 256, "BK": 256}),
        (
            392,
            200,
            1600,
            0.5,
            {"BM": 256, "BN": 256, "BK": 256},
        ),  # Two items; seven steps wrap a ring of five.
    ]:
        a, b = normal(rng, (m, k), "e2m1", std=2.5), normal(rng, (n, k), "e2m1", std=2.5)
        a_scales, b_scales = (uniform(rng, (rows, k // 16), 0.25, 4, "e4m3") for rows in (m, n))
        product = dequantize(a, a_scales, 1, 16) @ dequantize(b, b_scales, 1, 16).T
        a_scales[::3] *= -1  # Such scales have no sign.
        yield {
            "defines": {**defines, "alpha": alpha},
            "min_arch": {(256, 256): 107, (128, 256): 100}.get((defines.get("BM"), defines.get("BN")), 0),
            "inputs": {"a": a, "a_scales": a_scales, "b": b, "b_scales": b_scales},
            "expected": {"c": alpha * product},
            "tolerance": 4e-3,
        }
