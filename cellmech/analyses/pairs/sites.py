"""Where in a block does the answer travel? Exact patching of any site, scored by any metric."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr
from tqdm.auto import tqdm

from cellmech.analyses.mapping import Analysis, Measured
from cellmech.analyses.pairs.regions import region_names
from cellmech.analyses.pairs.sweeping import (
    MIN_GAP,
    Average,
    begin,
    chosen_layers,
    effects,
    encode_aligned,
    measure_pairs,
)
from cellmech.engine.backends.adapter import Model
from cellmech.engine.edits import Edit
from cellmech.engine.metrics import Metric, metric_name, scorer
from cellmech.engine.sites import NAMES, SITES, locate
from cellmech.engine.sweeps import Contrast, Direction, scored_together
from cellmech.engine.trace import CACHE, Keep
from cellmech.errors import CellmechWarning, Excluded, InputError, check_choice
from cellmech.results.records import Records
from cellmech.results.result import Result
from cellmech.tasks.listing import listed_pairs
from cellmech.tasks.pairs import EncodedPair, Pair

Positions = Literal["last", "all", "each", "regions"]

# These mean nothing at another position, or over another number of keys.
_TIED_TO_POSITION = ("rot_q", "rot_k", "pattern")
# A sweep shows its progress once it has taken this many seconds.
QUIET_SECONDS = 5


@dataclass(frozen=True)
class _Grid:
    """A grid holds the cells of a sweep: layers, then any positions or regions, then the site's heads."""

    site: str
    positions: Positions
    layers: list[int]
    labels: dict[int, str]
    """This names each position or region by its number, and is empty if those are not swept."""

    @property
    def keep(self) -> Keep:
        """A pattern is rebuilt from queries and keys, and any other site is kept."""
        return CACHE | {"residual", "query" if self.site == "pattern" else NAMES[self.site]}

    def spans(self, pair: EncodedPair) -> list[range]:
        if self.positions == "regions":
            found = pair.regions()
            return [found[number] for number in self.labels]
        if self.positions == "each":
            return [range(position, position + 1) for position in self.labels]
        return [range(len(pair))]

    def shape(self, contrast: Contrast) -> tuple[int, int, int]:
        return len(self.layers), len(self.labels) or 1, contrast.n_heads(NAMES[self.site]) or 1

    def patches(self, contrast: Contrast) -> Iterator[list[Edit]]:
        spans = self.spans(contrast.pair)
        for layer in self.layers:
            if self.positions == "last":
                yield from contrast.last_token_patches(*locate(self.site, layer))
            else:
                yield from contrast.site_patches(*locate(self.site, layer), spans)


def _token_labels(analysis: Analysis, pairs: Sequence[Pair]) -> dict[int, str]:
    """Name each position by its clean token, or by an ellipsis where the pairs have different tokens."""
    encoded = []
    for pair in pairs:
        with suppress(Excluded):
            encoded.append(pair.encode(analysis.encoder))
    lengths = sorted({len(side) for pair in encoded for side in (pair.clean, pair.corrupt)})
    if len(lengths) > 1:
        raise InputError(
            f'positions="each" needs prompts of one length, and these have from {lengths[0]} to {lengths[-1]} tokens; '
            'make them equally long, patch one pair at a time, or use "regions" or "last".'
        )
    by_position = zip(*(pair.clean.ids for pair in encoded), strict=True)
    return {at: encoded[0].clean.piece([at]) if len(set(ids)) == 1 else "…" for at, ids in enumerate(by_position)}


def _encode(analysis: Analysis, grid: _Grid, pair: Pair) -> EncodedPair:
    if grid.positions != "last":
        return encode_aligned(analysis, pair)
    encoded = pair.encode(analysis.encoder)
    is_rotated = analysis.adapter.has_latent_attention and grid.site in ("q", "k")
    if (grid.site in _TIED_TO_POSITION or is_rotated) and len(encoded.clean) != len(encoded.corrupt):
        raise Excluded(f"{grid.site} cannot move to another position (make the two prompts equally long)")
    return encoded


