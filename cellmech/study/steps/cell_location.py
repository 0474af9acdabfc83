"""CL's analyses as steps of a study. This is where one result is wired into the next."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from cellmech.analyses.lookups.ablation import FILLS, ablate
from cellmech.analyses.lookups.accuracy import measure_accuracy
from cellmech.analyses.lookups.binding import measure_binding, rank_alignment_heads
from cellmech.analyses.lookups.coordinates import rank_coordinate_heads
from cellmech.analyses.lookups.index_heads import rank_index_heads
from cellmech.analyses.lookups.index_patching import patch_index_heads
from cellmech.analyses.lookups.noise import inject_noise
from cellmech.analyses.lookups.probes import fit_probes
from cellmech.analyses.lookups.shift_vectors import fit_shift_vectors
from cellmech.analyses.lookups.steering import steer
from cellmech.analyses.pairs.counterfactuals import counterfactuals
from cellmech.analyses.pairs.heads import patch_heads
from cellmech.analyses.pairs.regions import patch_regions
from cellmech.engine.backends.models import describe
from cellmech.errors import NoExamplesError
from cellmech.results.heads import compare_rankings
from cellmech.results.ranking_files import read_heads
from cellmech.results.result import Ranking, Result
from cellmech.results.saved_run import STAGE_MAP
from cellmech.study.settings import Settings
from cellmech.study.step import Context, Step
from cellmech.tasks.axes import AXES, Axis
from cellmech.tasks.counterfactuals import Protocol
from cellmech.tasks.lookup import Lookup, Task, with_task
from cellmech.tasks.pairs import Pairs
from cellmech.tasks.regions import FOCAL
from cellmech.tasks.splits import CHOOSING, split

# A shift of 6 needs 7 value columns beside the key.
STEERING_COLUMNS = 8
STEERING_FIT_TABLES = 100
QUICK_STEERING_TABLES = 8


def _accuracy(context: Context) -> Result:
    if context.settings.files:
        return measure_accuracy(context.model, {"your": context.examples})
    return measure_accuracy(context.model, {"typed": context.examples, "mixed": context.generate(values="mixed")})


def _pair_limit(settings: Settings, protocol: Protocol) -> int | None:
    """CL's own protocol patches only the question, so it can afford every pair."""
    return settings.swap_pairs if protocol != "question" or settings.quick else None


def _stage_map(change: Axis, protocol: Protocol, context: Context) -> Result:
    settings = context.settings
    pairs = counterfactuals(context.model, context.examples, change, protocol, settings.seed)
    if (limit := _pair_limit(settings, protocol)) and len(pairs) > limit:
        ids = [example.id for example in context.examples]
        reached = set(ids[: ids.index(pairs[limit].id)])
        excluded = {name: reason for name, reason in pairs.excluded.items() if name in reached}
        pairs = Pairs(pairs[:limit], excluded, filter(reached.__contains__, pairs.retargeted))
    if settings.quick and protocol != "question":
        return patch_regions(context.model, pairs, layers=range(0, context.model.cfg.n_layers, 2), regions=FOCAL)
    return patch_regions(context.model, pairs)


def _stage_note(protocol: Protocol, settings: Settings) -> str:
    limit = _pair_limit(settings, protocol)
    cuts = ["the focal regions", "every second layer"] * (settings.quick and protocol != "question")
    cuts += [f"{limit} pairs"] * bool(limit and limit < settings.tables)
    return f"Thinned to {', '.join(cuts)}." if cuts else ""


def _stage_step(change: Axis, protocol: Protocol) -> Step:
    how = {"question": "CL's protocol", "swap": "headers swapped", "question-first": "question first"}[protocol]
    return Step(
        f"stages-{change}-{protocol}",
        f"Stage map for {change}s: {how}",
        partial(_stage_map, change, protocol),
        note=partial(_stage_note, protocol),
        wanted=lambda settings: protocol != "question-first" or not settings.quick,
    )


