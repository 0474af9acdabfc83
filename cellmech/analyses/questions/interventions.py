"""Answering questions under several sets of edits, and what each set costs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.questions.observing import Encoded, map_questions, response_measures, storable
from cellmech.engine.edits import Edit
from cellmech.engine.generation import stream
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
    """Answer each question under each condition, and estimate what the conditions cost. Each condition makes its
    edits from the table's positions. `extra` reads the unedited prompt.

    `drop` is the accuracy lost. `changed` and `divergence` (the KL of the first new token) show an effect
    on a model that is seldom right.
    """
    runner, names = analysis.runner, [UNTOUCHED, *conditions]

    def start(one: Encoded) -> tuple[list[Trace], Mapping[str, Any]]:
        (base,) = runner.run([Run(one.tokens.ids, keep=CACHE | {"residual", "experts"})])
        table = one.tokens.touching("table")
        edit_sets = [[], *(make_edits(table) for make_edits in conditions.values())]
        runs = [Run(base.tokens, edits, base, CACHE) for edits in edit_sets]
        traces = runner.run(runs, room=one.posed.limit)
        opening = runner.logits(traces).log_softmax(-1)
        return traces, {"divergence": (opening[0].exp() * (opening[0] - opening)).sum(-1), **extra(base, table)}

    def measure(batch: list[Encoded]) -> list[Measured]:
        records: list[dict[str, Any]] = []

        def admit(one: Encoded) -> list[tuple[Trace, int]]:
            traces, measured = start(one)
            records.append({**measured, "outcome": [""] * len(names), "response": [""] * len(names)})
            return [(trace, one.posed.limit) for trace in traces]

        for number, ended in stream(runner, map(admit, batch), memory=runner.budget.batch_bytes):
            at, condition = divmod(number, len(names))
            records[at]["outcome"][condition] = batch[at].posed.read(ended.text, ended.finished).outcome
            records[at]["response"][condition] = storable(ended.text.strip().partition("\n")[0])
        return list(records)

    # The stream bounds the memory, so a batch's size bounds only the work that a crash loses.
    (records,) = map_questions(analysis, [posed], measure, traces=0.5)
    outcome, response = (records.stack(name, condition=names) for name in ("outcome", "response"))
    right = (outcome == "right").astype(float)
    return records, (
        estimate("drop", right.sel(condition=UNTOUCHED, drop=True) - right, share=False)
        | estimate("changed", response != response.sel(condition=UNTOUCHED, drop=True))
        | estimate("divergence", records.stack("divergence", condition=names))
        | response_measures(outcome)
        | {"response": response}
    )
