"""The mean difference between column headers that lie k columns apart (CL 5 and C.6)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import xarray as xr

from cellmech.analyses.mapping import Analysis
from cellmech.engine.backends.adapter import Model
from cellmech.errors import Excluded, InputError
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Tokens

SLOTS = ("token before", "last token")


def header_slots(tokens: Tokens, column: int) -> list[int]:
    """Find the last token of a column's header in the table, and the token before it."""
    if not (positions := tokens.positions(("cell", HEADER, column))):
        raise Excluded("a column header has no token of its own")
    return [positions[-1] - 1, positions[-1]]


@dataclass(frozen=True)
class _Headers:
    tokens: Tokens
    slots: dict[int, list[int]]

    def __len__(self) -> int:
        return len(self.tokens)


def fit_shift_vectors(model: Model, examples: Sequence[Lookup], layers: Sequence[int], *, largest: int = 6) -> Result:
    """Fit the vectors that lead from one column's header to another's. `vector` is (distance, layer, slot, feature),
    for distances 1 to `largest` between value columns.

    The vectors are plain mean differences of the residual stream, and are not normalised.
    """
    layers = sorted({int(layer) for layer in layers})
    analysis = Analysis(model, "shift-vectors", layers=layers, largest=largest, normalised=False)
    if not layers or largest < 1:
        raise InputError("Shift vectors need at least one layer, and a largest shift of at least 1.")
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
    return analysis.result({"norm": (vector**2).sum(["slot", "feature"]) ** 0.5, "vector": vector, "width": widths})
