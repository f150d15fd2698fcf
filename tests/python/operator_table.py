"""Every operator of `tkc.ops`, beside its definition. A new one joins all the trials by a line in `CASES`."""

# ruff: noqa: E501

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import definitions as defined
import torch
import torch.nn.functional as F

from tkc import ops

# An axis named by a capital may be empty. Along B or M, as the first axis, samples are independent.
SIZES = {"B": 2, "T": 3, "H": 2, "M": 10, "K": 16, "N": 24, "W": 37, "Q": 20, "L": 70, "J": 200}
SIZES |= {"d": 64, "e": 2, "g": 1, "k": 256, "l": 70, "n": 1024, "p": 16, "r": 8, "s": 16, "t": 100, "v": 32}
SIZES |= {"c": 40, "h": 128, "x": 3, "y": 4, "z": 3}


def _normal(shape):
    return 0.5 * torch.randn(shape)


def _classes(shape):
    targets = torch.randint(37, shape)
    targets.view(-1)[1:2] = -100
    return targets


# How each kind of input is made, from its shape and all the sizes.
KINDS = {
    "bf16": lambda shape, sizes: _normal(shape).bfloat16(),
    "f32": lambda shape, sizes: _normal(shape),
    "unit": lambda shape, sizes: F.normalize(_normal(shape), dim=-1).bfloat16(),
    "negative": lambda shape, sizes: -_normal(shape).abs() / 8,
    "rate": lambda shape, sizes: _normal(shape).sigmoid(),
    "gain": lambda shape, sizes: 16 * _normal(shape).sigmoid(),
    "table": lambda shape, sizes: _normal(shape),
    "class": lambda shape, sizes: _classes(shape),
    "starts": lambda shape, sizes: (torch.linspace(0, 0.9, shape[0]) ** 2 * sizes["Q"]).int(),
    "page": lambda shape, sizes: torch.randint(sizes["y"], shape, dtype=torch.int32),
    "count": lambda shape, sizes: torch.randint(17, 30, shape, dtype=torch.int32),
    "slot": lambda shape, sizes: torch.randperm(sizes["y"] * sizes["p"])[: shape[0]].int(),
    "mask": lambda shape, sizes: torch.rand(shape) > 0.3,
    "segment": lambda shape, sizes: (torch.rand(shape) < 0.1).cumsum(-1).int(),
    "share": lambda shape, sizes: 3 * torch.rand(shape),
}
_CONSTANT_KINDS = "table", "class", "starts", "page", "count", "slot", "mask", "segment", "share"


@dataclass(frozen=True)
class Case:
    function: Callable
    definition: Callable
    inputs: str  # Each is a kind, with a letter of `SIZES` for each axis.
    has_gradient: bool = True
    tolerance: float = 0.01  # Of each result's error over its norm.

    @property
    def declared(self):
        return re.findall(r"(\w+)\[(\w+)\]", self.inputs)

    @property
    def variables(self):
        """The positions of the inputs that may have gradients."""
        return [position for position, (kind, _) in enumerate(self.declared) if kind not in _CONSTANT_KINDS]

    def make(self, device="cpu", seed=0, **changed):
        torch.manual_seed(seed)
        sizes = SIZES | changed
        return [KINDS[kind]([sizes[each] for each in axes], sizes).to(device) for kind, axes in self.declared]


def _with(function, *names, **options):
    """Its last arguments go by these keywords."""

    def call(*inputs):
        count = len(inputs) - len(names)
        return function(*inputs[:count], **dict(zip(names, inputs[count:])), **options)

    call.__wrapped__ = function
    return call


def _alike(function, definition, inputs, *names, has_gradient=True, tolerance=Case.tolerance, **options):
    """The two take the same keywords."""
    both = (_with(each, *names, **options) for each in (function, definition))
    return Case(*both, inputs, has_gradient, tolerance)


def _added(norm):
    return lambda x, residual, *rest: (norm(x + residual, *rest), x + residual)


def _fp8(a, b):
    """Each row is scaled to a mean magnitude of 1."""
    a_scales, b_scales = (x.detach().abs().sum(1, keepdim=True) / x.shape[1] + 2.0**-100 for x in (a, b))
    operands = (a / a_scales).to(torch.float8_e4m3fn), (b / b_scales).to(torch.float8_e4m3fn)
    return ops.fp8_matmul(*operands) * a_scales * b_scales.T


