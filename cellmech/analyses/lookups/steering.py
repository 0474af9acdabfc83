"""Does adding a shift vector move the lookup to another column? (CL 5, C.6 and Table 4)"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.lookups.answering import Asked, answer_all, ask
from cellmech.analyses.lookups.shift_vectors import header_slots
from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.sweeping import MIN_GAP
from cellmech.analyses.upstream import take_result, warn_of_reuse
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import edit_residual
from cellmech.engine.trace import Run
from cellmech.errors import Excluded, InputError
from cellmech.hashing import digest
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tasks.counterfactuals import make_pair
from cellmech.tasks.grid import seeded
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import EncodedPair
from cellmech.tasks.scoring import classify
from cellmech.tasks.tokens import Encoder

METHODS = ("unit", "direct", "composed", "wrong sum", "random", "none")
# The wrong sum goes the right way but too far, which a merely disruptive vector would not notice.
OVERSHOOT = 2


class Condition(NamedTuple):
    """A condition adds `alpha` times the sum of the vectors for `parts`, aiming `shift` columns away."""

    method: str
    shift: int
    alpha: float
    parts: tuple[int, ...]


def sums_to(shift: int, largest: int) -> list[tuple[int, int]]:
    """List the pairs of non-zero shifts that add up to `shift`, smallest first."""
    pairs = []
    for first in range(-largest, largest + 1):
        second = shift - first
        if first != 0 and second != 0 and first <= second <= largest:
            pairs.append((first, second))
    return sorted(pairs, key=lambda pair: abs(pair[0]) + abs(pair[1]))


def _conditions(shift: int, largest: int, alpha: float, alphas: Sequence[float], most: int | None) -> list[Condition]:
    sign = 1 if shift > 0 else -1
    right, wrong = sums_to(shift, largest)[:most], sums_to(shift + OVERSHOOT * sign, largest)[:1]
    if not 0 < abs(shift) <= largest or not (right and wrong):
        raise InputError(f"Vectors fitted up to {largest} columns cannot make a shift of {shift} and its controls.")
    unit = (sign,) * abs(shift)
    return [
        *(Condition("unit", shift, strength, unit) for strength in sorted({alpha, *alphas})),
        Condition("direct", shift, alpha, (shift,)),
        *(Condition("composed", shift, alpha, parts) for parts in right),
        Condition("wrong sum", shift, alpha, wrong[0]),
        Condition("random", shift, alpha, unit),
        Condition("none", shift, alpha, ()),
    ]


def _vector(fitted: Tensor, condition: Condition, *seed: object) -> Float[Tensor, "layer slot d_model"]:
    """Make the vector that a condition adds.

    The vector for a leftward shift is minus that for the rightward one, as the same pairs define both.
    """
    parts = [fitted[part - 1] if part > 0 else -fitted[-part - 1] for part in condition.parts]
    vector = condition.alpha * torch.stack(parts).sum(0)
    if condition.method != "random":
        return vector
    direction = torch.from_numpy(seeded(*seed, condition.shift).standard_normal(vector.shape)).float()
    return direction * vector.norm(dim=-1, keepdim=True) / direction.norm(dim=-1, keepdim=True)


@dataclass(frozen=True)
class _Steerable:
    """This holds, for each shift that stays in the table, the pair whose clean side asks for the shifted column."""

    asked: Asked
    slots: list[int]
    pairs: dict[int, EncodedPair]

    def __len__(self) -> int:
        return len(self.asked)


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


def _summarise(
    records: Records, conditions: list[Condition], shifts: list[int], alpha: float
) -> dict[str, xr.DataArray]:
    gaps = records.stack("gap", shift=shifts)
    weight = gaps.where(gaps >= MIN_GAP)
    index = xr.DataArray([shifts.index(condition.shift) for condition in conditions], dims="condition")
    own_weight = weight.isel(shift=index).drop_vars("shift")
    numbers = range(len(conditions))
    effect = records.stack("gain", condition=numbers) / own_weight
    moved = records.stack("moved", condition=numbers)

    def mean_of(values: xr.DataArray, method: str, shift: int, strength: float) -> np.ndarray:
        """Average each example's values over the conditions that differ only in their parts."""
        alike = [number for number, condition in enumerate(conditions) if condition[:3] == (method, shift, strength)]
        return values.to_numpy()[:, alike].mean(1)

    def table(
        values: xr.DataArray, name: str, rows: Sequence[tuple[str, float]], labels: Sequence[object]
    ) -> xr.DataArray:
        means = [[mean_of(values, method, shift, strength) for shift in shifts] for method, strength in rows]
        return records.array(np.moveaxis(np.array(means), -1, 0), **{name: labels, "shift": shifts})

    alphas = sorted({condition.alpha for condition in conditions})
    by_method = "vector", [(method, alpha) for method in METHODS], METHODS
    by_alpha = "alpha", [("unit", strength) for strength in alphas], alphas
    composed = {n: c for n, c in enumerate(conditions) if c.method == "composed"}
    labels = {
        "composition": [f"{c.parts[0]:+d} {c.parts[1]:+d}" for c in composed.values()],
        "composition_shift": ("composition", [c.shift for c in composed.values()]),
    }
    each = (v.isel(condition=list(composed)).drop_vars("condition", errors="ignore") for v in (effect, own_weight))
    return (
        estimate("effect", table(effect, *by_method), weight)
        | estimate("moved", table(moved, *by_method))
        | estimate("alpha_effect", table(effect, *by_alpha), weight)
        | estimate("alpha_moved", table(moved, *by_alpha))
        | estimate("composed_effect", *(v.rename(condition="composition").assign_coords(labels) for v in each))
        | {"weight": weight, "with_room": gaps.count("example"), "with_gap": weight.count("example")}
    )


