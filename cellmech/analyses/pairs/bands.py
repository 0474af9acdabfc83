"""What does a set of heads carry at the last token? They are patched jointly, as separate effects are not shares."""

from collections.abc import Mapping, Sequence

from cellmech.analyses.pairs.sweeping import MIN_GAP, begin, effects, sweep_pairs
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit, by_layer, replace_heads
from cellmech.engine.sweeps import Contrast
from cellmech.results.result import Result
from cellmech.tasks.pairs import Pair


def _at_the_last_token(contrast: Contrast, heads: Sequence[tuple[int, int]]) -> list[Edit]:
    last = [len(contrast.patched) - 1]
    return [replace_heads(layer, own, last, contrast.donor["z", layer][-1:]) for layer, own in by_layer(heads).items()]


def patch_bands(model: Model, pairs: Sequence[Pair], bands: Mapping[str, Sequence[tuple[int, int]]]) -> Result:
    """Patch each named band's heads at once, at the last token. `effect` is by band, and 0 for an empty one."""
    named = [[name, sorted(heads)] for name, heads in bands.items()]
    analysis = begin(model, "bands", pairs, "denoise", MIN_GAP, bands=named)

    def patches(contrast: Contrast) -> list[list[Edit]]:
        return [_at_the_last_token(contrast, heads) for heads in bands.values()]

    records = analysis.map(
        pairs, lambda pair: pair.encode(analysis.encoder), lambda batch: sweep_pairs(analysis, batch, patches), traces=2
    )
    return analysis.result(effects(records, records.stack("patched", band=list(bands)), "denoise"))