def _fp8_attention(*inputs):
    """Each head is quantised as one row."""
    pairs = [ops.quantize_rows(x.flatten(2).flatten(0, 1)) for x in inputs]
    elements = [each.view(x.shape) for (each, _), x in zip(pairs, inputs)]
    scales = [each.view(x.shape[:2]) for (_, each), x in zip(pairs, inputs)]
    return ops.fp8_attention(*elements, *scales, causal=True)


def _attention_after_rounding(*inputs):
    """Rounding may change which key a saturated softmax picks."""
    scales = (
        F.pad(x.abs().flatten(2), (0, 1), value=2.0**-100).amax(2)[..., None, None] / 448 for x in inputs
    )
    rounded = ((x / scale).to(torch.float8_e4m3fn).double() * scale for x, scale in zip(inputs, scales))
    return defined.attention(*rounded, causal=True)


def _grouped_fp8(x, w, starts):
    weights = [torch.stack(each) for each in zip(*(ops.fp8_block_quantize(own, rows=128) for own in w))]
    return ops.grouped_fp8_block_matmul(*ops.fp8_block_quantize(x), *weights, starts)


def _appended(q, k, v, *rest):
    """The caches are results too."""
    *places, k_cache, v_cache = rest
    caches = [each.clone() for each in (k_cache, v_cache)]
    return ops.rotary_append(q, k, v, *places, *caches), *caches


def _likeliest(logits, seeds):
    """The logit of the drawn token, or NaN for -1. Its weight as a lone expert is 1, and has no gradient."""
    tokens = ops.sample(logits, seeds.long(), temperature=0.7, top_k=5, top_p=1e-3)[:, None]
    return (
        logits.gather(1, tokens.clamp_min(0).long()).where(tokens >= 0, torch.nan) * ops.route(logits, 1)[0]
    )


def _weight_only(format, tolerance):
    def function(x, w, bias):
        return ops.quantized_linear(x, ops.quantize_weight(w, format), bias)

    return Case(function, F.linear, "bf16[BTk] bf16[Nk] f32[N]", has_gradient=False, tolerance=tolerance)


_PAGES = "bf16[ypgd] bf16[ypgd]"
_STATE = "bf16[BLgs] unit[BLgs] bf16[BLev] negative[BLe]"
_CHANNELS = "bf16[BLes] unit[BLes] bf16[BLev] negative[BLes]"
_quantised = partial(
    Case, definition=F.linear, inputs="bf16[Mk] bf16[Nk]", has_gradient=False, tolerance=0.05
)
_forward_only = partial(Case, has_gradient=False)

