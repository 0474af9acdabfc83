"""The entity pool has the sizes and the uniqueness that table generation relies on."""

import json
import re
from collections import Counter
from importlib.resources import files

POOL = json.loads(files("cellmech.tables").joinpath("pool.json").read_text(encoding="utf-8"))
KEYS = POOL["keys"]
CATEGORIES = POOL["categories"]
VALUES = [value for values in (*KEYS.values(), *CATEGORIES.values()) for value in values]


def test_pool_says_who_wrote_it():
    assert set(POOL) == {"about", "keys", "categories"}
    assert POOL["about"].startswith("Model-written")


def test_there_are_83_categories_named_by_one_word():
    assert len(CATEGORIES) == 83
    assert [name for name in CATEGORIES if not re.fullmatch("[a-z]+", name)] == []
    assert not CATEGORIES.keys() & KEYS.keys()


def test_each_category_has_22_to_24_plain_words():
    for name, values in CATEGORIES.items():
        assert 22 <= len(values) <= 24, name
        assert [value for value in values if not re.fullmatch("[A-Za-z]+", value)] == []


def test_each_key_has_40_values_of_one_shape():
    shapes = {"name": "[A-Z][a-z]+", "role": "[a-z]+", "id": "[A-Z][0-9]{2}"}
    assert KEYS.keys() == shapes.keys()
    for key, shape in shapes.items():
        assert len(KEYS[key]) == 40, key
        assert [value for value in KEYS[key] if not re.fullmatch(shape, value)] == []


def test_no_value_occurs_twice():
    counts = Counter(value.lower() for value in VALUES)
    assert [value for value, count in counts.items() if count > 1] == []


def test_no_value_is_a_header_or_the_list_conjunction():
    assert not {value.lower() for value in VALUES} & {*CATEGORIES, *KEYS, "and"}
