"""An analysis's settings: what keys its records, and what only describes its result."""

import pytest

import cellmech as cm
from cellmech.analyses.mapping import Analysis
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.engine.runner import Runner
from cellmech.errors import CellmechWarning, InputError
from cellmech.results.records import RecordStore

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


@pytest.fixture(autouse=True)
def stored_records(llama, tmp_path):
    with working_in(Workspace(Runner(llama), RecordStore(tmp_path))):
        yield


def recorded(analysis, value):
    """Measure `value`, and give what comes back: an earlier value if a stored record was reused."""
    examples = cm.generate(1, rows=3, columns=3)
    return analysis.map(examples, lambda example: example.id, lambda batch: [{"value": value}]).stack("value")


def test_further_settings_key_records_as_if_given_at_first(llama):
    plain = Analysis(llama, "own", power=2)
    assert recorded(plain.with_settings(layer=1), 1) == 1
    assert recorded(Analysis(llama, "own", layer=1, power=2), 2) == 1
    assert recorded(plain, 3) == 3
    assert plain.settings == {"power": 2}


def test_a_description_is_in_the_result_and_in_no_key(llama):
    early, late = Analysis(llama, "own", power=2), Analysis(llama, "own", power=2)
    early.describe_result(average="mean")
    assert recorded(early, 1) == 1
    value = recorded(late, 2)
    late.describe_result(average="median")
    assert value == 1
    assert late.result({"value": value}).settings == {"power": 2, "average": "median"}


def test_a_description_cannot_hide_what_keyed_the_records(llama):
    with pytest.raises(InputError, match="keyed by power"):
        Analysis(llama, "own", power=2).describe_result(power=3)
    described_first = Analysis(llama, "own")
    described_first.describe_result(power=3)
    with pytest.raises(InputError, match="described by power"):
        described_first.with_settings(power=2)


def test_writing_before_the_first_pass_keys_the_records_without_a_warning(llama):
    analysis = Analysis(llama, "own")
    analysis.settings["a"] = 1
    analysis.settings |= {"b": 2}
    analysis.settings.update(c=3)
    assert analysis.result({"value": recorded(analysis, 1)}).settings == {"a": 1, "b": 2, "c": 3}
    assert recorded(Analysis(llama, "own", a=1, b=2, c=3), 2) == 1


def test_writing_after_the_last_pass_warns_and_reaches_the_result(llama):
    analysis = Analysis(llama, "own", power=2)
    value = recorded(analysis, 1)
    analysis.settings["average"] = "mean"
    with pytest.warns(CellmechWarning, match="set average after") as caught:
        assert analysis.result({"value": value}).settings == {"power": 2, "average": "mean"}
    assert caught[0].filename == __file__


def test_writing_between_passes_warns_and_never_reuses_the_other_records(llama):
    analysis = Analysis(llama, "own", layers=[0])
    assert recorded(analysis, 1) == 1
    analysis.settings["layers"].append(1)
    with pytest.warns(CellmechWarning, match="set layers after") as caught:
        assert recorded(analysis, 2) == 2
    assert caught[0].filename == __file__
