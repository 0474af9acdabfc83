"""A huge count is refused in one line, before a model is loaded or a folder is made."""

import pytest

HUGE = 10_000_000


@pytest.mark.parametrize(
    ("words", "limit"),
    [
        ("study --tables", "100,000"),
        ("study --questions", "100,000"),
        ("study --swap-pairs", "100,000"),
        ("study --controls", "1,000"),
        ("study --executor ray --workers", "1,000"),
        ("heads --tables", "100,000"),
        ("circuit --tables", "100,000"),
        ("circuit --controls", "1,000"),
        ("generate --tables", "100,000"),
    ],
)
def test_a_huge_count_is_refused_with_its_limit(command, tmp_path, monkeypatch, words, limit):
    monkeypatch.chdir(tmp_path)
    model = [] if words.startswith("generate") else ["--model", tmp_path / "absent"]
    status, printed, (error,) = command(*words.split(), HUGE, *model)
    assert (status, printed) == (1, "") and f"at most {limit}; got 10,000,000" in error
    assert not list(tmp_path.iterdir())
