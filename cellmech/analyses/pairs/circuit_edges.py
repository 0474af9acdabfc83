"""Which of a circuit's nodes feed which? Path patching between them, screened on some pairs and measured on others."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.circuit_units import Nodes
from cellmech.engine.paths import Path, Receiver, path_margins
from cellmech.engine.sweeps import baselines, contrasts
from cellmech.results.intervals import estimate
from cellmech.results.nodes import LOGITS, Node
from cellmech.tasks.pairs import EncodedPair, Pair

# Every edge is patched on this many of the choosing pairs.
SCREENING_PAIRS = 4
EDGES_PER_NODE = 2
# An edge that carries less of the logit difference in the screening is not worth measuring.
LEAST_EFFECT = 1e-3


class Edge(NamedTuple):
    """The sender's output reaches the receiver's q, k or v, or with no receiver, the logits."""

    sender: Node
    receiver: Node | None
    port: str

    def path(self, spans: dict[int, range]) -> Path:
        """Place the edge in a pair whose regions have these positions."""
        sender, receiver = self.sender, self.receiver
        if receiver is None:
            return Path(sender[:2], spans[sender.region])
        return Path(sender[:2], spans[sender.region], (Receiver(*receiver[:2], self.port, spans[receiver.region]),))


def possible_edges(nodes: Sequence[Node]) -> Iterator[Edge]:
    """Yield the edges into every later layer, and to the logits. A query is read only in its own region."""
    for sender, receiver in product(nodes, repeat=2):
        if sender.layer < receiver.layer:
            for port in "qkv" if sender.region == receiver.region else "kv":
                yield Edge(sender, receiver, port)
    for sender in nodes:
        yield Edge(sender, None, LOGITS)


def edge_effects(
    analysis: Analysis, nodes: Nodes, pairs: Sequence[Pair], edges: Sequence[Edge]
) -> dict[str, xr.DataArray]:
    """Patch each edge alone, in the whole model, and estimate the `edge_effect`: the share of the gap that is lost."""

    def measure_one(pair: EncodedPair) -> Measured:
        (contrast,) = contrasts(analysis.runner, [pair], "noise")
        clean, corrupt = baselines(analysis.runner, contrast)
        spans = nodes.spans(pair)
        patched = path_margins(analysis.runner, contrast, [edge.path(spans) for edge in edges])
        return {"lost": (clean - patched) / (clean - corrupt), "gap": clean - corrupt}

    records = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: list(map(measure_one, batch)),
        traces=sweeping.LONG_SWEEP,
        name="edges",
        key=edges,
    )
    lost = records.stack("lost", edge=range(len(edges))).drop_vars("edge")
    return estimate("edge_effect", lost, records.stack("gap"))


def strongest_edges(
    analysis: Analysis, nodes: Nodes, choosing: Sequence[Pair], testing: Sequence[Pair], among: Sequence[Node]
) -> dict[str, xr.DataArray]:
    """Shortlist the edges among some nodes on the choosing pairs, and measure those on the testing ones.

    They come in the order of their measured size. Where no edge carries anything, there are no variables.
    """
    edges = list(possible_edges(among))
    size = abs(edge_effects(analysis, nodes, choosing[:SCREENING_PAIRS], edges)["edge_effect"].to_numpy())
    best = np.argsort(-size, kind="stable")[: EDGES_PER_NODE * analysis.settings["top"]]
    shortlist = [edges[index] for index in best if size[index] >= LEAST_EFFECT]
    if not shortlist:
        return {}
    labels = {
        "sender": ("edge", [str(edge.sender) for edge in shortlist]),
        "receiver": ("edge", [str(edge.receiver or LOGITS) for edge in shortlist]),
        "port": ("edge", [edge.port for edge in shortlist]),
    }
    measured = xr.Dataset(edge_effects(analysis, nodes, testing, shortlist)).assign_coords(labels)
    measured = measured.sortby(-abs(measured["edge_effect"]))
    return {str(name): values for name, values in measured.items()}
