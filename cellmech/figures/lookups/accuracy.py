"""Figures of accuracy."""

import plotly.graph_objects as go
import xarray as xr
from plotly.subplots import make_subplots

from cellmech.figures.charts import COLOURS, Caption, View, add_line, bars, by_label, canvas, in_words, literal
from cellmech.results.result import Result
from cellmech.tasks.scoring import RIGHT_CELL


def _groups(result: Result) -> dict[str, xr.Dataset]:
    if "group" in result.data.dims:
        return by_label(result.data, "group")
    return {"all": result.data}


def _accuracy_figures(result: Result) -> dict[str, go.Figure]:
    groups = _groups(result)
    sizes = canvas("Accuracy by table size", height=320, figure=make_subplots(1, 2, shared_yaxes=True))
    for column, axis in enumerate(("rows", "columns"), start=1):
        for colour, (name, data) in zip(COLOURS, groups.items(), strict=False):
            add_line(sizes, data, f"accuracy_by_{axis}", literal(name), colour, row=1, col=column)
        sizes.update_xaxes(title_text=axis, dtick=1, row=1, col=column)
    sizes.update_yaxes(range=[0, 1.03], tickformat=".0%").update_yaxes(title_text="exact match", col=1)
    classes = bars(groups, "share", "What the model answered", "share of questions").update_yaxes(tickformat=".0%")
    return {"classes": classes.update_layout(height=340), "sizes": sizes}


def _accuracy_finding(result: Result) -> str:
    groups = _groups(result)
    found = [in_words(data, "accuracy", ".0%") + f" on {name} tables" for name, data in groups.items()]
    chance = float(next(iter(groups.values()))["chance"])
    return f"Exact match is {', and '.join(found)}. Guessing a row in the right column would give {chance:.0%}."


def _commonest_error(data: xr.Dataset) -> str:
    errors = data.drop_sel(answer_class=list(RIGHT_CELL), errors="ignore")
    if not errors["share"].any():
        return "no answer is wrong"
    name = errors["share"].idxmax("answer_class").item()
    return f"the commonest error is “{name}”, at {in_words(errors.sel(answer_class=name), 'share', '.0%')}"


def _by_size(data: xr.Dataset, axis: str) -> str:
    measure = f"accuracy_by_{axis}"
    sizes = data[measure].dropna(axis)[axis].to_numpy()
    ends = [f"{in_words(data.sel({axis: size}), measure, '.0%')} with {size} {axis}" for size in sizes[[0, -1]]]
    return " and ".join(dict.fromkeys(ends))


def _captions(result: Result) -> dict[str, Caption]:
    groups = {name: data for name, data in _groups(result).items() if data["accuracy"].notnull()}
    errors = [f"On {name} tables {_commonest_error(data)}." for name, data in groups.items()]
    name, own = next(iter(groups.items()))
    return {
        "classes": Caption("The tallest bar after “exact” tells how the model goes wrong.", " ".join(errors)),
        "sizes": Caption(
            "A line that falls by more than its band means that larger tables are harder.",
            f"On {name} tables, accuracy is {_by_size(own, 'rows')}. It is {_by_size(own, 'columns')}.",
        ),
    }


VIEWS = {
    "accuracy": View(
        _accuracy_figures,
        "Each answer is exactly right, the right cell in another form (1717.68 for $1,717.68), or wrong in one of six "
        "ways. Typed values belong to their column (a colour under 'color'), so the column can be found by meaning; "
        "with mixed values it cannot.",
        _accuracy_finding,
        _captions,
    )
}