def steer(
    model: Model,
    examples: Sequence[Lookup],
    vectors: Result | str | Path,
    *,
    shifts: Sequence[int] = (-4, -3, -2, -1, 1, 2, 3, 4),
    alpha: float = 8.0,
    alphas: Sequence[float] = (0.5, 1, 2, 4, 16),
    compositions: int | None = None,
    seed: int = 0,
) -> Result:
    """Add `alpha` times a shift vector at the asked column's header, in each of the vectors' layers.

    `effect` is Eq. 1, recovering the question about the shifted column, and `moved` is how often the
    generated answer is that column's value; both are (vector, shift). `composed_effect` has each sum of two
    shifts, at most `compositions` for each shift, and `alpha_effect` the unit vector at other `alphas`.
    """
    shifts = sorted({int(shift) for shift in shifts})
    analysis = Analysis(
        model,
        "steering",
        shifts=shifts,
        alpha=alpha,
        alphas=list(alphas),
        compositions=compositions,
        seed=seed,
    )
    vectors, runner = take_result(analysis, vectors, "shift-vectors"), analysis.runner
    warn_of_reuse(vectors, examples, "These vectors were fitted")
    for shift in shifts:
        if not any(example.cell[1] + shift in example.table.value_columns for example in examples):
            raise InputError(f"A shift of {shift} leaves every table; use wider tables or smaller shifts.")
    fitted, layers = torch.from_numpy(vectors.data["vector"].to_numpy()), vectors.settings["layers"]
    analysis = analysis.with_settings(layers=layers, vectors=digest(fitted.numpy()), normalised=False)
    conditions = [c for shift in shifts for c in _conditions(shift, len(fitted), alpha, alphas, compositions)]

    def measure_one(item: _Steerable) -> Measured:
        (clean,), example = runner.read([item.asked.tokens]), item.asked.example
        active = {n: condition for n, condition in enumerate(conditions) if condition.shift in item.pairs}
        # Conditions that add the same vector share a run.
        runs = {}
        for condition in active.values():
            added = _vector(fitted, condition, seed, example.id) if condition.parts else torch.empty(0)
            edits = [edit_residual(layer, item.slots, v, add=True) for layer, v in zip(layers, added, strict=False)]
            runs[_identity(condition)] = Run(clean.tokens, edits, clean)
        answers = dict(zip(runs, answer_all(runner, [item.asked], [list(runs.values())])[0], strict=True))
        shifted = runner.run([Run(pair.clean.ids, base=clean) for pair in item.pairs.values()])
        aimed = dict(zip(item.pairs, shifted, strict=True))
        gain, moved = np.full(len(conditions), np.nan), np.full(len(conditions), np.nan)
        gap = np.full(len(shifts), np.nan)
        for number, condition in active.items():
            pair, answer = item.pairs[condition.shift], answers[_identity(condition)]
            traces = [answer.opening, aimed[condition.shift], answers[(False, alpha, ())].opening]
            steered, best, before = runner.margins(traces, pair.answer, pair.foil).tolist()
            gain[number], gap[shifts.index(condition.shift)] = steered - before, best - before
            target = example.asking(example.cell[0], example.cell[1] + condition.shift)
            moved[number] = classify(target, answer.text) == "exact"
        return {"gain": gain, "moved": moved, "gap": gap}

    records = analysis.map(
        examples,
        lambda e: _prepare(analysis.encoder, e, shifts),
        lambda batch: list(map(measure_one, batch)),
        traces=4,
    )
    return analysis.result(_summarise(records, conditions, shifts, alpha))


def _identity(condition: Condition) -> tuple[bool, float, tuple[int, ...]]:
    return condition.method == "random", condition.alpha, condition.parts
