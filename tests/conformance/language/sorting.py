import numpy as np

from numerics import Cases, Rng, f64, normal, small_integers


def draw(rng: Rng, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """Many elements are equal, and the extremes of the type are among them."""
    if name == "bool":
        return rng.random(shape) < 0.5
    if name in ("i8", "u32", "i64"):
        limits = np.iinfo({"i8": np.int8, "u32": np.uint32, "i64": np.int64}[name])
        some = rng.integers(limits.min, limits.max, 20, limits.dtype)
        return rng.choice(
            np.concatenate((some, some ^ 1, np.array([limits.min, limits.max], some.dtype))), shape
        )
    special = np.float32([np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, 2**-24])
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), normal(rng, shape, name))


def stable_order(x: np.ndarray, axis: int, descending: bool) -> np.ndarray:
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)  # NaNs share the last.
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def cases(rng: Rng) -> Cases:
    for name, rows, columns, axis, down in [
        ("f32", 1, 1024, 1, False),
        ("bf16", 5, 100, 1, True),
        ("f16", 33, 12, 0, False),
        ("i64", 3, 40, -1, True),
        ("i8", 2, 7, 1, False),
        ("bool", 4, 1, 0, True),
    ]:
        x = draw(rng, name, (2, rows, columns))
        order = stable_order(x, axis % 2 + 1, down)
        yield {
            "kernel": "sorts",
            "defines": {"T": name, "AXIS": axis, "DOWN": down},
            "inputs": {"x": x},
            "expected": {"values": np.take_along_axis(x, order, axis % 2 + 1), "order": order},
            "tolerance": 0,
        }

    for name, rows, length, count, largest in [
        ("f32", 16, 256, 8, True),
        ("f32", 1, 1500, 700, False),
        ("u32", 1, 2048, 1, False),
        ("bf16", 2, 3000, 50, True),
    ]:
        x = draw(rng, name, (rows + 1, length))
        indices = stable_order(x, 1, largest)[:, :count]
        values = np.take_along_axis(x, indices, 1)
        with np.errstate(divide="ignore"):
            signs = 1 / f64(values) < 0
        yield {
            "kernel": "top",
            "defines": {"T": name, "ROWS": rows, "K": count, "LARGEST": largest},
            "inputs": {"x": x},
            "expected": {"values": values, "indices": indices, "signs": signs},
            "tolerance": 0,
        }

    x, w = small_integers(rng, (70, 64)), small_integers(rng, (48, 64))
    experts = stable_order(x @ w.T, 1, True)[:, :6]
    yield {
        "kernel": "route",
        "inputs": {"x": x, "w": w},
        "expected": {"scores": np.take_along_axis(x @ w.T, experts, 1), "experts": experts},
        "tolerance": 0,
    }
