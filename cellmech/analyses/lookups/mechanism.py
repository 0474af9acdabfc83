"""Does the model find a cell by position, by name or by meaning? A donor's residual stream lets it say.

The test is after Gur-Arieh, Geva and Geiger (arXiv 2510.06182).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress, islice
from typing import Any

import numpy as np
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import edit_residual
from cellmech.engine.generation import generate
from cellmech.engine.runner import Runner
from cellmech.engine.trace import CACHE, Run, Trace
from cellmech.errors import check_choice
from cellmech.results.intervals import estimate
from cellmech.results.mechanism import LAST_TOKEN, MOVED_OUTCOMES, OUTCOMES, SITES, name_mechanism
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.donors import Design, Posed, Trial, design_trials
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup

# What an example holds at once, in full traces: its own, four with less in them, and the caches of two answers.
TRACES = 3.5


@dataclass(frozen=True)
class _Sweep:
    """One trial's runs at one site, one for each layer, and the recipient's run without a patch."""

    name: str
    trial: Trial
    unpatched: Trace
    runs: list[Run]


def _answered_rightly(runner: Runner, prompts: Sequence[Posed], traces: Sequence[Trace]) -> list[bool]:
    """Says for each prompt whether greedy decoding gives every token of its answer."""
    if not prompts:
        return []
    runs = [Run(posed.tokens.ids[: posed.opening], base=trace) for posed, trace in zip(prompts, traces, strict=True)]
    said = generate(runner, runs, [len(posed.answer) for posed in prompts])
    return [tuple(generation.tokens) == posed.answer for generation, posed in zip(said, prompts, strict=True)]


class _Batch:
    """Makes the unpatched runs of some designs, each only once the answers before it have proved right."""

    def __init__(self, runner: Runner, designs: Sequence[Design]) -> None:
        self.runner = runner
        self._right: set[Trace] = set()
        recipients = [design.main.recipient for design in designs]
        self._traces = {trace.tokens: trace for trace in runner.read([posed.tokens for posed in recipients])}
        self._check(recipients)
        answered = [design for design in designs if self.is_right(design.main.recipient)]
        self._check(self._read(answered, lambda design: [design.main.donor]))
        usable = [design for design in designs if self.is_usable(design)]
        self._check(self._read(usable, lambda design: [trial.donor for trial in design.controls.values()]))
        self._read(usable, lambda design: [trial.recipient for trial in design.controls.values()])

    def _read(self, designs: Sequence[Design], wanted: Callable[[Design], list[Posed]]) -> list[Posed]:
        """Runs the wanted prompts that are new, each from where it parts from its recipient, and returns those."""
        prompts, runs = [], []
        for design in designs:
            base = self._traces[design.main.recipient.tokens.ids]
            for posed in wanted(design):
                if posed.tokens.ids not in self._traces:
                    prompts.append(posed)
                    runs.append(Run(posed.tokens.ids, base=base, keep=CACHE | {"residual"}))
        self._traces |= {trace.tokens: trace for trace in self.runner.run(runs)}
        return prompts

    def _check(self, prompts: Sequence[Posed]) -> None:
        traces = self.traces_of(prompts)
        self._right.update(compress(traces, _answered_rightly(self.runner, prompts, traces)))

    def traces_of(self, prompts: Iterable[Posed]) -> list[Trace]:
        return [self._traces[posed.tokens.ids] for posed in prompts]

    def is_right(self, posed: Posed) -> bool:
        return self._traces.get(posed.tokens.ids) in self._right

    def is_usable(self, design: Design) -> bool:
        return self.is_right(design.main.recipient) and self.is_right(design.main.donor)


def _sweeps(batch: _Batch, design: Design, sites: Sequence[str]) -> list[_Sweep]:
    """Lists a design's sweeps. The question can be patched only where it is as long in both prompts."""
    planned = [(site, design.main, site) for site in sites]
    planned += [(name, trial, LAST_TOKEN) for name, trial in design.controls.items()]
    sweeps = []
    for name, trial, site in planned:
        prompts = trial.recipient, trial.donor
        into, source = (posed.last if site == LAST_TOKEN else posed.question for posed in prompts)
        if len(into) != len(source) or not batch.is_right(trial.donor):
            continue
        recipient, donor = batch.traces_of(prompts)
        runs = []
        for layer in range(batch.runner.adapter.n_layers):
            patch = edit_residual(layer, into, donor["residual", layer][source.start : source.stop])
            runs.append(Run(recipient.tokens, [patch], recipient))
        sweeps.append(_Sweep(name, trial, recipient, runs))
    return sweeps


def _read_out(runner: Runner, design: Design, sweep: _Sweep, patched: Sequence[Trace]) -> dict[str, Any]:
    """Records the winner and each outcome's best logit: first without a patch, and then for each layer."""
    tokens, labels = np.array(list(sweep.trial.outcomes)), np.array(list(sweep.trial.outcomes.values()))
    traces = [sweep.unpatched, *patched]
    logits = runner.logits(traces, [tokens.tolist()] * len(traces)).cpu().numpy()
    best = np.full((len(traces), len(MOVED_OUTCOMES)), np.nan, np.float32)
    for index, outcome in enumerate(MOVED_OUTCOMES):
        if outcome in labels:
            best[:, index] = logits[:, labels == outcome].max(1)
    # A tie goes to the earlier cell of the table, which is no likelier to be one outcome's than another's.
    winner = logits.argmax(1)
    record = {f"{sweep.name} winner": labels[winner], f"{sweep.name} logit": best}
    if sweep.name == LAST_TOKEN and design.bystanders:
        record["bystander"] = np.isin(tokens[winner], list(design.bystanders)) / len(design.bystanders)
    return record