def _movers(context: Context) -> Result:
    return patch_heads(
        context.model,
        counterfactuals(context.model, context.examples, "both", "question", context.settings.seed),
    )


def _ablation(axis: Axis, context: Context) -> Result:
    settings = context.settings
    return ablate(
        context.model,
        context.testing,
        context.chosen(f"{axis}-alignment-heads"),
        top=settings.top,
        fills=("zero",) if settings.quick and axis == "column" else FILLS,
        controls=settings.controls,
        reference=context.choosing,
        seed=settings.seed,
    )


def _given_ablation(context: Context) -> Result:
    """A saved ranking may have been made on this study's own tables, so it is tested on the next seed's."""
    settings = context.settings
    if settings.heads is None:
        raise NoExamplesError("No ranking was given; pass one with --heads FILE.")
    examples = context.examples if settings.files else context.generate(seed=settings.seed + 1)
    heads = read_heads(settings.heads, describe(context.model))
    top = settings.top if isinstance(heads, Ranking) and heads.kind != "circuit" else None
    return ablate(context.model, examples, heads, top=top, controls=settings.controls, seed=settings.seed)


def _probes(format: str, context: Context) -> Result:
    return fit_probes(context.model, [replace(e, format=format) for e in context.examples], seed=context.settings.seed)


def _index_steps(axis: Axis) -> list[Step]:
    delimiter, cell = f"{axis}-index-heads", f"{axis}-index-cell-heads"

    def patching(context: Context) -> Result:
        heads = {"cell_heads": context.chosen(cell), "delimiter_heads": context.chosen(delimiter)}
        top, controls, seed = context.settings.top, context.settings.controls, context.settings.seed
        return patch_index_heads(context.model, context.testing, axis, **heads, top=top, controls=controls, seed=seed)

    return [
        Step(
            delimiter,
            f"Heads that hold the {axis} index at delimiters",
            lambda c: rank_index_heads(c.model, c.examples, axis),
        ),
        Step(
            cell,
            f"Heads that hold the {axis} index at cells",
            lambda c: rank_index_heads(c.model, c.examples, axis, at="cell"),
        ),
        Step(
            f"{axis}-index-patching",
            f"Do the {axis} index heads decide the answer?",
            patching,
            (delimiter, cell),
        ),
    ]


def _wide(context: Context, n: int, seed: int) -> list[Lookup]:
    low, high = (max(STEERING_COLUMNS, bound) for bound in context.settings.columns)
    rows = (context.settings.rows[0],) * 2 if high == STEERING_COLUMNS else context.settings.rows
    return context.generate(n=n, rows=rows, columns=(low, high), seed=seed)


def _shift_vectors(context: Context) -> Result:
    settings = context.settings
    tables = _wide(context, settings.tables if settings.quick else STEERING_FIT_TABLES, settings.seed + 1)
    return fit_shift_vectors(context.model, tables, context.results.stages.locating)


def steering_tables(settings: Settings) -> int:
    return QUICK_STEERING_TABLES if settings.quick else settings.swap_pairs or settings.tables


def _steering(context: Context) -> Result:
    settings, vectors = context.settings, context.results["steering-vectors"]
    examples = _wide(context, steering_tables(settings), settings.seed)
    fitting = [k for k in range(-4, 5) if k and any(e.cell[1] + k in e.table.value_columns for e in examples)]
    if settings.quick:
        near = [shift for shift in fitting if abs(shift) <= 2]
        return steer(context.model, examples, vectors, shifts=near, alphas=(1,), compositions=1, seed=settings.seed)
    return steer(context.model, examples, vectors, shifts=fitting, seed=settings.seed)


def _steering_note(settings: Settings) -> str:
    tables = f"On {steering_tables(settings)} generated tables of {STEERING_COLUMNS} or more columns, to leave room."
    return tables + " Thinned to shifts of up to 2, one composition of each, and alphas 1 and 8." * settings.quick


def _multi(examples: Sequence[Lookup], task: Task) -> list[Lookup]:
    roomy = [e for e in examples if len(e.table.rows if task == "multi-row" else e.table.value_columns) > 1]
    return [with_task(example, task) for example in roomy]


