"""The tables of docs/findings.md, in Markdown."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import get_args

from cellmech.claims.registry import CELL_LOCATION
from cellmech.claims.summary import summarise, summarise_mechanism
from cellmech.figures.answers import answers, percent
from cellmech.results.intervals import FEWEST_TABLES, count_tables
from cellmech.results.saved_run import STAGE_MAP
from cellmech.tables.generator import Values
from cellmech.tasks.axes import Axis
from findings.prediction import twin_test
from findings.stored import Studied


def _markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, line))} |" for line in [header, *rows]]
    lines.insert(1, "|---" * len(header) + "|")
    return "".join(f"{line}\n" for line in lines)


def accuracy(models: list[Studied]) -> str:
    rows = []
    for model in models:
        measured = summarise(model.study).accuracy
        assert measured
        rows.append([model.name, measured.tables, *map(percent, measured.by_values.values()), f"{measured.chance:.0%}"])
    return _markdown(["Model", "Tables", "Typed values", "Mixed values", "Guessing the row"], rows)


def _mechanism_cells(model: Studied, axis: Axis, values: Values) -> list[object]:
    result = model.mechanism(axis, values)
    found = summarise_mechanism(result)
    usable = f"{found.tables} of {found.tables + len(result.excluded)}"
    # Mixed values have no meaning by which a column could be found.
    how = "name" if values == "mixed" and found.name == "name" else found.how
    verdict = f"**{how}**" if how else "unclear"
    if not found.shares or found.tables < FEWEST_TABLES:
        return [verdict, usable, "", "", ""]
    return [verdict, usable, found.layer, percent(found.shares["position"]), percent(found.shares["name"])]


def mechanisms(models: list[Studied]) -> str:
    rows = []
    for axis in ("row", "column"):
        for model in models:
            rows += [[axis, model.name, values, *_mechanism_cells(model, axis, values)] for values in get_args(Values)]
    return _markdown(["Axis", "Model", "Values", "Found by", "Usable tables", "Layer", "`position`", "`name`"], rows)


def meaning(models: list[Studied]) -> str:
    rows = []
    for model in models:
        result = model.mechanism("column", "typed")
        found = summarise_mechanism(result)
        if found.moved_shares:
            shares = [percent(found.moved_shares[outcome]) for outcome in ("name", "meaning")]
            rows.append([model.name, count_tables(result.data["moved_share_by_example"]), found.layer, *shares])
    return _markdown(["Model", "Tables", "Layer", "`name`", "`meaning`"], rows)


def stages(models: list[Studied]) -> str:
    rows = []
    for model in models:
        said, pairs = answers(model.study), model.study[STAGE_MAP].data.sizes["example"]
        movers = f"{said['movers'].short} ({said['movers'].sample})"
        rows.append([model.name, model.study.model["layers"], said["stages"].short, pairs, movers])
    return _markdown(["Model", "Layers", "Stages I, II and III", "Pairs", "Mover heads"], rows)


def verdicts(models: list[Studied]) -> str:
    """Judges CL's claims on every model. A claim that no study ran is left out."""
    rows, judged = [], []
    for name, claim in CELL_LOCATION.items():
        statuses = [claim.judge(model.study).status for model in models]
        if set(statuses) != {"not run"}:
            judged.append(statuses)
            marked = [f"**{status}**" if status in ("holds", "fails") else status for status in statuses]
            rows.append([f"`{name}`", claim.source.removeprefix("CL "), *marked])
    counts = [Counter(statuses) for statuses in zip(*judged, strict=True)]
    rows.append(["Hold, fail, inconclusive", "", *(f"{n['holds']}, {n['fails']}, {n['inconclusive']}" for n in counts)])
    return _markdown(["Claim", "In CL", *(model.name for model in models)], rows)


def twins(models: list[Studied]) -> str:
    rows = []
    for model in models:
        test, how = twin_test(model.twins()), summarise_mechanism(model.mechanism("column", "typed")).how
        loss = "{:.0f} [{:.0f}, {:.0f}]".format(*(100 * part for part in test.loss))
        measured = [test.tables, percent(test.control), percent(test.twin), loss, f"{test.lost_to_twin} of {test.lost}"]
        rows.append([model.name, how or "unclear", *measured, test.verdict(how)])
    header = ["Tables", "Control", "Twin", "Points lost", "Lost to the twin", "Prediction"]
    return _markdown(["Model", "Columns found by", *header], rows)


TABLES: dict[str, Callable[[list[Studied]], str]] = {
    table.__name__: table for table in (accuracy, mechanisms, meaning, stages, verdicts, twins)
}
