from functools import partial
from itertools import product

import pytest
from support.audit_simulation import simulation

from cellmech.analyses.own_table.audit_patterns import find_patterns
from cellmech.tables.table import Table


@pytest.mark.parametrize("kind", simulation.KINDS)
def test_a_planted_fault_is_named(kind):
    assert kind in simulation.named(partial(simulation.planted, kind), seed=0)


def test_noise_seldom_has_a_pattern():
    alarms = [
        simulation.named(fault, seed, **shape) for fault, shape in simulation.NOISES.values() for seed in range(8)
    ]
    assert sum(map(bool, alarms)) <= 3


def test_a_neighbour_is_judged_as_by_hand():
    table = Table(list("kabcd"), [[name * 3, *(f"{name}{column}" for column in range(4))] for name in "pqrstuvw"])
    asked = list(product(range(8), range(1, 5)))
    (found,), tried = find_patterns(table, asked, {(row, 2): [(row, 3)] for row in range(8)})
    assert (found.kind, found.columns, found.count, found.among) == ("neighbouring column", (2, 3), 8, 8)
    assert found.p == pytest.approx(tried / 3**8) and tried == 6


def test_an_answer_that_fills_the_neighbouring_column_is_not_traced_to_it():
    table = Table(list("kabcd"), [[name * 3, f"{name}1", f"{name}2", "0", f"{name}4"] for name in "pqrstuvw"])
    zeros = [(row, 3) for row in range(8)]
    found, _ = find_patterns(table, list(product(range(8), range(1, 5))), {(row, 2): zeros for row in range(8)})
    assert [pattern.kind for pattern in found] == ["hard column"]


def test_the_next_row_is_not_blamed_on_keys_that_run_in_order():
    table = Table(list("kab"), [[f"SO-{1000 + row}", f"a{row}", f"b{row}"] for row in range(30)])
    sources = {(row, 1): [(row + 1, 1)] for row in range(0, 29, 2)}
    kinds = {pattern.kind for pattern in find_patterns(table, list(product(range(30), (1, 2))), sources)[0]}
    assert "neighbouring row" in kinds and not kinds & {"look-alike row", "look-alike keys"}
