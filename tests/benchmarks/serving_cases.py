"""What serving.py races: random inputs, the rivals, and the results that each must give."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from types import SimpleNamespace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

import race
from programs import ROOT
from race import normal
from tkc import ops

sys.path.append(str(ROOT / "samples" / "llama"))

LLAMA_1B = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
ROTATED_BYTES = 640 << 20  # Of bf16 weights. A quarter of it is still three times what L2 holds.


@dataclass
class Entrant:
    launch: Callable[[int], Tensor]  # Takes the number of the launch within the graph.
    expected: Callable[[], Tensor]  # Of launch 0.
    tolerance: float = 0.01


@dataclass
class Contest:
    heading: tuple[object, ...]
    entrants: dict[str, Entrant]  # The first is the baseline.
    launches: int = 4
    rest: float = 0  # How many times as long as it ran the card then idles, so that its clock holds.


@dataclass
class Suite:
    heading: tuple[str, ...]
    contests: Callable[[], Iterator[Contest]]


def weights(*shape: int) -> Tensor:
    return normal(*shape).mul_(shape[-1] ** -0.5)


def integers(values: object) -> Tensor:
    return torch.as_tensor(values, dtype=torch.int32, device=race.DEVICE)


def copying(count: int) -> Entrant:
    """It reads half of so many bytes, and writes the other half."""
    source = normal(count // 4)
    target = torch.empty_like(source)
    return Entrant(lambda _: target.copy_(source)[:999], lambda: source[:999])


# ---- Products ----


@functools.cache
def rotation(outputs: int, inputs: int) -> Tensor:
    return weights(-(-ROTATED_BYTES // (2 * outputs * inputs)), outputs, inputs)


@functools.cache
def quantized_rotation(outputs: int, inputs: int, format: str) -> list[ops.QuantizedWeight]:
    return [ops.quantize_weight(each, format) for each in rotation(outputs, inputs)]


def products(outputs: int, inputs: int, rows: int, formats: tuple[str, ...] = ()) -> Contest:
    x, w = normal(rows, inputs), rotation(outputs, inputs)

    def entrant(
        function: Callable, among: Tensor | list, tolerance: float = 0.01, **options: bool
    ) -> Entrant:
        def launch(number: int) -> Tensor:
            return function(x, among[number % len(w)], **options)

        return Entrant(launch, lambda: x.float() @ w[0].float().T, tolerance)

    entrants = {"cuBLAS": entrant(F.linear, w)}
    for format in formats:
        quantized, tolerance = quantized_rotation(outputs, inputs, format), 0.13 if "4" in format else 0.03
        entrants[f"tkc, {format}"] = entrant(
            ops.quantized_linear, quantized, tolerance, constant_weights=True
        )
    if not formats:
        entrants["tkc"] = entrant(ops.linear, w)
        entrants["tkc, constant weights"] = entrant(ops.linear, w, constant_weights=True)
    return Contest((outputs, inputs, rows), entrants, len(w) * -(-24 // len(w)))


def linear() -> Iterator[Contest]:
    small = (3072, 2048), (2048, 2048), (16384, 2048), (2048, 8192)
    large = (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336)
    return (products(*shape, rows) for shape, rows in product(small + large, (1, 16, 64)))


def quantized() -> Iterator[Contest]:
    shapes = (14336, 4096), (4096, 14336), (28672, 8192)
    return (products(*shape, rows, ("int4", "fp8")) for shape, rows in product(shapes, (1, 16)))


# ---- Attention ----


def paged(batch: int, length: int, page: int, *token: int) -> tuple[Tensor, Tensor, Tensor]:
    """A cache, a table that scatters the sequences over it, and their lengths."""
    pages = batch * length // page
    return (
        normal(pages, page, *token),
        integers(torch.randperm(pages)).view(batch, -1),
        integers([length] * batch),
    )


def by_head(cache: Tensor, table: Tensor) -> Tensor:
    return cache[table].flatten(1, 2).transpose(1, 2)


def prefill_contest(batch: int, length: int, size: int) -> Contest:
    k, table, lengths = paged(batch, length, 16, 8, size)
    v, q, starts = normal(*k.shape), normal(batch * length, 32, size), integers(range(batch + 1)) * length
    dense = q.unflatten(0, (batch, length)).transpose(1, 2), by_head(k, table), by_head(v, table)

    def attend(backend: SDPBackend) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(*dense, is_causal=True, enable_gqa=True).transpose(1, 2)

    def ours(_: int) -> Tensor:
        return ops.paged_prefill(q, k, v, table, lengths, starts).unflatten(0, (batch, length))

    expected = functools.partial(attend, SDPBackend.FLASH_ATTENTION)
    cudnn = Entrant(lambda _: attend(SDPBackend.CUDNN_ATTENTION), expected)
    return Contest((batch, length, size), {"dense cuDNN": cudnn, "tkc": Entrant(ours, expected)}, 2, rest=3)


def prefill() -> Iterator[Contest]:
    return (prefill_contest(*sizes) for sizes in ((8, 2048, 128), (2, 8192, 128), (4, 4096, 64)))


def decode_contest(batch: int, length: int) -> Contest:
    k, table, lengths = paged(batch, length, 16, 8, 128)
    v, q = normal(*k.shape), normal(batch, 32, 128)

    def entrant(dtype: torch.dtype) -> Entrant:
        caches = k.to(dtype), v.to(dtype)

        def expected() -> Tensor:
            keys, values = (by_head(each.bfloat16(), table[:2]).float() for each in caches)
            return F.scaled_dot_product_attention(q[:2].float().view(2, 8, 4, 128), keys, values).flatten(
                1, 2
            )

        return Entrant(lambda _: ops.paged_decode(q, *caches, table, lengths)[:2], expected)

    entrants = {"tkc, bf16 cache": entrant(torch.bfloat16), "tkc, FP8 cache": entrant(torch.float8_e4m3fn)}
    return Contest((batch, length), entrants)


def decode() -> Iterator[Contest]:
    return (decode_contest(*sizes) for sizes in ((64, 4096), (8, 16384)))


def mla_contest(heads: int) -> Contest:
    (cache, table, lengths), q = paged(64, 4096, 64, 576), normal(64, heads, 576)

    def expected() -> Tensor:
        keys = cache[table[:2]].flatten(1, 2).float()
        return (q[:2].float() @ keys.mT * 0.07).softmax(-1) @ keys[..., :512]

    ours = Entrant(lambda _: ops.mla_decode(q, cache, table, lengths, scale=0.07)[:2], expected)
    heading = heads, f"{2 * 64 * 4096 * heads * (576 + 512) / 1e9:.1f}"
    return Contest(heading, {"a copy": copying(cache.nbytes), "tkc": ours}, rest=2)


def mla() -> Iterator[Contest]:
    return map(mla_contest, (128, 16))


# ---- Whole layers and models ----


def experts() -> Iterator[Contest]:
    """Qwen3-30B-A3B's layer, with its router."""
    x, router = normal(16, 2048), weights(128, 2048)
    w_gate, w_up, w_down = weights(128, 768, 2048), weights(128, 768, 2048), weights(128, 2048, 768)
    shares, chosen = ops.route(ops.linear(x, router), 8)

    def layer(_: int) -> Tensor:
        return ops.moe(x, *ops.route(ops.linear(x, router), 8), w_gate, w_up, w_down)

    def expected() -> Tensor:
        gates, ups = (torch.einsum("tk,tjnk->tjn", x, w[chosen]).float() for w in (w_gate, w_up))
        return torch.einsum("tjn,tjkn->tk", shares[..., None] * F.silu(gates) * ups, w_down[chosen].float())

    touched = len(chosen.unique())
    yield Contest(
        (16, touched), {"a copy": copying(3 * touched * w_up[0].nbytes), "tkc": Entrant(layer, expected)}
    )


