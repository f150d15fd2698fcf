"""Checkpoints on Hugging Face or in a folder. `transformers` reads their settings, and runs nothing."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding

from llama import Layer, Linear, Llama, SummedLinear
from tkc import ops

FORMATS = "bf16", "fp8", "int8", "int4", "mxfp4"


def fetch(name: str, *patterns: str) -> Path:
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=list(patterns)))


def read_config(name: str) -> Any:
    folder = fetch(name, "config.json")
    kind = json.loads((folder / "config.json").read_text()).get("model_type")
    if kind not in ("llama", "qwen2", "qwen3"):
        raise ValueError(f"its architecture is {kind}, not llama, qwen2 or qwen3")
    config = AutoConfig.from_pretrained(folder)
    unsupported = {
        f"the activation {config.hidden_act}": config.hidden_act != "silu",
        "biases in its MLP": getattr(config, "mlp_bias", False),
        "sliding windows": getattr(config, "use_sliding_window", False),
        "weights that are quantised already": hasattr(config, "quantization_config"),
        "rotary angles that change with the length": config.rope_parameters["rope_type"]
        in ("dynamic", "longrope"),
    }
    for feature, is_used in unsupported.items():
        if is_used:
            raise ValueError(f"it has {feature}, which this sample lacks")
    return config


def read_weights(name: str) -> dict[str, Tensor]:
    folder = fetch(name, "model*.safetensors")
    files = sorted(folder.glob("model*.safetensors"))
    if not files:
        raise FileNotFoundError(f"{folder} has no model.safetensors")
    return {key: weight for file in files for key, weight in load_file(file).items()}


def build(config: Any, stored: Mapping[str, Tensor], device: str, format: Any = "bf16") -> Llama:
    """The layers' weights take the `format`. The embeddings and the head stay in bf16.

    In a process group, each rank takes its share of the layers' weights, as in Megatron-LM.
    """
    rank, ranks = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
    for count, what in (config.num_key_value_heads, "key heads"), (config.intermediate_size, "hidden units"):
        if count % ranks:
            raise ValueError(f"{ranks} processes cannot share its {count} {what} evenly")

    def join(*keys: str, split: int | None = None) -> Tensor:
        """This rank's share of each, if they are `split` along an axis."""
        if missing := [key for key in keys if key not in stored]:
            raise ValueError(f"its files lack the weight {missing[0]}")
        parts = (stored[key] if split is None else stored[key].chunk(ranks, split)[rank] for key in keys)
        return torch.cat([part.to(device, torch.bfloat16) for part in parts])

    def optional(*keys: str, split: int | None = None) -> Tensor | None:
        return join(*keys, split=split) if keys[0] in stored else None

    def layer(prefix: str) -> Layer:
        def linear(*names: str, norm: str | None = None) -> Linear:
            """One that follows a norm is split by its outputs, and the next by its inputs."""
            is_summed = norm is None and ranks > 1
            weight = join(*(f"{prefix}.{name}_proj.weight" for name in names), split=1 if is_summed else 0)
            bias = optional(*(f"{prefix}.{name}_proj.bias" for name in names), split=None if is_summed else 0)
            return (SummedLinear if is_summed else Linear)(
                weight if format == "bf16" else ops.quantize_weight(weight, format),
                None if is_summed and rank > 0 else bias,
                join(f"{prefix}.{norm}.weight") if norm else None,
                config.rms_norm_eps,
            )

        return Layer(
            linear("self_attn.q", "self_attn.k", "self_attn.v", norm="input_layernorm"),
            linear("self_attn.o"),
            linear("mlp.gate", "mlp.up", norm="post_attention_layernorm"),
            linear("mlp.down"),
            *(optional(f"{prefix}.self_attn.{name}_norm.weight") for name in "qk"),
        )

    layers = [layer(f"model.layers.{number}") for number in range(config.num_hidden_layers)]
    embeddings = join("model.embed_tokens.weight")
    outputs = embeddings if config.tie_word_embeddings else join("lm_head.weight")
    head = Linear(outputs, None, join("model.norm.weight"), config.rms_norm_eps)
    tables = LlamaRotaryEmbedding(config)(torch.empty(0), torch.arange(config.max_position_embeddings)[None])
    cosines, sines = (table[0].chunk(2, 1)[0].contiguous().to(device) for table in tables)
    model = Llama(config, embeddings, layers, head, cosines, sines, ranks)
    if embeddings.is_cuda:  # The kernels are promised that nothing still writes the weights.
        torch.cuda.synchronize()
    return model
