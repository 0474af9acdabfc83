"""Random tables drawn from the entity pool."""

import json
from functools import cache
from importlib.resources import files
from itertools import islice
from random import Random
from typing import Literal

from cellmech.arguments import native, whole_number
from cellmech.errors import InputError, check_choice
from cellmech.tables.table import Table

Size = int | tuple[int, int]
Values = Literal["typed", "mixed"]

SMALLEST, LARGEST = 2, 20


@cache
def pool() -> dict[str, dict[str, list[str]]]:
    """Loads the model-written word lists: `keys` for the key column and `categories` for the others."""
    return json.loads(files("cellmech.tables").joinpath("pool.json").read_text(encoding="utf-8"))


def size_range(name: str, size: Size) -> tuple[int, int]:
    """Makes inclusive bounds from one number or two."""
    given = native(size)
    bounds = list(islice(given, 3)) if isinstance(given, list | tuple | range) else [given, given]
    if len(bounds) != 2:
        raise InputError(f"{name} must be one size, or the smallest and the largest, as in (4, 8); got {size}.")
    low, high = (whole_number(name, bound) for bound in bounds)
    if not SMALLEST <= low <= high <= LARGEST:
        raise InputError(f"{name} must lie between {SMALLEST} and {LARGEST}, smaller first; got {size}.")
    return low, high


def random_table(seed: int, index: int, rows: Size, columns: Size, values: Values = "typed") -> Table:
    """Generates table `index` of a seeded series. `columns` counts the key column, and no value repeats.

    Typed and mixed tables of one seed and index share their headers, and differ only in the values.
    """
    check_choice("values", values, ("typed", "mixed"))
    random = Random(f"table {seed} {index}")
    keys, categories = pool()["keys"], pool()["categories"]
    height, width = random.randint(*size_range("rows", rows)), random.randint(*size_range("columns", columns))
    key = random.choice(sorted(keys))
    header = random.sample(sorted(categories), width - 1)
    names = random.sample(keys[key], height)
    if values == "typed":
        body = [random.sample(categories[category], height) for category in header]
    else:
        everything = [value for category in sorted(categories) for value in categories[category]]
        drawn = random.sample(everything, height * len(header))
        body = [drawn[start : start + height] for start in range(0, len(drawn), height)]
    return Table([key, *header], list(zip(names, *body, strict=True)))
