#!/usr/bin/env python3
"""Continues a text with a model that train.py saved, or with a pretrained GPT-2."""

from __future__ import annotations

import argparse

import torch
from safetensors import SafetensorError
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import checkpoints
from model import GPT

# What a wrong name or a damaged file raises.
LOAD_ERRORS = OSError, ValueError, SafetensorError


def print_sample(
    model: GPT, tokenizer: Tokenizer, prompt: str, count: int, temperature: float = 0.8, top_k: int = 50
) -> None:
    print(prompt, end="", flush=True)
    text = DecodeStream()  # A character may take several tokens.
    for token in model.generate(tokenizer.encode(prompt or "\n").ids, count, temperature, top_k):
        print(text.step(tokenizer, token) or "", end="", flush=True)
    print()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be at least 1, not {text}")
    return int(text)


def default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="such as out/model.safetensors or openai-community/gpt2")
    parser.add_argument("prompt", nargs="?", default="")
    parser.add_argument("--tokens", type=positive, default=100)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=positive, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=["cuda", "cpu"], default=default_device())
    options = parser.parse_args()
    try:
        model, tokenizer = checkpoints.load(options.model)
    except LOAD_ERRORS as error:
        parser.exit(1, f"cannot load {options.model}: {error}\n")
    torch.manual_seed(options.seed)
    print_sample(
        model.to(options.device),
        tokenizer,
        options.prompt,
        options.tokens,
        options.temperature,
        options.top_k,
    )


if __name__ == "__main__":
    main()
