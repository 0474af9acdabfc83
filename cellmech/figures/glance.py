"""The picture on a report's first screen: the stages, what the last token holds, and the movers, layer by layer.

The page draws it in HTML, so that it shows before any script has run and its text keeps its size on a phone.
"""

from dataclasses import dataclass
from itertools import accumulate

from cellmech.claims.summary import Summary
from cellmech.figures.charts import counted
from cellmech.results.intervals import FEWEST_TABLES
from cellmech.results.mechanism import LAST_TOKEN
from cellmech.results.result import Head, Result
from cellmech.results.saved_run import Evidence

# From the bottom of a bar to its top. What is left above them is `unchanged`.
OUTCOMES = ("position", "name", "answer", "other")
_STAGES = ("I", "read headers"), ("II", "locate"), ("III", "move")
_MOST_TICKS = 10


@dataclass(frozen=True)
class Strip:
    """One axis of the mechanism test. `shares` has each outcome's share of the tables, for each layer."""

    axis: str
    tables: str
    judged: int | None
    shares: list[dict[str, float]]


@dataclass(frozen=True)
class Block:
    """One mover, in its layer's stack. `bottom` and `height` are shares of the tallest stack."""

    head: Head
    effect: str
    bottom: float
    height: float


@dataclass(frozen=True)
class Glance:
    layers: int
    ticks: range
    stages: list[tuple[str, str, range]]
    strips: list[Strip]
    movers: list[Block]
    tallest: float


def _shares(mechanism: Result) -> list[dict[str, float]]:
    shares = mechanism.data["share"].sel(site=LAST_TOKEN, outcome=list(OUTCOMES)).transpose("layer", "outcome")
    return [dict(zip(OUTCOMES, row, strict=True)) for row in shares.to_numpy().tolist()]


def _stacked_movers(summary: Summary) -> tuple[list[Block], float]:
    """Stacks the movers of each layer, and gives the summed effect of the tallest stack."""
    effects = summary.movers.effects if summary.movers else {}
    tops: dict[Head, float] = {}
    for layer in {head.layer for head in effects}:
        heads = [head for head in effects if head.layer == layer]
        tops |= dict(zip(heads, accumulate(effects[head].value for head in heads), strict=True))
    tallest = max(tops.values(), default=0.0)
    blocks = [
        Block(head, str(effect), (tops[head] - effect.value) / tallest, effect.value / tallest)
        for head, effect in effects.items()
    ]
    return blocks, tallest


def glance(evidence: Evidence, summary: Summary) -> Glance | None:
    """Lays out the picture. There is none for a model that fails the task, or if only the stages could be drawn."""
    strips = [
        Strip(axis, counted(found.tables, "table"), found.layer, _shares(evidence[f"{axis}-mechanism"]))
        for axis, found in summary.mechanisms.items()
        if found.tables >= FEWEST_TABLES
    ]
    movers, tallest = _stacked_movers(summary)
    if not (strips or movers) or (summary.accuracy and summary.accuracy.beats_chance is False):
        return None
    layers = evidence.model["layers"]
    measured = summary.stages if evidence.stage_two is None else None
    stages = [(*names, own) for names, own in zip(_STAGES, measured or (), strict=False) if own]
    step = next(step for step in (1, 2, 4, 8, 16, layers) if layers <= step * _MOST_TICKS)
    return Glance(layers, range(0, layers, step), stages, strips, movers, tallest)
