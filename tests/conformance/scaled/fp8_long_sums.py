from numerics import Cases, Rng, f64, uniform


def cases(rng: Rng) -> Cases:
    for kernel, m, n, defines in [
        ("looped", 100, 200, {"BM": 128, "BN": 256, "BK": 32}),
        ("looped", 70, 40, {"BM": 64, "BN": 64, "BK": 320}),
        ("nested", 200, 100, {}),
        ("unrolled", 40, 16, {}),
        ("batched", 16, 16, {}),
        ("long_blocks", 16, 16, {}),
        ("fast", 40, 40, {}),
    ]:
        a, b = (uniform(rng, (rows, 1024), 0, 1, "e4m3") for rows in (m, n))
        yield {
            "kernel": kernel,
            "defines": defines,
            "inputs": {"a": a, "b": b},
            "expected": {"c": f64(a) @ f64(b).T},
            "tolerance": 2e-2 if kernel == "fast" else 1e-3,
        }
