"""Which heads write a row or column index? A ridge probe on each head's own output (CL 4)."""

from collections.abc import Sequence
from typing import Literal

from cellmech.analyses.lookups.probing import KINDS_AT, fit_and_score, kinds_at, table_r2
from cellmech.analyses.mapping import Analysis
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError, check_choice
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking
from cellmech.tables import traits
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.grid import LINE_BREAK
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup

Place = Literal["cell", "delimiter", "line break"]


def rank_index_heads(
    model: Model,
    examples: Sequence[Lookup],
    axis: Axis,
    *,
    at: Place = "delimiter",
    penalty: float = 1.0,
    seed: int = 0,
) -> Ranking:
    """Rank heads by the held-out `r2` of a probe for the raw index on each head's own output.

    The probe reads `at` a cell's tokens, the delimiter that closes a cell, or the line break that opens a row.
    """
    check_choice("axis", axis, AXES)
    check_choice("at", at, KINDS_AT["z"])
    if at == LINE_BREAK and axis == "column":
        raise InputError("A line break has no column; rank column heads at 'cell' or 'delimiter'.")
    examples = listed_lookups(examples)
    formats = [example.format for example in examples]
    traits.require("rank_index_heads", formats, "delimiters")
    if at == LINE_BREAK:
        traits.require("rank_index_heads at a line break", formats, "lines")
    analysis = Analysis(model, "index", axis=axis, at=at, penalty=penalty, split="table", seed=seed)
    analysis.adapter.require_heads()
    _, records = fit_and_score(analysis, examples, "z")
    r2, weight = table_r2(records, "errors", kinds_at("z", examples), **analysis.head_axes)
    r2, weight = (part.sel(token=at, axis=axis, drop=True) for part in (r2, weight))
    index_weight, shuffled_weight = weight.sel(target="index", drop=True), weight.sel(target="shuffled", drop=True)
    variables = estimate("r2", r2.sel(target="index", drop=True), index_weight)
    variables |= estimate("shuffled_r2", r2.sel(target="shuffled", drop=True), shuffled_weight)
    return analysis.ranking(variables | {"weight": index_weight}, by="r2")
