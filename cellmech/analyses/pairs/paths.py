"""Which heads feed the logits, or another head's query, key or value? Path patching (Wang et al.)."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import numpy as np

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.regions import chosen_regions, region_names
from cellmech.analyses.pairs.sweeping import (
    LONG_SWEEP,
    MIN_GAP,
    Average,
    begin,
    effects,
    encode_aligned,
    measure_pairs,
)
from cellmech.arguments import native
from cellmech.engine.backends.adapter import Model
from cellmech.engine.paths import Path, Receiver, path_margins, require_paths
from cellmech.engine.receiving import PORTS
from cellmech.engine.sending import frozen_sites
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.engine.trace import EVERYTHING
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.results.heads import as_heads
from cellmech.results.result import Ranking
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair

Positions = str | int | Sequence[str | int]
"""This is `"all"`, `"last"`, or one or more regions, by number or by name."""

_EXAMPLE = 'such as [(9, 6, "q")]'


def _receivers_in(given: Any) -> list[Receiver]:
    """Read `(layer, head, ports)`. A head that names no port receives at all three."""
    match native(given):
        case (layer, head):
            ports = "qkv"
        case (layer, head, str(ports)) if ports:
            pass
        case other:
            raise InputError(f"A receiver is (layer, head, port), and `to` is a list {_EXAMPLE}; got {other!r}.")
    if not set(ports) <= set(PORTS):
        raise InputError(f"A receiver's port cannot be {ports!r}. Choose from q, k, v, or several, as in 'qk'.")
    (head,) = as_heads([(layer, head)])
    return [Receiver(*head, port) for port in ports]


def _receivers(analysis: Analysis, to: Any) -> list[Receiver]:
    """Read and check the receivers. The logits are none."""
    if isinstance(to, str) and to == "logits":
        return []
    if isinstance(to, Ranking):
        raise InputError("`to` cannot be a whole ranking; say how many of its heads, as in ranking.top(3).")
    if isinstance(to, str) or not isinstance(to, Iterable):
        raise InputError(f'`to` cannot be {to!r}. Give "logits", or a list of receivers {_EXAMPLE}.')
    receivers = sorted({receiver for given in to for receiver in _receivers_in(given)})
    if not receivers:
        raise InputError(f'No receiver was given; give "logits", or a list {_EXAMPLE}.')
    analysis.adapter.check_heads((layer, head) for layer, head, *_ in receivers)
    if receivers[0].layer == 0:
        raise InputError(f"No head comes before L0H{receivers[0].head}; choose receivers in layer 1 or later.")
    return receivers


def _chosen(analysis: Analysis, pairs: Sequence[Pair], positions: Positions) -> str | dict[int, str]:
    """Keep `"all"` and `"last"`, and turn anything else into the names of regions by their numbers."""
    if isinstance(positions, str) and positions in ("all", "last"):
        return positions
    names = region_names(analysis, pairs)
    regions = [positions] if isinstance(positions, str) or not isinstance(positions, Iterable) else list(positions)
    if not regions:
        raise InputError('No region was given; give some, or "all" or "last".')
    for region in regions:
        if isinstance(region, str) and names:
            check_choice("A position", region, ["all", "last", *names.values()])
    return {number: names[number] for number in chosen_regions(names, regions)}


def _tokens(pair: EncodedPair, length: int, chosen: str | dict[int, str]) -> Sequence[int]:
    if isinstance(chosen, str):
        return range(length) if chosen == "all" else [length - 1]
    regions = pair.regions()
    return sorted(position for number in chosen for position in regions[number])


def _exclude_if_cut(sent: Sequence[int], received: Sequence[int], receivers: Sequence[Receiver]) -> None:
    """Exclude a pair in which the path does not exist, so that it does not count as having no effect."""
    if not (sent and received):
        raise Excluded("the chosen regions are empty")
    if all(receiver.port == "q" for receiver in receivers) and set(sent).isdisjoint(received):
        raise Excluded("a query reads only its own token (make positions and receiver_positions overlap)")
    if sent[0] > received[-1]:
        raise Excluded("a head cannot read later tokens (put positions before receiver_positions)")


def _exclude_if_unread(sent: Sequence[int], received: Sequence[int], receivers: Sequence[Receiver], last: int) -> None:
    """Exclude a pair in which receivers of the last layer cannot change the `last` token, which alone reads them."""
    if last not in received or (last not in sent and all(receiver.port == "q" for receiver in receivers)):
        raise Excluded("the last layer's heads reach the logits only from the last token (include it in the positions)")


def patch_paths(
    model: Model,
    pairs: Pair | Sequence[Pair],
    to: str | Iterable[Sequence[int | str]] = "logits",
    *,
    positions: Positions = "all",
    receiver_positions: Positions = "all",
    direct: bool = False,
    direction: Direction = "noise",
    average: Average = "ratio-of-means",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Ranking:
    """Patch each head's path to the logits, or to some receivers, with all other heads frozen: `effect` is
    (layer, head), 1 is pivotal, and heads that come before no receiver are missing.

    A receiver is `(layer, head, port)`, with `"q"`, `"k"`, `"v"` or several as its port. A bare head, as from `.top()`,
    receives at all three. A key or value reaches that one query head, and not the others that share it.

    Senders are patched at `positions`, and the receivers' outputs may change at `receiver_positions`. Each is `"all"`,
    `"last"`, or regions by number or name. MLPs on the way recompute, unless `direct`. Prompts may differ in length
    if the path leads to the logits, or `positions` is `"last"`.
    """
    pairs = listed_pairs(pairs)
    check_choice("average", average, ("ratio-of-means", "mean-of-ratios"))
    check_choice("direct", direct, (False, True))
    analysis = begin(model, "paths", pairs, direction, min_gap, memory=memory, direct=bool(direct))
    require_paths(analysis.runner)
    receivers = _receivers(analysis, to)
    sent, received = _chosen(analysis, pairs, positions), _chosen(analysis, pairs, receiver_positions)
    if not receivers:
        if not (isinstance(sent, str) and isinstance(received, str)):
            raise InputError(
                "Only the last token has a path to the logits; leave the positions out, or name receivers."
            )
        sent = received = "last"
    named = [receiver[:3] for receiver in receivers] or "logits"
    analysis = analysis.with_settings(to=named, positions=sent, receiver_positions=received)
    analysis.describe_result(average=average)
    layers = range(receivers[-1].layer) if receivers else analysis.layers
    senders = list(product(layers, analysis.head_axes["head"]))

    def prepare(pair: Pair) -> EncodedPair:
        if sent == "last" and isinstance(received, str):
            return pair.encode(analysis.encoder)
        encoded = encode_aligned(analysis, pair)
        at, heard_at = (_tokens(encoded, len(encoded), chosen) for chosen in (sent, received))
        _exclude_if_cut(at, heard_at, receivers)
        if receivers[0].layer == analysis.layers[-1]:
            _exclude_if_unread(at, heard_at, receivers, len(encoded) - 1)
        return encoded

    def margins(contrast: Contrast) -> dict[str, Any]:
        at, heard_at = (_tokens(contrast.pair, len(contrast.patched), chosen) for chosen in (sent, received))
        placed = [receiver._replace(positions=heard_at) for receiver in receivers]
        found = path_margins(analysis.runner, contrast, [Path(sender, at, placed) for sender in senders], direct)
        patched = np.full((len(analysis.layers), analysis.adapter.n_heads), np.nan, np.float32)
        patched[: len(layers)] = found.reshape(len(layers), -1).numpy()
        return {"patched": patched}

    def measure(batch: list[EncodedPair]) -> list[Measured]:
        return measure_pairs(analysis, batch, lambda runs: list(map(margins, runs)), EVERYTHING | frozen_sites(direct))

    records = analysis.map(pairs, prepare, measure, traces=LONG_SWEEP if receivers else 3)
    variables = effects(records, records.stack("patched", **analysis.head_axes), direction, average)
    return analysis.ranking(variables, by="effect")
