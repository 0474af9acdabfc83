"""Which view shows which kind of result. A kind with none gets a plain chart of its first measure.

Any module in this package may have a `VIEWS`, from kinds to views, and it is found without being listed.
"""

from importlib import import_module
from pkgutil import walk_packages

import plotly.graph_objects as go

from cellmech.figures.charts import View, bars, heatmap, literal
from cellmech.results.result import Result

# These modules read the registry, so it cannot import them.
_READERS = (__name__, "cellmech.figures.export", "cellmech.figures.report")


def find_views(package: str) -> dict[str, View]:
    """Gathers the `VIEWS` of every module in a package, at any depth, and refuses a kind that is given twice."""
    views: dict[str, View] = {}
    owners: dict[str, str] = {}
    for module in walk_packages(import_module(package).__path__, f"{package}."):
        if module.name in _READERS:
            continue
        for kind, found in getattr(import_module(module.name), "VIEWS", {}).items():
            if kind in views:
                raise ValueError(f"Both {owners[kind]} and {module.name} give a view of {kind!r}; remove one of them.")
            views[kind], owners[kind] = found, module.name
    return views


VIEWS = find_views("cellmech.figures")


def _plain_figures(result: Result) -> dict[str, go.Figure]:
    """Draws a result's first measure: as a heatmap if it has two dimensions, and otherwise as bars."""
    measure = result.measures[0]
    data = result.data[[measure, f"{measure}_low", f"{measure}_high"]]
    dims, title = [str(dim) for dim in data[measure].dims], literal(measure)
    if len(dims) == 2:
        return {measure: heatmap(data, measure, dims[1], dims[0], title)}
    if len(dims) != 1:
        data = data.stack(cell=dims) if dims else data.expand_dims(cell=[measure])
    return {measure: bars({measure: data}, measure, title, title)}


_PLAIN = View(_plain_figures, "Whiskers and hover text give 95% intervals over tables.", lambda result: "")


def view(result: Result) -> View:
    """Returns the view of a result's kind, or the plain one if that kind has none."""
    return VIEWS.get(result.kind, _PLAIN)


def figures(result: Result) -> dict[str, go.Figure]:
    """Draws a result's figures by name, the main one first."""
    return view(result).figures(result)
