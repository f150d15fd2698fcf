import numpy as np

from numerics import ROUND, Cases, Rng, e2m1, e4m3, f32, f64, normal, small_integers


def decode(codes: np.ndarray, exponent_bits: int, fraction_bits: int) -> np.ndarray:
    """As if the format had no infinity and no NaN."""
    sign, magnitude = np.divmod(codes, 2 ** (exponent_bits + fraction_bits))
    exponent, fraction = np.divmod(magnitude, 2**fraction_bits)
    scale = np.maximum(exponent, 1) - (2 ** (exponent_bits - 1) - 1) - fraction_bits
    return (1 - 2 * sign) * np.ldexp(f64(fraction + (exponent > 0) * 2**fraction_bits), scale)


def widening(rng: Rng, name: str) -> dict:
    octets = np.concatenate((np.arange(256), rng.permutation(256)))
    nibbles = np.stack((octets & 15, octets >> 4), 1).ravel()[:512]
    signed = (octets ^ 128) - 128
    values = [
        np.where(octets & 127 == 127, np.nan, decode(octets, 4, 3)),
        np.uint16(octets << 8).view(np.float16),
        signed,
        octets,
        decode(nibbles, 2, 1),
        (nibbles ^ 8) - 8,
        nibbles,
    ]
    high, low = octets >> 4, octets & 15
    shifted = [octets - 128, high - 8, octets % 100 - 43, signed + 64, (low - high) / 4]
    return {
        "kernel": "widen",
        "defines": {"F": name},
        "inputs": {"bytes": np.uint8(octets)},
        "expected": {"y": f32(values), "shifted": f32(shifted)},
        "tolerance": 0,
    }


def narrowing(rng: Rng, name: str) -> dict:
    x = normal(rng, 600, name, std=1) * f32(2.0 ** rng.integers(0, 9, 600))
    x[:3] = [np.nan, np.inf, -np.inf]
    whole = np.trunc(np.nan_to_num(x))
    return {
        "kernel": "narrow",
        "defines": {"F": name},
        "inputs": {"x": x},
        "expected": {
            "signed": np.clip(whole, -128, 127),
            "unsigned": np.clip(whole, 0, 255),
            "eight": e4m3(x),
            "four": np.where(np.isnan(x), 6, e2m1(x)),
        },
        "tolerance": 0,
    }


def arithmetic(rng: Rng, name: str, size: int) -> dict:
    def once(x: np.ndarray) -> np.ndarray:
        return f64(ROUND[name](x))

    # Any bits at all, and then numbers near enough to each other for their sums to round.
    bits = rng.integers(0, 2**16, (2, 1000), np.uint16)
    wild = bits.view(np.float16) if name == "f16" else (np.uint32(bits) << 16).view(np.float32)
    x = np.concatenate((np.where(np.isnan(wild), np.nan, wild), normal(rng, (2, 1000), name)), 1)
    x[:, :3] = [[np.inf, np.inf, 0], [-np.inf, 0, np.nan]]
    small = small_integers(rng, 2000, 100)
    (a, b), c = f64(x), f64(small)
    y = [a + b, a - b, a * b, np.maximum(a, -b), np.minimum(np.abs(a), b)]
    y += [np.maximum(once(once(a * b) + a), 0) * c[0], c * c - np.append(c[1:], 0), 3 - c * 1.5]
    return {
        "kernel": "arithmetic",
        "defines": {"F": name, "SIZE": size},
        "inputs": {"x": f32(x), "small": small},
        "expected": {"y": ROUND[name](y)},
        "tolerance": 0,
    }


def cases(rng: Rng) -> Cases:
    with np.errstate(invalid="ignore"):
        found = [widening(rng, name) for name in ("bf16", "f16", "f32")]
        found += [narrowing(rng, "bf16"), arithmetic(rng, "bf16", 256), arithmetic(rng, "f16", 96)]
    yield from found
