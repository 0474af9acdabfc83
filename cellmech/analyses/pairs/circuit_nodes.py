"""A circuit of nodes: heads at regions, each kept or replaced apart from the same head elsewhere."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import path_points
from cellmech.analyses.pairs.circuit_edges import strongest_edges
from cellmech.analyses.pairs.circuit_sizes import Chooser, doubling, influence
from cellmech.analyses.pairs.circuit_units import Nodes
from cellmech.analyses.pairs.faithfulness import UNABLATED, curve, judge, necessity, with_controls
from cellmech.engine.gradients import head_slopes
from cellmech.engine.sweeps import baselines, contrasts
from cellmech.results.intervals import estimate
from cellmech.results.nodes import Node
from cellmech.results.result import Result
from cellmech.tasks.pairs import EncodedPair, Pair

# By default this many nodes are measured one by one. The edges to try grow with the square of the number.
TOP, MOST_TOP = 24, 200
# Taking each node out in turn costs a run for each, so a larger circuit is left as the gradients ranked it.
MOST_PRUNED = 64
# The curve is measured at these shares of the nodes that can have an effect.
CURVE_SHARES = (0.01, 0.02, 0.05, 0.1, 0.2)


def node_estimates(analysis: Analysis, nodes: Nodes, pairs: Sequence[Pair]) -> tuple[xr.DataArray, xr.DataArray]:
    """Estimate each node's effect by integrated gradients, as (example, node), and return the examples' weights too."""
    points, weights = np.array(path_points(analysis.settings["steps"])).T
    shares, index = points[:, None, None, None] * nodes.grid(nodes.every), nodes.index(nodes.every)

    def measure_one(pair: EncodedPair) -> Measured:
        (contrast,) = contrasts(analysis.runner, [pair], "noise")
        clean, corrupt = baselines(analysis.runner, contrast).tolist()
        slopes = head_slopes(analysis.runner, contrast, nodes.by_position(pair, shares))
        change = np.tensordot(weights, nodes.by_region(pair, slopes), 1)
        return {"lost": -change[index] / (clean - corrupt), "gap": clean - corrupt}

    records = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: list(map(measure_one, batch)),
        traces=32,
        name="node-attribution",
        key=[analysis.settings["steps"], nodes.every],
    )
    return records.stack("lost", node=range(len(nodes.every))).drop_vars("node"), records.stack("gap")


def _choose(analysis: Analysis, nodes: Nodes, pairs: Sequence[Pair]) -> tuple[list[Node], list[Node]]:
    """Return the circuit, and then all the nodes with the circuit's first."""
    shares, gap = node_estimates(analysis, nodes, pairs)
    order = [nodes.every[index] for index in np.argsort(-influence(shares, gap).to_numpy(), kind="stable")]
    chooser = Chooser(analysis, nodes, pairs, gap)
    powers_of_four = doubling(len(order))[3:-1:2]
    circuit = chooser.leading(order, [0, *powers_of_four, len(order)])
    if len(circuit) <= MOST_PRUNED:
        circuit = chooser.pruned(circuit)
    return circuit, list(dict.fromkeys(circuit + order))


def _curve(
    analysis: Analysis, nodes: Nodes, pairs: Sequence[Pair], order: list[Node], size: int
) -> dict[str, xr.DataArray]:
    sizes = sorted({size, *(int(share * len(order)) for share in CURVE_SHARES)} - {0}) or [len(order)]
    return curve(analysis.with_settings(controls=1), nodes, pairs, order, sizes)


def _node_by_node(
    analysis: Analysis, nodes: Nodes, pairs: Sequence[Pair], circuit: list[Node], gap: xr.DataArray
) -> dict[str, xr.DataArray]:
    """Estimate the `necessity` of the first nodes, along a dimension that describes all of the circuit's."""
    lost = necessity(analysis, nodes, pairs, circuit, analysis.settings["top"]).rename(patch="node")
    families = analysis.notes["families"]
    labels = {
        "node": [str(node) for node in circuit],
        "layer": [node.layer for node in circuit],
        "head": [node.head for node in circuit],
        "region": [node.region for node in circuit],
        "region_name": [nodes.names[node.region] for node in circuit],
        "families": [" ".join(name for name in families if node[:2] in families[name]) for node in circuit],
    }
    lost = lost.pad(node=(0, len(circuit) - lost.sizes["node"]))
    return estimate("necessity", lost.assign_coords({name: ("node", own) for name, own in labels.items()}), gap)


def node_circuit(analysis: Analysis, nodes: Nodes, choosing: Sequence[Pair], testing: Sequence[Pair]) -> Result:
    """Choose a circuit of nodes and its edges on some pairs, and measure them on the others."""
    judged = sweeping.gaps_judged(analysis)
    circuit, order = _choose(judged, nodes, choosing)
    variables = judge(judged, nodes, testing, circuit) | _curve(judged, nodes, testing, order, len(circuit))
    if circuit:
        variables = _node_by_node(judged, nodes, testing, circuit, variables["weight"]) | variables
        variables |= strongest_edges(judged, nodes, choosing, testing, circuit[: analysis.settings["top"]])
    return analysis.result(
        variables,
        circuit=circuit,
        possible_nodes=len(nodes.every),
        regions=list(nodes.names.items()),
        chosen_on=sorted({pair.table_id for pair in choosing}),
        node_sets=with_controls(analysis, nodes, circuit),
        unablated=UNABLATED,
    )
