from dataclasses import replace

import numpy as np
import oracle
import pytest
from support import rewiring

import cellmech as cm
from cellmech.analyses.lookups import mechanism
from cellmech.errors import InputError, NoExamplesError
from cellmech.references.models import COUNTING, NAMING
from cellmech.tasks.donors import design_trials
from cellmech.tasks.lookup import Lookup

PRICES = {"Ada": "abc", "Bo": "def", "Cy": "ghi", "Di": "jkl"}


def commonest(found, site="last token"):
    return found.data["share"].sel(site=site).idxmax("outcome").to_numpy().tolist()


@pytest.mark.parametrize(
    ("name", "axis", "expected"),
    [
        ("counting", "column", "position"),
        ("counting", "row", "position"),
        ("naming", "column", "name"),
        ("naming", "row", "name"),
        ("meaning", "column", "meaning"),
        ("meaning", "row", "name"),
    ],
)
def test_it_names_the_mechanism_that_was_wired(wired, name, axis, expected):
    found = cm.find_mechanism(wired(name), cm.generate(8, (4, 5), (4, 5)), axis)
    assert (found.provenance["mechanism"], found.provenance["layer"], found.excluded) == (expected, 6, {})
    assert found.provenance["finding"].startswith(f"{axis.capitalize()}s are found by {expected} (100% [")
    address = "position" if expected == "position" else "name"
    assert commonest(found) == ["unchanged"] * 5 + [address] * 2 + ["answer"] * 2
    assert commonest(found, "question")[:5] == ["name"] * 4 + [address]
    assert found.data["absent_share"].sel(outcome="answer").to_numpy().tolist() == [0] * 7 + [1] * 2


def test_a_blend_is_mixed(wired):
    found = cm.find_mechanism(wired("blend"), cm.generate(24, 4, 5), question=False)
    assert found.provenance["mechanism"] == "mixed" and "a mix of position and name" in found.provenance["finding"]
    assert found.provenance["finding"].endswith("; name may include meaning).")


@pytest.mark.parametrize("name", ["naming", "meaning"])
def test_name_and_meaning_are_parted_with_no_column_to_spare(wired, name):
    found = cm.find_mechanism(wired(name), cm.generate(8, 3, 4, format="csv"), question=False)
    assert found.provenance["mechanism"] == {"naming": "name", "meaning": "meaning"}[name]


def test_without_the_second_run_the_finding_says_that_name_may_be_meaning(wired):
    found = cm.find_mechanism(wired("meaning"), cm.generate(8, 4, 4), question=False, controls=False)
    assert found.provenance["mechanism"] == "name" and "not told apart" in found.provenance["finding"]
    assert list(found.figures()) == ["share"]


def test_tables_that_are_answered_wrongly_are_left_out(wired):
    found = cm.find_mechanism(wired("meaning"), cm.generate(8, 4, 5, values="mixed"))
    assert found.provenance["mechanism"] == "unclear" and "too few tables" in found.provenance["reason"]
    assert len(found.excluded) + found.data.sizes["example"] == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wiring", "expected", "layer"),
    [(rewiring.moved(COUNTING, mover=8), "position", 8), (rewiring.moved(NAMING, mover=5), "name", 5)],
    ids=["answer in the last block", "address in one layer"],
)
def test_other_wirings(wiring, expected, layer, tmp_path):
    found = cm.find_mechanism(rewiring.load(wiring, tmp_path), cm.generate(8, 4, 5, format="html"), question=False)
    assert (found.provenance["mechanism"], found.provenance["layer"]) == (expected, layer)


@pytest.mark.slow
def test_a_last_token_that_never_holds_the_address_is_unclear(tmp_path):
    found = cm.find_mechanism(rewiring.load(rewiring.looking_up_in_the_question(), tmp_path), cm.generate(8, 4, 5))
    assert commonest(found) == ["unchanged"] * 7 + ["answer"] * 2
    assert found.provenance["mechanism"] == "unclear" and "no address" in found.provenance["reason"]


@pytest.fixture
def always_right(monkeypatch):
    """Lets a random model past the check of its answers, so that its patches can be compared."""
    monkeypatch.setattr(mechanism, "_answered_rightly", lambda runner, prompts, traces: [True] * len(prompts))


