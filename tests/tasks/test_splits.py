import cellmech as cm
from cellmech.tasks.splits import split


def test_a_tables_side_of_a_split_never_changes():
    examples = cm.generate(60, 3, 3)
    first, rest = split(examples + cm.generate(60, 3, 3, task="multi-row"), 0.5)
    assert not {e.table_id for e in first} & {e.table_id for e in rest} and 40 < len(first) < 80
    assert {e.id for e in split(examples[:30], 0.2)[0]} <= {e.id for e in first}
