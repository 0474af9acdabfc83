"""Sets of heads: the movers, matched random controls, and how far two rankings agree."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from random import Random
from typing import Any

import numpy as np
import xarray as xr

from cellmech.arguments import native, whole_number
from cellmech.errors import InputError
from cellmech.results.families import active_heads, are_active
from cellmech.results.intervals import Interval
from cellmech.results.result import Head, Ranking, Result, by_score, check_same_model
from cellmech.results.statistics import drawn_interval, drawn_means

FAMILIES = ("row-alignment", "column-alignment", "coordinate", "row-index", "column-index", "mover", "retrieval")

# CL's rule for how often a mover attends to the target, and the least effect that counts as moving.
MOVER_ATTENDS = 0.7
MOVER_EFFECT = 0.01


def as_heads(heads: Iterable[Any]) -> list[Head]:
    """Read `(layer, head)`s as they were given, and refuse any that is not two whole numbers."""
    read = []
    for given in heads:
        match native(given):
            case (layer, head):
                read.append(Head(whole_number("A layer", layer), whole_number("A head", head)))
            case other:
                raise InputError(f"A head is (layer, head), and heads are a list such as [(9, 6)]; got {other!r}.")
    return read


def movers(result: Result) -> list[Head]:
    """Return the heads that attend to the target cell and have an effect shown to be positive, strongest first."""
    assert isinstance(result, Ranking)
    data = result.data
    moves = (data["effect"] > MOVER_EFFECT) & (data["effect_low"] > 0) & (data["attends"] > MOVER_ATTENDS)
    return [head for head in result.top(moves.size) if moves.sel(layer=head.layer, head=head.head)]


def likely_movers(ranking: Ranking, tables: Iterable[str]) -> list[Head]:
    """List the heads that pass the same rule on the means of some tables, so that the others can test them."""
    data = ranking.data.isel(example=ranking.data["table"].isin(list(tables)))
    effect = data["effect_by_example"].weighted(data["weight"]).mean("example")
    attends = data["attends_by_example"].mean("example")
    return by_score(effect.where((effect > MOVER_EFFECT) & (attends > MOVER_ATTENDS)))


def matched_random(heads: Sequence[tuple[int, int]], n_heads: int, seed: object) -> list[Head]:
    """Draw a random control for `heads`: as many other heads from each of their layers.

    Where a layer has too few others, some of `heads` make up the number.
    """
    random, drawn = Random(f"heads {native(seed)}"), []
    for layer, count in sorted(Counter(layer for layer, _ in heads).items()):
        order = random.sample(range(n_heads), n_heads)
        order.sort(key=lambda head: (layer, head) in heads)
        drawn += [Head(layer, head) for head in order[:count]]
    return drawn


def on_head_grid(values: xr.DataArray, heads: Sequence[Head], like: xr.DataArray) -> xr.DataArray:
    """Lay out values by layer and head, given a last dimension with one entry for each of `heads`.

    The grid has the size of `like`, and all other heads are missing from it.
    """
    grid = np.full((*values.shape[:-1], like.sizes["layer"], like.sizes["head"]), np.nan)
    grid[..., [head.layer for head in heads], [head.head for head in heads]] = values.to_numpy()
    coords = {**values.coords, "layer": like["layer"], "head": like["head"]}
    return xr.DataArray(grid, coords, [*values.dims[:-1], "layer", "head"])


def _top_in_draws(ranking: Ranking, k: int, active: bool = False) -> np.ndarray:
    """Mark the heads that are among the best `k` in each bootstrap draw, as an array of (draw, head).

    With `active`, idle heads are left out, as `active_heads` leaves them out.
    """
    data = ranking.data
    scores = data[f"{ranking.ranked_by}_by_example"].transpose("example", "layer", "head")
    draws = drawn_means(scores, data.get("weight")).to_numpy().reshape(-1, scores[0].size)
    rank = np.argsort(np.argsort(-draws, axis=1, kind="stable"), axis=1)
    if active:
        return (rank < k) & (are_active(draws) | (rank == 0))
    return rank < k


def _in_layers_of(first: Ranking, second: Ranking, marks: np.ndarray) -> np.ndarray:
    """Lay out marks of the second ranking's heads, as (draw, head), over the layers that the first one swept."""
    by_layer = marks.reshape(len(marks), second.data.sizes["layer"], -1)
    labelled = xr.DataArray(by_layer, {"layer": second.data["layer"].to_numpy()}, ["draw", "layer", "head"])
    return labelled.reindex(layer=first.data["layer"].to_numpy(), fill_value=False).to_numpy().reshape(len(marks), -1)


