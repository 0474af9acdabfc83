"""What does each head and MLP write to the logit difference? Direct logit attribution, at the last token."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
import xarray as xr

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.engine.backends.adapter import Model
from cellmech.engine.readouts.logit_parts import LogitParts, logit_parts, require_logit_parts
from cellmech.errors import check_choice
from cellmech.results.intervals import estimate
from cellmech.results.result import Ranking
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair

Prompt = Literal["clean", "corrupt", "difference"]

PARTS = ("heads", "MLPs", "embedding", "biases", "cap")


def _parts(analysis: Analysis, batch: list[EncodedPair], prompt: Prompt) -> LogitParts:
    clean, corrupt = [pair.clean for pair in batch], [pair.corrupt for pair in batch]
    choices = [(pair.answer, pair.foil) for pair in batch]
    if prompt != "difference":
        return logit_parts(analysis.runner.read(clean if prompt == "clean" else corrupt), choices)
    both = logit_parts(analysis.runner.read(clean, corrupt), choices * 2)
    return LogitParts(*(part[: len(batch)] - part[len(batch) :] for part in both))


def attribute_logits(
    model: Model, pairs: Pair | Sequence[Pair], *, prompt: Prompt = "clean", memory: int | None = None
) -> Ranking:
    """Split the answer's logit minus the foil's among all that writes to the last token's residual stream.

    `written` is (layer, head) and `mlp_written` is (layer), in logits. `total` is (part): all heads, all MLPs, the
    embedding, the biases and any cap on the logits. Those sum to `logit_diff`, which is checked on every example.
    `prompt="difference"` gives the clean prompt's parts minus the corrupt one's. Prompts may differ in length.
    """
    pairs = listed_pairs(pairs)
    check_choice("prompt", prompt, ("clean", "corrupt", "difference"))
    analysis = Analysis(model, "logit-attribution", memory, prompt=prompt)
    analysis.notes["retargeted"] = getattr(pairs, "retargeted", [])
    require_logit_parts(analysis.adapter)

    def measure(batch: list[EncodedPair]) -> list[Measured]:
        heads, mlps, *others, whole = _parts(analysis, batch, prompt)
        totals = torch.stack([heads.sum((1, 2)), mlps.sum(1), *others], dim=1)
        names = "written", "mlp_written", "total", "logit_diff"
        return [dict(zip(names, own, strict=True)) for own in zip(heads, mlps, totals, whole, strict=True)]

    records = analysis.map(pairs, lambda pair: pair.encode(analysis.encoder), measure, traces=2)
    axes: dict[str, dict[str, Any]] = {
        "written": analysis.head_axes,
        "mlp_written": {"layer": analysis.layers},
        "total": {"part": PARTS},
        "logit_diff": {},
    }
    variables: dict[str, xr.DataArray] = {}
    for name, coords in axes.items():
        variables |= estimate(name, records.stack(name, **coords), share=False)
    missed = abs(variables["total_by_example"].sum("part") - variables["logit_diff_by_example"])
    return analysis.ranking(variables, by="written", largest_error=float(missed.max()))
