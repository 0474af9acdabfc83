"""By which layer is the prediction settled, on tables and on arithmetic? The logit lens (CLK 5 and D.2)."""

import xarray as xr

from cellmech.analyses.questions.observing import begin, observe, response_measures
from cellmech.engine.backends.adapter import Model
from cellmech.errors import InputError
from cellmech.results.intervals import estimate
from cellmech.results.joining import join_along, join_tasks
from cellmech.results.result import Result
from cellmech.results.statistics import drawn_means, summarise
from cellmech.tables.formats import Format
from cellmech.tasks.listing import listed_questions
from cellmech.tasks.questions import LIMITS, Limits, Questions, pose

OVERLAP_THRESHOLD = 0.3
KL_THRESHOLD = 1.0


def first_layer(settled: xr.DataArray) -> xr.DataArray:
    """Find the first layer that is settled. The last layer is the prediction itself, so it always counts as settled."""
    return settled["layer"].where(settled, settled["layer"].max()).min("layer")


def measure_depth(
    model: Model,
    questions: Questions,
    maths: Questions = (),
    *,
    reasoning: bool = False,
    kl_threshold: float = KL_THRESHOLD,
    overlap_threshold: float = OVERLAP_THRESHOLD,
    format: str | Format = "markdown",
    limits: Limits = LIMITS,
) -> Result:
    """Measure `kl` and `top_overlap` between each layer's lens and the output, for each task. `depth` is the first
    layer whose mean overlap exceeds its threshold, or whose mean KL is under its threshold in nats. `count` has each
    task's outcomes; a response that is cut off is read as far as it got.

    With `maths`, `depth_gap` is each task's depth less that of maths. Maths is always worked step by step,
    so `reasoning=True` adds the table questions in that style too, to compare like with like.
    """
    if kl_threshold <= 0 or not 0 <= overlap_threshold < 1:
        raise InputError("The KL threshold must be positive, and the overlap's at least 0 and under 1.")
    thresholds = {"kl_threshold": kl_threshold, "overlap_threshold": overlap_threshold}
    questions, maths = listed_questions(questions), listed_questions(maths or ())
    analysis = begin(model, "effective-depth", reasoning=reasoning, format=format, limits=limits, **thresholds)
    styles = {"tables": False}
    if reasoning:
        styles["tables, step by step"] = True
    variants = [[pose(one, format, style, limits) for one in questions] for style in styles.values()]
    tasks = dict(zip(styles, observe(analysis, *variants, reads="lens"), strict=True))
    if maths:
        (tasks["maths"],) = observe(analysis, [pose(one, limits=limits) for one in maths], reads="lens", tables=False)

    def by_task(name: str) -> xr.DataArray:
        return join_tasks({task: records.stack(name, layer=analysis.layers) for task, records in tasks.items()})

    kl, overlap = by_task("kl"), by_task("top_overlap")
    settled = {"overlap": drawn_means(overlap) > overlap_threshold, "kl": drawn_means(kl) < kl_threshold}
    depth = first_layer(join_along("rule", settled)).where(drawn_means(kl).notnull().all("layer"))
    gap = summarise("depth_gap", depth - depth.sel(task="maths", drop=True), kl, step=1) if maths else {}
    counts = {task: response_measures(records.stack("outcome"))["count"] for task, records in tasks.items()}
    curves = estimate("top_overlap", overlap) | estimate("kl", kl)
    depths = summarise("depth", depth, kl, (0, analysis.layers[-1]), step=1)
    return analysis.result(curves | depths | gap | {"count": join_along("task", counts)})