def _share_interval(value: float, drawn: np.ndarray, heads: int, rankings: Sequence[Ranking]) -> Interval:
    """Bound a share of some `heads`, given that share in each draw of the rankings behind it.

    `value` replaces draw 0, in which rounding may break a tie the other way.
    """
    tables = min(len(ranking.tables) for ranking in rankings)
    return drawn_interval(np.append(value, drawn[1:]), tables, (0, 1), step=1 / heads)


def _share_of_family(
    ranking: Ranking, k: int, counted: Collection[Head], counted_in_draws: np.ndarray, *others: Ranking
) -> Interval:
    """Measure the share of a ranking's active heads that are `counted`, perhaps by `others`.

    The ranking is remade in every draw.
    """
    family, drawn = active_heads(ranking, k), _top_in_draws(ranking, k, active=True)
    value = sum(head in counted for head in family) / len(family)
    return _share_interval(value, (drawn & counted_in_draws).sum(1) / drawn.sum(1), len(family), [ranking, *others])


def share_in_layers(ranking: Ranking, k: int, layers: range) -> Interval:
    """Measure the share of the active heads among the top `k` that lies in `layers`."""
    inside = np.repeat(ranking.data["layer"].isin(list(layers)).to_numpy(), ranking.data.sizes["head"])
    return _share_of_family(ranking, k, [head for head in ranking.top(k) if head.layer in layers], inside)


def compare_rankings(first: Ranking, second: Ranking, *, top: int | None = None) -> Result:
    """Measure the `overlap` of two rankings' best heads. The provenance lists the heads themselves.

    `active_overlap` leaves idle heads out: it is the share of the first's active heads that are the second's too.
    """
    check_same_model(first, second.provenance["model"], "The first ranking")
    top = min(first.family_size, second.family_size) if top is None else top
    provenance = {key: second.provenance[key] for key in ("model", "seed", "excluded", "versions", "engine")}
    provenance |= {key: second.provenance[key] for key in ("examples", "task") if key in second.provenance}
    heads = {"first": [*map(list, first.top(top))], "second": [*map(list, second.top(top))]}
    data = xr.Dataset(overlap(first, second, top), second.data["example"].coords)
    drawn = _in_layers_of(first, second, _top_in_draws(second, top, active=True))
    active = _share_of_family(first, top, active_heads(second, top), drawn, second)
    data["active_overlap"], data["active_overlap_low"], data["active_overlap_high"] = active
    provenance["active"] = {"first": len(active_heads(first, top)), "second": len(active_heads(second, top))}
    return Result("overlap", data, provenance | heads | {"settings": {"top": top}, "format_version": 1})


def overlap(first: Ranking, second: Ranking, k: int, own: int | None = None) -> dict[str, xr.DataArray]:
    """Measure the share of heads that two top-`k` lists have in common.

    `overlap_chance` is the share that random lists would have. With `own`, the first list has only that many heads,
    and the share is of those.
    """
    fewest = min(int(one.data[one.ranked_by].count()) for one in (first, second))
    if k > fewest:
        raise InputError(f"Cannot compare the top {k}, since one ranking has only {fewest} heads; ask for fewer.")
    own = own or k
    value = len(set(first.top(own)) & set(second.top(k))) / own
    in_both = _top_in_draws(first, own) & _in_layers_of(first, second, _top_in_draws(second, k))
    _, low, high = _share_interval(value, in_both.sum(1) / own, own, [first, second])
    in_shared_layers = float(first.data["layer"].isin(second.data["layer"]).mean())
    chance = in_shared_layers * k / second.data[second.ranked_by].size
    found = {"": value, "_low": low, "_high": high, "_chance": chance}
    return {f"overlap{end}": xr.DataArray(float(number)) for end, number in found.items()}