def _sweep(analysis: Analysis, grid: _Grid, metric: str | Metric, runs: list[Contrast]) -> list[Measured]:
    """Record the metric of both runs of each pair, and in each cell of the grid."""
    measured: dict[int, Measured] = {}
    ends = {}
    for at, run in enumerate(runs):
        score = scorer(analysis.runner, metric, run.pair, run.clean)
        # One at a time, as the unpatched cells are scored, so that those have an effect of exactly 0.
        clean, corrupt = score([run.clean]) + score([run.corrupt])
        if clean == corrupt:
            measured[at] = Excluded("the metric is the same for both prompts")
        else:
            ends[at] = {"clean": clean, "corrupt": corrupt}
    patches = ((runs[at], edits) for at in ends for edits in grid.patches(runs[at]))
    total = sum(int(np.prod(grid.shape(runs[at]))) for at in ends)
    progress = partial(tqdm, total=total, desc=grid.site, unit="patch", leave=False, delay=QUIET_SECONDS, mininterval=1)
    scores = np.fromiter(progress(scored_together(analysis.runner, patches, metric)), float)
    for at, own in zip(ends, np.split(scores, len(ends) or 1), strict=False):
        patched = own.reshape(grid.shape(runs[at]))
        patched[:, [not span for span in grid.spans(runs[at].pair)]] = np.nan
        measured[at] = {**ends[at], "patched": patched}
    return [measured[at] for at in range(len(runs))]


def _labelled(analysis: Analysis, grid: _Grid, records: Records) -> xr.DataArray:
    """Give the patched runs' metric the dimensions that the sweep has."""
    axes: dict[str, Any] = {"layer": grid.layers}
    names = {}
    if grid.labels:
        swept, label = ("region", "region_name") if grid.positions == "regions" else ("position", "token")
        axes[swept], names[label] = list(grid.labels), (swept, list(grid.labels.values()))
    if SITES[NAMES[grid.site]].needs_heads:
        axes["head"] = range(records.rows[0]["patched"].shape[-1])
        analysis.notes["query_heads_per_head"] = analysis.adapter.n_heads // len(axes["head"])
    shape = [len(labels) for labels in axes.values()]
    return records.array([row["patched"].reshape(shape) for row in records.rows], **axes).assign_coords(names)


def patch_sites(
    model: Model,
    pairs: Pair | Sequence[Pair],
    site: str = "resid_pre",
    *,
    positions: Positions = "last",
    metric: str | Metric = "logit-diff",
    direction: Direction = "denoise",
    layers: Sequence[int] | None = None,
    average: Average = "ratio-of-means",
    min_gap: float = MIN_GAP,
    memory: int | None = None,
) -> Result:
    """Patch one site in each layer: `effect` is (layer, then position or region if swept, then head if it has heads).

    `site` is TransformerLens's name: resid_pre, resid_mid, resid_post, attn_out, mlp_out, z, q, k, v, rot_q, rot_k or
    pattern. `positions` is the "last" token, "all" together, "each" alone, or "regions". `metric` is "logit-diff", the
    answer's "log-prob", "kl" from the clean run, or a `Metric`. An effect is the share of the metric's gap that a patch
    closes, and the variable `metric` holds its raw value. `min_gap` is in logits, whatever the metric.

    The heads of k, v and rot_k are key-value heads. Effects by layer and query head alone make a `Ranking`.
    """
    pairs = listed_pairs(pairs)
    check_choice("site", site, list(NAMES))
    check_choice("positions", positions, get_args(Positions))
    check_choice("average", average, get_args(Average))
    settings = {"site": site, "positions": positions, "metric": metric_name(metric)}
    analysis = begin(model, "sites", pairs, direction, min_gap, memory=memory, **settings)
    analysis.adapter.require_site(NAMES[site])
    label = {"each": _token_labels, "regions": region_names}.get(positions)
    grid = _Grid(site, positions, chosen_layers(analysis, layers), label(analysis, pairs) if label else {})
    analysis = analysis.with_settings(layers=grid.layers)
    analysis.describe_result(average=average)

    def measure(batch: list[EncodedPair]) -> list[Measured]:
        # Where packed and plain runs disagree on a site, a packed donor would be wrong for a plain patch.
        analysis.runner.check(max((pair.clean.ids for pair in batch), key=len), [NAMES[site]])
        return measure_pairs(analysis, batch, partial(_sweep, analysis, grid, metric), grid.keep)

    # Two runs and their shared beginning.
    records = analysis.map(pairs, partial(_encode, analysis, grid), measure, traces=3)
    variables = effects(records, _labelled(analysis, grid, records), direction, average, raw="metric")
    if len({bool(row["clean"] > row["corrupt"]) for row in records.rows}) > 1:
        warnings.warn(
            f"The metric {settings['metric']!r} is higher on some pairs' clean prompts and lower on others', so gaps "
            'cancel and effects are unstable; read the variable "metric", or patch those pairs apart.',
            CellmechWarning,
            stacklevel=2,
        )
    if analysis.notes.get("query_heads_per_head") == 1 and not grid.labels:
        return analysis.ranking(variables, by="effect")
    return analysis.result(variables)
