"""Which view shows which kind of result. A kind with none gets a plain chart of its first measure."""

import plotly.graph_objects as go

from cellmech.figures import (
    answers,
    attention,
    attention_case,
    binding,
    circuit,
    coordinates,
    depth,
    experts,
    explanation,
    input_design,
    patching,
    probes,
    rankings,
    retrieval,
)
from cellmech.figures.charts import View, bars, heatmap, literal
from cellmech.results.result import Result

_MODULES = (
    answers,
    attention,
    attention_case,
    binding,
    circuit,
    coordinates,
    depth,
    experts,
    explanation,
    input_design,
    patching,
    probes,
    rankings,
    retrieval,
)

VIEWS: dict[str, View] = {kind: view for module in _MODULES for kind, view in module.VIEWS.items()}


def _plain_figures(result: Result) -> dict[str, go.Figure]:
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
    return VIEWS.get(result.kind, _PLAIN)


def figures(result: Result) -> dict[str, go.Figure]:
    return view(result).figures(result)
