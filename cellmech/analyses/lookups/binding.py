"""Does the question bind to the right headers? Cosine similarity and alignment heads (CL 3.2 and Eq. 6)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.refusals import refused_among
from cellmech.engine.backends.adapter import Model
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.findings import is_right, require
from cellmech.engine.trace import Trace
from cellmech.errors import Excluded, check_choice
from cellmech.results.intervals import estimate
from cellmech.results.records import Records
from cellmech.results.result import Ranking, Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.tokens import Encoder, Tokens


@dataclass(frozen=True)
class Names:
    """These are token positions along one axis, by row or column: of the names asked, and of the table's headers."""

    asked: dict[int, list[int]]
    headers: dict[int, list[int]]

    @classmethod
    def of(cls, example: Lookup, tokens: Tokens, axis: Axis) -> "Names":
        table = example.table
        if axis == "row":
            asked, cells = example.rows, {row: (row, table.key) for row in range(len(table.rows))}
        else:
            asked, cells = example.columns, {column: (HEADER, column) for column in table.value_columns}
        headers = {index: found for index, cell in cells.items() if (found := tokens.positions(("cell", *cell)))}
        names = cls({index: tokens.positions((axis, index)) for index in asked}, headers)
        if len(headers) < 2 or not all(index in headers and found for index, found in names.asked.items()):
            raise Excluded(f"the asked {axis} has no token of its own, or no rival")
        return names


@dataclass(frozen=True)
class _Prepared:
    tokens: Tokens
    names: list[Names]

    def __len__(self) -> int:
        return len(self.tokens)


def _prepare(encoder: Encoder, example: Lookup) -> _Prepared:
    if example.question_first:
        raise Excluded("the question comes before the table, so it cannot see the headers")
    tokens = encoder.encode(example.prompt)
    return _Prepared(tokens, [Names.of(example, tokens, axis) for axis in AXES])


def _span_means(residual: Float[Tensor, "position width"], spans: dict[int, list[int]]) -> Float[Tensor, "span width"]:
    return torch.stack([residual[positions].float().mean(0) for positions in spans.values()])


def similarities(trace: Trace, names: Names) -> Float[Tensor, "layer asked header"]:
    """Return the cosine similarity of each asked name with each header, both averaged over their tokens."""
    layers = []
    for layer in range(trace.adapter.n_layers + 1):
        residual = trace["residual", layer]
        asked, headers = _span_means(residual, names.asked), _span_means(residual, names.headers)
        layers.append(torch.cosine_similarity(asked[:, None], headers[None], dim=-1).cpu())
    return torch.stack(layers)


def header_attention(trace: Trace, names: Names) -> Float[Tensor, "layer head asked header"]:
    """Return the attention from each asked name, averaged over its tokens, summed over each header's tokens."""
    queries = [position for positions in names.asked.values() for position in positions]
    sizes = [len(positions) for positions in names.asked.values()]
    member = torch.zeros(len(trace), len(names.headers))
    for index, positions in enumerate(names.headers.values()):
        member[positions, index] = 1
    layers = range(trace.adapter.n_layers)
    mass = torch.stack([checked.attention(trace, layer, queries).cpu() @ member for layer in layers])
    return torch.stack([part.mean(2) for part in mass.split(sizes, dim=2)], dim=2)


def _measure_axis(trace: Trace, names: Names) -> dict[str, Tensor]:
    gold = torch.tensor([[header == asked for header in names.headers] for asked in names.asked])
    lengths = torch.tensor([len(positions) for positions in names.headers.values()])
    cosine = similarities(trace, names)
    margin = cosine[:, gold] - cosine.masked_fill(gold, -torch.inf).amax(-1)
    measured = {
        "top1": (margin > 0).float().mean(-1),
        "margin": margin.mean(-1),
        "chance": torch.tensor(1 / len(lengths)),
    }
    if not is_right(trace.adapter, "attention"):
        return measured
    mass = header_attention(trace, names)
    by_token = mass / lengths
    return measured | {
        "score": (mass[..., gold] - (mass * ~gold).sum(-1) / (lengths * ~gold).sum(-1)).mean(-1),
        "header_score": (by_token[..., gold] - (by_token * ~gold).sum(-1) / (len(lengths) - 1)).mean(-1),
    }


def _read(analysis: Analysis, examples: Sequence[Lookup]) -> Records:
    """Record both axes of each example. One pass serves the similarities and both rankings."""

    def measure(batch: list[_Prepared]) -> list[Measured]:
        traces = analysis.runner.read([prepared.tokens for prepared in batch])
        measured: list[Measured] = []
        for trace, prepared in zip(traces, batch, strict=True):
            row, column = (_measure_axis(trace, names) for names in prepared.names)
            measured.append({name: torch.stack([row[name], column[name]]) for name in row})
        return measured

    key = refused_among(analysis, "attention")
    examples = listed_lookups(examples)
    return analysis.map(examples, lambda example: _prepare(analysis.encoder, example), measure, name="binding", key=key)


def measure_binding(model: Model, examples: Sequence[Lookup]) -> Result:
    """Measure how well the asked names match their headers.

    `top1` is how often the asked name is more similar to its own header than to any other, by axis and layer, and
    `margin` by how much. Layer 0 is the embedding, where identical tokens already match.
    """
    analysis = Analysis(model, "binding")
    records, depths = _read(analysis, examples), range(analysis.adapter.n_layers + 1)
    return analysis.result(
        estimate("top1", records.stack("top1", axis=AXES, layer=depths))
        | estimate("margin", records.stack("margin", axis=AXES, layer=depths))
        | estimate("chance", records.stack("chance", axis=AXES))
    )


def rank_alignment_heads(model: Model, examples: Sequence[Lookup], axis: Axis) -> Ranking:
    """Rank the heads that attend from the asked name to its header, by Eq. 6 (`score`).

    Eq. 6 sets the target's summed attention against the others' mean per token, which favours long
    headers. `header_score` takes every header's mean per token, so even attention scores exactly 0.
    """
    check_choice("axis", axis, AXES)
    analysis = Analysis(model, "alignment", axis=axis)
    require(analysis.adapter, "attention")
    records = _read(analysis, examples)
    variables: dict[str, xr.DataArray] = {}
    for name in ("score", "header_score"):
        variables |= estimate(name, records.stack(name, axis=AXES, **analysis.head_axes).sel(axis=axis, drop=True))
    return analysis.ranking(variables, by="score")
