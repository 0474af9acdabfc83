"""The figure of docs/findings.md: the address that each model's last token holds, layer by layer."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cellmech.figures.charts import COLOURS, GREY, add_line, canvas
from cellmech.results.mechanism import LAST_TOKEN
from cellmech.tasks.axes import AXES
from findings.stored import Studied

LINES = {
    "position": ("the donor's position", COLOURS[0], "solid"),
    "name": ("its name or meaning", COLOURS[1], "dash"),
    "answer": ("its answer", GREY, "dot"),
}


def addresses_by_layer(models: list[Studied]) -> go.Figure:
    grid = make_subplots(
        len(AXES), len(models), shared_xaxes=True, shared_yaxes=True, column_titles=[model.name for model in models]
    )
    figure = canvas("Share of tables on which a patch of the last token leads to each cell", height=460, figure=grid)
    for row, axis in enumerate(AXES, 1):
        figure.update_yaxes(title_text=f"{axis}s", row=row, col=1)
        for column, model in enumerate(models, 1):
            shares = model.mechanism(axis, "typed").data[["share"]].sel(site=LAST_TOKEN)
            for outcome, (name, colour, dash) in LINES.items():
                add_line(figure, shares.sel(outcome=outcome), "share", name, colour, dash, row=row, col=column)
    figure.update_xaxes(title_text="layer", title_standoff=4, row=len(AXES)).update_yaxes(
        range=[0, 1.02], tickformat=".0%"
    )
    figure.update_annotations(font_size=13)
    return figure.update_layout(margin_t=80, legend={"orientation": "h", "y": -0.2, "title": "The answer follows"})
