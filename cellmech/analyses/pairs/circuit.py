"""Which few heads are enough? A search on some pairs, and its verdict on the others."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, overload

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs import sweeping
from cellmech.analyses.pairs.attribution import Regions, path_points
from cellmech.analyses.pairs.circuit_heads import head_circuit
from cellmech.analyses.pairs.circuit_nodes import MOST_TOP, TOP, node_circuit
from cellmech.analyses.pairs.circuit_units import Nodes, WholeHeads
from cellmech.analyses.pairs.faithfulness import with_controls
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import Heads, take_heads
from cellmech.arguments import count
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError, NoExamplesError, check_choice
from cellmech.hashing import fraction
from cellmech.results.result import Ranking, Result
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import Pair

FEWEST_TABLES = 4
KINDS = {"head": "circuit", "head-region": "node-circuit"}


def check_keep(keep: float) -> None:
    if not 0 < keep <= 1:
        raise InputError(f"keep is a share, above 0 and at most 1, such as 0.8; got {keep}.")


def halves(pairs: Sequence[Pair], which: str = "") -> tuple[list[Pair], list[Pair]]:
    tables = sorted({pair.table_id for pair in pairs}, key=lambda table: fraction("split", table))
    if len(tables) < FEWEST_TABLES:
        needed = f"{FEWEST_TABLES} on different tables or texts are needed, and dozens are better"
        raise NoExamplesError(f"Too few pairs to hold some out: there are {len(tables)}{which}, but {needed}.")
    first = set(tables[: (len(tables) + 1) // 2])
    return [p for p in pairs if p.table_id in first], [p for p in pairs if p.table_id not in first]


def _usable_halves(analysis: Analysis, pairs: Sequence[Pair], regions: Regions) -> tuple[list[Pair], list[Pair]]:
    """Drop the pairs whose gap is too small, and split the rest into those that choose and those that test."""
    halves(pairs)
    usable = analysis.map(
        pairs,
        partial(sweeping.encode_aligned, analysis),
        lambda batch: sweeping.sweep_pairs(analysis, batch, lambda contrast: [[]]),
        traces=2,
        name="gaps",
        key=[analysis.settings["min_gap"], len(regions.names)],
    ).ids
    return halves([pair for pair in pairs if pair.id in usable], " with a gap of min_gap or more")


@overload
def find_circuit(
    model: Model, pairs: Sequence[Pair], keep: float = ..., *, unit: Literal["head"] = ..., **options: Any
) -> Ranking: ...


@overload
def find_circuit(
    model: Model, pairs: Sequence[Pair], keep: float = ..., *, unit: Literal["head-region"], **options: Any
) -> Result: ...


def find_circuit(  # type: ignore[misc]  # The overloads leave the other options to this signature.
    model: Model,
    pairs: Sequence[Pair],
    keep: float = 0.8,
    *,
    unit: Literal["head", "head-region"] = "head",
    families: Mapping[str, Heads] | None = None,
    steps: int = 5,
    controls: int = 3,
    top: int | None = None,
    min_gap: float = MIN_GAP,
    seed: int = 0,
    memory: int | None = None,
) -> Result:
    """Find a small set of heads that keeps `keep` of the clean-minus-corrupt logit difference, when every other head
    has its output from the corrupt run. Half of the pairs choose the set, and the other half measure it: all that
    `measure_faithfulness` gives, the `curve` of faithfulness by size, and each member's `necessity`.

    With `unit="head"` a head is kept or replaced at all positions. The result is a `Ranking`, whose `.top()` gives all
    the heads. It has the exact `opposing_effect` of the heads estimated to work most against the answer. `estimate`
    and `region_estimate` are integrated gradients on the choosing half, as are `summed_estimate` and `total_effect`.
    The provenance has the `opposing` heads, and `.families_of(head)` names the `families` that hold a head.

    With `unit="head-region"` the members are nodes: a head at one region, or at one position of plain text. The
    provenance lists them under `circuit`, most influential first. The first `top` (24) have their `necessity`
    measured, and path patching finds the strongest edges among them, as `edge_effect`. The figure is their graph.
    """
    check_choice("unit", unit, KINDS)
    check_keep(keep)
    path_points(steps)
    if top is not None and unit == "head":
        raise InputError('top says among how many nodes to look for edges; add unit="head-region", or leave it out.')
    pairs = listed_pairs(pairs)
    settings = {"keep": keep, "steps": steps, "controls": controls, "seed": seed}
    analysis = sweeping.begin(model, KINDS[unit], pairs, "noise", min_gap, memory=memory, **settings)
    analysis.adapter.require_heads()
    with_controls(analysis, WholeHeads(analysis), [])
    members = {name: take_heads(analysis, heads, None, ()) for name, heads in (families or {}).items()}
    analysis.notes["families"] = members
    regions = Regions.of(analysis, pairs)
    if unit == "head":
        return head_circuit(analysis, regions, *_usable_halves(analysis, pairs, regions))
    analysis = analysis.with_settings(unit=unit, top=TOP if top is None else count("top", top, MOST_TOP))
    nodes = Nodes(analysis, pairs, regions)
    return node_circuit(analysis, nodes, *_usable_halves(analysis, pairs, regions))
