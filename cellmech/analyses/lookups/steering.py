"""Does adding a shift vector move the lookup to another column? (CL 5, C.6 and Table 4)"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.answering import Asked, answer_all, ask
from cellmech.analyses.lookups.header_slots import add_at_slots, header_slots
from cellmech.analyses.lookups.steering_search import Setting
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import take_result, warn_of_reuse
from cellmech.arguments import whole_numbers
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.trace import Run
from cellmech.errors import Excluded, InputError
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tables import traits
from cellmech.tasks.counterfactuals import make_pair
from cellmech.tasks.grid import seeded
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import EncodedPair
from cellmech.tasks.scoring import classify
from cellmech.tasks.tokens import Encoder

PAPER_ALPHA = 8.0
# The wrong sum goes the right way but too far, which a merely disruptive vector would not notice.
OVERSHOOT = 2
OTHER_COLUMN = {"wrong column", "wrong row and column"}


class Condition(NamedTuple):
    """A condition adds the sum of the vectors for `parts` as `setting` says, aiming `shift` columns away."""

    method: str
    shift: int
    setting: Setting
    parts: tuple[int, ...]

    @property
    def addition(self) -> tuple[bool, Setting, tuple[int, ...]]:
        """Identify what is added, so that conditions which add the same share a run."""
        return self.method == "random", self.setting, self.parts


def sums_to(shift: int, largest: int) -> list[tuple[int, int]]:
    """List the pairs of non-zero shifts that add up to `shift`, smallest first."""
    pairs = []
    for first in range(-largest, largest + 1):
        second = shift - first
        if first != 0 and second != 0 and first <= second <= largest:
            pairs.append((first, second))
    return sorted(pairs, key=lambda pair: abs(pair[0]) + abs(pair[1]))


def _conditions(
    shift: int, largest: int, setting: Setting, alphas: Sequence[float], most: int | None, paper: Setting | None
) -> list[Condition]:
    sign = 1 if shift > 0 else -1
    right, wrong = sums_to(shift, largest)[:most], sums_to(shift + OVERSHOOT * sign, largest)[:1]
    if not 0 < abs(shift) <= largest or not (right and wrong):
        raise InputError(f"Vectors fitted up to {largest} columns cannot make a shift of {shift} and its controls.")
    unit = (sign,) * abs(shift)
    conditions = [
        *(Condition("unit", shift, setting._replace(alpha=alpha), unit) for alpha in sorted({setting.alpha, *alphas})),
        Condition("direct", shift, setting, (shift,)),
        *(Condition("composed", shift, setting, parts) for parts in right),
        Condition("wrong sum", shift, setting, wrong[0]),
        Condition("random", shift, setting, unit),
        Condition("none", shift, setting, ()),
    ]
    if paper:
        conditions.append(Condition("unit in Stage II", shift, paper, unit))
    return conditions


def _vector(vectors: xr.DataArray, condition: Condition, *seed: object) -> Float[Tensor, "layer slot d_model"]:
    """Make the vector that a condition adds.

    That for a leftward shift is minus that for the rightward one, as the same pairs of headers define both.
    """
    layers, alpha = condition.setting
    fitted = torch.from_numpy(vectors.sel(layer=list(layers)).to_numpy())
    parts = [fitted[part - 1] if part > 0 else -fitted[-part - 1] for part in condition.parts]
    vector = alpha * torch.stack(parts).sum(0)
    if condition.method != "random":
        return vector
    direction = torch.from_numpy(seeded(*seed, condition.shift).standard_normal(vector.shape)).float()
    return direction * vector.norm(dim=-1, keepdim=True) / direction.norm(dim=-1, keepdim=True)


@dataclass(frozen=True)
class _Steerable:
    """`pairs` has, for each shift that stays in the table, the pair whose clean side asks for the shifted column."""

    asked: Asked
    slots: list[int]
    pairs: dict[int, EncodedPair]

    def __len__(self) -> int:
        return len(self.asked)

    def edits(self, vectors: xr.DataArray, condition: Condition, seed: int) -> list[Edit]:
        if not condition.parts:
            return []
        added = _vector(vectors, condition, seed, self.asked.example.id)
        return add_at_slots(self.slots, condition.setting.layers, added)


def _prepare(encoder: Encoder, example: Lookup, shifts: Sequence[int]) -> _Steerable:
    asked, (row, column), pairs = ask(encoder, example), example.cell, {}
    for shift in shifts:
        if (row, column + shift) in example.table.unambiguous_cells():
            try:
                pair = make_pair(example.asking(row, column + shift), example.cell, "question").encode(encoder)
            except Excluded:
                continue
            # One run gives both the margin and the generated answer, so the values must differ at once.
            if pair.corrupt.ids == asked.tokens.ids:
                pairs[shift] = pair
    if not pairs:
        raise Excluded("every shift leaves the table, or meets a value that starts like the target")
    return _Steerable(asked, header_slots(asked.tokens, column), pairs)


def _measure(
    analysis: Analysis, vectors: xr.DataArray, conditions: list[Condition], item: _Steerable
) -> dict[str, np.ndarray]:
    """Steer one lookup under every condition for which its table has room. The others stay missing."""
    runner, shifts, example = analysis.runner, analysis.settings["shifts"], item.asked.example
    (clean,) = runner.read([item.asked.tokens])
    active = {number: condition for number, condition in enumerate(conditions) if condition.shift in item.pairs}
    runs = {}
    for condition in active.values():
        runs[condition.addition] = Run(clean.tokens, item.edits(vectors, condition, analysis.settings["seed"]), clean)
    answers = dict(zip(runs, answer_all(runner, [item.asked], [list(runs.values())])[0], strict=True))
    unsteered = next(answers[condition.addition] for condition in active.values() if condition.method == "none")
    asking_there = runner.run([Run(pair.clean.ids, base=clean) for pair in item.pairs.values()])
    aimed = dict(zip(item.pairs, asking_there, strict=True))

    record = {name: np.full(len(conditions), np.nan) for name in ("gain", "moved", "strayed")}
    record["gap"] = np.full(len(shifts), np.nan)
    for number, condition in active.items():
        pair, answer = item.pairs[condition.shift], answers[condition.addition]
        traces = [answer.opening, aimed[condition.shift], unsteered.opening]
        steered, best, before = runner.margins(traces, pair.answer, pair.foil).tolist()
        record["gain"][number], record["gap"][shifts.index(condition.shift)] = steered - before, best - before
        target = example.asking(example.cell[0], example.cell[1] + condition.shift)
        as_aimed, as_asked = classify(target, answer.text), classify(example, answer.text)
        record["moved"][number] = as_aimed == "exact"
        record["strayed"][number] = {as_aimed, as_asked} <= OTHER_COLUMN
    return record


def _by_shift(
    values: xr.DataArray, conditions: list[Condition], dim: str, groups: dict[object, list[Condition]]
) -> xr.DataArray:
    """Average the values of each group of conditions, shift by shift, into (example, `dim`, shift)."""
    values = values.assign_coords(shift=("condition", [condition.shift for condition in conditions]))
    means = []
    for group in groups.values():
        own = values.isel(condition=[conditions.index(condition) for condition in group])
        means.append(own.groupby("shift").mean("condition", skipna=False))
    return xr.concat(means, dim).assign_coords({dim: list(groups)}).transpose("example", dim, "shift")


def _summarise(
    records: Records, conditions: list[Condition], shifts: list[int], setting: Setting
) -> dict[str, xr.DataArray]:
    gaps = records.stack("gap", shift=shifts)
    weight = gaps.where(gaps >= MIN_GAP)
    index = xr.DataArray([shifts.index(condition.shift) for condition in conditions], dims="condition")
    own_weight = weight.isel(shift=index).drop_vars("shift")
    gain, moved, strayed = (
        records.stack(name, condition=range(len(conditions))).drop_vars("condition")
        for name in ("gain", "moved", "strayed")
    )
    effect = gain / own_weight

    by_method: dict[object, list[Condition]] = {}
    by_alpha: dict[object, list[Condition]] = {}
    for condition in conditions:
        if condition.method == "unit":
            by_alpha.setdefault(condition.setting.alpha, []).append(condition)
        if condition.method != "unit" or condition.setting == setting:
            by_method.setdefault(condition.method, []).append(condition)

    composed = by_method["composed"]
    labels = {
        "composition": [f"{condition.parts[0]:+d} {condition.parts[1]:+d}" for condition in composed],
        "composition_shift": ("composition", [condition.shift for condition in composed]),
    }
    numbers = xr.DataArray([conditions.index(condition) for condition in composed], dims="composition")
    each, each_weight = (values.isel(condition=numbers).assign_coords(labels) for values in (effect, own_weight))
    return (
        estimate("effect", _by_shift(effect, conditions, "vector", by_method), weight)
        | estimate("moved", _by_shift(moved, conditions, "vector", by_method))
        | estimate("strayed", _by_shift(strayed, conditions, "vector", by_method))
        | estimate("alpha_effect", _by_shift(effect, conditions, "alpha", by_alpha), weight)
        | estimate("alpha_moved", _by_shift(moved, conditions, "alpha", by_alpha))
        | estimate("composed_effect", each, each_weight)
        | {"weight": weight, "with_room": gaps.count("example"), "with_gap": weight.count("example")}
    )


def _setting(vectors: Result, layers: Sequence[int] | None, alpha: float | None) -> Setting:
    """Complete a setting from the one chosen with the vectors, or else from all their layers and CL's alpha."""
    fitted = vectors.settings["layers"]
    default = vectors.provenance.get("chosen", {"layers": fitted, "alpha": PAPER_ALPHA})
    layers = whole_numbers("A layer", default["layers"] if layers is None else layers)
    if not layers or not set(layers) <= set(fitted):
        raise InputError(f"Cannot steer in layers {layers}; choose some of those with a vector, which are {fitted}.")
    return Setting(tuple(layers), default["alpha"] if alpha is None else alpha)


