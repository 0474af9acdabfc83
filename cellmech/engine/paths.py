"""Path patching (Wang et al., arXiv 2211.00593): the part of a head's effect that passes through no other head on
its way to the logits, or to chosen heads' queries, keys or values.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from cellmech.engine.packing.frozen import Sending, donated
from cellmech.engine.receiving import PORTS, Heard, Hearing, Receivers
from cellmech.engine.runner import Runner
from cellmech.engine.sending import Senders
from cellmech.engine.sweeps import Contrast, scored
from cellmech.errors import NotApplicableError


class Receiver(NamedTuple):
    """A receiver is one query head's `"q"`, `"k"` or `"v"`. Its output may change at `positions`, or else anywhere."""

    layer: int
    head: int
    port: str
    positions: Sequence[int] | None = None


@dataclass(frozen=True)
class Path:
    """A path leads from one head at some `positions` to the `receivers`, or to the logits if there are none.

    Only attention moves anything between tokens, so those are also the positions at which the receivers' inputs change.
    """

    sender: tuple[int, int]
    positions: Sequence[int]
    receivers: Sequence[Receiver] = ()


def _changed(contrast: Contrast, sender: tuple[int, int], positions: Sequence[int]) -> list[int]:
    """Return the positions in order, from the first at which the two runs' senders differ."""
    (layer, head), ordered = sender, sorted(positions)
    own = contrast.patched.held("z", layer)[ordered, head]
    differs = (donated(contrast.donor, contrast.patched, layer, ordered)[:, head] != own).any(-1).tolist()
    return ordered[differs.index(True) :] if any(differs) else []


def _hearings(contrast: Contrast, path: Path) -> list[Hearing]:
    """Group the receivers that a path can reach by what they hear, in the order of their layers."""
    everywhere = range(len(contrast.patched))
    ports, heads = defaultdict(set), defaultdict(list)
    for layer, head, port, positions in path.receivers:
        if layer > path.sender[0]:
            ports[layer, head, everywhere if positions is None else tuple(sorted(positions))].add(PORTS[port])
    for (layer, head, positions), own_sites in ports.items():
        heads[layer, tuple(sorted(own_sites)), positions].append(head)
    sent, hearings = _changed(contrast, path.sender, path.positions), []
    for (layer, sites, positions), own in heads.items():
        if sites == ("query",):
            tokens = reached = sorted(set(sent).intersection(positions))
        else:
            tokens = [token for token in sent if positions and token <= positions[-1]]
            reached = [position for position in positions if tokens and position >= tokens[0]]
        if reached:
            hearings.append(Hearing(layer, own, sites, tokens, reached))
    return sorted(hearings, key=lambda hearing: hearing.layer)


Plan = tuple[tuple[int, int], list[Hearing]]
"""A sender, and who hears it."""


def _batches(runner: Runner, plans: Sequence[Plan]) -> Iterator[tuple[list[Plan], list[Sending]]]:
    """Yield consecutive plans with the sorted rows that they send, about one packed row at a time."""
    batch: list[Plan] = []
    rows: set[Sending] = set()
    for sender, hearings in plans:
        own = {Sending(*sender, token) for hearing in hearings for token in hearing.tokens}
        if rows and own - rows and len(rows) + len(own - rows) >= runner.budget.row_tokens:
            yield batch, sorted(rows)
            batch, rows = [], set()
        batch.append((sender, hearings))
        rows |= own
    if batch:
        yield batch, sorted(rows)


def _delivered(runner: Runner, contrast: Contrast, paths: Sequence[Path], direct: bool) -> Iterator[list[Heard]]:
    """Yield what each path's receivers hear, which is nothing if it carries nothing."""
    senders = Senders(runner, contrast, direct)
    for plans, rows in _batches(runner, [(path.sender, _hearings(contrast, path)) for path in paths]):
        wanted = {(site, hearing.layer) for _, hearings in plans for hearing in hearings for site in hearing.sites}
        sent, row_of = senders.send(rows, wanted), {row: at for at, row in enumerate(rows)}
        for sender, hearings in plans:
            heard: list[Heard] = []
            for hearing in hearings:
                own = [row_of[Sending(*sender, token)] for token in hearing.tokens]
                heard.append((hearing, {site: sent[site, hearing.layer][own] for site in hearing.sites}))
            yield heard


def _to_logits(runner: Runner, contrast: Contrast, paths: Sequence[Path], direct: bool) -> list[float]:
    last = len(contrast.patched) - 1
    at_last = {path.sender for path in paths if last in path.positions}
    senders = [sender for sender in sorted(at_last) if _changed(contrast, sender, [last])]
    traces = Senders(runner, contrast, direct).finished([Sending(*sender, last) for sender in senders])
    unpatched, *margins = runner.margins([contrast.patched, *traces], contrast.pair.answer, contrast.pair.foil).tolist()
    of_sender = dict(zip(senders, margins, strict=True))
    return [of_sender.get(path.sender, unpatched) if last in path.positions else unpatched for path in paths]


def _to_heads(runner: Runner, contrast: Contrast, paths: Sequence[Path], direct: bool) -> list[float]:
    if not paths:
        return []
    receivers = Receivers(runner, contrast.patched)
    patches = (receivers.edits(heard) for heard in _delivered(runner, contrast, paths, direct))
    return list(scored(runner, contrast, patches))


def require_paths(runner: Runner) -> None:
    """Refuse a model in which freezing the heads does not stop all that moves between tokens."""
    runner.adapter.require_heads()
    if any(isinstance(module, nn.Conv1d) for module in runner.adapter.model.blocks[0].modules()):
        raise NotApplicableError("This model also mixes tokens by a convolution, so path patching does not apply.")


@torch.no_grad()
def path_margins(
    runner: Runner, contrast: Contrast, paths: Sequence[Path], direct: bool = False
) -> Float[Tensor, " path"]:
    """Return the logit difference when each path alone is patched. One that can carry nothing is not run.

    MLPs on the way recompute unless `direct`, for which the contrast must keep `sending.frozen_sites`.
    """
    require_paths(runner)
    of_logits = iter(_to_logits(runner, contrast, [path for path in paths if not path.receivers], direct))
    of_heads = iter(_to_heads(runner, contrast, [path for path in paths if path.receivers], direct))
    return torch.tensor([next(of_heads if path.receivers else of_logits) for path in paths])