def plain_logits(hf, trial, into, source, layer):
    """Each outcome's best logit, from two whole passes of plain transformers."""
    donated = oracle.run(hf, trial.donor.tokens.ids)[1]["residual"][layer][list(source)]
    output, _ = oracle.run(hf, trial.recipient.tokens.ids, residual={layer: oracle.write(list(into), donated)})
    best = {}
    for token, outcome in trial.outcomes.items():
        best[outcome] = max(best.get(outcome, -np.inf), float(output.logits[0, -1, token]))
    return best


@pytest.mark.filterwarnings("ignore:Using one slow pass")
@pytest.mark.parametrize(
    ("architecture", "axis", "form"), [("llama", "column", "markdown"), ("gpt2", "row", "csv"), ("lfm2", "row", "csv")]
)
def test_every_run_matches_plain_transformers(architecture, axis, form, model_of, reference_of, always_right):
    model, hf = model_of(architecture), reference_of(architecture)
    prices = cm.Table(["who", "a", "b", "c"], [[who, *(f"$~{x}" for x in xs)] for who, xs in PRICES.items()])
    examples = [*cm.generate(2, 4, 5, format=form), Lookup("prices", prices, (0,), (1,), format=form)]
    examples[1] = replace(examples[1], question_first=True)
    data, compared = cm.find_mechanism(model, examples, axis).data, set()
    for example in examples:
        design, own = design_trials(oracle.encoder(model), example, axis), data.sel(example=example.id)
        sweeps = [("", design.main, "last", "last token"), ("", design.main, "question", "question")]
        sweeps += [(f"{name}_", trial, "last", "last token") for name, trial in design.controls.items()]
        for prefix, trial, span, site in sweeps:
            into, source = getattr(trial.recipient, span), getattr(trial.donor, span)
            for layer in range(3):
                found = own.sel(site=site, layer=layer)
                if len(into) != len(source):
                    assert found["share_by_example"].isnull().all()
                    continue
                expected = plain_logits(hf, trial, into, source, layer)
                logits = found[f"{prefix}logit"].to_series().dropna().to_dict()
                assert logits == pytest.approx(expected, abs=2e-4)
                assert found[f"{prefix}winner"] == max(expected, key=expected.get)
                compared.add(prefix + site)
    assert len(compared) == len(sweeps)
    assert data["share"].dims == ("site", "layer", "outcome")
    np.testing.assert_allclose(data["share"].sum("outcome"), 1)


def test_a_random_model_is_unclear_and_its_result_saves_and_draws(llama, tmp_path):
    examples = [*cm.generate(6, 4, 5), *cm.generate(1, 2, 3, seed=1)]
    cm.find_mechanism(llama, examples).save(tmp_path / "found.nc")
    found = cm.load_result(tmp_path / "found.nc")
    assert found.kind == "mechanism" and found.provenance["mechanism"] == "unclear"
    assert "right on 0 of 6" in found.provenance["reason"] and found.provenance["finding"] in repr(found)
    assert len(found.excluded) == 7 and "no room for four distinct cells" in found.excluded["1-0"]
    assert found.data["share"].isnull().all() and found.figure().data and len(found.to_frame())


@pytest.mark.parametrize("axis", ["row", "column"])
def test_a_random_model_is_unclear_with_the_check_of_its_answers_off(llama, axis, always_right):
    found = cm.find_mechanism(llama, cm.generate(32, 4, 5), axis, question=False)
    assert found.data.sizes["example"] > 25 and found.provenance["mechanism"] == "unclear"


def test_bad_input_is_refused(llama):
    with pytest.raises(NoExamplesError, match="3 x no room for four distinct cells"):
        cm.find_mechanism(llama, cm.generate(3, 4, 3))
    with pytest.raises(InputError, match="Choose from row, column"):
        cm.find_mechanism(llama, cm.generate(1, 4, 4), axis="rows")
    with pytest.raises(InputError, match="single-cell"):
        cm.find_mechanism(llama, cm.generate(1, 4, 4, task="multi-row"))
    with pytest.raises(InputError, match="needs lookups"):
        cm.find_mechanism(llama, ["What is the color for Ada?"])
