"""Greedy answers to many prompts that begin alike, such as questions about one table.

The beginning is read once, and its keys and values are held once. What follows it is a tree, in which prompts share a
token for as long as they agree. Each step runs the tree's new tokens as one row.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from math import ceil
from typing import cast

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from cellmech.engine.attention_rules import AttentionRule
from cellmech.engine.generation import Generation, generate, stream
from cellmech.engine.packing.attending import attend
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run, Trace, next_logits
from cellmech.tasks.tokens import common_length

# Queries that attend in one call. Each is scored against the others' keys too, while each call copies the beginning's.
QUERIES = 48
# A tree's bookkeeping grows with the square of its depth, and so long an ending outweighs a copy of the beginning.
LONGEST_ENDING = 256
# Bounds the logits that are held at once, and keeps progress moving.
LARGEST_BATCH = 256
# The check on first use makes plain passes, which are slow on a whole table. It is repeated where length matters.
CHECKED_TOKENS = 96

Ending = tuple[int, ...]
Prompts = Sequence[tuple[int, ...]]
Answers = Iterator[tuple[int, Generation]]


@dataclass(frozen=True)
class _Group:
    """A group is some of a row's tokens, which attend together to the beginning and to the tree's `slots`."""

    rows: slice
    slots: Int[Tensor, " slot"]
    query_positions: Int[Tensor, " query"]
    key_positions: Int[Tensor, " key"]
    related: Bool[Tensor, "query key"]


class _Tree:
    """A tree holds the keys and values of up to `capacity` tokens after `root`, for traces that hold none.

    It stands in for the runner while those are decoded, and is the mixer of its own passes.
    """

    def __init__(self, runner: Runner, root: Trace, capacity: int) -> None:
        self.adapter, self.encoder = runner.adapter, runner.encoder
        self._root, self._capacity, self._row_tokens = root, capacity, runner.budget.row_tokens
        # The slots of an ending's tokens. Slots are numbered in the order in which they are run.
        self._paths: dict[Ending, list[int]] = {(): []}
        self._depths: list[int] = []
        self._finals: list[Tensor] = []
        self._buffers: dict[tuple[str, int], Tensor] = {}
        self._groups: list[_Group] = []

    def logits(self, traces: Sequence[Trace]) -> Float[Tensor, "run vocab"]:
        """Run those of the traces' tokens that are new to the tree, and return the logits after each trace."""
        endings = [trace.tokens[len(self._root) :] for trace in traces]
        new: list[Ending] = []
        for ending in endings:
            known = next(depth for depth in range(len(ending), -1, -1) if ending[:depth] in self._paths)
            for depth in range(known, len(ending)):
                self._paths[ending[: depth + 1]] = [*self._paths[ending[:depth]], len(self._depths)]
                self._depths.append(depth)
                new.append(ending[: depth + 1])
        for start in range(0, len(new), self._row_tokens):
            self._run(new[start : start + self._row_tokens])
        for trace, ending in zip(traces, endings, strict=True):
            trace.final = self._finals[self._paths[ending][-1]]
        return next_logits(traces)

    def extend(self, traces: Sequence[Trace], tokens: Sequence[int]) -> None:
        for trace, token in zip(traces, tokens, strict=True):
            trace.tokens = (*trace.tokens, token)

    def _run(self, endings: Sequence[Ending]) -> None:
        """Run the last token of each ending. Its earlier ones have been run, or come before it in this row."""
        adapter = self.adapter
        self._groups = [self._group(endings, slice(at, at + QUERIES)) for at in range(0, len(endings), QUERIES)]
        positions = torch.cat([group.query_positions for group in self._groups])
        tokens = positions.new_tensor([ending[-1] for ending in endings])
        with adapter.evaluating(), adapter.blocks(tokens, positions, self) as blocks:
            residual = blocks.embedded
            for layer in range(adapter.n_layers):
                residual = blocks.run(layer, residual)
        self._finals += residual.unbind()

    def _group(self, endings: Sequence[Ending], rows: slice) -> _Group:
        paths, past = [self._paths[ending] for ending in endings[rows]], len(self._root)
        slots = sorted(set(chain.from_iterable(paths)))
        column = {slot: past + at for at, slot in enumerate(slots)}
        related = torch.zeros(len(paths), past + len(slots), dtype=torch.bool)
        related[:, :past] = True
        for query, path in enumerate(paths):
            related[query, [column[slot] for slot in path]] = True
        queries = [past + len(path) - 1 for path in paths]
        keys = [*range(past), *(past + self._depths[slot] for slot in slots)]
        numbered = partial(torch.tensor, device=self.adapter.device)
        return _Group(rows, numbered(slots), numbered(queries), numbered(keys), related.to(self.adapter.device))

    def _stored(self, site: str, layer: int, row: Tensor) -> Tensor:
        """Keep the row's keys or values, and return those of the whole tree."""
        if (site, layer) not in self._buffers:
            self._buffers[site, layer] = row.new_empty(self._capacity, *row.shape[1:])
        first = len(self._finals)
        self._buffers[site, layer][first : first + len(row)] = row
        return self._buffers[site, layer]

    def mix(self, layer: int, query: Tensor, key: Tensor, value: Tensor, rule: AttentionRule) -> Tensor:
        """Return the heads' outputs for the row, in which a token sees the beginning and its own ending."""
        own = {"key": self._stored("key", layer, key), "value": self._stored("value", layer, value)}
        outputs = []
        for group in self._groups:
            slots = group.slots.to(query.device)
            keys, values = (torch.cat([self._root.held(site, layer), own[site][slots]]) for site in own)
            visible = group.related & rule.reach.sees(group.query_positions, group.key_positions)
            outputs.append(attend(query[group.rows], keys, values, visible.to(query.device), rule))
        return torch.cat(outputs)

    def visit(self, site: str, layer: int, activation: Tensor) -> Tensor:
        return activation


