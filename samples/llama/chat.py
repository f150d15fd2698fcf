#!/usr/bin/env python3
"""Chats with a Llama or Qwen model, answers a batch of prompts, or measures what quantised weights cost.

Under torchrun, the model is tensor-parallel. Every process draws the same tokens, and the first prints them.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from safetensors import SafetensorError
from tokenizers.decoders import DecodeStream
from transformers import AutoTokenizer

import pretrained
import tkc
from engine import Engine, Sampling

Conversation = list[dict[str, str]]


def answer(
    engine: Engine, tokenizer: Any, conversations: list[Conversation], count: int, sampling: Sampling
) -> Iterator[list[str]]:
    """Yields the next piece of each answer. A model without a chat template continues the text."""
    if tokenizer.chat_template:
        prompts = tokenizer.apply_chat_template(conversations, add_generation_prompt=True, return_dict=False)
    else:
        prompts = [tokenizer.encode("".join(turn["content"] for turn in each)) for each in conversations]
    ends = engine.model.config.eos_token_id
    stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])}
    streams = {row: DecodeStream() for row in range(len(prompts))}  # A character may take several tokens.
    for tokens in engine.generate(prompts, count, sampling):
        streams = {row: stream for row, stream in streams.items() if tokens[row] not in stops}
        if not streams:
            return
        pieces = {
            row: stream.step(tokenizer.backend_tokenizer, tokens[row]) for row, stream in streams.items()
        }
        yield [pieces.get(row) or "" for row in range(len(prompts))]


def questions() -> Iterator[str]:
    """The first process reads them, and tells the others."""
    while True:
        question: list[str | None] = [None]
        if not dist.is_initialized() or dist.get_rank() == 0:
            with contextlib.suppress(EOFError):
                question = [input("> ")]
        if dist.is_initialized():
            dist.broadcast_object_list(question)
        if question[0] is None:
            return
        yield question[0]


@contextlib.contextmanager
def process_group(device: str) -> Iterator[None]:
    """Joins the other processes of torchrun, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield
        return
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    # The kernels carry the sums between GPUs, so Gloo will do. It waits while the user thinks.
    dist.init_process_group("gloo", timeout=timedelta(days=7))
    if device == "cuda" and not tkc.group_of().shares_memory(
        torch.device("cuda", torch.cuda.current_device())
    ):
        raise ValueError("its GPUs cannot reach each other's memory")
    with (
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere if dist.get_rank() else sys.stdout),
    ):
        yield
    dist.destroy_process_group()


def run(options: argparse.Namespace) -> None:
    config, weights = pretrained.read_config(options.model), pretrained.read_weights(options.model)
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    if options.perplexity:
        tokens = tokenizer.encode(options.perplexity.read_text())
        for format in dict.fromkeys(["bf16", options.weights]) if options.weights else pretrained.FORMATS:
            engine = Engine(pretrained.build(config, weights, options.device, format))
            print(f"{format:6} perplexity {engine.perplexity(tokens):.3f}", flush=True)
        return

    engine = Engine(pretrained.build(config, weights, options.device, options.weights or "bf16"))
    sampling = Sampling(options.temperature, options.top_k, options.top_p, options.seed)
    if len(options.prompts) > 1:
        batch = [[{"role": "user", "content": prompt}] for prompt in options.prompts]
        steps = list(answer(engine, tokenizer, batch, options.tokens, sampling))
        for row, prompt in enumerate(options.prompts):
            print(f"> {prompt}\n{''.join(pieces[row] for pieces in steps)}")
        return

    conversation: Conversation = []
    for question in options.prompts or questions():
        conversation.append({"role": "user", "content": question})
        reply = ""
        for (piece,) in answer(engine, tokenizer, [conversation], options.tokens, sampling):
            print(piece, end="", flush=True)
            reply += piece
        print()
        conversation.append({"role": "assistant", "content": reply})
        sampling.seed += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "model", help="a repository, such as HuggingFaceTB/SmolLM2-135M-Instruct, or a folder"
    )
    parser.add_argument("prompts", nargs="*", help="they run as one batch; with none, it chats")
    parser.add_argument("--weights", choices=pretrained.FORMATS, help="bf16 by default")
    parser.add_argument(
        "--perplexity", type=Path, metavar="TEXT", help="reports it for each format of weights"
    )
    parser.add_argument("--tokens", type=int, default=512, help="the most in an answer")
    parser.add_argument("--temperature", type=float, default=0.7, help="0 always takes the likeliest token")
    parser.add_argument("--top-k", type=int, default=0, help="0 keeps all")
    parser.add_argument("--top-p", type=float, default=0.9)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    options = parser.parse_args()
    if (
        options.tokens < 1
        or options.temperature < 0
        or not 0 <= options.top_k < 2**31
        or not 0 < options.top_p <= 1
    ):
        parser.error(
            "--tokens must be positive, --temperature and --top-k not negative, and --top-p in (0, 1]"
        )
    try:
        with process_group(options.device):
            run(options)
    except (OSError, ValueError, SafetensorError) as error:
        sys.exit(f"cannot run {options.model}: {error}")


if __name__ == "__main__":
    main()
