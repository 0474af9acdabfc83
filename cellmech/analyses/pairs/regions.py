"""Which layers and regions carry the answer? Exact patching of the residual stream (CL 2.3 and 3.1)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.pairs.sweeping import (
    LONG_SWEEP,
    MIN_GAP,
    Average,
    begin,
    chosen_layers,
    effects,
    encode_aligned,
    sweep_pairs,
)
from cellmech.arguments import whole_number
from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import encoder_for
from cellmech.engine.edits import Edit
from cellmech.engine.sweeps import Contrast, Direction
from cellmech.errors import Excluded, InputError, check_choice
from cellmech.results.result import Result
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair, named_regions
from cellmech.tasks.regions import NAMES

END_PARTS = ("end, but for the last token", "last token")


def region_names(analysis: Analysis, pairs: Sequence[Pair]) -> dict[int, str]:
    """Say what the pairs' regions are called. Averaging is refused where a number would mean different things."""
    if pairs and analysis.settings["change"] == "mixed":
        raise InputError("These pairs differ in change or protocol, so their regions do; patch each kind apart.")
    if named := named_regions(pairs):
        return named
    found: dict[int, dict[int, str]] = {}
    telling = pairs if analysis.settings["change"] == "text" else pairs[:1]
    for pair in telling:
        try:
            encoded = pair.encode(analysis.encoder)
            encoded.regions()
            found.setdefault(len(encoded), encoded.region_names())
        except Excluded:
            continue
    if len(found) > 1:
        raise InputError(
            "Text pairs are patched by position, so all must be equally long; name their regions, or patch them apart."
        )
    return NAMES.get(analysis.settings["change"]) or next(iter(found.values()), {})


def chosen_regions(names: dict[int, str], regions: Sequence[int | str] | None) -> list[int]:
    """Give the numbers of the regions that were chosen by number or by name. A token may name several positions."""
    if regions is None or not names:
        return list(names)
    numbers = set()
    for region in [regions] if isinstance(regions, str) else regions:
        if isinstance(region, str) and (region in names.values() or not region.isdigit()):
            check_choice("A region", region, list(names.values()))
            numbers |= {number for number, name in names.items() if name == region}
        else:
            numbers.add(whole_number("A region", region))
    for number in numbers:
        check_choice("A region", number, names)
    return sorted(numbers)


def patch_regions(
    model: Model,
    pairs: Pair | Sequence[Pair],
    *,
    direction: Direction = "denoise",
    layers: Sequence[int] | None = None,
    regions: Sequence[int | str] | None = None,
    average: Average = "ratio-of-means",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Result:
    """Patch the residual stream entering each layer, one region at a time: `effect` is (layer, region).

    Pairs from tables have regions 1-15, and `end_effect` splits region 15 into its last token and the
    rest. Pairs of plain text have the regions that were named, or else one for each token position. `regions`
    chooses some by number or name. A region that is empty in an example is missing there, not zero.
    `memory` is a budget for activations, in bytes.
    """
    pairs = listed_pairs(pairs)
    check_choice("average", average, ("ratio-of-means", "mean-of-ratios"))
    analysis = begin(model, "regions", pairs, direction, min_gap, memory=memory)
    chosen, names = chosen_layers(analysis, layers), region_names(analysis, pairs)
    numbers = chosen_regions(names, regions)
    analysis = analysis.with_settings(layers=chosen, regions=numbers)
    analysis.describe_result(average=average)

    def spans(pair: EncodedPair) -> list[range]:
        found, last = pair.regions(), len(pair) - 1
        end = found[max(found)]
        return [*(found[n] for n in numbers), range(end.start, last), range(last, last + 1)]

    def patches(contrast: Contrast) -> list[list[Edit]]:
        own = spans(contrast.pair)
        return [edits for layer in chosen for edits in contrast.residual_patches(layer, own)]

    def empty(contrast: Contrast) -> dict[str, Any]:
        return {"empty": [not span for span in spans(contrast.pair)]}

    traces = 4 if analysis.settings["protocol"] == "question" else LONG_SWEEP
    prepare = partial(encode_aligned, analysis)
    records = analysis.map(pairs, prepare, lambda batch: sweep_pairs(analysis, batch, patches, empty), traces)
    margins = np.array([np.where(r["empty"], np.nan, r["patched"].reshape(len(chosen), -1)) for r in records.rows])
    by_region = records.array(margins[..., :-2], layer=chosen, region=numbers)
    by_region = by_region.assign_coords(region_name=("region", [names[number] for number in numbers]))
    by_part = records.array(margins[..., -2:], layer=chosen, part=END_PARTS)
    variables = effects(records, by_region, direction, average)
    for name, values in effects(records, by_part, direction, average).items():
        if "part" in values.dims:
            variables[f"end_{name}"] = values
    return analysis.result(variables)


def show_regions(model: Model, pair: Pair) -> EncodedPair:
    """Show a pair as this model's tokenizer cuts it: the ids of `clean` and `corrupt`, and the `answer` and `foil`
    tokens. Where the prompts line up, Jupyter shows each region's text in both.
    """
    return pair.encode(encoder_for(model))
