from dataclasses import replace

import pytest
import xarray as xr
from support.questions import FACT, OPEN

import cellmech as cm
from cellmech.results.families import active_heads
from cellmech.results.saved_run import Evidence
from cellmech.study.context import Context
from cellmech.study.plan import STEPS, plan
from cellmech.study.questions import thinned
from cellmech.study.settings import settings_for
from cellmech.study.steps.circuits import families


def test_a_family_has_only_heads_that_score_and_may_be_missing():
    scores = xr.DataArray([[0.0, 0.0], [0.5, 0.0]], {"layer": [0, 1], "head": [0, 1]})
    evidence = Evidence({"retrieval-heads": cm.Ranking("x", scores.to_dataset(name="score"), {"ranked_by": "score"})})
    with pytest.warns(cm.CellmechWarning, match="No head is labelled mover"):
        found = families(Context(None, settings_for(top=3), [], evidence), ("mover", "retrieval"))
    assert found == {"retrieval": [(1, 0)]}


def test_thinning_is_seeded_and_takes_evenly_from_each_benchmark():
    questions = [replace(one, id=f"{one.id}{at}") for one in (OPEN, FACT) for at in range(25)]
    quick = settings_for("quick")
    assert [one.source for one in thinned(questions, quick)].count("wtq") == len(thinned(questions, quick)) / 2 == 10
    assert thinned(questions[::-1], quick) == thinned(questions, quick) != thinned(questions, replace(quick, seed=1))
    assert len(thinned(questions[:20], quick)) == 12
    assert thinned(questions, settings_for("paper")) == thinned(questions, replace(quick, questions=25)) == questions


def test_every_analysis_finishes_and_draws(random_study):
    run = cm.load_run(random_study)
    wanted = {step.name for step in plan(settings_for("quick"))}
    assert set(run.manifest["analyses"]) == wanted
    assert all(entry["status"] in ("done", "not applicable") for entry in run.manifest["analyses"].values())
    for name, result in run.finished():
        assert all(figure.data for figure in result.figures().values()) and len(result.to_frame()), name
        assert result.provenance["engine"] == "packed" and result.provenance["versions"]["torch"]
    page = (random_study / "report.html").read_text()
    assert "Thinned to the focal regions, every second layer, 12 pairs" in page and "zero by causality" in page
    assert page.index("not shown to do the task") < page.index('id="verdicts"') and len(page) < 15e6


def test_steps_come_after_what_they_need():
    order = list(STEPS)
    assert all(order.index(need) < order.index(step.name) for step in STEPS.values() for need in step.needs)
    assert [step.name for step in plan(settings_for(), ["steering"])] == [
        "accuracy",
        "column-mechanism",
        "stages-column-swap",
        "steering-vectors",
        "steering",
    ]
    paper = settings_for("paper")
    assert (paper.tables, paper.rows, paper.columns, paper.swap_pairs) == (500, (4, 20), (4, 20), None)


def test_heads_are_tested_on_other_tables_than_chose_them(random_study):
    run = cm.load_run(random_study)
    for ranking, test in [("row-alignment-heads", "row-ablation"), ("column-index-heads", "column-index-patching")]:
        assert not run.chosen(ranking).tables & set(run[test].data["table"].values)
    family = active_heads(run.chosen("row-alignment-heads"), 6)
    assert run["row-ablation"].settings["heads"] == [list(head) for head in family]
    assert not set(run["steering-vectors"].data["table"].values) & set(run["steering"].data["table"].values)