def _batches(count: int, size: float) -> Iterator[slice]:
    """Cut some prompts into even batches of at most `size`, since a small last one would cost as many steps."""
    parts = ceil(count / max(1, min(int(size), LARGEST_BATCH)))
    for part in range(parts):
        yield slice(count * part // parts, count * (part + 1) // parts)


def _answer_in_trees(runner: Runner, root: Trace, prompts: Prompts, limits: Sequence[int]) -> Answers:
    sizes = [len(prompt) - len(root) + limit for prompt, limit in zip(prompts, limits, strict=True)]
    free_tokens = (runner.budget.batch_bytes - root.nbytes) / (root.nbytes / len(root))
    for batch in _batches(len(prompts), free_tokens / max(sizes)):
        tree = _Tree(runner, root, sum(sizes[batch]))
        traces = [Trace(runner.adapter, prompt, (), frozenset()) for prompt in prompts[batch]]
        for number, generation in stream(cast(Runner, tree), [list(zip(traces, limits[batch], strict=True))]):
            yield batch.start + number, generation


def _answer_apart(runner: Runner, shared: int, longest: int, prompts: Prompts, limits: Sequence[int]) -> Answers:
    for batch in _batches(len(prompts), runner.budget.batch_bytes / (runner.budget.token_bytes * longest)):
        runs = [Run(prompt, shared=shared) for prompt in prompts[batch]]
        yield from enumerate(generate(runner, runs, limits[batch]), batch.start)


@torch.no_grad()
def answer_prompts(runner: Runner, prompts: Prompts, limits: Sequence[int]) -> Answers:
    """Yield each prompt's number and its greedy answer, as that ends: at a stop token, a line's end, or its limit."""
    if not prompts:
        return
    # All have in common whatever the first and the last in sorted order have.
    shared = min(common_length(min(prompts), max(prompts)), min(map(len, prompts)) - 1)
    longest = max(len(prompt) + limit for prompt, limit in zip(prompts, limits, strict=True))
    runner.check(prompts[0][:CHECKED_TOKENS])
    runner.check(max(prompts, key=len))
    regime = runner.adapter.rotation_regime
    if runner.packed and shared and longest - shared <= LONGEST_ENDING and regime(shared) == regime(longest):
        (root,) = runner.run([Run(prompts[0][:shared], keep=CACHE)])
        yield from _answer_in_trees(runner, root, prompts, limits)
    else:
        yield from _answer_apart(runner, shared, longest, prompts, limits)
