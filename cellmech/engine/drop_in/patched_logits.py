"""The full logits under each patch, of which only the rows that the patch can change are computed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import tee

import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, NotPackable
from cellmech.engine.checking import TOLERANCE
from cellmech.engine.drop_in.donors import Donor
from cellmech.engine.hooking import attached
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run, Trace, next_logits

Logits = Float[Tensor, "batch token vocab"]
Cell = tuple[Donor, tuple[slice, ...]]
"""A patch, as the donor that it copies from and the region that it copies."""

# The unembedding is read once for about this many tokens, of however many patches. More would only take memory.
UNEMBEDDED_TOKENS = 256


@torch.no_grad()
def _own_pass(adapter: Adapter, tokens: Int[Tensor, "batch token"], donors: Mapping[str, Donor]) -> Logits:
    """Make the corrupt run as TransformerLens does, and show each donor its activations.

    The cache was made in the same way, so where the prompts agree, the two agree even in their rounding.
    """
    with adapter.evaluating(), attached(adapter.model, [(hook, donor.compare) for hook, donor in donors.items()]):
        return adapter.forward(tokens.to(adapter.device))


@torch.no_grad()
def _require_agreement(bases: Sequence[Trace], own: Logits) -> None:
    """Refuse to mix the engine's logits with TransformerLens's unless they agree, whatever was done to the model."""
    fast, tolerance = next_logits(bases), TOLERANCE[bases[0].adapter.dtype]
    slow = own[:, -1].to(fast)
    error = fast - slow
    if ((error.std(-1) > tolerance * slow.std(-1)) | (error.norm(dim=-1) > tolerance * slow.norm(dim=-1))).any():
        raise NotPackable("packed runs of these prompts differ from plain ones")


@torch.no_grad()
def _unembed(adapter: Adapter, states: Sequence[Float[Tensor, "_ d_model"]]) -> Sequence[Float[Tensor, "_ vocab"]]:
    with adapter.evaluating():
        return adapter.logits(torch.cat(list(states))).split([len(state) for state in states])


def _last_rows(adapter: Adapter, traces: Iterable[Trace]) -> Iterator[Float[Tensor, "_ vocab"]]:
    """Yield each run's logits, from the first position that it computed."""
    states: list[Tensor] = []
    for trace in traces:
        states.append(trace["residual", adapter.n_layers][trace.start :])
        if sum(map(len, states)) >= UNEMBEDDED_TOKENS:
            yield from _unembed(adapter, states)
            states = []
    if states:
        yield from _unembed(adapter, states)


class _PackedOnly(Runner):
    """This runner gives up where another would make plain passes, which are TransformerLens's to make."""

    def _fall_back(self, reason: str) -> None:
        raise NotPackable(reason)


class CorruptRuns:
    """These are the unpatched runs of a batch, from which every patched run branches."""

    def __init__(self, adapter: Adapter, tokens: Int[Tensor, "batch token"], donors: Mapping[str, Donor]) -> None:
        self._runner = Runner(adapter.model)
        self.logits = _own_pass(adapter, tokens, donors)
        runs = [Run(tuple(row), keep=CACHE | {"residual"}) for row in tokens.tolist()]
        self._bases = _PackedOnly(adapter.model).run(runs)
        _require_agreement(self._bases, self.logits)

    def _runs(self, cell: Cell) -> dict[int, Run]:
        """Describe a patch's run of each prompt that it changes, by the prompt's number."""
        (donor, region), runs = cell, {}
        keep = frozenset({("residual", self._runner.adapter.n_layers)})
        for prompt, edit in donor.edits(region).items():
            runs[prompt] = Run(self._bases[prompt].tokens, [edit], self._bases[prompt], keep)
        return runs

    def patched(self, cells: Iterable[Cell], copy: Callable[[], Logits]) -> Iterator[Logits]:
        """Yield the logits under each patch, written into a `copy` of the unpatched ones.

        The runs are made ahead, a packed row at a time.
        """
        planned, ahead = tee(map(self._runs, cells))
        traces = self._runner.stream(run for runs in ahead for run in runs.values())
        computed = _last_rows(self._runner.adapter, traces)
        for runs in planned:
            logits = copy()
            for prompt in runs:
                rows = next(computed)
                logits[prompt, -len(rows) :] = rows
            yield logits
