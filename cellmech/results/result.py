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

from cellmech.errors import InputError, NoExamplesError, check_choice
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
    """CL's 20, or a quarter of a very small model's heads."""
    return max(1, min(20, n_heads // 4))


def by_score(scores: xr.DataArray) -> list[Head]:
    """The heads that have a score, best first. Ties go to the earlier head."""
    scores = scores.transpose("layer", "head")
    flat = scores.to_numpy().ravel()
    layers, heads = np.unravel_index(np.argsort(-flat, kind="stable")[: np.isfinite(flat).sum()], scores.shape)
    pairs = zip(scores["layer"].to_numpy()[layers], scores["head"].to_numpy()[heads], strict=True)
    return [Head(int(layer), int(head)) for layer, head in pairs]


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """In `data`, a measure `x` comes with `x_low` and `x_high` (95%, over tables) and `x_by_example`.
    `provenance` holds the model, settings, seed, exclusions and package versions.
    """

    kind: str
    data: xr.Dataset
    provenance: dict[str, Any]

    @property
    def excluded(self) -> dict[str, str]:
        """The reason for which each excluded example was left out, by its id."""
        return self.provenance["excluded"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.provenance["settings"]

    @property
    def measures(self) -> list[str]:
        """The variables that have intervals, the headline one first."""
        return [str(name) for name in self.data.data_vars if f"{name}_low" in self.data]

    def to_frame(self, measure: str | None = None) -> pd.DataFrame:
        """One row for each cell of a measure, with the other summaries that have the same dimensions."""
        measure = measure or str(next(iter(self.data.data_vars)))
        check_choice("measure", measure, self.data.data_vars)
        dims = self.data[measure].dims
        alike = self.data[[name for name, values in self.data.items() if values.dims == dims]]
        return alike.to_dataframe(dims).reset_index() if dims else alike.to_pandas().to_frame().T

    def figures(self) -> dict[str, "Figure"]:
        """Every figure of this kind of result, by name."""
        return _views().figures(self)

    def figure(self, name: str | None = None) -> "Figure":
        """The main figure, or a named one."""
        figures = self.figures()
        check_choice("figure", name or next(iter(figures)), figures)
        return figures[name or next(iter(figures))]

    def save(self, path: str | Path) -> None:
        """As NetCDF. An earlier file is replaced only once the new one is whole."""
        storage.write(path, self.kind, self.data, self.provenance)

    def counts(self) -> str:
        reasons = "; ".join(f"{n}: {reason}" for reason, n in Counter(self.excluded.values()).most_common())
        used = self.data.sizes.get("example", 0)
        others = len(self.provenance.get("chosen_on", ()))
        counted = f"{used} example{'s' * (used != 1)} used" + f" to test, {others} other tables to choose" * bool(
            others
        )
        return f"{counted}, {len(self.excluded)} excluded" + f" ({reasons})" * bool(reasons)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.kind!r} of {self.provenance['model']['name']}: {self.counts()}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        figure = self.figure()
        bundle = figure._repr_mimebundle_() or {"application/vnd.plotly.v1+json": figure.to_plotly_json()}
        return {"text/plain": repr(self), "text/html": f"<pre>{escape(repr(self))}</pre>"} | bundle


class Ranking(Result):
    """A result that scores every head. `data["weight"]`, where present, weights the examples."""

    @property
    def ranked_by(self) -> str:
        return self.provenance["ranked_by"]

    @property
    def tables(self) -> set[str]:
        """The ids of the tables on which the heads were scored."""
        return set(self.data["table"].to_numpy().tolist())

    @property
    def family_size(self) -> int:
        """How many heads other analyses take from it, unless told: all of a circuit, or else the usual number."""
        scores = self.data[self.ranked_by]
        return (
            int(scores.count()) if "circuit" in self.provenance else min(int(scores.count()), family_size(scores.size))
        )

    def top(self, k: int | None = None) -> list[Head]:
        """The `k` best heads, best first: by default 20, or all of a circuit, which never gives more than it has."""
        heads = by_score(self.data[self.ranked_by])
        if "circuit" in self.provenance and (k is None or k > 0):
            return heads[:k]
        if k is not None and not 1 <= k <= len(heads):
            raise InputError(f"Cannot take the top {k} of {len(heads)} heads; ask for 1 to {len(heads)}.")
        return heads[: k or 20]

    def families_of(self, head: tuple[int, int]) -> list[str]:
        """The families, of those that a circuit was given, that hold a head."""
        return [name for name, own in self.provenance.get("families", {}).items() if list(head) in own]

    def among(self, tables: Iterable[str]) -> "Ranking":
        """The ranking that some of the tables give alone, so that it can be tested on the others."""
        data = self.data.isel(example=self.data["table"].isin(list(tables)))
        if not data.sizes["example"]:
            raise NoExamplesError("Too few tables to choose heads on some and test on others; use more.")
        scores = estimate(self.ranked_by, data[f"{self.ranked_by}_by_example"], data.get("weight"))
        weight = {"weight": data["weight"]} if "weight" in data else {}
        return replace(self, data=xr.Dataset(scores | weight))

    def stability(self, k: int = 20) -> int:
        """How many of the top `k` are the same in two halves of the tables."""
        tables = sorted(self.tables, key=lambda table: fraction("halves", table))
        return len(set(self.among(tables[::2]).top(k)) & set(self.among(tables[1::2]).top(k)))

    def at(self, heads: Iterable[tuple[int, int]]) -> xr.Dataset:
        """The data of some heads, along a `rank` dimension."""
        layers, numbers = (xr.DataArray(part, dims="rank") for part in np.array(list(heads), int).reshape(-1, 2).T)
        return self.data.sel(layer=layers, head=numbers)


def _views() -> Any:
    # Figures sit above results, and plotly is slow to import.
    return import_module("cellmech.figures.registry")


def make_result(kind: str, data: xr.Dataset, provenance: dict[str, Any]) -> Result:
    return (Ranking if "ranked_by" in provenance else Result)(kind, data, provenance)


def load_result(path: str | Path) -> Result:
    """A result saved by `Result.save`. It needs no model."""
    return make_result(*storage.read(path))


def check_same_model(result: Result, model: dict[str, Any], what: str) -> None:
    source = result.provenance["model"]
    if source["fingerprint"] != model["fingerprint"]:
        raise InputError(f"{what} came from other weights ({source['name']}); make it anew for {model['name']}.")