def plain_layer(
    x: Tensor, w: list[Tensor], cache: Tensor, cosines: Tensor, sines: Tensor, at: Tensor
) -> Tensor:
    """One token, whose cache is dense and holds just its context."""
    qkv, out, gate_up, down, gain, second_gain = w
    heads = F.linear(F.rms_norm(x, gain.shape, gain, 1e-5), qkv).view(48, 64)
    (a, b), cosine, sine = heads.chunk(2, 1), cosines[at], sines[at]
    turned = torch.cat([a * cosine - b * sine, b * cosine + a * sine], 1).bfloat16()
    cache[:, at] = torch.stack([turned[32:40], heads[40:]])[:, None]
    keys, values = cache.transpose(1, 2)[:, None]
    attended = F.scaled_dot_product_attention(turned[None, :32, None], keys, values, enable_gqa=True)
    x = x + F.linear(attended.reshape(1, -1), out)
    gates, ups = F.linear(F.rms_norm(x, gain.shape, second_gain, 1e-5), gate_up).chunk(2, 1)
    return x + F.linear(F.silu(gates) * ups, down)


def step() -> Iterator[Contest]:
    """From a token to the next, greedily, with Llama-3.2-1B's shapes and 1024 tokens of context."""
    from llama import Batch, Layer, Linear, Llama

    shapes = (3072, 2048), (2048, 2048), (16384, 2048), (2048, 8192)
    stored = [[*(weights(*shape) for shape in shapes), *(1 + 0.1 * normal(2, 2048))] for _ in range(16)]
    embeddings, gain, angles = weights(128256, 2048), 1 + 0.1 * normal(2048), normal(1024, 32).float()
    tables, seeds, greedy = (angles.cos(), angles.sin()), integers([0]).long(), integers([0]).float()
    batch = Batch(*map(integers, ([7], [1023], [1023], [list(range(64))], [1024])))
    cache = normal(16, 2, 64, 16, 8, 64)
    dense = [each.flatten(1, 2).clone() for each in cache]

    def rival(layer: Callable[..., Tensor], layers: list[list[Tensor]] = stored) -> Tensor:
        x = embeddings[batch.tokens]
        for w, own in zip(layers, dense):
            x = layer(x, w, own, *tables, batch.positions)
        logits = F.linear(F.rms_norm(x, gain.shape, gain, 1e-5), embeddings)
        logits.argmax(1)
        return logits

    def as_matrix(weight: Tensor | ops.QuantizedWeight, inputs: int) -> Tensor:
        if isinstance(weight, Tensor):
            return weight
        return ops.quantized_linear(torch.eye(inputs, dtype=torch.bfloat16, device=race.DEVICE), weight).T

    def sample(format: str | None) -> Entrant:
        def linear(w: Tensor, gain: Tensor | None) -> Linear:
            return Linear(ops.quantize_weight(w, format) if format else w, None, gain, 1e-5)

        layers = [Layer(*map(linear, w[:4], (w[4], None, w[5], None)), None, None) for w in stored]
        model = Llama(
            SimpleNamespace(**LLAMA_1B), embeddings, layers, Linear(embeddings, None, gain, 1e-5), *tables
        )

        def launch(_: int) -> Tensor:
            logits = model.head(model.features(batch, cache))
            ops.sample(logits, seeds, temperature=greedy)
            return logits

        def expected() -> Tensor:
            rounded = [
                [as_matrix(each.weight, shape[1]) for each, shape in zip(vars(layer).values(), shapes)]
                + w[4:]
                for layer, w in zip(layers, stored)
            ]
            return rival(plain_layer, rounded)

        return Entrant(launch, expected, 0.05)

    def pytorch(layer: Callable[..., Tensor]) -> Entrant:
        return Entrant(lambda _: rival(layer), lambda: rival(plain_layer), 0.05)

    compiled = torch.compile(plain_layer, fullgraph=True, dynamic=False)
    entrants = {"PyTorch": pytorch(plain_layer), "torch.compile": pytorch(compiled)}
    entrants |= {"tkc": sample(None), "tkc, fp8": sample("fp8"), "tkc, int4": sample("int4")}
    yield Contest((1, 1024), entrants, 1)


SUITES = {
    "step": Suite(("sequences", "context"), step),
    "linear": Suite(("outputs", "inputs", "rows"), linear),
    "weights": Suite(("outputs", "inputs", "rows"), quantized),
    "prefill": Suite(("sequences", "tokens", "D"), prefill),
    "decode": Suite(("sequences", "tokens"), decode),
    "mla": Suite(("heads", "GFLOP"), mla),
    "experts": Suite(("tokens", "experts used"), experts),
}
