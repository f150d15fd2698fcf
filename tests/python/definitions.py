"""What the library's operators compute, in PyTorch's own operators, to be run in float64."""

import math

import torch
import torch.nn.functional as F


def error(found, expected):
    """Relative, in the norm of the whole tensor."""
    found, expected = (tensor.detach().cpu().double() for tensor in (found, expected))
    return float((found - expected).norm() / expected.norm())


def visible(q, k, *, causal=False, window=None, key_mask=None, segments=None, offsets=None):
    first = k.shape[-2] - q.shape[-2] if offsets is None else offsets[:, None, None, None]
    own, keys = torch.arange(q.shape[-2])[:, None] + first, torch.arange(k.shape[-2])
    before, after = window if isinstance(window, tuple) else 2 * [(window or math.inf) - 1]
    seen = (own - keys <= before) & (keys - own <= (0 if causal else after))
    if segments is not None:
        seen = seen & (segments[:, own] == segments[:, None])[:, None]
    return seen if key_mask is None else seen & key_mask[:, None, None]


def attention(q, k, v, *, scale=None, cap=None, bias=0, sinks=None, kept=1, return_lse=False, **masks):
    """`kept` multiplies the weights. A query that sees no key gives zeros."""
    k, v = (each.repeat_interleave(q.shape[-3] // max(k.shape[-3], 1), -3) for each in (k, v))
    scores, seen = q @ k.mT * (scale or q.shape[-1] ** -0.5), visible(q, k, **masks)
    scores = ((cap * (scores / cap).tanh() if cap else scores) + bias).masked_fill(~seen, -math.inf)
    sink = torch.where(seen.any(-1, True), -math.inf, 0) if sinks is None else sinks[:, None, None]
    scores = torch.cat([scores, sink.expand(*scores.shape[:-1], 1)], -1)
    o = (scores.softmax(-1)[..., :-1] * kept) @ v
    return (o, scores.logsumexp(-1)) if return_lse else o


def attention_by_token(q, k, v, **options):
    return attention(*(each.transpose(-2, -3) for each in (q, k, v)), **options).transpose(-2, -3)


def spans(starts):
    return map(slice, starts[:-1].tolist(), starts[1:].tolist())


def then_zeros(parts, rows):
    """Rows from the last of the starts on are zero."""
    whole = torch.cat(parts)
    return torch.cat([whole, whole.new_zeros(rows - len(whole), *whole.shape[1:])])


def attention_varlen(q, k, v, q_starts, k_starts):
    pairs = zip(spans(q_starts), spans(k_starts))
    return then_zeros([attention_by_token(q[own], k[keys], v[keys]) for own, keys in pairs], len(q))


def over_pages(q, k_cache, v_cache, pages, length, *, scale=None, window=None, cap=None, sinks=None):
    """One sequence's last tokens, [tokens, heads, D]. Also gives their log-sum-exp."""
    group = q.shape[1] // k_cache.shape[2]
    k, v = (cache[pages].flatten(0, 1)[:length].repeat_interleave(group, 1) for cache in (k_cache, v_cache))
    scores = torch.einsum("qhd,nhd->qhn", q, k) * (scale or q.shape[-1] ** -0.5)
    ages = (torch.arange(length - len(q), length)[:, None] - torch.arange(length))[:, None]
    scores = cap * (scores / cap).tanh() if cap else scores
    scores = scores.masked_fill((ages < 0) | (ages >= (window or math.inf)), -math.inf)
    if sinks is not None:
        scores = torch.cat([scores, sinks[:, None].expand(len(q), -1, 1)], -1)
    return torch.einsum("qhn,nhd->qhd", scores.softmax(-1)[..., :length], v), scores.logsumexp(-1)


def paged_decode(q, k_cache, v_cache, table, lengths, *, return_lse=False, **options):
    o, lse = q.new_zeros(*q.shape[:-1], v_cache.shape[-1]), q.new_zeros(q.shape[:-1])
    for b, length in enumerate(lengths.tolist()):
        queries = q[b].reshape(-1, *q.shape[-2:])
        found = over_pages(queries, k_cache, v_cache, table[b], length, **options)
        o, lse = (
            whole.select_scatter(own.view(whole.shape[1:]), 0, b) for whole, own in zip((o, lse), found)
        )
    return (o, lse) if return_lse else o


def paged_prefill(q, k_cache, v_cache, table, lengths, starts, **options):
    sequences = zip(spans(starts), table, lengths.tolist())
    return then_zeros(
        [over_pages(q[own], k_cache, v_cache, *rest, **options)[0] for own, *rest in sequences], len(q)
    )


def mla_decode(q, cache, table, lengths, *, latent, **options):
    return paged_decode(q, cache[:, :, None], cache[:, :, None, :latent], table, lengths, **options)


def rotary_append(q, k, v, cosines, sines, positions, slots, k_cache, v_cache):
    q, k = (rotary(each[:, :, None], cosines, sines, positions)[:, :, 0] for each in (q, k))
    return q, *(
        cache.flatten(0, 1).index_copy(0, slots.long(), new).view(cache.shape)
        for cache, new in ((k_cache, k), (v_cache, v))
    )


def moe(x, logits, w_gate, w_up, w_down):
    """With the best two experts. One that has no weights gives NaN."""
    top, experts = (each[:, :2] for each in logits.sort(descending=True, stable=True))
    top, experts = top.where(experts < len(w_gate), math.nan), experts % len(w_gate)
    gates, ups = (torch.einsum("tk,tjnk->tjn", x, w[experts]) for w in (w_gate, w_up))
    return torch.einsum("tj,tjn,tjkn->tk", top.softmax(-1), F.silu(gates) * ups, w_down[experts])


def likeliest(logits, seeds):
    return logits.gather(1, logits.argmax(1, keepdim=True))


def grouped_matmul(x, weights, starts):
    return then_zeros([x[rows] @ weight.T for rows, weight in zip(spans(starts), weights)], len(x))


def layer_norm(x, weight, bias):
    return rms_norm(x - x.mean(-1, keepdim=True), weight, 1e-5) + bias


def rms_norm(x, weight, eps=2**-23):
    """That is PyTorch's default for every type but float64."""
    return x * (x.square().mean(-1, keepdim=True) + eps).rsqrt() * weight


def rotary(x, cosines, sines, offsets):
    positions = (offsets[:, None] + torch.arange(x.shape[2]))[:, None]
    (a, b), cosine, sine = x.chunk(2, -1), cosines[positions], sines[positions]
    return torch.cat([a * cosine - b * sine, b * cosine + a * sine], -1)


def cross_entropy(
    logits, targets, *, class_weights=None, ignore_index=-100, reduction="mean", z_loss=0.0, **options
):
    targets = targets.where(targets != ignore_index, -100)
    losses = F.cross_entropy(
        logits.flatten(0, -2), targets.flatten(), class_weights, reduction="none", **options
    )
    counts = (targets >= 0) * (1 if class_weights is None else class_weights[targets.clamp(min=0)])
    losses = losses.view(targets.shape) + z_loss * logits.logsumexp(-1) ** 2 * counts
    return losses if reduction == "none" else losses.sum() / counts.sum()


def fft_conv(u, filters):
    return torch.fft.irfft(torch.fft.rfft(u) * torch.fft.rfft(filters)) if u.numel() else u * filters


def recurrence(q, k, v, g, beta=None, *, initial, scale=None):
    """Token by token. With `beta`, it is the delta rule. `g` is for a head, or for each channel."""
    state, outputs, g = initial, [v[:, :0]], g if g.dim() == 4 else g[..., None]
    for t in range(q.shape[1]):
        key, value, state = k[:, t, :, None], v[:, t, :, None], g[:, t, :, :, None].exp() * state
        written = value if beta is None else beta[:, t, :, None, None] * (value - key @ state)
        state = state + key.mT @ written
        outputs.append((q[:, t, :, None] @ state).transpose(1, 2) * (scale or q.shape[-1] ** -0.5))
    return torch.cat(outputs, 1), state


def mamba2(x, dt, a, q, k, *, skip, initial):
    y, state = recurrence(q, k, dt[..., None] * x, dt * a, initial=initial, scale=1)
    return y + skip[:, None] * x, state


def packed(function, *inputs, starts):
    """Each sequence on its own. The last input has their states, and those of 3 axes or more are tokens."""
    *rest, initial = inputs
    parts = [
        function(*(each[:, own] if each.dim() > 2 else each for each in rest), initial[i, None])
        for i, own in enumerate(spans(starts))
    ]
    outputs, finals = zip(*parts)
    return amid_zeros(outputs, starts, rest[0].shape[1]), torch.cat(finals)


def amid_zeros(sequences, starts, length):
    rows = [each[0] for each in sequences]
    return then_zeros([rows[0].new_zeros(starts[0], *rows[0].shape[1:]), *rows], length)[None]


def causal_conv(x, weight, bias, starts=None):
    """With SiLU."""
    if starts is not None:
        return amid_zeros([causal_conv(x[:, own], weight, bias) for own in spans(starts)], starts, x.shape[1])
    width, length = weight.shape[1], x.shape[1]
    padded = F.pad(x, (0, 0, width - 1, 0))
    return F.silu(bias + sum(padded[:, j : j + length] * weight[:, j] for j in range(width)))


def based(q, k, v):
    s = q @ k.mT / 4
    return (1 + s + s * s / 2).tril() @ v


def hedgehog(q, k, v, q_map, k_map, alpha, beta):
    def features(z):
        return torch.cat([z.softmax(-1), (-z).softmax(-1)], -1).clamp_min(1e-6)

    token = torch.arange(q.shape[2])
    is_far = token // 64 < token[:, None] // 64 - 1
    scores = (q @ k.mT / math.sqrt(128)).masked_fill(is_far | (token > token[:, None]), -math.inf)
    near = beta[:, None, None] * (scores - F.pad(scores, (0, 1), value=-math.inf).amax(-1, True)).exp()
    weights = near + alpha[:, None, None] * (features(q @ q_map) @ features(k @ k_map).mT) * is_far
    return weights @ v / (weights.sum(-1, keepdim=True) + 1e-6)
