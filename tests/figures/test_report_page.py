"""The report of stored studies: one of the model that counts, and the first release's of a random one."""

import re
import tarfile
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr

import cellmech as cm
from cellmech.analyses.lookups.answering import outcome_measures
from cellmech.claims import CLAIMS
from cellmech.claims.summary import summarise
from cellmech.cli.study import _sum_up
from cellmech.figures import comparison
from cellmech.figures.answers import answers
from cellmech.figures.captions import against_level, compared, some_layers
from cellmech.figures.charts import bars
from cellmech.figures.glance import glance
from cellmech.figures.lookups.mechanism import table_interventions
from cellmech.figures.report import _about, comparison_report, result_section, study_report
from cellmech.figures.topics import TOPICS, analyses_by_question, claims_by_question
from cellmech.results.commands import deeper_command
from cellmech.results.intervals import Interval, estimate
from cellmech.results.mechanism import name_mechanism
from cellmech.results.result import Head
from cellmech.results.saved_run import Evidence

FIXTURES = Path(__file__).parents[1] / "fixtures"
BRIEF = "accuracy", "column-mechanism", "row-mechanism", "stages-column-swap", "mover-heads"


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Opens the study of a format's fixture afresh, perhaps with only some of its analyses."""
    root = tmp_path_factory.mktemp("stored")
    for version in (1, 2):
        with tarfile.open(FIXTURES / f"version-{version}.tar.xz") as archive:
            archive.extractall(root / str(version), filter="data")

    def load(version, only=None):
        run = cm.load_run(root / str(version) / "study")
        analyses = run.manifest["analyses"]
        run.manifest["analyses"] = {name: analyses[name] for name in only or analyses}
        return run

    return load


