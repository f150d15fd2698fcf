"""Softmax, the norms, cross-entropy and rotary in stdlib/, against their definitions in NumPy."""

from __future__ import annotations

import numpy as np
import pytest

from numerics import bf16, f32, f64, logsumexp, normal, rand, softmax

BF16, F32 = {"F": "bf16"}, {"F": "f32"}
# Rows in one warp, in several, across a cluster, and too wide for registers.
NARROW, WIDE, SPREAD, STREAMED = 768, 5120, 24576, 140_000
EDGES = [(0, 8), (1, 1), (19, 7), (5, 1001), (3, 2050)]


def gradient(function, x, upstream):
    """Of sum(function(x) * upstream) for a function of rows, by differences: it shares no formula."""
    steps = 1e-6 * np.eye(x.shape[1])[:, None, :]
    return (((function(f64(x) + steps) - function(f64(x) - steps)) * upstream).sum(-1) / 2e-6).T


# ---- Softmax ----


def scores(rng, rows, width, dtype="bf16"):
    """Large enough to overflow a plain exp, and with a first half that is masked in one row."""
    x = normal(rng, (rows, width), dtype, mean=100, std=2)
    x[:1, : width // 2] = -np.inf
    return x


def check_softmax(check, rng, rows, width, dtype="bf16", tolerance=6e-3):
    x, dy = scores(rng, rows, width, dtype), normal(rng, (rows, width), dtype, mean=3)
    check("softmax.tk", "softmax", {"F": dtype}, {"x": x}, {"y": softmax(x)}, tolerance)
    y = bf16(softmax(x))
    dx = y * (dy - (f64(y) * dy).sum(1, keepdims=True))
    check("softmax.tk", "softmax_backward", {"F": dtype}, {"y": y, "dy": dy}, {"dx": dx}, tolerance)


@pytest.mark.parametrize("width", [NARROW, SPREAD, STREAMED])
def test_softmax(check, rng, width):
    check_softmax(check, rng, 6 if width == NARROW else 2, width)


@pytest.mark.parametrize(("rows", "width"), EDGES)
def test_softmax_of_odd_shapes(check_without_sim, rng, rows, width):
    check_softmax(check_without_sim, rng, rows, width, "f32", 2e-5)


def test_softmax_backward_is_the_gradient(check_without_sim, rng):
    x, dy = normal(rng, (3, 40), "f32"), normal(rng, (3, 40), "f32")
    inputs, expected = {"y": f32(softmax(x)), "dy": dy}, {"dx": gradient(softmax, x, dy)}
    check_without_sim("softmax.tk", "softmax_backward", F32, inputs, expected, 1e-5)


def test_softmax_any_width(check, rng):
    x = scores(rng, 3, 9001)
    check("softmax.tk", "softmax_any_width", BF16, {"x": x}, {"y": softmax(x)})


# ---- The norms ----


def statistics(z, centred):
    mu = f64(z).mean(-1, keepdims=True) * centred
    return mu, (((z - mu) ** 2).mean(-1, keepdims=True) + (1e-5 if centred else 2**-23)) ** -0.5


def unit_rows(z, centred):
    mu, rstd = statistics(z, centred)
    return (z - mu) * rstd


def kept(shape, seed, dropout):
    return (rand(seed, np.arange(np.prod(shape)).reshape(shape)) >= dropout) / (1 - dropout)


def check_norm(check, rng, kernel, shape, dtype="bf16", tolerance=6e-3, mean=1.0):
    centred, defines = kernel == "layer_norm", {"F": dtype, "W": "f32"}
    x, dy = normal(rng, shape, dtype, mean), normal(rng, shape, dtype, mean=1)
    weight, bias = normal(rng, (2, shape[1]), "f32", mean=1)
    (mu, rstd), unit = statistics(x, centred), unit_rows(x, centred)
    saved = {"rstd": f32(rstd[:, 0])} | ({"mu": f32(mu[:, 0])} if centred else {})
    inputs = {"x": x, "weight": weight} | ({"bias": bias} if centred else {})
    check("norm.tk", kernel, defines, inputs, {"y": unit * weight + bias * centred} | saved, tolerance)

    h = f64(dy) * weight
    dz = rstd * (h - h.mean(1, keepdims=True) * centred - unit * (h * unit).mean(1, keepdims=True))
    expected = {"dz": dz, "dweight": (dy * unit).sum(0)} | ({"dbias": f64(dy).sum(0)} if centred else {})
    inputs = {"z": x, "dy": dy, "weight": weight} | saved
    check("norm.tk", f"{kernel}_backward", {"Z": dtype, "W": "f32"}, inputs, expected, tolerance)


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [("layer_norm", (70, NARROW)), ("rms_norm", (19, WIDE)), ("layer_norm", (7, SPREAD))],
)
def test_norm(check, rng, kernel, shape):
    check_norm(check, rng, kernel, shape)


@pytest.mark.parametrize("kernel", ["layer_norm", "rms_norm"])
@pytest.mark.parametrize("shape", [(0, 8), (19, 7), (3000, 24), (5, 1001), (2, 65536)])
def test_norm_of_odd_shapes(check_without_sim, rng, kernel, shape):
    check_norm(check_without_sim, rng, kernel, shape, "f32", 2e-5)


