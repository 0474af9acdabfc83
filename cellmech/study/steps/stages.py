"""The stage maps, and the heads that move the answer (CL 3.1 and 3.4)."""

from functools import partial
from itertools import product

from cellmech.analyses.pairs.bands import patch_bands
from cellmech.analyses.pairs.counterfactuals import counterfactuals
from cellmech.analyses.pairs.heads import patch_heads
from cellmech.analyses.pairs.regions import patch_regions
from cellmech.results.heads import likely_movers
from cellmech.results.result import Result
from cellmech.results.saved_run import STAGE_MAP, STAGE_SOURCES
from cellmech.study.context import Context
from cellmech.study.costs import Load
from cellmech.study.settings import Settings
from cellmech.study.step import CELL_LOCATION, Step
from cellmech.tasks.axes import Axis
from cellmech.tasks.counterfactuals import Protocol
from cellmech.tasks.pairs import Pairs
from cellmech.tasks.regions import FOCAL

_TITLES = {"question": "CL's protocol", "swap": "headers swapped", "question-first": "question first"}
_TURNS = {"question": 50, "swap": 130, "question-first": 150}


def _pair_limit(settings: Settings, protocol: Protocol) -> int | None:
    """Returns how many pairs a map may use. CL's own protocol patches only the question, so it can afford all."""
    if protocol == "question" and not settings.quick:
        return None
    return settings.swap_pairs


def _is_thinned(settings: Settings, protocol: Protocol) -> bool:
    return settings.quick and protocol != "question"


def _first_pairs(context: Context, pairs: Pairs, limit: int) -> Pairs:
    """Keeps the first pairs, and counts only the exclusions that were met on the way to them."""
    ids = [example.id for example in context.examples]
    reached = set(ids[: ids.index(pairs[limit].id)])
    excluded = {name: reason for name, reason in pairs.excluded.items() if name in reached}
    return Pairs(pairs[:limit], excluded, [name for name in pairs.retargeted if name in reached])


def _stage_map(change: Axis, protocol: Protocol, context: Context) -> Result:
    settings = context.settings
    pairs = counterfactuals(context.model, context.examples, change, protocol, settings.seed)
    limit = _pair_limit(settings, protocol)
    if limit and len(pairs) > limit:
        pairs = _first_pairs(context, pairs, limit)
    if _is_thinned(settings, protocol):
        return patch_regions(context.model, pairs, layers=range(0, context.model.cfg.n_layers, 2), regions=FOCAL)
    return patch_regions(context.model, pairs)


def _stage_note(protocol: Protocol, settings: Settings) -> str:
    limit, cuts = _pair_limit(settings, protocol), []
    if _is_thinned(settings, protocol):
        cuts += ["the focal regions", "every second layer"]
    if limit and limit < settings.tables:
        cuts.append(f"{limit} pairs")
    return f"Thinned to {', '.join(cuts)}." if cuts else ""


def _stage_cost(change: Axis, protocol: Protocol, load: Load) -> float:
    # A patch is run from its layer on, which is half of the layers on average.
    depth = load.layers / 2
    pairs = min(load.tables, _pair_limit(load.settings, protocol) or load.tables)
    if protocol == "question":
        return load.lookups(pairs, load.reread + 3 * depth * load.tail)
    passes = depth * (1.7 if _is_thinned(load.settings, protocol) else 6)
    if protocol == "question-first":
        passes *= 1.5
    return load.sweeps(pairs, passes, change, protocol)


def _stage_step(change: Axis, protocol: Protocol) -> Step:
    return Step(
        f"stages-{change}-{protocol}",
        f"Stage map for {change}s: {_TITLES[protocol]}",
        partial(_stage_map, change, protocol),
        reads=["tables", "swap_pairs"],
        cost=partial(_stage_cost, change, protocol),
        turn=_TURNS[protocol],
        paper=CELL_LOCATION,
        note=partial(_stage_note, protocol),
        wanted=lambda settings: protocol != "question-first" or not settings.quick,
        brief=f"stages-{change}-{protocol}" == STAGE_MAP,
    )


def _movers(context: Context) -> Result:
    pairs = counterfactuals(context.model, context.examples, "both", "question", context.settings.seed)
    return patch_heads(context.model, pairs)


def _movers_cost(load: Load) -> float:
    return load.lookups(load.tables, load.reread + load.tail + 0.7 * load.layers * load.heads / load.lookup)


def _mover_bands(context: Context) -> Result:
    stages, heads = context.stages, range(context.model.cfg.n_heads)
    movers = likely_movers(context.ranking("mover-heads"), context.chosen("mover-heads").tables)
    bands: dict[str, list[tuple[int, int]]] = {}
    for name, layers in zip(("I", "II", "III"), stages, strict=True):
        bands[f"Stage {name}"] = list(product(layers, heads))
    bands["earlier movers"] = [head for head in movers if head.layer not in stages.moving]
    bands["movers in Stage III"] = [head for head in movers if head.layer in stages.moving]
    pairs = counterfactuals(context.model, context.testing, "both", "question", context.settings.seed)
    return patch_bands(context.model, pairs, bands)


STEPS = [
    Step(
        "mover-heads",
        "Heads that move the answer",
        _movers,
        reads=["tables"],
        cost=_movers_cost,
        turn=40,
        paper=CELL_LOCATION,
        brief=True,
    ),
    _stage_step("column", "question"),
    _stage_step("row", "question"),
    _stage_step("column", "swap"),
    _stage_step("row", "swap"),
    Step(
        "mover-bands",
        "Each stage's heads, patched jointly",
        _mover_bands,
        reads=["tables", "stage_two"],
        cost=lambda load: load.lookups(load.tables / 2, load.reread + load.tail + 4 / load.lookup),
        turn=135,
        needs=("mover-heads", *STAGE_SOURCES),
        paper=CELL_LOCATION,
    ),
    _stage_step("column", "question-first"),
    _stage_step("row", "question-first"),
]
