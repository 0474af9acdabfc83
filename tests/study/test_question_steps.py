import json
from types import SimpleNamespace

import numpy as np
import pytest

import cellmech as cm
from cellmech.analyses.questions import observing
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.claims.closer_look.common import question_gate
from cellmech.claims.registry import CLOSER_LOOK as CLAIMS
from cellmech.engine.runner import Runner
from cellmech.errors import InconclusiveError
from cellmech.figures.registry import VIEWS
from cellmech.results.records import RecordStore
from cellmech.results.saved_run import Evidence
from cellmech.study import questions
from cellmech.study.context import Context
from cellmech.study.plan import STEPS
from cellmech.study.settings import settings_for
from cellmech.tasks.questions import Limits

QUESTION_STEPS = [step for step in STEPS.values() if step.paper == "closer-look"]


@pytest.fixture(scope="module")
def random_run(model_of, tmp_path_factory):
    """Every step on a random mixture of experts, saved and loaded again, and the prompts that it observed."""
    folder, model, observed = tmp_path_factory.mktemp("run"), model_of("olmoe", num_hidden_layers=4), []
    (folder / "grade_school_math/data").mkdir(parents=True)
    problems = [json.dumps({"question": f"What is {n} and 2?", "answer": f"#### {n + 2}"}) for n in range(6)]
    (folder / "grade_school_math/data/test.jsonl").write_text("\n".join(problems))
    settings = settings_for(rows=(2, 3), columns=(2, 3), benchmarks=(("gsm8k", str(folder)),))
    results, record = Evidence(), observing._record
    context = Context(model, settings, [], results)
    with pytest.MonkeyPatch.context() as patch, working_in(Workspace(Runner(model), RecordStore(folder))):
        patch.setattr(questions, "QUICK_LIMITS", Limits(2, 3))
        patch.setattr(observing, "_record", lambda *given: observed.append(given[1].posed.id) or record(*given))
        for step in QUESTION_STEPS:
            step.perform(context).save(folder / "result.nc")
            results.results[step.name] = cm.load_result(folder / "result.nc")
    return SimpleNamespace(results=results, settings=settings), observed


def test_one_generation_feeds_every_analysis_that_only_watches(random_run):
    _, observed = random_run
    assert len(observed) == len(set(observed)) == 12 * len(["direct", "reasoning", "html", "reasoning in html"]) + 6


def test_experts_are_avoided_on_tables_that_did_not_choose_them(random_run):
    results = random_run[0].results
    tested, found = results["expert-rerouting"], results["table-experts"].data.sel(task="tables")
    share = found["share_by_example"].dropna("example")
    others = share.isel(example=~share["table"].isin(tested.data["table"].to_numpy())).mean("example")
    layer, chosen = dict(tested.settings["experts"])["table experts"][0]
    assert chosen == sorted(np.argsort(-others.sel(layer=layer).to_numpy())[:2])


@pytest.mark.parametrize("step", QUESTION_STEPS, ids=lambda step: step.name)
def test_every_result_is_drawn_and_described(step, random_run):
    context, _ = random_run
    result = context.results[step.name]
    assert all(figure.data for figure in VIEWS[result.kind].figures(result).values())
    assert "nan" not in VIEWS[result.kind].finding(result).split()
    assert ("12 generated tables" in step.note(context.settings)) == (step.name != "retrieval-heads")


def test_the_slider_redraws_the_grids(random_run, open_page, tmp_path):
    result = random_run[0].results["attention-case"]
    VIEWS[result.kind].figures(result)["cells"].write_html(tmp_path / "case.html", div_id="case")
    page, errors, _ = open_page(tmp_path / "case.html")
    rail = page.locator(".slider-rail-touch-rect")
    rail.click(position={"x": rail.bounding_box()["width"] - 5, "y": 10}, force=True)
    page.wait_for_function("Array.isArray(document.getElementById('case').data[3].z)")
    shown = page.evaluate("document.getElementById('case').data[3].z")
    np.testing.assert_allclose(shown, result.data["attention"].isel(layer=3, drawn_step=-1), atol=1e-5)
    assert not errors


@pytest.mark.parametrize("name", CLAIMS)
def test_no_claim_holds_on_a_random_model(name, random_run):
    assert CLAIMS[name].judge(random_run[0].results, gated=False).outcome in ("fails", "inconclusive")


def test_a_random_model_does_not_pass_the_gate(random_run):
    with pytest.raises(InconclusiveError, match="not shown to do the task"):
        question_gate(random_run[0].results)
