"""The figure of the shift vectors' lengths."""

from cellmech.figures.charts import (
    View,
    heatmap,
)

VIEWS = {
    "shift-vectors": View(
        lambda result: {
            "norm": heatmap(result.data, "norm", "distance", "layer", "Length of each shift vector", centred=False)
        },
        "Each vector is the mean difference between headers that many columns apart, not normalised. Differences "
        "along a row telescope, so lengths grow with the distance in any model; only steering tests the geometry.",
        lambda result: f"The vectors were fitted on {result.data.sizes['example']} tables that are never steered.",
    ),
}
