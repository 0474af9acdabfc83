from hypothesis import given
from hypothesis import strategies as st

from cellmech.analyses.own_table.audit_plan import plan_audit
from cellmech.tables.table import Table


def sheet(rows, columns):
    return Table([f"c{at}" for at in range(columns + 1)], [[f"r{row}", *["0"] * columns] for row in range(rows)])


@given(st.integers(1, 60), st.integers(1, 40), st.integers(1, 600))
def test_a_sheet_is_asked_whole_or_sampled_over_many_rows(rows, columns, most):
    plan = plan_audit(sheet(rows, columns), most, seed=0)
    assert len(set(plan.cells)) == len(plan.cells) <= most and 0 not in plan.columns
    assert (len(plan.cells) == rows * columns) == (rows * columns <= most)
    assert len(plan.rows) >= min(rows, most, 20) and len(set(plan.choosing) & set(plan.rows)) == len(plan.rows) // 2


def test_the_seed_decides_the_sample():
    first, again, other = (plan_audit(sheet(100, 5), 120, seed) for seed in (0, 0, 1))
    assert first == again and first.rows != other.rows


def test_rows_and_columns_that_no_question_can_name_are_left_out_with_the_reason():
    rows = [[key, "", "1", "1", "1"] for key in ("Ada", " ", "Bo", "ada ")]
    plan = plan_audit(Table(["name", "x", "y", "y", ""], rows), 500, 0)
    assert plan.cells == [(2, 1)]
    assert plan.unnamed_rows == {0: "its key is repeated", 1: "its key is empty", 3: "its key is repeated"}
    assert plan.unnamed_columns == {2: "its header is repeated", 3: "its header is repeated", 4: "its header is empty"}
