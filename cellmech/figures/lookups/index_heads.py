"""The figure of the heads from whose output an index can be read."""

from cellmech.figures.charts import View
from cellmech.figures.rankings import best_heads, head_map

VIEWS = {
    "index": View(
        lambda result: {"r2": head_map(result, "Held-out R² of a probe on each head's output", False, 1.0)},
        "Dark heads write an output from which the index can be read. That does not show that the model uses it.",
        lambda result: best_heads(result, "R²"),
    ),
}
