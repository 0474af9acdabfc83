from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import cellmech as cm
from cellmech.errors import NoExamplesError
from cellmech.tasks.splits import Sides, split


def items(count):
    return [SimpleNamespace(id=f"{at}", table_id=f"table {at}") for at in range(count)]


def tables(part):
    return {item.table_id for item in part}


@pytest.mark.parametrize("rule", ["dealt", "hashed"])
def test_questions_about_one_table_stay_together_and_on_their_side(rule):
    examples = cm.generate(60, 3, 3)
    first, rest = split(examples + cm.generate(60, 3, 3, task="multi-row"), 0.5, rule=rule)
    assert not tables(first) & tables(rest) and 40 < len(first) < 80
    assert tables(split(examples[:30], 0.2, rule=rule)[0]) <= tables(first)


@given(st.integers(5, 600), st.integers(0, 100), st.sampled_from([(0.5, "split"), (0.2, "split"), (0.3, "keys")]))
def test_a_split_is_even_at_every_size_and_survives_growth(count, more, part):
    share, salt = part
    first, rest = split(items(count), share, salt)
    assert abs(len(first) - share * count) <= (0.5 if share == 0.5 else 3)
    grown, others = split(items(count + more), share, salt)
    assert tables(first) <= tables(grown) and tables(rest) <= tables(others)


def test_twelve_tables_leave_keys_and_queries_on_both_sides():
    keys, queries = split(items(12), 0.3, "keys")
    choosing = tables(split(items(12), 0.5)[0])
    assert (len(keys), len(queries), len(tables(queries) & choosing)) == (4, 8, 4)


def test_too_few_tables_are_refused():
    with pytest.raises(NoExamplesError, match="3 give 2 and 1"):
        split(items(3), 0.5)


@pytest.mark.parametrize("rule", ["dealt", "hashed"])
def test_stored_sides_are_those_of_the_split(rule):
    sides, (first, rest) = Sides.of(items(20), rule), split(items(20), 0.5, rule=rule)
    assert (set(sides.choosing), set(sides.testing)) == (tables(first), tables(rest))
    assert {table for table in tables(items(20)) if sides.chooses(table)} == tables(first)
    assert (rule == "hashed") == all(Sides().chooses(table) == sides.chooses(table) for table in tables(items(20)))
