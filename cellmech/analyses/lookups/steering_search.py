"""In which layers, and how strongly, should the unit shift vector be added? A cheap search on the fitting tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float
from scipy.stats import t
from torch import Tensor

from cellmech.analyses.lookups.header_slots import add_at_slots, header_slots
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.engine.backends.adapter import Model
from cellmech.engine.trace import Run
from cellmech.errors import Excluded
from cellmech.hashing import digest
from cellmech.tables.table import Table
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens

BANDS = 8
# Strong enough to show in one band of a trained model. The scan does not mind overshooting.
SCAN_ALPHA = 2.0
ALPHAS = (1.0, 3.0, 8.0)
# From the second column at either end of five, none of these aims at an edge, where overshooting would look right.
SHIFTS = (1, -2, -1, 2)
EXCERPT_ROWS, EXCERPT_VALUE_COLUMNS = 2, 5


class Setting(NamedTuple):
    """The layers in which a vector is added, and the factor by which it is multiplied in each."""

    layers: tuple[int, ...]
    alpha: float


@dataclass(frozen=True)
class _Trial:
    """A lookup on an excerpt of a fitting table, and the shift to try on it."""

    id: str
    table_id: str
    lookup: Lookup
    shift: int

    @property
    def prompt(self) -> str:
        return self.lookup.prompt


@dataclass(frozen=True)
class _Prepared:
    """This holds a tokenised trial, and the first tokens of the values in its row: that `asked` for, that `aimed`
    at, those on the aimed `side` of the one asked for, and those on the `opposite` side.
    """

    tokens: Tokens
    slots: list[int]
    shift: int
    asked: int
    aimed: int
    side: list[int]
    opposite: list[int]

    def __len__(self) -> int:
        return len(self.tokens)


def _trial(example: Lookup, shift: int) -> _Trial:
    """Cut a table down to its first rows and columns, and ask for a cell from which there is room for the shift."""
    whole = example.table
    kept = sorted([whole.key, *whole.value_columns[:EXCERPT_VALUE_COLUMNS]])
    header, *rows = ([line[column] for column in kept] for line in (whole.header, *whole.rows[:EXCERPT_ROWS]))
    table = Table(header, rows, whole.title, kept.index(whole.key))
    inner = table.value_columns[1:-1] or table.value_columns
    column = inner[0] if shift > 0 else inner[-1]
    lookup = replace(example, table=table, rows=(example.rows[0] % len(rows),), columns=(column,))
    return _Trial(example.id, example.table_id, lookup, shift)


def _prepare(encoder: Encoder, trial: _Trial) -> _Prepared:
    (row, column), table = trial.lookup.cell, trial.lookup.table
    aimed = column + trial.shift
    if not {(row, column), (row, aimed)} <= set(table.unambiguous_cells()):
        raise Excluded("the shift leaves the table, or meets an ambiguous cell")
    tokens, first = encoder.encode(trial.prompt), {}
    for own in table.value_columns:
        answered = encoder.encode(trial.prompt, f" {table.rows[row][own]}").ids
        if len(answered) == len(tokens) or answered[: len(tokens)] != tokens.ids:
            raise Excluded("a value has no first token of its own")
        first[own] = answered[len(tokens)]
    if list(first.values()).count(first[aimed]) > 1:
        raise Excluded("the value aimed at starts like another in its row")
    side = {token for own, token in first.items() if (own - column) * trial.shift > 0} - {first[column]}
    opposite = set(first.values()) - side - {first[column]}
    slots = header_slots(tokens, column)
    return _Prepared(tokens, slots, trial.shift, first[column], first[aimed], sorted(side), sorted(opposite))


def _first_trials(encoder: Encoder, examples: Sequence[Lookup], count: int) -> list[_Trial]:
    """Take trials until `count` of them are usable. The others stay in the list, to be counted as excluded."""
    trials, usable = [], 0
    for example, shift in zip(examples, cycle(SHIFTS)):
        if usable == count:
            break
        trials.append(_trial(example, shift))
        with suppress(Excluded):
            _prepare(encoder, trials[-1])
            usable += 1
    return trials


def _try(
    analysis: Analysis, trials: list[_Trial], unit: Float[Tensor, "layer slot d_model"], settings: list[Setting]
) -> xr.Dataset:
    """Steer every trial under each setting, and give the means over the trials.

    `lean` is the gain in the log-odds that the answer lies on the side aimed at. `aimed` and `asked` are the
    probabilities of those two values. `pushes` says whether the side aimed at reliably gains on the opposite one.
    """
    runner = analysis.runner

    def measure_one(item: _Prepared) -> Measured:
        (clean,) = runner.read([item.tokens])
        runs = []
        for layers, alpha in settings:
            edits = add_at_slots(item.slots, layers, alpha * item.shift * unit[list(layers)])
            runs.append(Run(clean.tokens, edits, clean))
        logits = runner.logits([clean, *runner.run(runs)])
        side, probability = logits[:, item.side].logsumexp(-1), logits[1:].softmax(-1)
        odds = side - logits[:, [item.asked, *item.opposite]].logsumexp(-1)
        # In a narrow table, the value asked for may be all that lies opposite.
        contrast = side - logits[:, item.opposite or [item.asked]].logsumexp(-1)
        gains = {"lean": odds[1:] - odds[0], "push": contrast[1:] - contrast[0]}
        return gains | {"aimed": probability[:, item.aimed], "asked": probability[:, item.asked]}

    records = analysis.with_settings(tried=settings, measures=("lean", "push", "aimed", "asked")).map(
        trials, lambda trial: _prepare(analysis.encoder, trial), lambda batch: list(map(measure_one, batch)), traces=4
    )
    labels = {
        "first_layer": ("setting", [setting.layers[0] for setting in settings]),
        "last_layer": ("setting", [setting.layers[-1] for setting in settings]),
        "alpha": ("setting", [setting.alpha for setting in settings]),
    }
    means = {name: ("setting", np.mean([row[name] for row in records.rows], axis=0)) for name in records.rows[0]}
    pushes = _reliably_positive(np.array([row["push"] for row in records.rows]))
    return xr.Dataset(labels | means | {"pushes": ("setting", pushes)})


def _reliably_positive(values: Float[np.ndarray, "trial setting"]) -> Bool[np.ndarray, " setting"]:
    """Say for each setting whether the 95% t interval of its mean lies above 0. A single trial goes by its sign."""
    count = len(values)
    margin = t.ppf(0.975, count - 1) * values.std(0, ddof=1) / np.sqrt(count) if count > 1 else 0
    return values.mean(0) > margin


def _best(tried: xr.Dataset) -> int:
    """Pick the setting in which the value aimed at is most probable, of those that push the answer the right way.

    Spoiling the answer raises that probability too, but pushes no way. If none pushes, the most harmless is picked.
    """
    score = tried["aimed"].where(tried["pushes"]) if tried["pushes"].any() else tried["asked"]
    return int(np.nanargmax(score))


def _around(bands: list[tuple[int, ...]], lean: np.ndarray) -> list[Setting]:
    """List the settings to try in and beside the band that leans most.

    Vectors added in several layers pile up, so where the index is linear the exact setting is one layer at alpha 1.
    """
    best = int(lean.argmax())
    settings = [Setting((layer,), 1.0) for layer in bands[best]]
    settings += [Setting(bands[best], alpha) for alpha in ALPHAS]
    if neighbours := [index for index in (best - 1, best + 1) if 0 <= index < len(bands)]:
        wider = tuple(sorted(bands[best] + bands[max(neighbours, key=lambda index: lean[index])]))
        settings += [Setting(wider, alpha) for alpha in ALPHAS]
    return list(dict.fromkeys(settings))


def choose_setting(
    model: Model, examples: Sequence[Lookup], unit: Float[Tensor, "layer slot d_model"], count: int
) -> tuple[dict[str, xr.DataArray], dict[str, Any]]:
    """Choose the layers and alpha for `unit`, a vector for every layer, on excerpts of `count` of the examples.

    A scan finds the band of layers in which the header is read. Then settings in and beside it are tried. The
    function returns what was tried, as variables, and a note of the choice.
    """
    analysis = Analysis(model, "steering-search", unit=digest(unit.numpy()))
    trials = _first_trials(analysis.encoder, examples, count)
    width = ceil(len(unit) / BANDS)
    bands = [tuple(analysis.layers[first : first + width]) for first in analysis.layers[::width]]
    scanned = _try(analysis, trials, unit, [Setting(band, SCAN_ALPHA) for band in bands])
    settings = _around(bands, scanned["lean"].to_numpy())
    tried = _try(analysis, trials, unit, settings)
    best = _best(tried)
    layers, alpha = settings[best]

    variables = {f"scan_{name}": scanned[name].rename(setting="band") for name in ("first_layer", "last_layer", "lean")}
    variables |= {f"tried_{name}": tried[name] for name in ("first_layer", "last_layer", "alpha", "aimed")}
    used = len(trials) - len(analysis.excluded)
    chosen = {"layers": layers, "alpha": alpha, "index": best, "pushes": bool(tried["pushes"][best])}
    return variables, chosen | {"trials": used, "excluded": analysis.excluded}
