import numpy as np

from numerics import Cases, Rng, f32, normal, philox, rand

# The known answers published with Random123: counter, key and output.
KNOWN_ANSWERS = [
    ([0] * 4, (0, 0), [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]),
    ([0xFFFFFFFF] * 4, (0xFFFFFFFF, 0xFFFFFFFF), [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        (0xA4093822, 0x299F31D0),
        [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1],
    ),
]


def cases(rng: Rng) -> Cases:
    for counter, key, output in KNOWN_ANSWERS:
        assert philox(counter, key).tolist() == output
    for m, n, defines in [
        (1, 4, {"seed": 0}),
        (19, 67, {"seed": 0xA4093822_299F31D0, "offset": 5}),
        (7, 61, {"seed": 1234, "offset": 2**34 - 201, "BM": 3, "BN": 50}),  # The counter's low word wraps.
    ]:
        x, seed = normal(rng, (m, n), "f32"), defines["seed"]
        draws = rand(seed, defines.get("offset", 0) + np.arange(m * n).reshape(m, n))
        yield {
            "defines": defines,
            "inputs": {"x": x},
            "expected": {
                "draws": draws,
                "y": np.where(draws < 0.5, 0, 2 * x),
                "single": f32([rand(seed, n), (0x9B00DBD8 >> 8) * 2.0**-24]),
            },
            "tolerance": 0,
        }