def _measure(runner: Runner, designs: Sequence[Design], sites: Sequence[str]) -> list[Measured]:
    batch = _Batch(runner, designs)
    sweeps = [_sweeps(batch, design, sites) if batch.is_usable(design) else [] for design in designs]
    runs = []
    for sweep in chain.from_iterable(sweeps):
        runs += sweep.runs
    patched = iter(runner.run(runs))
    measured: list[Measured] = []
    for design, own in zip(designs, sweeps, strict=True):
        right = [batch.is_right(design.main.recipient), batch.is_right(design.main.donor)]
        record: dict[str, Any] = {"right": right, "cells": design.cells}
        for sweep in own:
            record |= _read_out(runner, design, sweep, list(islice(patched, len(sweep.runs))))
        measured.append(record)
    return measured


def _stacked(records: Records, name: str, missing: Any, **coords: Sequence[Any]) -> xr.DataArray:
    absent = np.full([len(labels) for labels in coords.values()], missing)
    return records.array([row.get(name, absent) for row in records.rows], **coords)


def _shares(prefix: str, winner: xr.DataArray, logit: xr.DataArray, dim: str) -> dict[str, xr.DataArray]:
    """Turns winners into each outcome's share. Layer -1 holds the run without a patch."""
    won = (winner == logit[dim]).where(winner != "").transpose(*logit.dims)
    patched = {"layer": slice(0, None)}
    return {
        **estimate(f"{prefix}share", won.sel(patched), share=True),
        f"{prefix}winner": winner.sel(patched),
        f"{prefix}logit": logit.sel(patched),
        f"{prefix}unpatched": won.sel(layer=-1, drop=True),
        f"{prefix}unpatched_logit": logit.sel(layer=-1, drop=True),
    }


def _variables(records: Records, layers: range, sites: Sequence[str], controls: Sequence[str]) -> xr.Dataset:
    runs = range(-1, len(layers))

    def swept(name: str) -> tuple[xr.DataArray, xr.DataArray]:
        winner = _stacked(records, f"{name} winner", "", layer=runs)
        return winner, _stacked(records, f"{name} logit", np.nan, layer=runs, outcome=MOVED_OUTCOMES)

    by_site = xr.DataArray(list(sites), dims="site")
    winners, logits = zip(*map(swept, sites), strict=True)
    winner = xr.concat(winners, by_site).transpose("example", ...)
    logit = xr.concat(logits, by_site).transpose("example", ...)
    variables = _shares("", winner, logit.sel(outcome=list(OUTCOMES)), "outcome")
    if "absent" in controls:
        winner, logit = swept("absent")
        variables |= _shares("absent_", winner, logit.sel(outcome=list(OUTCOMES)), "outcome")
    if "moved" in controls:
        winner, logit = swept("moved")
        variables |= _shares("moved_", winner, logit.rename(outcome="moved_outcome"), "moved_outcome")
    variables["bystander"] = _stacked(records, "bystander", np.nan, layer=runs).sel(layer=slice(0, None))
    cells = records.stack("cells", outcome=OUTCOMES[:4], axis=AXES)
    return xr.Dataset(variables | {"cell": cells.reindex(outcome=list(OUTCOMES))})


def find_mechanism(
    model: Model,
    examples: Sequence[Lookup],
    axis: Axis = "column",
    *,
    question: bool = True,
    controls: bool = True,
    seed: int = 0,
) -> Result:
    """Say whether the model finds a row or a column by its position, by its name, or by the meaning of its values.

    The residual stream of a donor prompt is patched in at each layer. `share` is (site, layer, outcome): how often
    the model then answers with the cell that each outcome predicts. `winner` and `logit` hold each example's own
    values. `provenance` has the `mechanism`, the `layer` that it was judged at, and the `finding` as a sentence.

    `question=False` patches only the last token. `controls=False` leaves out two further runs: `absent_share`, where
    the donor's answer is not in the table, and `moved_share`, without which `name` includes `meaning`.
    """
    check_choice("axis", axis, AXES)
    examples = listed_lookups(examples)
    asked = {example.id: example.cell for example in examples}
    sites = SITES if question else SITES[:1]
    analysis = Analysis(model, "mechanism", axis=axis, question=question, controls=controls, seed=seed)
    records = analysis.map(
        examples,
        lambda example: design_trials(analysis.encoder, example, axis, seed, controls),
        lambda designs: _measure(analysis.runner, designs, sites),
        TRACES,
    )
    usable, retargeted = [], []
    for name, row in zip(records.ids, records.rows, strict=True):
        if not row["right"][0]:
            analysis.excluded[name] = "the model answers the lookup wrongly"
        elif not row["right"][1]:
            analysis.excluded[name] = "the model answers the donor's lookup wrongly"
        else:
            usable.append(name)
            if tuple(row["cells"][0]) != asked[name]:
                retargeted.append(name)

    further = {"row": ["absent"], "column": ["absent", "moved"]}[axis] if controls else []
    # Summarised before the wrong ones are dropped, since a model may be right on none.
    data = _variables(records, analysis.layers, sites, further).sel(example=usable)
    verdict = name_mechanism(data, axis, tried=len(set(records.tables)))
    if axis == "row" and verdict["mechanism"] in ("name", "mixed") and any(one.transposed for one in examples):
        verdict["finding"] += " A transposed table's rows hold kinds of values, so here name includes meaning."
    return analysis.result({str(name): data[name] for name in data}, retargeted=retargeted, **verdict)
