"""Does the model find the cell? Greedy answers, exact match and the seven classes (CL C.2 and D.1)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import mean

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.engine.backends.adapter import Model
from cellmech.engine.generation import Generation, generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run
from cellmech.errors import InputError
from cellmech.results.intervals import estimate
from cellmech.results.result import Result
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.scoring import CLASSES, classify, first_line
from cellmech.tasks.tokens import Encoder, Tokens

# Beyond the longest right or wrong cell: for a full stop and the line's end.
SPARE_TOKENS = 3
# About what keys and values take of a trace that keeps everything.
CACHE_SHARE = 0.25


@dataclass(frozen=True)
class Asked:
    """A tokenised lookup, and how many tokens its answer may take."""

    example: Lookup
    tokens: Tokens
    limit: int

    def __len__(self) -> int:
        return len(self.tokens) + self.limit


def ask(encoder: Encoder, example: Lookup) -> Asked:
    """The limit lets the model say any cell in full, so a wrong answer is never cut into another class."""
    if not isinstance(example, Lookup):
        raise InputError(f"This analysis needs lookups from cm.generate, not {type(example).__name__}.")
    texts = [f" {text}" for row in (example.table.header, *example.table.rows) for text in row]
    longest = max(map(len, encoder.tokenizer(texts, add_special_tokens=False)["input_ids"]))
    limit = (longest + 1) * len(example.answers) + SPARE_TOKENS
    return Asked(example, encoder.encode(example.prompt, room=limit), limit)


def answer_all(runner: Runner, batch: Sequence[Asked], runs: Sequence[Sequence[Run]]) -> list[list[Generation]]:
    """The generation from each of each example's runs, without its keys and values. As many are decoded together
    as the budget holds, since one long example can have a hundred runs.
    """
    limits = [asked.limit for asked, own in zip(batch, runs, strict=True) for _ in own]
    flat = [run for own in runs for run in own]
    size = max(1, int(runner.batch_bytes / (CACHE_SHARE * runner.token_bytes * mean(map(len, batch)))))
    ended: list[Generation] = []
    for part in (slice(at, at + size) for at in range(0, len(flat), size)):
        ended += [replace(one, trace=one.opening) for one in generate(runner, flat[part], limits[part])]
    generations = iter(ended)
    return [[next(generations) for _ in own] for own in runs]


def scored(example: Lookup, generations: Sequence[Generation]) -> dict[str, list[str]]:
    # NetCDF cannot store a NUL character.
    said = [first_line(generation.text).replace("\0", "\ufffd") for generation in generations]
    return {"response": said, "outcome": [classify(example, line) for line in said]}


def outcome_measures(outcome: xr.DataArray) -> dict[str, xr.DataArray]:
    """`accuracy`, and the `share` of each class."""
    classes = xr.DataArray(list(CLASSES), coords={"answer_class": list(CLASSES)})
    return estimate("accuracy", outcome == "exact") | estimate("share", outcome == classes) | {"outcome": outcome}


def measure_accuracy(model: Model, examples: Sequence[Lookup] | Mapping[str, Sequence[Lookup]]) -> Result:
    """Exact match of greedy answers, with the class of each, overall and by table size.

    Give several named sets, such as `{"typed": ..., "mixed": ...}`, to have them side by side along a
    `group` dimension. `chance` is that of guessing a row once the column is known.
    """
    analysis = Analysis(model, "accuracy")
    groups = examples if isinstance(examples, Mapping) else {"all": examples}
    named = {f"{name}/{e.id}" if len(groups) > 1 else e.id: name for name, group in groups.items() for e in group}
    for name, own in groups.items():
        analysis.excluded |= {f"{name}/{key}": reason for key, reason in getattr(own, "excluded", {}).items()}
    flat = [example for group in groups.values() for example in group]
    if len(named) < len(flat):
        raise InputError("Two examples have the same id, so one would be counted twice. Drop the repeat.")
    flat = [replace(example, id=name) for example, name in zip(flat, named, strict=True)]

    def measure(batch: list[Asked]) -> list[Measured]:
        clean = analysis.runner.read([asked.tokens for asked in batch])
        answers = answer_all(analysis.runner, batch, [[Run(trace.tokens, base=trace)] for trace in clean])
        return [
            {key: values[0] for key, values in scored(asked.example, own).items()}
            | {"shape": asked.example.table.shape}
            for asked, own in zip(batch, answers, strict=True)
        ]

    records = analysis.map(flat, lambda example: ask(analysis.encoder, example), measure, traces=1.25)
    group = records.array([named[example] for example in records.ids])
    outcome, shape = records.stack("outcome"), records.stack("shape", axis=["rows", "columns"])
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
    return analysis.result(variables | estimate("chance", chance) | {"response": records.stack("response")})
