"""Does the model find the cell? Greedy answers, exact match and the seven classes (CL C.2 and D.1)."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from cellmech.analyses.lookups.answering import Asked, answer_all, ask, outcome_measures, scored
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.questions.observing import storable
from cellmech.engine.backends.adapter import Model
from cellmech.engine.trace import Run
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import classify_any_form


def _answer_sheet(records: Records, examples: Sequence[Lookup]) -> dict[str, xr.DataArray]:
    """Set each answer beside its question and its cell. This needs no model, so records of any age serve."""
    by_id, lines = {example.id: example for example in examples}, []
    for name, record in zip(records.ids, records.rows, strict=True):
        example, response, outcome = by_id[name], str(record["response"]), str(record["outcome"])
        lines.append(
            {
                "outcome": classify_any_form(example, response) if outcome == "not in table" else outcome,
                "question": example.question,
                "row_name": ", ".join(example.table.row_headers[row] for row in example.rows),
                "column_name": ", ".join(example.table.header[column] for column in example.columns),
                "expected": ", ".join(example.answers),
                "response": response,
            }
        )
    return {field: records.array([storable(line[field]) for line in lines]) for field in lines[0]}


def measure_accuracy(model: Model, examples: Sequence[Lookup] | Mapping[str, Sequence[Lookup]]) -> Result:
    """Measure the exact match of greedy answers, with the class of each, overall and by table size.

    Give several named sets, such as `{"typed": ..., "mixed": ...}`, to have them side by side along a
    `group` dimension. `chance` is that of guessing a row once the column is known.
    `result.to_frame("outcome")` lists every question with its cell, its answer and its class.
    """
    analysis = Analysis(model, "accuracy")
    given = examples if isinstance(examples, Mapping) else {"all": examples}
    groups = {name: listed_lookups(own) for name, own in given.items()}
    named: dict[str, str] = {}
    for name, own in groups.items():
        prefix = f"{name}/" if len(groups) > 1 else ""
        named |= {f"{prefix}{example.id}": name for example in own}
        analysis.excluded |= {f"{name}/{key}": reason for key, reason in getattr(own, "excluded", {}).items()}
    flat = [example for group in groups.values() for example in group]
    flat = [replace(example, id=name) for example, name in zip(flat, named, strict=True)]

    def measure(batch: list[Asked]) -> list[Measured]:
        clean = analysis.runner.read([asked.tokens for asked in batch])
        answers = answer_all(analysis.runner, batch, [[Run(trace.tokens, base=trace)] for trace in clean])
        measured: list[Measured] = []
        for asked, own in zip(batch, answers, strict=True):
            score = {key: values[0] for key, values in scored(asked.example, own).items()}
            measured.append({**score, "shape": asked.example.table.shape})
        return measured

    records = analysis.map(flat, lambda example: ask(analysis.encoder, example), measure, traces=1.25)
    group = records.array([named[example] for example in records.ids])
    sheet = _answer_sheet(records, flat)
    outcome, shape = sheet["outcome"], records.stack("shape", axis=["rows", "columns"])
    rows, columns = (shape.sel(axis=axis, drop=True) for axis in ("rows", "columns"))
    variables = outcome_measures(outcome)
    in_group = group == xr.DataArray(list(groups), coords={"group": list(groups)})
    correct = (outcome == "exact").where(in_group)
    if isinstance(examples, Mapping):
        variables |= estimate("accuracy", correct) | estimate("share", variables["share_by_example"].where(in_group))
    else:
        correct = correct.isel(group=0, drop=True)
    for axis, size in (("rows", rows), ("columns", columns)):
        sizes = xr.DataArray(np.unique(size), coords={axis: np.unique(size)})
        variables |= estimate(f"accuracy_by_{axis}", correct.where(size == sizes))
    chance = (1 / rows).where(correct.notnull())
    return analysis.result(variables | estimate("chance", chance) | sheet)
