"""Generation for batches of prompts: the cache's pages, the prefill, and a CUDA graph for the other steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

from llama import KERNELS, PAGE, Batch, Llama
from tkc import ops


@dataclass
class Sampling:
    temperature: float = 0.0  # 0 takes the likeliest token.
    top_k: int = 0
    top_p: float = 1.0
    seed: int = 0


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Gives the step as a CUDA graph. Nothing runs yet."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    return graph.replay


@dataclass
class Engine:
    model: Llama

    def tensor(self, values: Sequence[object], dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.tensor(values, dtype=dtype).to(self.model.embeddings.device)

    def prefill(self, prompts: Sequence[Sequence[int]], room: int) -> tuple[Tensor, Batch, Tensor]:
        """Gives the features of the prompts' tokens, their batch, and a cache with `room` more for each."""
        lengths, context = [len(prompt) for prompt in prompts], len(self.model.cosines)
        if min(lengths, default=0) == 0:
            raise ValueError("a prompt has no tokens")
        if max(lengths) + room > context:
            raise ValueError(
                f"a prompt of {max(lengths)} tokens, with {room} to come, is past the context of {context}"
            )
        counts = [math.ceil((length + room) / PAGE) for length in lengths]
        pages = [range(end - count, end) for count, end in zip(counts, accumulate(counts))]
        places = [(own, position) for own, length in zip(pages, lengths) for position in range(length)]
        batch = Batch(
            tokens=self.tensor([token for prompt in prompts for token in prompt]),
            positions=self.tensor([position for _, position in places]),
            slots=self.tensor([own[position // PAGE] * PAGE + position % PAGE for own, position in places]),
            table=self.tensor([[*own, *[-1] * (max(counts) - len(own))] for own in pages]),
            lengths=self.tensor(lengths),
            starts=self.tensor([0, *accumulate(lengths)]),
        )
        cache = self.model.new_cache(sum(counts))
        return self.model.features(batch, cache), batch, cache

    def start(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling
    ) -> tuple[Tensor, Callable[[], None]]:
        """Gives each prompt's next token, and a step that replaces those by the ones after, up to `count`."""
        features, prefilled, cache = self.prefill(prompts, count)
        size = len(prompts)
        tokens, positions, slots = (self.tensor([0] * size) for _ in range(3))
        batch = Batch(tokens, positions, slots, prefilled.table, prefilled.lengths)
        seeds = self.tensor([(sampling.seed % 2**31 << 32) + row for row in range(size)], torch.int64)
        settings = {
            "temperature": self.tensor([sampling.temperature] * size, torch.float32),
            "top_k": self.tensor([sampling.top_k] * size),
            "top_p": self.tensor([sampling.top_p] * size, torch.float32),
        }

        def draw(rows: Tensor) -> None:
            drawn = ops.sample(self.model.head(rows), seeds, **settings)
            places = batch.positions, batch.slots, batch.lengths
            KERNELS.advance(drawn, batch.table, batch.tokens, *places, seeds, PAGE=PAGE)

        draw(KERNELS.take_rows(features, self.tensor([end - 1 for end in accumulate(map(len, prompts))])))
        return batch.tokens, lambda: draw(self.model.features(batch, cache))

    def generate(
        self, prompts: Sequence[Sequence[int]], count: int, sampling: Sampling
    ) -> Iterator[list[int]]:
        """Yields a token for each prompt, `count` times."""
        tokens, step = self.start(prompts, count, sampling)
        replay = capture(step) if tokens.is_cuda and count > 1 else step
        for number in range(count):
            if number > 0:
                replay()
            drawn = tokens.tolist()
            if min(drawn) < 0:
                raise ValueError("no token could be drawn: a setting is out of range, or the logits are NaN")
            yield drawn

    def perplexity(self, tokens: Sequence[int], window: int = 1024) -> float:
        """Of each token but the first, given those before it in its window."""
        if len(tokens) < 2:
            raise ValueError("a perplexity needs at least two tokens")
        window, total = min(window, len(self.model.cosines)), 0.0
        for first in range(0, len(tokens) - 1, window):
            piece = tokens[first : first + window + 1]
            logits = self.model.head(self.prefill([piece[:-1]], 0)[0])
            losses = ops.cross_entropy(logits, self.tensor(piece[1:], torch.int64), reduction="none")
            total += sum(losses.tolist())
        return math.exp(total / (len(tokens) - 1))
