"""The figure of docs/findings.md: the address that each model's last token holds, layer by layer."""

import plotly.graph_objects as go
from plotly.subplots import make_subplots

from cellmech.figures.charts import COLOURS, GREY, add_line, canvas
from cellmech.results.mechanism import LAST_TOKEN
from cellmech.tasks.axes import AXES
from findings.stored import Studied

LINES = {
    "position": ("the donor's position", COLOURS[0], "solid"),
    "name": ("the donor's header", COLOURS[1], "dash"),
    "answer": ("the donor's answer", GREY, "dot"),
}


def addresses_by_layer(models: list[Studied]) -> go.Figure:
    grid = make_subplots(
        len(AXES), len(models), shared_xaxes=True, shared_yaxes=True, column_titles=[model.name for model in models]
    )
    figure = canvas("", height=460, figure=grid)
    for row, axis in enumerate(AXES, 1):
        figure.update_yaxes(title_text=f"{axis}s: share of tables", row=row, col=1)
        for column, model in enumerate(models, 1):
            shares = model.mechanism(axis, "typed").data[["share", "share_low", "share_high"]].sel(site=LAST_TOKEN)
            for outcome, (name, colour, dash) in LINES.items():
                add_line(figure, shares.sel(outcome=outcome), "share", name, colour, dash, row=row, col=column)
    figure.update_xaxes(title_text="layer", row=len(AXES)).update_yaxes(range=[0, 1], tickformat=".0%")
    figure.update_annotations(font_size=13)
    return figure.update_layout(legend={"orientation": "h", "y": -0.16, "title": "The answer follows"})
