#!/usr/bin/env python3
"""Trains a GPT on a text file. Under torchrun, the processes share each batch."""

from __future__ import annotations

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
import torch.distributed as dist
from tokenizers import Tokenizer
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

import checkpoints
from generate import LOAD_ERRORS, default_device, positive, print_sample
from model import GPT, Config, mixed_precision
from recurrent import MODELS

RANK, PROCESSES = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

SIZES = {  # Context, layers, heads and width.
    "tiny": (32, 2, 2, 64),  # For the CPU, where the kernels are interpreted.
    "small": (256, 6, 6, 384),
    "gpt2": (1024, 12, 12, 768),
    "gpt2-medium": (1024, 24, 16, 1024),
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("text", type=Path, help="any UTF-8 file")
    add("--size", choices=SIZES, help="default: small on a GPU, tiny on the CPU")
    add("--mixer", choices=["attention", *MODELS], help="what mixes the tokens; default: attention")
    add("--tokenizer", metavar="NAME", help="such as openai-community/gpt2; default: a token for each byte")
    add(
        "--start-from",
        metavar="MODEL",
        help="a saved or pretrained model, with its own size, mixer and tokenizer",
    )
    add("--steps", type=positive, default=500)
    add("--batch", type=positive, default=16, help="sequences in a step, over all processes")
    add("--length", type=positive, help="tokens in a sequence; default: the model's context")
    add("--rate", type=float, default=6e-4, help="the peak learning rate")
    add("--compile", action="store_true", help="use torch.compile")
    add("--fsdp", action="store_true", help="under torchrun, shard the weights and the optimiser's state")
    add("--device", choices=["cuda", "cpu"], default=default_device())
    add("--seed", type=int, default=0)
    add("--sample", type=int, default=100, metavar="TOKENS", help="how much to generate at the end")
    add("--out", type=Path, default=Path("out"), help="for model.safetensors, loss.csv and loss.png")
    options = parser.parse_args()
    if options.start_from and (options.size or options.mixer or options.tokenizer):
        parser.error("--start-from brings its own size and tokenizer")
    if options.batch % PROCESSES:
        parser.error(f"{PROCESSES} processes cannot share a batch of {options.batch} evenly")
    if options.fsdp and PROCESSES == 1:
        parser.error("--fsdp needs several processes; start them with torchrun")
    return options


def make_model(options: argparse.Namespace) -> tuple[GPT, Tokenizer]:
    if options.start_from:
        return checkpoints.load(options.start_from)
    name = options.tokenizer
    tokenizer = checkpoints.pretrained_tokenizer(name) if name else checkpoints.byte_tokenizer()
    size = SIZES[options.size or ("small" if options.device == "cuda" else "tiny")]
    return GPT(Config(tokenizer.get_vocab_size(), *size, options.mixer or "attention")), tokenizer


def read_tokens(path: Path, tokenizer: Tokenizer) -> Tensor:
    """In pieces, since a tokenizer keeps far more for each token than its number."""
    pieces = [torch.empty(0, dtype=torch.int32)]
    with path.open(encoding="utf-8", errors="replace") as file:
        while lines := file.readlines(1 << 20):
            pieces.append(torch.tensor(tokenizer.encode("".join(lines)).ids, dtype=torch.int32))
    return torch.cat(pieces)


def batches(tokens: Tensor, batch: int, length: int, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Every process draws the same places and keeps its share, so their number does not change the run."""
    generator = torch.Generator(tokens.device).manual_seed(seed)
    offsets = torch.arange(length + 1, device=tokens.device)
    while True:
        starts = torch.randint(len(tokens) - length, (batch, 1), generator=generator, device=tokens.device)
        sequences = tokens[starts[RANK::PROCESSES] + offsets].long()
        yield sequences[:, :-1].contiguous(), sequences[:, 1:].contiguous()


def make_optimizer(model: GPT) -> torch.optim.Optimizer:
    matrices = [each for each in model.parameters() if each.dim() > 1]
    vectors = [each for each in model.parameters() if each.dim() == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95), fused=True)


def learning_rate(step: int, steps: int, peak: float) -> float:
    """It climbs for the first tenth, then follows a cosine down to a tenth of its peak."""
    warm = min(1, 10 * (step + 1) / steps)
    return peak * warm * (0.55 + 0.45 * math.cos(math.pi * step / steps))


def train_step(
    loss_of: Callable[[Tensor, Tensor], Tensor],
    optimizer: torch.optim.Optimizer,
    batch: tuple[Tensor, Tensor],
    rate: float,
) -> Tensor:
    with mixed_precision(batch[0].device):
        loss = loss_of(*batch)
    loss.backward()
    torch.nn.utils.clip_grad_norm_(
        [each for group in optimizer.param_groups for each in group["params"]], 1.0
    )
    for group in optimizer.param_groups:
        group["lr"] = rate
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def share(model: GPT, options: argparse.Namespace) -> torch.nn.Module:
    """FSDP2 changes the model in place. It gathers a block's weights only while that block runs."""
    if not options.fsdp:
        return DistributedDataParallel(model, gradient_as_bucket_view=True) if PROCESSES > 1 else model
    mesh = init_device_mesh(options.device, (PROCESSES,))
    for part in *model.h, model:
        fully_shard(part, mesh=mesh)
    return model


def gathered(model: GPT) -> GPT:
    """A plain model with the weights of a sharded one. Every process must call this."""
    with torch.device("meta"):
        whole = GPT(model.config)
    whole.load_state_dict(
        {name: each.full_tensor() for name, each in model.state_dict().items()}, assign=True
    )
    return whole


def train(model: GPT, tokens: Tensor, length: int, options: argparse.Namespace) -> list[float]:
    """Gives each step's loss."""
    shared = share(model, options)
    loss_of = torch.compile(shared) if options.compile else shared
    optimizer = make_optimizer(model)
    losses = torch.zeros(options.steps, device=tokens.device)
    shown, then = 0, time.perf_counter()
    for step, batch in zip(range(options.steps), batches(tokens, options.batch, length, options.seed)):
        losses[step] = train_step(loss_of, optimizer, batch, learning_rate(step, options.steps, options.rate))
        done = step + 1
        if done % 10 and done not in (1, options.steps):
            continue  # Reading a loss makes the host wait for the GPU.
        recent = losses[shown:done]
        if PROCESSES > 1:
            dist.all_reduce(recent.div_(PROCESSES))
        loss, now = float(recent.mean()), time.perf_counter()
        pace = (now - then) / len(recent)
        if RANK == 0:
            speed, left = options.batch * length / pace, (options.steps - done) * pace
            progress = f"step {done}/{options.steps}  loss {loss:.4f}"
            print(progress + (f"  {speed:,.0f} tokens/s  {left:.0f} s left" if step else ""), flush=True)
        shown, then = done, now
    return losses.tolist()


def save_losses(losses: list[float], folder: Path) -> None:
    from matplotlib.figure import Figure

    steps = range(1, len(losses) + 1)
    (folder / "loss.csv").write_text(
        "step,loss\n" + "".join(f"{n},{loss:.6f}\n" for n, loss in zip(steps, losses))
    )
    figure = Figure(figsize=(7, 4), layout="constrained")
    figure.add_subplot(xlabel="step", ylabel="training loss (nats a token)").plot(steps, losses)
    figure.savefig(folder / "loss.png", dpi=120)


def main() -> None:
    options = parse_options()
    torch.manual_seed(options.seed)
    try:
        model, tokenizer = make_model(options)
        tokens = read_tokens(options.text, tokenizer)
        options.out.mkdir(parents=True, exist_ok=True)
    except LOAD_ERRORS as error:
        sys.exit(f"cannot start: {error}")
    length = options.length or model.config.context
    if length > model.config.context:
        sys.exit(f"--length is {length}, but the model's context is {model.config.context}")
    if len(tokens) <= length:
        sys.exit(
            f"{options.text} has {len(tokens)} tokens, but one sequence needs {length + 1}; lower --length"
        )

    if options.device == "cuda":
        torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)))
    if PROCESSES > 1:
        dist.init_process_group("nccl" if options.device == "cuda" else "gloo")
    if RANK == 0:
        weights = sum(each.numel() for each in model.parameters())
        print(
            f"{weights:,} weights, {len(tokens):,} tokens of text, {PROCESSES} x {options.device}", flush=True
        )
    losses = train(model.to(options.device), tokens.to(options.device), length, options)
    if options.fsdp:
        model = gathered(model)
    if PROCESSES > 1:
        dist.destroy_process_group()

    if RANK == 0:
        checkpoints.save(options.out / "model.safetensors", model, tokenizer)
        save_losses(losses, options.out)
        print(f"wrote model.safetensors, loss.csv and loss.png to {options.out}\n")
        print_sample(model, tokenizer, "", options.sample)


if __name__ == "__main__":
    main()