def steer(
    model: Model,
    examples: Sequence[Lookup],
    vectors: Result | str | Path,
    *,
    shifts: Sequence[int] = (-4, -3, -2, -1, 1, 2, 3, 4),
    layers: Sequence[int] | None = None,
    alpha: float | None = None,
    alphas: Sequence[float] = (0.5, 1, 2, 4, 16),
    compositions: int | None = None,
    stage_two: Sequence[int] | None = None,
    seed: int = 0,
) -> Result:
    """Add `alpha` times a shift vector at the asked column's header, in each of `layers`.

    Both default to what `fit_shift_vectors` chose or, if it was given its layers, to those and CL's alpha of 8.
    With `stage_two`, the unit vector is also added in those layers at alpha 8, which is CL's own setting.

    `effect` is Eq. 1, recovering the question about the shifted column. `moved` is how often the generated answer
    is that column's value, and `strayed` how often it comes from a third column. All are (vector, shift).
    `composed_effect` has each sum of two shifts, at most `compositions` for each shift, and `alpha_effect` the
    unit vector at other `alphas`.
    """
    examples, shifts = listed_lookups(examples), whole_numbers("A shift", shifts)
    traits.require("steer", [example.format for example in examples], "one header")
    analysis = Analysis(model, "steering", shifts=shifts, alphas=list(alphas), compositions=compositions, seed=seed)
    vectors = take_result(analysis, vectors, "shift-vectors")
    warn_of_reuse(vectors, examples, "These vectors were fitted")
    setting = _setting(vectors, layers, alpha)
    paper = _setting(vectors, stage_two, PAPER_ALPHA) if stage_two is not None and len(stage_two) else None
    if not shifts or not all(isfinite(strength) for strength in (setting.alpha, *alphas)):
        raise InputError("Steering needs at least one shift, and alphas that are finite numbers.")
    for shift in shifts:
        if not any(example.cell[1] + shift in example.table.value_columns for example in examples):
            raise InputError(f"A shift of {shift} leaves every table; use wider tables or smaller shifts.")

    fitted = vectors.data["vector"]
    analysis = analysis.with_settings(
        layers=setting.layers,
        alpha=setting.alpha,
        stage_two=paper.layers if paper else None,
        vectors=digest(fitted.to_numpy()),
        normalised=False,
    )
    conditions = []
    for shift in shifts:
        conditions += _conditions(shift, fitted.sizes["distance"], setting, alphas, compositions, paper)

    def measure(batch: list[_Steerable]) -> list[Measured]:
        return [_measure(analysis, fitted, conditions, item) for item in batch]

    records = analysis.map(examples, lambda example: _prepare(analysis.encoder, example, shifts), measure, traces=4)
    searched = "chosen" in vectors.provenance and layers is None and alpha is None
    return analysis.result(_summarise(records, conditions, shifts, setting), searched=searched)
