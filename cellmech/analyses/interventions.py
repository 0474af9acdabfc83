"""Answering questions under several sets of edits, and what each set costs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.observing import Encoded, map_questions, outcome_measures, storable
from cellmech.engine.edits import Edit
from cellmech.engine.generation import generate
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.tasks.questions import Posed

UNTOUCHED = "untouched"


def answer_under(
    analysis: Analysis,
    posed: Sequence[Posed],
    conditions: Mapping[str, Callable[[range], list[Edit]]],
    extra: Callable[[Trace, range], Mapping[str, Any]] = lambda trace, table: {},
) -> tuple[Records, dict[str, xr.DataArray]]:
    """Each condition makes its edits from the table's positions. `extra` reads the unedited prompt.

    `drop` is the accuracy lost. `changed` and `divergence` (the KL of the first new token) show an effect
    on a model that is seldom right.
    """
    runner, names = analysis.runner, [UNTOUCHED, *conditions]

    def measure(batch: list[Encoded]) -> list[Measured]:
        bases = runner.run([Run(one.tokens.ids, keep=CACHE | {"residual", "experts"}) for one in batch])
        tables = [one.tokens.touching("table") for one in batch]
        runs = [
            Run(base.tokens, edits, base)
            for base, table in zip(bases, tables, strict=True)
            for edits in ([], *(make(table) for make in conditions.values()))
        ]
        generations = iter(generate(runner, runs, [one.posed.limit for one in batch for _ in names]))
        records: list[Measured] = []
        for one, base, table in zip(batch, bases, tables, strict=True):
            own = [next(generations) for _ in names]
            opening = runner.logits([generation.opening for generation in own]).log_softmax(-1)
            records.append(
                {
                    "outcome": [one.posed.read(g.text, g.finished).outcome for g in own],
                    "response": [storable(g.text.strip().partition("\n")[0]) for g in own],
                    "divergence": (opening[0].exp() * (opening[0] - opening)).sum(-1),
                    **extra(base, table),
                }
            )
        return records

    (records,) = map_questions(analysis, [posed], measure, traces=0.5 + len(names) / 4)
    outcome, response = (records.stack(name, condition=names) for name in ("outcome", "response"))
    right = (outcome == "right").astype(float)
    return records, (
        estimate("drop", right.sel(condition=UNTOUCHED, drop=True) - right)
        | estimate("changed", response != response.sel(condition=UNTOUCHED, drop=True))
        | estimate("divergence", records.stack("divergence", condition=names))
        | outcome_measures(outcome)
        | {"response": response}
    )