def test_layer_norm_does_not_cancel_a_large_mean(check_without_sim, rng):
    check_norm(check_without_sim, rng, "layer_norm", (4, 520), "f32", 1e-3, mean=1000)


def check_fused_norm(check, rng, kernel):
    """An f32 residual stream beside bf16 branches."""
    shape, centred, seed, dropout = (9, 72), kernel == "layer_norm", 2**40 + 5, 0.25
    x, dy, weight = normal(rng, shape), normal(rng, shape), normal(rng, shape[1], mean=1)
    residual, dz_in = normal(rng, (2, *shape), "f32")
    z = f32(residual + x * kept(shape, seed, dropout))
    common = {"weight": weight, "seed": np.int64([seed])}
    inputs = common | {"x": x, "residual": residual, "z": np.zeros_like(z)}
    expected = {"z": z, "y": unit_rows(z, centred) * weight}
    check("norm.tk", kernel, BF16 | {"Z": "f32", "dropout": dropout}, inputs, expected)

    mu, rstd = statistics(z, centred)
    dz = gradient(lambda rows: unit_rows(rows, centred) * weight, z, dy) + dz_in
    inputs = common | {"z": z, "dy": dy, "rstd": f32(rstd[:, 0]), "dz_in": dz_in, "dx": np.zeros_like(x)}
    inputs |= {"mu": f32(mu[:, 0])} if centred else {}
    defines = {"Z": "f32", "W": "bf16", "Y": "bf16", "F": "bf16", "dropout": dropout}
    check("norm.tk", f"{kernel}_backward", defines, inputs, {"dz": dz, "dx": dz * kept(shape, seed, dropout)})


def test_layer_norm_with_residual_and_dropout(check, rng):
    check_fused_norm(check, rng, "layer_norm")


def test_rms_norm_with_residual_and_dropout(check_without_sim, rng):
    check_fused_norm(check_without_sim, rng, "rms_norm")


def test_norms_refuse_what_they_cannot_do(refusal):
    assert "at most 65536" in refusal("norm.tk", "rms_norm", F="bf16", D=65544, M=1)
    assert "needs a seed" in refusal("norm.tk", "layer_norm", F="bf16", D=8, M=1, dropout=0.5)
    assert "needs `dx`" in refusal("norm.tk", "rms_norm_backward", Z="bf16", D=8, M=1, seed="true")


# ---- Cross-entropy ----

LOSS_KERNELS = [
    "cross_entropy",
    "cross_entropy_backward",
    "cross_entropy_backward_in_place",
    "cross_entropy_fused",
]


def losses(logits, targets, smoothing, z_loss):
    counted, lse = (targets >= 0) & (targets < logits.shape[-1]), logsumexp(logits)
    chosen = f64(logits)[..., np.arange(len(targets)), np.where(counted, targets, 0)]
    plain = f64(logits).mean(-1) if smoothing else 0
    return np.where(counted, lse - (1 - smoothing) * chosen - smoothing * plain + z_loss * lse**2, 0)


