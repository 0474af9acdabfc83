"""A model as data: named features of the residual stream, and the heads and MLP units that read and write them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from cellmech.errors import check_choice

Features = dict[str, float | Float[np.ndarray, " width"]]
"""Amounts of features: a number for most, and a vector for a code."""

Sum = Mapping[str, float]
"""A weighted sum of features of one width. The feature `"one"` is 1 at every token."""

ONE: Sum = {"one": 1}

# The places in a prompt through which a lookup passes.
DELIMITERS, CELLS, NAMES, LAST = PLACES = ("delimiters", "headers and cells", "asked names", "last token")


class Match(NamedTuple):
    """Adds `gain` times the query's sum times the key's to an attention score, wherever the two tokens stand."""

    query: Sum
    key: Sum
    gain: float


class Turning(NamedTuple):
    """Adds the product of two complex numbers, each a (real, imaginary) pair of sums, after RoPE has turned them in
    one of its planes. So this part of a score depends on how far apart the two tokens stand.
    """

    query: tuple[Sum, Sum]
    key: tuple[Sum, Sum]
    plane: int


class Copy(NamedTuple):
    """Adds the attended tokens' `source` to the attending token's `target`."""

    source: Sum
    target: str


class Unit(NamedTuple):
    """An MLP unit, which adds `max(gate, 0) * value` times `writes` to the stream. It is exact where
    the gate is 0, or at least 1 away from 0.
    """

    gate: Sum
    value: Sum
    writes: Features


@dataclass(frozen=True)
class WiredHead:
    """An attention head with a job, which `does` states in a sentence. It carries something from the tokens at
    `source` to those `at` another of the `PLACES`. A part with no place keeps the books for the others.
    """

    name: str
    layer: int
    does: str
    scores: tuple[Match | Turning, ...]
    copies: tuple[Copy, ...]
    source: str = ""
    at: str = ""

    @property
    def reads(self) -> dict[str, set[str]]:
        """The features that its queries, keys and values read."""
        reads: dict[str, set[str]] = {"q": set(), "k": set(), "v": set()}
        for score in self.scores:
            for port, sums in (("q", score.query), ("k", score.key)):
                reads[port].update(*(sums if isinstance(sums, tuple) else [sums]))
        reads["v"].update(*(copy.source for copy in self.copies))
        return reads

    @property
    def writes(self) -> set[str]:
        return {copy.target for copy in self.copies}


@dataclass(frozen=True)
class WiredUnits:
    """Some units of one layer's MLP that share a job."""

    name: str
    layer: int
    does: str
    units: tuple[Unit, ...]
    at: str = ""

    @property
    def reads(self) -> dict[str, set[str]]:
        return {"mlp": {feature for unit in self.units for feature in (*unit.gate, *unit.value)}}

    @property
    def writes(self) -> set[str]:
        return {feature for unit in self.units for feature in unit.writes}


Part = WiredHead | WiredUnits


class Edge(NamedTuple):
    """`sender` writes a feature that `receiver` reads at `port`: q, k, v, mlp, or logits for the `"output"`."""

    sender: str
    receiver: str
    port: str
    feature: str


# The features from which the logits are read.
SPOKEN = ("answer", "more")


@dataclass(frozen=True)
class Wiring:
    """A layer's heads are numbered in the order of `parts`, and the heads left over are idle. Each of `embeddings`
    gives a token, by its text, some features beyond those that it has in every reference model.
    """

    parts: tuple[Part, ...]
    embeddings: tuple[Callable[[str], Features], ...] = ()

    @property
    def heads(self) -> dict[str, tuple[int, int]]:
        """Each working head's (layer, head), by name."""
        places: dict[str, tuple[int, int]] = {}
        for part in self.parts:
            if isinstance(part, WiredHead):
                places[part.name] = part.layer, sum(layer == part.layer for layer, _ in places.values())
        return places

    def __getitem__(self, name: str) -> Part:
        by_name = {part.name: part for part in self.parts}
        check_choice("A part", name, by_name)
        return by_name[name]

    def edges(self) -> Iterator[Edge]:
        """Every way in which one part can act directly on another. Any other direct path carries nothing, though
        one of these may carry nothing on a given prompt.
        """
        for sender in self.parts:
            for receiver in self.parts:
                if _order(sender) < _order(receiver):
                    for port, features in receiver.reads.items():
                        for feature in sorted(sender.writes & features):
                            yield Edge(sender.name, receiver.name, port, feature)
            for feature in sorted(sender.writes.intersection(SPOKEN)):
                yield Edge(sender.name, "output", "logits", feature)

    def route(self) -> Iterator[Edge]:
        """The edges between parts with a place that carry something when the question follows the table."""
        for edge in self.edges():
            sender = self[edge.sender]
            # A header has no turn, so a reader that fetches one gets nothing.
            if edge.feature != "turn" and sender.at and sender.at == self._read_at(edge):
                yield edge

    def _read_at(self, edge: Edge) -> str:
        if edge.port == "logits":
            return LAST
        receiver = self[edge.receiver]
        return receiver.source if isinstance(receiver, WiredHead) and edge.port in "kv" else receiver.at


def _order(part: Part) -> tuple[int, bool]:
    return part.layer, isinstance(part, WiredUnits)
