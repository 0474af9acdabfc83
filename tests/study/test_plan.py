"""A step's own facts decide when it runs, when it goes stale and what it may use, whatever it is called."""

from dataclasses import replace

import pytest

from cellmech.errors import InputError
from cellmech.results.saved_run import Evidence
from cellmech.study import plan
from cellmech.study.context import Context, UndeclaredError
from cellmech.study.costs import free
from cellmech.study.settings import settings_for
from cellmech.study.step import Step
from cellmech.study.steps import in_order

BLANK = Step("blank", "Nothing", lambda context: None, reads=[], cost=free, turn=0)


@pytest.fixture
def steps(monkeypatch):
    made = [
        replace(BLANK, name="c", needs=("b",), turn=2),
        replace(BLANK, name="a", reads=["controls"], shares="sums"),
        replace(BLANK, name="b", needs=("a",), reads=["top"], turn=1),
        replace(BLANK, name="d", reads=["swap_pairs"], shares="sums", turn=3),
    ]
    monkeypatch.setattr(plan, "STEPS", in_order(made))
    return plan.STEPS


def test_a_changed_setting_outdates_its_readers_and_all_that_is_built_on_them(steps):
    assert [plan.outdated_by([name]) for name in ("controls", "top", "tables")] == [{*"abc"}, {*"bc"}, set()]
    assert plan.outdated_by(["swap_pairs"]) == set() and plan.affected_by(["swap_pairs"]) == {"d"}
    assert plan.outdated_by(["files"]) == {*"abcd"}


def test_a_step_brings_what_it_needs_and_waits_for_shared_records(steps):
    assert [step.name for step in plan.plan(settings_for(), ["c"])] == ["a", "b", "c"]
    assert {name: plan.takes_turn_after(steps[name]) for name in "acd"} == {"a": set(), "c": {"b"}, "d": {"a"}}


@pytest.mark.parametrize(
    ("run", "declared", "name"),
    [
        (lambda context: context.settings.top, {"reads": ["top"]}, "top"),
        (lambda context: context.examples, {"reads": ["tables"]}, "tables"),
        (lambda context: context.generate(), {"reads": ["tables"]}, "tables"),
        (lambda context: context.result("noise"), {"needs": ("noise",)}, "noise"),
        (lambda context: context.optional("noise"), {"needs": ("noise",)}, "noise"),
    ],
)
def test_a_step_may_use_only_what_it_declares(run, declared, name):
    context = Context(None, settings_for(top=3, tables=2), ["a lookup"], Evidence({"noise": "a result"}))
    assert replace(BLANK, run=run, **declared).perform(context)
    with pytest.raises(UndeclaredError, match=name):
        replace(BLANK, run=run).perform(context)


def test_a_misstated_step_is_refused():
    with pytest.raises(ValueError, match="Two steps are named blank"):
        in_order([BLANK, BLANK])
    with pytest.raises(ValueError, match="blank needs later"):
        in_order([replace(BLANK, needs=("later",)), replace(BLANK, name="later", turn=1)])
    with pytest.raises(InputError, match="table"):
        replace(BLANK, reads=["table"])


def test_a_corrected_method_outdates_its_older_results_and_all_that_is_built_on_them(steps):
    steps["b"] = replace(steps["b"], revision=2)
    assert plan.corrected_since({"a": {}, "b": {}, "c": {}, "gone": {}}) == {"b", "c"}
    assert plan.corrected_since({"a": {}, "b": {"revision": 2}, "c": {}}) == set()