# fmt: off
CASES = {
    "attention": _alike(ops.attention, defined.attention, "bf16[ByQd] bf16[Beld] bf16[Beld]", causal=True, scale=0.2),
    "attention_lse": _alike(ops.attention, defined.attention, "bf16[BeQd] bf16[Beld] bf16[Beld]", return_lse=True),
    "attention_masked": _alike(ops.attention, defined.attention, "bf16[ByQs] bf16[Becs] bf16[Becv] mask[Bc] segment[Bc]", "key_mask", "segments", causal=True),
    "attention_biased": _alike(ops.attention, defined.attention, "bf16[ByQs] bf16[Becs] bf16[Becs] bf16[yQc] f32[y] count[B]", "bias", "sinks", "offsets", window=(9, 4), cap=0.5, return_lse=True, tolerance=0.04),  # A sink's gradient nearly cancels.
    "attention_packed": Case(_with(ops.attention_packed, causal=True, window=9), lambda qkv: defined.attention_by_token(*qkv.unbind(2), causal=True, window=9), "bf16[BQxHd]"),
    "attention_varlen": Case(ops.attention_varlen, defined.attention_varlen, "bf16[Qed] bf16[led] bf16[led] starts[z] starts[z]"),
    "paged_decode": _forward_only(ops.paged_decode, defined.paged_decode, "bf16[Bed] bf16[ypgd] bf16[ypgd] page[Bz] count[B]"),
    "paged_decode_fp8": _forward_only(lambda q, k, v, *rest: ops.paged_decode(q, k.to(torch.float8_e4m3fn), v.to(torch.float8_e4m3fn), *rest), defined.paged_decode, "bf16[Bed] bf16[ypgd] bf16[ypgd] page[Bz] count[B]", tolerance=0.05),
    "paged_decode_tokens": _alike(ops.paged_decode, defined.paged_decode, f"bf16[Bxed] {_PAGES} page[Bz] count[B] f32[e]", "sinks", has_gradient=False, window=9, cap=3.0, return_lse=True),
    "paged_prefill": _alike(ops.paged_prefill, defined.paged_prefill, f"bf16[Qed] {_PAGES} page[ez] count[e] starts[z] f32[e]", "sinks", has_gradient=False, window=9),
    "mla_decode": _alike(ops.mla_decode, defined.mla_decode, "bf16[Bxd] bf16[ypd] page[Bz] count[B]", has_gradient=False, latent=32, scale=0.2),
    "rotary_append": _forward_only(_appended, defined.rotary_append, "bf16[Bes] bf16[Bgs] bf16[Bgs] table[tr] table[tr] count[B] slot[B] bf16[ypgs] bf16[ypgs]"),
    "moe": _forward_only(lambda x, logits, *layers: ops.moe(x, *ops.route(logits, 2), *layers), defined.moe, "bf16[MK] f32[My] bf16[yNK] bf16[yNK] bf16[yKN]"),
    "sample": _forward_only(_likeliest, defined.likeliest, "f32[Bc] count[B]"),
    "matmul": Case(ops.matmul, torch.matmul, "bf16[MK] bf16[KN]"),
    "batched_matmul": Case(ops.matmul, torch.matmul, "bf16[BMK] bf16[BKN]"),
    "split_k_matmul": Case(ops.split_k_matmul, F.linear, "bf16[ML] bf16[NL]"),
    "grouped_matmul": Case(ops.grouped_matmul, defined.grouped_matmul, "bf16[QK] bf16[eNK] starts[z]"),
    "linear": Case(ops.linear, F.linear, "bf16[BTK] bf16[NK] f32[N]"),
    "linear_one_row": Case(ops.linear, F.linear, "bf16[gK] bf16[NK] f32[N]"),
    "linear_activated": Case(_with(ops.linear, activation="silu"), lambda x, w: F.silu(x @ w.T), "bf16[MK] bf16[NK]"),
    "linear_residual": Case(ops.linear_residual, lambda x, w, residual, bias, gate: residual + gate * (x @ w.T + bias), "bf16[BTK] bf16[NK] f32[BTN] f32[N] f32[N]", tolerance=0.02),
    "swiglu": Case(ops.swiglu, lambda x, gate, up: F.silu(x @ gate.T) * (x @ up.T), "bf16[BTK] bf16[NK] bf16[NK]"),
    "mlp": Case(ops.mlp, lambda x, w1, b1, w2, b2: F.gelu(x @ w1.T + b1) @ w2.T + b2, "bf16[BTK] bf16[NK] f32[N] bf16[MN] f32[M]"),
    "layer_norm": Case(ops.layer_norm, defined.layer_norm, "bf16[BTW] f32[W] f32[W]"),
    "rms_norm": Case(ops.rms_norm, defined.rms_norm, "f32[BTW] f32[W]", tolerance=1e-4),
    "add_layer_norm": Case(ops.add_layer_norm, _added(defined.layer_norm), "bf16[BTW] f32[BTW] f32[W] f32[W]"),
    "add_rms_norm": Case(ops.add_rms_norm, _added(defined.rms_norm), "bf16[BTW] bf16[BTW] bf16[W]"),
    "softmax": Case(ops.softmax, lambda x: x.softmax(-1), "bf16[BTW]"),
    "rotary": Case(_with(ops.rotary, "offsets"), defined.rotary, "bf16[BHQs] table[tr] table[tr] count[B]"),
    "cross_entropy": Case(_with(ops.cross_entropy, label_smoothing=0.1, classes=37), lambda x, targets: defined.cross_entropy(x[..., :37], targets, label_smoothing=0.1), "bf16[BTc] class[BT]"),
    "linear_cross_entropy": Case(_with(ops.linear_cross_entropy, reduction="none", z_loss=0.1, classes=37), lambda x, w, targets: defined.cross_entropy(x @ w[:37].T, targets, reduction="none", z_loss=0.1), "bf16[BTK] bf16[cK] class[BT]"),
    "weighted_cross_entropy": _alike(ops.cross_entropy, defined.cross_entropy, "bf16[BTc] class[BT] share[c]", "class_weights", label_smoothing=0.3, ignore_index=7),
    "biased_head": Case(_with(ops.linear_cross_entropy, "bias", "class_weights", z_loss=0.1), lambda x, w, targets, bias, weights: defined.cross_entropy(x @ w.T + bias, targets, class_weights=weights, z_loss=0.1), "bf16[BTK] bf16[cK] class[BT] f32[c] share[c]"),
    "fft_conv": Case(ops.fft_conv, defined.fft_conv, "bf16[BHn] bf16[Hn]"),
    "linear_attention": _alike(ops.linear_attention, defined.recurrence, f"{_STATE} f32[Besv]", "initial"),
    "gated_deltanet": _alike(ops.gated_deltanet, defined.recurrence, f"{_STATE} rate[BLe] f32[Besv]", "initial"),
    "mamba2": _alike(ops.mamba2, defined.mamba2, "bf16[BLev] rate[BLe] negative[e] bf16[BLgs] bf16[BLgs] f32[e] f32[Besv]", "skip", "initial"),
    "gla": _alike(ops.gla, defined.recurrence, f"{_CHANNELS} f32[Besv]", "initial"),
    "kda": _alike(ops.kda, defined.recurrence, f"{_CHANNELS} rate[BLe] f32[Besv]", "initial"),
    "gated_deltanet_packed": Case(_with(ops.gated_deltanet, "initial", "starts"), _with(partial(defined.packed, _with(defined.recurrence, "initial")), "starts"), "bf16[gQgs] unit[gQgs] bf16[gQev] negative[gQe] rate[gQe] f32[eesv] starts[z]"),
    "causal_conv": Case(_with(ops.causal_conv, activation="silu"), defined.causal_conv, "bf16[BLc] f32[cy] f32[c]", tolerance=0.02),
    "based": Case(lambda *qkv: ops.based(*qkv)[0], defined.based, "bf16[BHLs] bf16[BHLs] bf16[BHLd]"),
    "hedgehog": Case(lambda *given: ops.hedgehog(*given)[0], defined.hedgehog, "bf16[BeJh] bf16[BeJh] bf16[BeJh] bf16[ehd] bf16[ehd] gain[e] rate[e]", tolerance=0.04),  # The gradient of beta nearly cancels.
    "fp8_matmul": _quantised(_fp8),
    "fp8_row_matmul": _quantised(lambda a, b: ops.fp8_row_matmul(*ops.quantize_rows(a), *ops.quantize_rows(b))),
    "int4_linear": _weight_only("int4", 0.15),
    "int8_linear": _weight_only("int8", 0.02),
    "fp8_block_matmul": _quantised(lambda a, b: ops.fp8_block_matmul(*ops.fp8_block_quantize(a), *ops.fp8_block_quantize(b, rows=128))),
    "grouped_fp8_block_matmul": _quantised(_grouped_fp8, definition=defined.grouped_matmul, inputs="bf16[Qk] bf16[eNk] starts[z]"),
    "fp8_attention": _quantised(_fp8_attention, definition=_attention_after_rounding, inputs="bf16[ByQd] bf16[Beld] bf16[Beld]", tolerance=0.08),  # Sums of 14 bits may break a near tie.
    "mxfp8_matmul": _quantised(lambda a, b: ops.mxfp8_matmul(*ops.mxfp8_quantize(a), *ops.mxfp8_quantize(b))),
    "nvfp4_matmul": _quantised(lambda a, b: ops.nvfp4_matmul(*ops.nvfp4_quantize(a), *ops.nvfp4_quantize(b)), inputs="bf16[Qk] bf16[Nk]", tolerance=0.2),
}
# fmt: on
# Their derived backward kernels take seconds each to compile, so only --every-gradient simulates them.
SLOW_TO_COMPILE = "gated_deltanet", "gated_deltanet_packed", "mamba2", "kda", "gla", "based", "hedgehog"