def check_loss(check, rng, kernels, width, classes, smoothing=0.0, z_loss=0.0, dtype="bf16", tolerance=6e-3):
    """Padding holds NaN. Without smoothing, half of one row is masked."""
    targets = np.int64([classes - 1, -100, 0, -(2**32), classes // 2])
    logits, dloss = normal(rng, (5, width), dtype, std=2), normal(rng, 5, "f32", mean=2)
    logits[:, classes:] = np.nan
    if not smoothing:
        logits[0, : classes // 2] = -np.inf
    real, dlogits = logits[:, :classes], np.zeros(logits.shape)
    loss, lse = losses(real, targets, smoothing, z_loss), logsumexp(real)
    if smoothing and width < 1000:  # Differences cost the square of the width.
        slopes = gradient(lambda rows: losses(rows, targets, smoothing, z_loss)[..., None], real, 1)
    else:
        wanted = (1 - smoothing) * (np.arange(classes) == targets[:, None]) + smoothing / classes
        slopes = softmax(real) * (1 + 2 * z_loss * lse[:, None]) - wanted
    dlogits[:, :classes] = (dloss * ((targets >= 0) & (targets < classes)))[:, None] * slopes

    defines = {"F": dtype, "CLASSES": classes, "SMOOTHING": smoothing, "Z_LOSS": z_loss}
    backward = {"lse": f32(lse), "dloss": dloss}
    cases = [
        ({}, {"loss": loss, "lse": lse}, 1e-5),
        (backward, {"dlogits": dlogits}, tolerance),
        (backward, {"logits": dlogits}, tolerance),
        ({"dloss": dloss}, {"logits": dlogits, "loss": loss}, tolerance),
    ]
    for kernel, (more, expected, bound) in zip(LOSS_KERNELS, cases):
        if kernel in kernels:
            inputs = {"logits": logits, "targets": targets} | more
            check("cross_entropy.tk", kernel, defines, inputs, expected, bound)


def test_cross_entropy_of_a_padded_vocabulary(check, rng):
    check_loss(check, rng, LOSS_KERNELS, 50304, 50257)


def test_cross_entropy_of_a_row_spread_over_a_cluster(check, rng):
    check_loss(check, rng, ["cross_entropy"], 32000, 31990, 0.125, 0.0625)


def test_fused_cross_entropy_of_long_rows_with_smoothing(check, rng):
    check_loss(check, rng, ["cross_entropy_fused"], 64000, 63990, 0.125, 0.0625)


def test_cross_entropy_of_misaligned_rows(check, rng):
    check_loss(check, rng, ["cross_entropy", "cross_entropy_backward_in_place"], 9001, 9001)


def test_fused_cross_entropy_of_rows_too_wide_for_registers(check, rng):
    check_loss(check, rng, ["cross_entropy_fused"], STREAMED, STREAMED - 3)


@pytest.mark.parametrize(("width", "classes"), [(2, 2), (72, 67), (301, 301)])
def test_cross_entropy_with_smoothing_and_z_loss(check_without_sim, rng, width, classes):
    check_loss(check_without_sim, rng, LOSS_KERNELS, width, classes, 0.125, 0.0625, "f32", 2e-5)


@pytest.mark.parametrize("width", [40, 9001, 40000])
def test_a_target_past_the_classes_gives_nan(check_without_sim, rng, width):
    logits, targets = normal(rng, (4, width)), np.int64([width - 3, 2**32, -100, 1])
    loss, slopes = np.full(4, np.nan), np.full((4, width), np.nan)
    loss[2:], slopes[2:] = losses(logits[2:, :-3], targets[2:], 0, 0), 0
    slopes[3, :-3] = softmax(logits[3:, :-3]) - (np.arange(width - 3) == 1)
    defines, inputs = BF16 | {"CLASSES": width - 3}, {"logits": logits, "targets": targets}
    check_without_sim("cross_entropy.tk", "cross_entropy", defines, inputs, {"loss": loss})
    inputs["dloss"] = f32(np.ones(4))
    check_without_sim(
        "cross_entropy.tk", "cross_entropy_fused", defines, inputs, {"loss": loss, "logits": slopes}
    )


def test_cross_entropy_refuses_bad_options(refusal):
    sizes = {"F": "bf16", "V": 8, "M": 0}
    assert "CLASSES must be" in refusal("cross_entropy.tk", "cross_entropy", **sizes, CLASSES=9)
    assert "SMOOTHING must be" in refusal("cross_entropy.tk", "cross_entropy_fused", **sizes, SMOOTHING=1.5)


# ---- Rotary ----


def check_rotary(check, rng, kernel, shape, pairs, interleaved=False, backward=False, offsets=None):
    """As a product of complex numbers."""
    x = normal(rng, shape)
    angles = np.arange(shape[2] + 300)[:, None] * 10000 ** (-np.arange(pairs) / pairs)
    positions = np.arange(shape[2]) + (np.zeros(shape[0], int) if offsets is None else offsets)[:, None]
    first = np.arange(pairs) * (2 if interleaved else 1)
    second = first + (1 if interleaved else pairs)
    turned = (x[..., first] + 1j * x[..., second]) * np.exp(
        (-1j if backward else 1j) * angles[positions, None].swapaxes(1, 2)
    )
    y = f64(x)
    y[..., first], y[..., second] = turned.real, turned.imag
    inputs = {"x": x, "cosines": f32(np.cos(angles)), "sines": f32(np.sin(angles))}
    inputs |= {} if offsets is None else {"offsets": np.int32(offsets)}
    defines = BF16 | {"T": "f32", "INTERLEAVED": interleaved, "BACKWARD": backward}
    check("rotary.tk", kernel, defines, inputs, {"y" if kernel == "rotary" else "x": y})


def test_rotary(check, rng):
    check_rotary(check, rng, "rotary", (2, 3, 21, 128), 32, offsets=np.array([257, 0]))


def test_interleaved_rotary_in_place(check, rng):
    check_rotary(check, rng, "rotary_in_place", (2, 3, 21, 64), 32, interleaved=True, backward=True)


@pytest.mark.parametrize(("shape", "pairs"), [((1, 1, 1, 2), 1), ((3, 5, 1, 80), 10), ((0, 2, 4, 6), 3)])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_of_odd_shapes(check_without_sim, rng, shape, pairs, interleaved):
    check_rotary(check_without_sim, rng, "rotary", shape, pairs, interleaved)
    check_rotary(check_without_sim, rng, "rotary_in_place", shape, pairs, interleaved, backward=True)


def test_rotary_refuses_tables_that_do_not_fit(refusal):
    sizes = {"F": "bf16", "B": 1, "H": 1, "N": 4, "D": 8}
    assert "more pairs" in refusal("rotary.tk", "rotary", **sizes, PAIRS=5, POSITIONS=4)
    assert "fewer positions" in refusal("rotary.tk", "rotary_in_place", **sizes, PAIRS=4, POSITIONS=3)
