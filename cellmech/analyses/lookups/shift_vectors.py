"""The mean difference between column headers that lie k columns apart (CL 5 and C.6)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import xarray as xr

from cellmech.analyses.lookups.header_slots import SLOTS, header_slots
from cellmech.analyses.lookups.steering_search import choose_setting
from cellmech.analyses.mapping import Analysis
from cellmech.arguments import MOST_EXAMPLES, count, whole_numbers
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tables import traits
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Tokens

LARGEST_SHIFT = 100


@dataclass(frozen=True)
class _Headers:
    tokens: Tokens
    slots: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.tokens)


def fit_shift_vectors(
    model: Model,
    examples: Sequence[Lookup],
    layers: Sequence[int] | None = None,
    *,
    largest: int = 6,
    trials: int = 16,
) -> Result:
    """Fit a `vector` (distance, layer, slot, feature) for each distance from 1 to `largest` between value columns.

    The vectors are plain mean differences of the residual stream, and are not normalised. Without `layers` they are
    fitted in every layer, and the layers and alpha that steer best are chosen on excerpts of `trials` of these same
    tables. That choice is `provenance["chosen"]`, and `steer` follows it.
    """
    examples = listed_lookups(examples)
    traits.require("fit_shift_vectors", [example.format for example in examples], "one header")
    analysis, choosing = Analysis(model, "shift-vectors", largest=largest, normalised=False), layers is None
    layers = whole_numbers("A layer", analysis.layers if layers is None else layers)
    analysis = analysis.with_settings(layers=layers)
    if trials < 1:
        raise InputError(f"Choosing the layers and alpha needs at least 1 trial; got {trials}.")
    if not layers or largest < 1:
        raise InputError("Shift vectors need at least one layer, and a largest shift of at least 1.")
    largest, trials = count("largest", largest, LARGEST_SHIFT), count("trials", trials, MOST_EXAMPLES)
    for layer in layers:
        analysis.adapter.check_layer(layer)
    distances = range(1, largest + 1)
    sums = torch.zeros(largest, len(layers), len(SLOTS), analysis.adapter.d_model, dtype=torch.float64)
    counts: Counter[int] = Counter()

    def prepare(example: Lookup) -> _Headers:
        tokens = analysis.encoder.encode(example.prompt)
        slots = {column: header_slots(tokens, column) for column in example.table.value_columns}
        # Nothing after the header can change it.
        return _Headers(tokens.head(max(slots.values())[-1] + 1), slots)

    def update(batch: list[_Headers]) -> None:
        for headers, trace in zip(batch, analysis.runner.read([h.tokens for h in batch]), strict=True):
            residual = torch.stack([trace["residual", layer].float().cpu() for layer in layers])
            for column, slots in headers.slots.items():
                for distance in distances:
                    if further := headers.slots.get(column + distance):
                        sums[distance - 1] += residual[:, further] - residual[:, slots]
                        counts[distance] += 1

    def finish() -> dict[str, torch.Tensor]:
        if not counts[largest]:
            raise InputError(f"A shift of {largest} leaves every table; use tables of {largest + 2} or more columns.")
        return {"vector": (sums / torch.tensor([counts[d] for d in distances])[:, None, None, None]).float()}

    fitted = analysis.fit(examples, prepare, update, finish)
    used = [example for example in examples if example.id not in analysis.excluded]
    axes = {"distance": list(distances), "layer": layers, "slot": list(SLOTS)}
    vector = xr.DataArray(fitted["vector"], dims=[*axes, "feature"], coords=axes)
    widths = Records([e.id for e in used], [e.table_id for e in used]).array([e.table.shape[1] for e in used])
    variables = {"norm": (vector**2).sum(["slot", "feature"]) ** 0.5, "vector": vector, "width": widths}
    if not choosing:
        return analysis.result(variables)
    tried, chosen = choose_setting(model, used, torch.from_numpy(fitted["vector"][0]), trials)
    return analysis.result(variables | tried, chosen=chosen)
