"""Models on disk and on Hugging Face, each with the tokenizer that goes with it."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from model import GPT, Config

FORMAT = "tkc-gpt 1"


def byte_tokenizer() -> Tokenizer:
    """One token for each byte, which suits a small text and needs no download."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: token for token, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def fetch(name: str, file: str) -> str:
    """`name` is a repository, or a folder with a copy of one."""
    return str(Path(name) / file) if Path(name).is_dir() else hf_hub_download(name, file)


def pretrained_tokenizer(name: str) -> Tokenizer:
    return Tokenizer.from_file(fetch(name, "tokenizer.json"))


def load_pretrained(name: str) -> tuple[GPT, Tokenizer]:
    """A model of the GPT-2 family, such as openai-community/gpt2 or distilbert/distilgpt2."""
    described = json.loads(Path(fetch(name, "config.json")).read_text())
    if (described.get("model_type"), described.get("activation_function")) != ("gpt2", "gelu_new"):
        raise ValueError(f"{name} is not of the GPT-2 family")
    config = Config(*(described[key] for key in ("vocab_size", "n_positions", "n_layer", "n_head", "n_embd")))
    stored = {
        key.removeprefix("transformer."): w for key, w in load_file(fetch(name, "model.safetensors")).items()
    }
    with torch.device("meta"):
        model = GPT(config)
    weights = {}
    for key, wanted in model.state_dict().items():
        # GPT-2 stores its linear layers as [inputs, outputs].
        weight = stored[key].T if ".c_" in key and key.endswith("weight") else stored[key]
        weights[key] = torch.zeros(wanted.shape)
        weights[key][: len(weight)] = weight
    model.load_state_dict(weights, assign=True)
    return model, pretrained_tokenizer(name)


def save(path: Path, model: GPT, tokenizer: Tokenizer) -> None:
    metadata = {"format": FORMAT, "config": json.dumps(asdict(model.config)), "tokenizer": tokenizer.to_str()}
    partial = path.with_suffix(".partial")  # So that an interruption leaves the last checkpoint whole.
    save_file(model.state_dict(), partial, metadata)
    partial.replace(path)


def load(name: str) -> tuple[GPT, Tokenizer]:
    """What `save` wrote to the file `name`, or else a pretrained model."""
    if not name.endswith(".safetensors"):
        return load_pretrained(name)
    with safe_open(name, "pt") as file:
        metadata = file.metadata() or {}
    if metadata.get("format") != FORMAT:
        raise ValueError(f"{name} was not written by train.py")
    model = GPT(Config(**json.loads(metadata["config"])))
    model.load_state_dict(load_file(name))
    return model, Tokenizer.from_str(metadata["tokenizer"])
