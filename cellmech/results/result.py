"""What every analysis returns."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from html import escape
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from cellmech.arguments import whole_number
from cellmech.errors import InputError, NoExamplesError, ReadoutError, check_choice
from cellmech.hashing import fraction
from cellmech.results import storage
from cellmech.results.intervals import estimate

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Head(NamedTuple):
    layer: int
    head: int

    def __str__(self) -> str:
        return f"L{self.layer}H{self.head}"


def family_size(n_heads: int) -> int:
    """Return how many heads make a family: the cell-location paper's 20, or a quarter of a very small model's."""
    return max(1, min(20, n_heads // 4))


def by_score(scores: xr.DataArray) -> list[Head]:
    """Return the heads that have a score, best first. Ties go to the earlier head."""
    scores = scores.transpose("layer", "head")
    flat = scores.to_numpy().ravel()
    best_first = np.argsort(-flat, kind="stable")[: np.isfinite(flat).sum()]
    layers, heads = np.unravel_index(best_first, scores.shape)
    pairs = zip(scores["layer"].to_numpy()[layers], scores["head"].to_numpy()[heads], strict=True)
    return [Head(int(layer), int(head)) for layer, head in pairs]


def turned_positive(values: xr.DataArray, weights: xr.DataArray) -> xr.DataArray:
    """Negate the values of each cell whose mean over the examples is negative, so that every mean is a size."""
    return values.where((values * weights).sum("example") >= 0, -values)


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The labelled numbers that an analysis measured, with a record of how they were made.

    In `data`, a measure `x` comes with `x_low` and `x_high` (95%, over tables) and `x_by_example`. `provenance`
    holds the model, settings, seed, exclusions and package versions.
    """

    kind: str
    data: xr.Dataset
    provenance: dict[str, Any]

    @property
    def excluded(self) -> dict[str, str]:
        """Give the reason for which each excluded example was left out, by its id."""
        return self.provenance["excluded"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.provenance["settings"]

    @property
    def refused(self) -> dict[str, str]:
        """Give the reason for each readout that could not be used, by its name. What needs it is absent."""
        return self.provenance.get("refused", {})

    def require(self, readout: str) -> None:
        """Raise an error with the reason, if the measures that need a readout are absent."""
        if readout in self.refused:
            raise ReadoutError(self.refused[readout])

    @property
    def measures(self) -> list[str]:
        """Name the variables that have intervals, the headline one first."""
        return [str(name) for name in self.data.data_vars if f"{name}_low" in self.data]

    def to_frame(self, measure: str | None = None) -> pd.DataFrame:
        """Make a data frame with one row for each cell of a measure, by default the headline one.

        Every other variable with the same dimensions is a column too.
        """
        measure = measure or str(next(iter(self.data.data_vars)))
        check_choice("measure", measure, self.data.data_vars)
        dims = self.data[measure].dims
        alike = self.data[[name for name, values in self.data.items() if values.dims == dims]]
        return alike.to_dataframe(dims).reset_index() if dims else alike.to_pandas().to_frame().T

    def figures(self) -> dict[str, "Figure"]:
        """Draw every figure of this kind of result, and return them by name."""
        return _views().figures(self)

    def figure(self, name: str | None = None) -> "Figure":
        """Draw the main figure, or the one called `name`."""
        figures = self.figures()
        name = name or next(iter(figures))
        check_choice("figure", name, figures)
        return figures[name]

    def save(self, path: str | Path) -> None:
        """Write the result as NetCDF. An earlier file is replaced only once the new one is whole."""
        storage.write(path, self.kind, self.data, self.provenance)

    def export(
        self, path: str | Path, *, figure: str | None = None, measure: str | None = None, width: str | float = "column"
    ) -> None:
        """Write a figure as .pdf, .svg or .png, the figures as an .html page, or a measure's numbers as .csv.

        `figure` and `measure` are by default the main ones. A picture's `width` is "column" (3.3 inches), "page"
        (6.9), "screen" or a number of inches.
        """
        import_module("cellmech.figures.export").export_result(self, path, figure, measure, width)

    def counts(self) -> str:
        """Say in one line how many examples were used, and how many were excluded for each reason."""
        reasons = "; ".join(f"{n}: {reason}" for reason, n in Counter(self.excluded.values()).most_common())
        used = self.data.sizes.get("example", 0)
        others = len(self.provenance.get("chosen_on", ()))
        line = "1 example used" if used == 1 else f"{used} examples used"
        if others:
            line += f" to test, {others} other tables to choose"
        line += f", {len(self.excluded)} excluded"
        if reasons:
            line += f" ({reasons})"
        return line

    def __repr__(self) -> str:
        text = f"<{type(self).__name__} {self.kind!r} of {self.provenance['model']['name']}: {self.counts()}>"
        return f"{text}\n{self.provenance['finding']}" if "finding" in self.provenance else text

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        figure = self.figure()
        bundle = figure._repr_mimebundle_() or {"application/vnd.plotly.v1+json": figure.to_plotly_json()}
        return {"text/plain": repr(self), "text/html": f"<pre>{escape(repr(self))}</pre>"} | bundle


class Ranking(Result):
    """A result that scores every head. `data["weight"]`, where present, weights the examples."""

    @property
    def ranked_by(self) -> str:
        """Name the measure by which the heads are ordered."""
        return self.provenance["ranked_by"]

    @property
    def tables(self) -> set[str]:
        """Give the ids of the tables on which the heads were scored."""
        return set(self.data["table"].to_numpy().tolist())

    @property
    def family_size(self) -> int:
        """Say how many heads other analyses take by default: all of a circuit, or else one family."""
        scores = self.data[self.ranked_by]
        scored = int(scores.count())
        if "circuit" in self.provenance:
            return scored
        return min(scored, family_size(scores.size))

    def top(self, k: int | None = None) -> list[Head]:
        """Return the `k` best heads, best first.

        By default that is 20 heads, or all of a circuit. A circuit with fewer than `k` heads gives those that it
        has.
        """
        heads = by_score(self.data[self.ranked_by])
        k = None if k is None else whole_number("The number of heads", k)
        if "circuit" in self.provenance and (k is None or k > 0):
            return heads[:k]
        if k is not None and not 1 <= k <= len(heads):
            raise InputError(f"Cannot take the top {k} of {len(heads)} heads; ask for 1 to {len(heads)}.")
        return heads[: k or 20]

    def families_of(self, head: tuple[int, int]) -> list[str]:
        """Name the families that hold `head`, among those that a circuit was given."""
        return [name for name, own in self.provenance.get("families", {}).items() if list(head) in own]

    def among(self, tables: Iterable[str]) -> "Ranking":
        """Rank the heads again on some of the tables alone, so that they can be tested on the others."""
        data = self.data.isel(example=self.data["table"].isin(list(tables)))
        if not data.sizes["example"]:
            raise NoExamplesError("Too few tables to choose heads on some and test on others; use more.")
        values = data[f"{self.ranked_by}_by_example"]
        if self.ranked_by in self.provenance.get("sizes", ()):
            # The signs were set on all the tables, and must not carry word of the others.
            values = turned_positive(values, data["weight"])
        scores = estimate(self.ranked_by, values, data.get("weight"))
        weight = {"weight": data["weight"]} if "weight" in data else {}
        return replace(self, data=xr.Dataset(scores | weight))

    def stability(self, k: int = 20) -> int:
        """Count the heads that are among the top `k` in both halves of the tables."""
        tables = sorted(self.tables, key=lambda table: fraction("halves", table))
        return len(set(self.among(tables[::2]).top(k)) & set(self.among(tables[1::2]).top(k)))

    def at(self, heads: Iterable[tuple[int, int]]) -> xr.Dataset:
        """Select the data of some heads, along a `rank` dimension."""
        places = [[whole_number("A layer or a head", number) for number in head] for head in heads]
        layers, numbers = np.array(places, int).reshape(-1, 2).T
        return self.data.sel(layer=xr.DataArray(layers, dims="rank"), head=xr.DataArray(numbers, dims="rank"))


def _views() -> Any:
    """Import the registry of figures on first use, since it sits above results and plotly is slow to import."""
    return import_module("cellmech.figures.registry")


def make_result(kind: str, data: xr.Dataset, provenance: dict[str, Any]) -> Result:
    """Build a `Ranking` if the provenance names a measure to rank by, and otherwise a plain `Result`."""
    return (Ranking if "ranked_by" in provenance else Result)(kind, data, provenance)


def load_result(path: str | Path) -> Result:
    """Open a result that `Result.save` wrote. It needs no model."""
    return make_result(*storage.read(path))


def check_same_model(result: Result, model: dict[str, Any], what: str) -> None:
    """Refuse a result that came from other weights than `model`'s. `what` names it in the message."""
    source = result.provenance["model"]
    if source["fingerprint"] != model["fingerprint"]:
        raise InputError(f"{what} came from other weights ({source['name']}); make it anew for {model['name']}.")
