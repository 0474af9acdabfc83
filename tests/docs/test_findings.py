"""docs/findings.md says what the stored results say, and the prediction is judged rightly on known mechanisms."""

import pytest

import cellmech as cm
from findings import twins
from findings.keep import keep
from findings.prediction import twin_test
from findings.stored import studied_models
from findings.tables import TABLES
from findings.write import BLOCK, PAGE, with_tables


@pytest.mark.slow
def test_the_page_has_the_tables_that_todays_code_gives():
    page = PAGE.read_text(encoding="utf-8")
    assert sorted(block[2] for block in BLOCK.finditer(page)) == sorted(TABLES)
    assert with_tables(page, studied_models()) == page, "run `make findings`, and read the page's prose again"


def test_the_stored_results_are_small():
    for model in studied_models():
        assert sum(path.stat().st_size for path in model.study.folder.rglob("*.nc")) < 6e6, model.name


def test_a_kept_study_lacks_only_its_records_and_large_arrays(study, tmp_path):
    assert study("--only", "probes-markdown", "--tables", 10)[0] == 0
    kept = keep(tmp_path / "run", tmp_path / "kept")
    whole, small = (cm.load_run(folder)["probes-markdown"].data for folder in (tmp_path / "run", kept))
    assert small.identical(whole.drop_vars("coefficients"))
    assert not (kept / "records").exists()
    assert cm.load_run(keep(kept, tmp_path / "kept"))["probes-markdown"].data.identical(small)


def test_a_twin_and_its_control_differ_in_one_other_column():
    for example in cm.generate(30, rows=(4, 5), columns=(4, 5), seed=twins.SEED):
        before = list(zip(*example.table.rows, strict=True))
        changed = []
        for twin in (True, False):
            table = twins.with_other_values(example, twin).table
            after = zip(*table.rows, strict=True)
            changed.append([index for index, column in enumerate(after) if column != before[index]])
            assert table.header == example.table.header
        assert changed[0] == changed[1] and len(changed[0]) == 1 and changed[0] != [example.cell[1]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "if_meaning", "if_name"),
    [("meaning", "1 held, 2 held", "3 did not hold"), ("naming", "1 did not hold, 2 did not hold", "3 held")],
)
def test_each_prediction_holds_on_its_mechanism_and_not_on_the_rival(name, if_meaning, if_name):
    test = twin_test(twins.measure(cm.load_model(f"reference:{name}"), tables=16))
    assert (test.verdict("meaning"), test.verdict("name"), test.verdict("")) == (if_meaning, if_name, "none applies")