@pytest.fixture(scope="module")
def brief_page(stored, open_page, tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(study_report(stored(2, BRIEF)), encoding="utf-8")
    page, errors, requests = open_page(path)
    yield page
    assert errors == requests == []
    page.close()


def by_table(values, **more):
    names = [f"table {number}" for number in range(len(values))]
    return xr.DataArray(values, {"example": names, **more}, ["example", *more]).assign_coords(table=("example", names))


def test_the_answers_are_those_of_the_wiring(stored):
    run = stored(2)
    found, summary = answers(run), summarise(run)
    assert [answer.text for answer in found.values()][:4] == [
        "Yes, most of the time.",
        "By its position in the table.",
        "By its position in the table.",
        "It reads the headers in layers 0–3, locates the cell in 4–5 and moves its value in 6–8.",
    ]
    assert sorted(summary.movers.effects) == [(6, 0), (6, 1), (6, 2)] and summary.mechanisms["row"].answer_from == 7
    picture = glance(run, summary)
    assert [shares["position"] for shares in picture.strips[0].shares] == [0, 0, 0, 0, 0, 1, 1, 0, 0]
    assert sorted(block.bottom for block in picture.movers) == pytest.approx([0, 1 / 3, 2 / 3], abs=0.01)


@pytest.mark.parametrize(
    ("outcomes", "text"),
    [
        (["name"] * 10, "By its name."),
        (["name", "position"] * 5, "Partly by its position, and partly by its name."),
        (["position"] + ["unchanged"] * 9, "It is unclear: neither position nor name is shown to lead."),
        (["unchanged"] * 10, "It is unclear."),
        (["position"] * 3, "There are too few right answers to tell."),
    ],
)
def test_each_verdict_on_the_mechanism_has_its_words(stored, outcomes, text):
    result = stored(2)["row-mechanism"]
    data = result.data.isel(example=slice(len(outcomes)))
    won = data["share_by_example"].copy(deep=True)
    for layer in (5, 6):
        won.loc[{"site": "last token", "layer": layer}] = np.array(outcomes)[:, None] == data["outcome"].to_numpy()
    data = data.assign(estimate("share", won, share=True))
    result = replace(result, data=data, provenance=result.provenance | name_mechanism(data, "row", len(outcomes)))
    run = stored(2, ["accuracy"])
    run.results["row-mechanism"] = result
    assert answers(run)["row"].text == text


@pytest.mark.parametrize(
    ("right", "tables", "text"),
    [
        (99, 100, "Yes, nearly always."),
        (12, 20, "Yes, more often than by guessing."),
        (76, 200, "Only sometimes."),
        (3, 8, "It is not shown to beat guessing."),
        (2, 40, "No. It misses most cells."),
        (3, 3, "There are too few tables to tell."),
    ],
)
def test_the_ability_claims_no_more_than_its_interval(stored, right, tables, text):
    exact = by_table(np.arange(tables) < right)
    share = exact.expand_dims(answer_class=["exact"])
    data = xr.Dataset(estimate("accuracy", exact) | estimate("share", share) | {"chance": 0.25})
    assert answers(Evidence({"accuracy": replace(stored(2)["accuracy"], data=data)}))["accuracy"].text == text


def test_the_right_cell_in_another_form_is_not_called_a_miss(stored):
    outcome = by_table(["exact"] * 2 + ["right in another form"] * 30 + ["wrong row"] * 8)
    data = xr.Dataset(outcome_measures(outcome) | {"chance": 0.25})
    found = answers(Evidence({"accuracy": replace(stored(2)["accuracy"], data=data)}))["accuracy"]
    assert "right cell in another form" in found.text and re.search(r"on 5% .*\(80% .* in any form", found.detail)


@pytest.mark.parametrize(
    ("values", "rival"), [("typed", "its name or the kind of its values."), ("mixed", "its name.")]
)
def test_a_columns_name_is_not_credited_with_what_its_values_may_do(stored, values, rival):
    run = stored(2, BRIEF[:2])
    summary = summarise(run)
    column = replace(summary.mechanisms["column"], how="a mix of position and name")
    accuracy = replace(summary.accuracy, by_values={values: summary.accuracy.exact})
    found = answers(run, replace(summary, accuracy=accuracy, mechanisms={"column": column}))["column"]
    assert found.text.endswith(rival) and ("the name or its values" in found.detail) == (values == "typed")
    run.manifest["settings"]["values"] = values
    run.manifest["analyses"]["accuracy"]["status"] = "waiting"
    before_the_accuracy = replace(summary, accuracy=None, mechanisms={"column": column})
    assert answers(run, before_the_accuracy)["column"] == found


def test_the_stages_are_hedged_on_few_pairs_and_for_a_model_that_fails(stored):
    run = stored(2, BRIEF)
    summary = summarise(run)
    failing = replace(summary, accuracy=replace(summary.accuracy, beats_chance=False))
    assert (
        answers(run, failing)["stages"].text == "The rule gives layers 0–3, 4–5, 6–8, which may not describe a lookup."
    )
    swap = run["stages-column-swap"]
    run.results["stages-column-swap"] = replace(swap, data=swap.data.isel(example=slice(4)))
    found = answers(run, summary)["stages"]
    assert (found.short, found.sample) == ("roughly 0–3, 4–5, 6–8", "of 9 layers, on 4 pairs")
    assert found.text.startswith("Roughly, it reads") and "too few to rely on" in found.detail


def test_a_stronger_head_that_is_no_mover_is_named(stored):
    run = stored(2, ["accuracy", "mover-heads"])
    summary = summarise(run)

    def detail(head):
        movers = replace(summary.movers, strongest=(head, Interval(0.9, 0.8, 0.95)))
        return answers(run, replace(summary, movers=movers))["movers"].detail

    assert detail(Head(4, 0)).endswith("L4H0 gives 90% [80, 95], but is not shown to do both.")
    assert detail(Head(6, 0)).endswith("of the way.")


def test_the_header_counts_the_tables_that_the_stopping_rule_added(stored):
    run = stored(2, BRIEF[:3])
    assert "drew" not in _about(run)
    run["row-mechanism"].excluded.update({f"lookup {number}": "wrong" for number in range(8)})
    assert _about(run).endswith(f"The mechanism tests drew {run.manifest['settings']['tables'] + 8} for the row.")


@pytest.mark.parametrize("tables", [4, 5])
def test_a_model_is_said_to_rely_on_delimiters_only_on_enough_tables(tables):
    right = by_table([[True, False, True]] * tables, condition=["none", "delimiters before", "filler before"])
    (note,) = table_interventions(SimpleNamespace(data={"accuracy_by_example": right}))
    assert ("relies on the delimiters" in note) == (tables == 5)


def test_a_first_release_run_that_fails_the_task_says_so_and_what_it_lacks(stored):
    run = stored(1)
    found = answers(run)
    # That release stored an interval of 0 to 0 for no right answer in 16.
    assert found["accuracy"].text.startswith("No.") and summarise(run).accuracy.exact.high > 0.15
    assert found["row"].text == "Not run." and found["row"].command.endswith("--only row-mechanism")
    assert "was not measured" in found["stages"].detail and glance(run, summarise(run)) is None


def test_a_study_in_progress_tells_waiting_from_failed(stored):
    run = stored(2, BRIEF)
    for name in BRIEF[1:]:
        run.manifest["analyses"][name]["status"] = "waiting"
    run.manifest["analyses"]["mover-heads"] |= {"status": "failed", "message": "<b>Out of memory."}
    assert [answer.short for answer in answers(run).values()][1:] == [*["not finished yet"] * 3, "the analysis failed"]
    page = study_report(run)
    assert "2 of 5 analyses have ended" in page and "failed. &lt;b&gt;Out of memory." in page


@pytest.mark.parametrize("version", [1, 2])
def test_every_figure_of_every_kind_has_a_caption(stored, version):
    run = stored(version)
    for name, result in {result.kind: (name, result) for name, result in run.finished()}.values():
        for plate in result_section(name, run.manifest["analyses"][name], result).plates:
            assert plate.title and plate.caption.look and plate.caption.shows, (name, plate.title)
            assert not re.search(r"\bnan\b", plate.caption.shows), plate.caption


def test_a_caption_says_that_values_differ_only_where_the_interval_does():
    noise = np.array([1, -1] * 10)
    assert [compared(by_table(noise + shift), 0) for shift in (2, 0.2, -2)] == [
        "higher than",
        "not shown to differ from",
        "lower than",
    ]
    assert compared(by_table([5.0, 5.1, 5.2]), 0) == "not shown to differ from"
    curve = by_table(noise[:, None] + np.array([2, 2, 0.2, 2, -2]), layer=[0, 2, 4, 6, 8])
    said = against_level(xr.Dataset(estimate("x", curve)), "x", 0, "zero")
    assert said == "is above zero in layers 0–2 and 6, and below it in layer 8"
    assert "too few tables" in against_level(xr.Dataset(estimate("x", curve[:4])), "x", 0, "zero")
    assert some_layers([], range(3)) == "no layer"


def test_a_comparison_names_a_leader_only_where_the_intervals_part():
    def run(*values):
        value = xr.DataArray(list(values), {"case": ["near", "far"]})
        return xr.Dataset({"x": value, "x_low": value - 0.1, "x_high": value + 0.1})

    figure = bars({"one": run(0.5, 0.2), "<other>": run(0.6, 0.8)}, "x", "", "")
    assert comparison.caption(figure).shows.endswith("groups: far, <other>.")


def test_every_claim_and_analysis_stands_under_one_question(stored):
    grouped = claims_by_question()
    assert [name for names in grouped.values() for name in names] == list(CLAIMS)
    assert list(grouped) == [topic.question for topic in TOPICS if topic.first_claim]
    names = [*stored(1).manifest["analyses"], *stored(2).manifest["analyses"], "norms"]
    assert analyses_by_question(names)[TOPICS[-1].question] == ["norms"]


@pytest.mark.parametrize(("width", "height", "in_sight"), [(1280, 800, ".first"), (390, 844, ".answers")])
def test_the_answers_fill_the_first_screen_and_nothing_overflows(brief_page, width, height, in_sight):
    brief_page.set_viewport_size({"width": width, "height": height})
    brief_page.evaluate("scrollTo(0, 0); document.querySelectorAll('#not-run, .claim').forEach(one => one.open = true)")
    box = brief_page.locator(in_sight).bounding_box()
    assert box["y"] + box["height"] <= height and brief_page.evaluate("document.documentElement.scrollWidth") <= width
    brief_page.evaluate("document.querySelectorAll('details').forEach(one => one.open = false)")


def test_the_keyboard_reaches_a_claims_numbers_and_scrolls_a_wide_chart(brief_page):
    brief_page.set_viewport_size({"width": 390, "height": 844})
    claim = brief_page.locator("#claim-mover-heads-copy-the-cell")
    assert not claim.locator(".checks").is_visible()
    assert not brief_page.locator("#claim-filler-is-harmless").is_visible()
    claim.locator("summary").focus()
    brief_page.keyboard.press("Enter")
    assert "must be above" in claim.locator(".checks").inner_text()
    brief_page.keyboard.press("Tab")
    assert brief_page.evaluate("document.activeElement.hash") == "#mover-heads"
    brief_page.locator("#column-mechanism .scroll[tabindex='0']").first.focus()
    brief_page.keyboard.press("ArrowRight")
    brief_page.wait_for_function("document.activeElement.scrollLeft > 0")


def test_every_verdict_is_a_word_and_every_link_has_its_target(brief_page):
    shown = brief_page.locator("summary .verdict").all_text_contents()
    assert len(shown) == len(CLAIMS) and {"holds", "not run"} <= set(shown) and all(shown)
    lost = "links => links.map(link => link.hash).filter(hash => !document.querySelector(hash))"
    assert brief_page.locator("main a[href^='#']").evaluate_all(lost) == []


def test_the_last_lines_warn_of_a_failed_task_and_keep_the_path_as_given(stored, capsys, monkeypatch):
    run = stored(2, BRIEF[:2])
    run.results["accuracy"] = stored(1)["accuracy"]
    run.manifest["settings"]["preset"] = "brief"
    run.folder = Path("study")
    monkeypatch.chdir(stored(2).folder.parent)
    monkeypatch.setattr("cellmech.results.saved_run.load_run", lambda folder: run)
    _sum_up(run.folder)
    warning, deeper = capsys.readouterr().err.splitlines()
    assert "not shown to do the task" in warning and " --out study " in deeper
    # A page is opened from anywhere, and there a relative path would begin a new study.
    assert f" --out {Path.cwd() / 'study'} " in deeper_command(run)


def test_several_models_open_with_one_table(stored):
    typed, mixed, failing = stored(2, BRIEF), stored(2, BRIEF[:2]), stored(1, ["accuracy"])
    mixed.manifest["settings"]["values"] = "mixed"
    opening = comparison_report([typed, mixed, failing]).partition("<h1>")[2].partition("<h2")[0]
    rows = [re.sub(r"<[^>]+>|\s+", " ", row).split() for row in re.findall(r"<tr.*?</tr>", opening, re.DOTALL)[1:]]
    assert [row[:2] for row in rows] == [
        ["reference:counting", "(typed"],
        ["reference:counting", "(mixed"],
        ["tiny-olmoe", "0%"],
    ]
    assert [row.count("position") for row in rows] == [2, 1, 0] and "differ in their values" in opening
    assert rows[2][-1] == f"{len(CLAIMS)}&nbsp;not&nbsp;run"