def _multi_row_ablation(context: Context) -> Result:
    heads, settings = context.chosen("row-alignment-heads"), context.settings
    examples, controls = _multi(context.testing, "multi-row"), settings.controls
    return ablate(
        context.model,
        examples,
        heads,
        top=settings.top,
        fills=("zero",),
        controls=controls,
        seed=settings.seed,
    )


def _multi_row_overlap(context: Context) -> Result:
    afresh = rank_alignment_heads(context.model, _multi(context.testing, "multi-row"), "row")
    return compare_rankings(context.chosen("row-alignment-heads"), afresh, top=context.settings.top)


def _multi_column(context: Context) -> Result:
    examples, heads = _multi(context.examples, "multi-column"), context.chosen("coordinate-heads")
    return rank_coordinate_heads(context.model, examples, heads=heads, top=context.settings.top)


def _multi_column_overlap(context: Context) -> Result:
    testing = [example.table_id for example in split(context.examples, CHOOSING)[1]]
    afresh = context.results.ranking("multi-column-interaction").among(testing)
    return compare_rankings(context.chosen("coordinate-heads"), afresh, top=context.settings.top)


STEPS = [
    Step("accuracy", "Can the model find a cell?", _accuracy),
    Step(
        "binding",
        "Does the question resemble the right headers?",
        lambda c: measure_binding(c.model, c.examples),
    ),
    *(
        Step(
            f"{axis}-alignment-heads",
            f"Heads that bind the asked {axis}",
            lambda c, axis=axis: rank_alignment_heads(c.model, c.examples, axis),  # type: ignore[misc]
        )
        for axis in AXES
    ),
    Step(
        "coordinate-heads",
        "Heads that match columns by position",
        lambda c: rank_coordinate_heads(c.model, c.examples),
    ),
    Step("probes-markdown", "Row and column probes: Markdown", partial(_probes, "markdown")),
    Step("mover-heads", "Heads that move the answer", _movers),
    _stage_step("column", "question"),
    _stage_step("row", "question"),
    Step(
        "noise",
        "Extra delimiters against filler",
        lambda c: inject_noise(c.model, c.examples, seed=c.settings.seed),
    ),
    Step("probes-csv", "Row and column probes: CSV", partial(_probes, "csv")),
    Step("probes-html", "Row and column probes: HTML", partial(_probes, "html")),
    *_index_steps("column"),
    *_index_steps("row"),
    Step(
        "multi-column-interaction",
        "Coordinate heads on several columns",
        _multi_column,
        ("coordinate-heads",),
    ),
    Step(
        "multi-column-overlap",
        "Are the same heads found on several columns?",
        _multi_column_overlap,
        ("multi-column-interaction",),
    ),
    Step(
        "multi-row-overlap",
        "Are the same heads found on several rows?",
        _multi_row_overlap,
        ("row-alignment-heads",),
    ),
    Step(
        "multi-row-ablation",
        "Ablating row heads on several rows",
        _multi_row_ablation,
        ("row-alignment-heads",),
    ),
    *(
        Step(
            f"{axis}-ablation",
            f"Ablating the {axis} alignment heads",
            partial(_ablation, axis),
            (f"{axis}-alignment-heads",),
            lambda settings, axis=axis: "Thinned to zero ablation." * (settings.quick and axis == "column"),  # type: ignore[misc]
        )
        for axis in reversed(AXES)
    ),
    Step(
        "given-ablation",
        "Ablating the heads of your ranking",
        _given_ablation,
        wanted=lambda s: s.heads is not None,
    ),
    _stage_step("column", "swap"),
    _stage_step("row", "swap"),
    Step("steering-vectors", "Shift vectors", _shift_vectors, (STAGE_MAP,)),
    Step("steering", "Steering the column", _steering, ("steering-vectors",), _steering_note),
    _stage_step("column", "question-first"),
    _stage_step("row", "question-first"),
]
