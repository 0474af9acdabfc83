"""Figures of what masking the table costs."""

from cellmech.figures.charts import View
from cellmech.figures.questions.interventions import loss_captions, loss_figures, loss_finding

VIEWS = {
    "table-masking": View(
        lambda result: loss_figures(result, f"Masking the table {result.settings['when'].replace('-', ' the ')}"),
        "In one band of layers at a time, no head may attend to the table. A model that is seldom right has "
        "little accuracy to lose, so the changed responses and the divergence are shown too.",
        loss_finding,
        loss_captions,
    ),
}
