"""Taking in what another analysis chose or fitted: heads, probes and vectors."""

import warnings
from collections.abc import Sequence
from pathlib import Path

from cellmech.analyses.mapping import Analysis
from cellmech.arguments import whole_number
from cellmech.errors import CellmechWarning, InputError
from cellmech.results.heads import as_heads
from cellmech.results.ranking_files import read_heads
from cellmech.results.result import Head, Ranking, Result, check_same_model, load_result
from cellmech.tasks.splits import Item

Heads = Ranking | Sequence[tuple[int, int]] | str | Path
"""A ranking, the file of one, or `(layer, head)`s."""


def warn_of_reuse(upstream: Result, items: Sequence[Item], what: str) -> None:
    seen = upstream.provenance.get("chosen_on") or upstream.data["table"].to_numpy().tolist()
    if reused := set(seen) & {item.table_id for item in items}:
        message = f"{what} on {len(reused)} of these same tables, which flatters the result; test on others."
        warnings.warn(message, CellmechWarning, stacklevel=4)


def take_heads(analysis: Analysis, heads: Heads, top: int | None, items: Sequence[Item]) -> list[Head]:
    """Take the first `top` heads: by default 20 of a ranking, and all of a circuit or a list."""
    if isinstance(heads, str | Path):
        heads = read_heads(heads, analysis.model)
    if isinstance(heads, Ranking):
        check_same_model(heads, analysis.model, "This ranking")
        warn_of_reuse(heads, items, "These heads were chosen")
        return heads.top(heads.family_size if top is None else top)
    if isinstance(heads, Result):
        raise InputError(f"A {heads.kind} result does not rank heads; give a ranking, or a list such as [(9, 6)].")
    listed = list(dict.fromkeys(as_heads(heads)))
    analysis.adapter.check_heads(listed)
    count = len(listed) if top is None else whole_number("top", top)
    if not 1 <= count <= len(listed):
        raise InputError(f"Cannot take {top or 'any'} of the {len(listed)} heads given.")
    return listed[:count]


def take_result(analysis: Analysis, source: Result | str | Path, kind: str) -> Result:
    result = source if isinstance(source, Result) else load_result(source)
    if result.kind != kind:
        raise InputError(f"This needs a {kind} result, but was given a {result.kind} one.")
    check_same_model(result, analysis.model, f"This {kind} result")
    return result
