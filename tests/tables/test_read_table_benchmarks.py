"""Real tables are read as their publishers specify, or refused. None is misread."""

import csv
import re
from pathlib import Path

import pytest

from cellmech.errors import InputError
from cellmech.tables.readers import read_table

BENCHMARKS = Path(__file__).parents[3] / "shared" / "benchmarks"
pytestmark = pytest.mark.skipif(not BENCHMARKS.is_dir(), reason="the benchmark samples are not here")


@pytest.mark.parametrize(
    ("pattern", "dialect", "share_read"),
    [
        ("wtq/csv/*/*.csv", {"escapechar": "\\", "doublequote": False}, 0.9),
        ("wtq/csv/*/*.tsv", {"delimiter": "\t", "quoting": csv.QUOTE_NONE}, 0.5),
        ("tabfact/data/all_csv/*.csv", {"delimiter": "#", "quoting": csv.QUOTE_NONE}, 1),
    ],
)
def test_delimited_tables(pattern, dialect, share_read):
    paths, read = list(BENCHMARKS.glob(pattern)), 0
    for path in paths:
        try:
            table = read_table(path)
        except InputError as error:
            assert re.search("in a TSV|no name", str(error))
            continue
        read += 1
        assert path.suffix == ".csv" or "\\" not in path.read_text("utf-8")
        with path.open(encoding="utf-8", newline="") as file:
            rows = [tuple(cell.strip() for cell in row) for row in csv.reader(file, **dialect)]
        assert [table.header, *table.rows] == [row for row in rows if any(row)], path
    assert read >= share_read * len(paths) > 0


def test_wikipedia_s_html():
    folder = BENCHMARKS / "wtq" / "csv"
    assert "Team Record / W" in read_table(folder / "204-csv/118.html").header
    assert read_table(folder / "203-csv/454.html").shape[1] == 6  # A footnote spans 13 columns.
    assert "Tom Landry*" in read_table(folder / "204-csv/645.html").rows[0]  # Without its sort key.
