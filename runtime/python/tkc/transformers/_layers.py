"""Forward passes on `tkc.ops` for the modules of Llama, Qwen, Gemma and GPT-2.

Each takes the module first. Where a call does not suit it, it runs the class's own forward pass.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import activations
from transformers.modeling_outputs import CausalLMOutputWithCrossAttentions, CausalLMOutputWithPast
from transformers.pytorch_utils import Conv1D

from .. import ops
from .._errors import ArgumentError
from .._screening import PLAIN_TYPES
from ..ops._define import autocast_type
from ..ops._linear import Activation
from ._attention import IMPLEMENTATION, attend
from ._masks import WholeRows

Model = TypeVar("Model", bound=nn.Module)

_ACTIVATIONS: dict[type, Activation] = {
    nn.ReLU: "relu",
    nn.SiLU: "silu",
    activations.SiLUActivation: "silu",
    activations.GELUActivation: "gelu",
    activations.GELUTanh: "gelu_tanh",
    activations.NewGELUActivation: "gelu_tanh",
}


def _is_fusable(layer: Any) -> bool:
    """Whether calling the layer is only a 16-bit product with its weight.

    It is not with an adapter, a hook, or quantised or sharded weights, all of which may come at any time.
    """
    return (
        type(layer) in (nn.Linear, Conv1D)
        and type(layer.weight) in PLAIN_TYPES
        and autocast_type(layer.weight) in (torch.bfloat16, torch.float16)
        and "forward" not in layer.__dict__
        and not (layer._forward_pre_hooks or layer._forward_hooks)
        and not (layer._backward_pre_hooks or layer._backward_hooks)
    )


def _rms_norm(norm: Any, hidden_states: Tensor) -> Tensor:
    return ops.rms_norm(hidden_states, norm.weight, eps=norm.variance_epsilon)


def _gemma_norm(norm: Any, x: Tensor) -> Tensor:
    return ops.rms_norm(x, 1 + norm.weight.float(), eps=norm.eps)


def _layer_norm(norm: Any, input: Tensor) -> Tensor:
    if norm.weight is None or norm.weight.dim() != 1:
        return type(norm).forward(norm, input)
    return ops.layer_norm(input, norm.weight, norm.bias, eps=norm.eps)


def _gated_mlp(mlp: Any, x: Tensor) -> Tensor:
    gate, up, activation = mlp.gate_proj, mlp.up_proj, _ACTIVATIONS.get(type(mlp.act_fn))
    if not (activation and _is_fusable(gate) and _is_fusable(up) and gate.bias is None and up.bias is None):
        return type(mlp).forward(mlp, x)
    return mlp.down_proj(ops.swiglu(x, gate.weight, up.weight, activation=activation))


def _gpt2_mlp(mlp: Any, hidden_states: Tensor) -> Tensor:
    up, down, activation = mlp.c_fc, mlp.c_proj, _ACTIVATIONS.get(type(mlp.act))
    if not (activation and _is_fusable(up) and _is_fusable(down)):
        return type(mlp).forward(mlp, hidden_states)
    layers = up.weight.T, up.bias, down.weight.T, down.bias
    return mlp.dropout(ops.mlp(hidden_states, *layers, activation=activation))


def _rotary_attention(
    layer: Any,
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    past_key_values: Any = None,
    *,
    is_capped: bool = False,
    **rest: Any,
) -> Any:
    if layer.config._attn_implementation != IMPLEMENTATION:
        given = hidden_states, position_embeddings, attention_mask, past_key_values
        return type(layer).forward(layer, *given, **rest)
    q, k, v = (
        project(hidden_states).unflatten(-1, (-1, layer.head_dim))
        for project in (layer.q_proj, layer.k_proj, layer.v_proj)
    )
    if hasattr(layer, "q_norm"):
        q, k = layer.q_norm(q), layer.k_norm(k)

    # The tables have a row for each token, of one sequence or of all, and hold each angle twice.
    sequences, length, width = position_embeddings[0].shape
    tables = [each.flatten(0, 1)[:, : width // 2] for each in position_embeddings]
    offsets = None
    if sequences > 1:
        offsets = torch.arange(0, sequences * length, length, dtype=torch.int32, device=q.device)
    q, k = (ops.rotary(each.transpose(1, 2), *tables, offsets=offsets) for each in (q, k))
    v = v.transpose(1, 2)
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, layer.layer_idx)

    dropout = layer.attention_dropout if layer.training else 0.0
    cap = layer.attn_logit_softcapping if is_capped else None
    mixed, _ = attend(layer, q, k, v, attention_mask, dropout, layer.scaling, softcap=cap, **rest)
    return layer.o_proj(mixed.flatten(2)), None


def _next_token_loss(
    losses: Callable[..., Tensor],
    device: torch.device,
    labels: Tensor,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **rest: Any,
) -> Tensor:
    """`losses` takes the targets and the options of `ops.cross_entropy`."""
    targets = F.pad(labels[..., 1:], (0, 1), value=ignore_index) if shift_labels is None else shift_labels
    reduction = "mean" if num_items_in_batch is None else "sum"
    loss = losses(targets.to(device), ignore_index=ignore_index, reduction=reduction)
    if num_items_in_batch is None:
        return loss
    count: Any = num_items_in_batch
    return loss / (count.to(device) if isinstance(count, Tensor) else count)


def _loss_of_logits(logits: Tensor, labels: Tensor, vocab_size: int, **rest: Any) -> Tensor:
    return _next_token_loss(functools.partial(ops.cross_entropy, logits), logits.device, labels, **rest)


def _loss_of_features(head: nn.Linear, features: Tensor, labels: Tensor, **rest: Any) -> Tensor:
    weight, bias, classes = head.weight, head.bias, head.weight.shape[0]
    if extra := -classes % 8:  # Products are fast on aligned rows of logits.
        weight, bias = F.pad(weight, (0, 0, 0, extra)), None if bias is None else F.pad(bias, (0, extra))
    losses = functools.partial(ops.linear_cross_entropy, features, weight, bias=bias, classes=classes)
    return _next_token_loss(losses, features.device, labels, **rest)


def _causal_lm(model: Any, names: tuple[str, ...], result: type, /, *arguments: Any, **keywords: Any) -> Any:
    """A training step gives no logits, since their gradient overwrites them. `names` has the parameters."""
    given = dict(zip(names, arguments)) | keywords
    if given.get("labels") is None or not model.training or len(given) != len(arguments) + len(keywords):
        return type(model).forward(model, *arguments, **keywords)

    tokens = given.get("input_ids")
    is_whole = all(given.get(name) is None for name in ("attention_mask", "position_ids", "past_key_values"))
    if is_whole and tokens is not None and model.config._attn_implementation == IMPLEMENTATION:
        given["attention_mask"] = WholeRows(tokens.shape)
    # A new cache copies every layer's keys and values, for no reader. Without a mask, though, having one
    # decides whether `position_ids` mark packed sequences.
    is_unasked = given.get("use_cache") is None and given.get("past_key_values") is None
    if is_unasked and given.get("attention_mask") is not None:
        given["use_cache"] = False
    kept = given.get("logits_to_keep", 0)
    if (
        not _is_fusable(model.lm_head)
        or getattr(model.config, "final_logit_softcapping", None) is not None
        or model.loss_function is not _loss_of_logits
        or not (isinstance(kept, int) and kept == 0)
    ):
        return type(model).forward(model, **given)

    labels, as_dictionary = given.pop("labels"), given.pop("return_dict", None)
    given.pop("logits_to_keep", None)
    outputs = model.base_model(**given, return_dict=True)
    loss = _loss_of_features(model.lm_head, outputs.last_hidden_state, labels, **given)
    output = result(
        loss=loss, **{name: each for name, each in outputs.items() if name != "last_hidden_state"}
    )
    return (
        output
        if (model.config.return_dict if as_dictionary is None else as_dictionary)
        else output.to_tuple()
    )


_LLAMAS, _GEMMAS = ("Llama", "Qwen2", "Qwen3"), ("Gemma", "Gemma2", "Gemma3")
_FORWARDS: dict[str, Callable[..., Any]] = {
    **{f"{family}RMSNorm": _rms_norm for family in _LLAMAS},
    **{f"{family}RMSNorm": _gemma_norm for family in _GEMMAS},
    **{f"{family}MLP": _gated_mlp for family in _LLAMAS + _GEMMAS},
    **{f"{family}Attention": _rotary_attention for family in _LLAMAS + _GEMMAS},
    **{f"{family}ForCausalLM": _causal_lm for family in _LLAMAS + _GEMMAS},
    "Gemma2Attention": functools.partial(_rotary_attention, is_capped=True),
    "GPT2MLP": _gpt2_mlp,
    "GPT2LMHeadModel": _causal_lm,
    "LayerNorm": _layer_norm,
}


def _forward_of(module: nn.Module) -> Callable[..., Any] | None:
    """It goes by the forward pass that the module has, which a subclass or a model's own code may replace."""
    own = type(module).forward
    if not own.__module__.startswith(("transformers.models.", "torch.nn.")):
        return None
    return _FORWARDS.get(own.__qualname__.removesuffix(".forward"))


