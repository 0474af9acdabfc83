"""Figures of a circuit of nodes, and what it shows in words."""

import plotly.graph_objects as go

from cellmech.figures.charts import View, in_words
from cellmech.figures.pairs.circuit import shortfall, size_curve
from cellmech.figures.pairs.circuit_graph import circuit_graph, drawn_edges
from cellmech.figures.pairs.faithfulness import kept_and_removed, kept_in_words
from cellmech.results.nodes import LOGITS, circuit_nodes
from cellmech.results.result import Result

_LISTED_EDGES = 3


def _figures(result: Result) -> dict[str, go.Figure]:
    figures = {"curve": size_curve(result, "nodes"), "removal": kept_and_removed(result, "nodes")}
    if result.provenance["circuit"]:
        return {"graph": circuit_graph(result), **figures}
    return figures


def _size_in_words(result: Result) -> str:
    nodes, possible = circuit_nodes(result), result.provenance["possible_nodes"]
    if not nodes:
        return "No node is needed: the embeddings and MLPs carry the difference."
    if len(nodes) == possible:
        return (
            f"No circuit was found: no set tried of fewer than all {possible} nodes was shown to keep "
            f"{result.settings['keep']:g} of the logit difference. More pairs would narrow the intervals."
        )
    heads = {node[:2] for node in nodes}
    return f"The circuit has {len(nodes) / possible:.1%} of the nodes that can have an effect, in {len(heads)} heads."


def _edges_in_words(result: Result) -> str:
    listed = []
    for edge in drawn_edges(result)[:_LISTED_EDGES]:
        sender, receiver, port = (edge[name].item() for name in ("sender", "receiver", "port"))
        end = "the logits" if port == LOGITS else f"the {port} of {receiver}"
        listed.append(f"{sender} to {end} at {in_words(edge, 'edge_effect')}")
    if not listed:
        return "No single edge is shown to carry any of it."
    return f"Its strongest edges: {'; '.join(listed)}."


def _finding(result: Result) -> str:
    notes = result.provenance
    kept = kept_in_words(result, len(notes["circuit"]), notes["possible_nodes"], "nodes")
    sentences = [_size_in_words(result), kept, *shortfall(result)]
    if shared := sum(node in notes["circuit"] for node in notes["node_sets"]["random 1"]):
        sentences.append(f"Each random set includes {shared} of the chosen nodes, for lack of others in their places.")
    return " ".join([*sentences, _edges_in_words(result), notes["unablated"]])


VIEWS = {
    "node-circuit": View(
        _figures,
        "A node is a head at one region, and regions with none are left out. Nodes and edges were chosen on half of "
        "the pairs, and are measured on the other half. An edge is as thick as the share of the logit difference that "
        "is lost when it alone is patched. It is drawn if that share is 0.01 or more in size and its interval excludes "
        "0. Hover for the numbers.",
        _finding,
    ),
}
