"""The nodes of a circuit, which are heads at regions, and their rows for other programs."""

from typing import NamedTuple

import pandas as pd

from cellmech.results.intervals import ENDINGS
from cellmech.results.ranking_files import FORMAT_VERSION
from cellmech.results.result import Result

LOGITS = "logits"
"""An edge that ends in no node has this for its receiver and its port."""


class Node(NamedTuple):
    layer: int
    head: int
    region: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}@{self.region}"


def circuit_nodes(result: Result) -> list[Node]:
    """List the nodes of a circuit, the most influential first."""
    return [Node(*node) for node in result.provenance["circuit"]]


def node_rows(result: Result) -> pd.DataFrame:
    """List a circuit's nodes as `ranking_rows` lists heads. The score is the necessity, where that was measured."""
    nodes, model = circuit_nodes(result), result.provenance["model"]
    rows = pd.DataFrame(nodes, columns=list(Node._fields))
    rows.insert(0, "rank", range(1, len(nodes) + 1))
    rows["region_name"] = rows["region"].map(dict(result.provenance["regions"]))
    for name, end in zip(("score", "low", "high"), ENDINGS, strict=True):
        rows[name] = result.data["necessity" + end].round(6) if nodes else []
    return rows.assign(model=model["name"], fingerprint=f"w{model['fingerprint']}", format_version=FORMAT_VERSION)