def accelerate(model: Model) -> Model:
    """Puts this model's attention, norms, rotary embeddings, MLPs and loss on tkc's kernels, and gives it.

    Its classes and parameters stay as they are. In training mode, a call with `labels` gives no logits,
    and needs `use_cache=True` to be sure of a cache.
    """
    known = [(module, forward) for module in model.modules() if (forward := _forward_of(module))]
    if all(forward is _layer_norm for _, forward in known):
        raise ArgumentError(
            f"{type(model).__name__} has no layer of Llama, Qwen2, Qwen3, Gemma, Gemma 2, Gemma 3 or GPT-2; "
            f'other models can still take `attn_implementation="{IMPLEMENTATION}"`'
        )
    model.set_attn_implementation(IMPLEMENTATION)
    for module, forward in known:
        if "forward" in vars(
            module
        ):  # It is done already, or another library has taken it, as to offload it.
            continue
        bound: tuple[object, ...] = (module,)
        if forward is _causal_lm:
            parameters = inspect.signature(module.forward).parameters.values()
            names = tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD)
            crosses = "encoder_hidden_states" in names
            bound += names, CausalLMOutputWithCrossAttentions if crosses else CausalLMOutputWithPast
            if "_loss_function" not in vars(module):
                module.loss_function = _loss_of_logits
        # `generate` and `Trainer` read the signature. Unlike a closure, this follows a copy of the model.
        module.forward = functools.update_wrapper(functools.partial(forward, *bound), module.forward)
    return model
