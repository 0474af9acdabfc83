from random import Random

import pytest

from cellmech.tasks.forms import same_value

SAME = [
    *[("1717.68", "$1,717.68"), ("1,717.68 USD", "$1717.68"), ("1717.68", "1.717,68 €"), ("12.5", "12,50")],
    *[("1234567", "1 234 567"), ("1234567", "12,34,567"), ("1234.5", "1'234.50"), ("0.5", ".50"), ("0.125", "0,125")],
    *[("-1234.1", "($1,234.10)"), ("-5", "−5"), ("$-5", "-$5"), ("-5", "5-"), ("5", "+5"), ("12.", "12.0")],
    *[("47.5", "47.5%"), ("0.475", "47.5 %")],
    *[("March 8, 2024", "2024-03-08"), ("19/03/2024", "03/19/2024"), ("2017-10-11", "2017-10-11 00:00:00")],
    *[("**Oslo**", "Oslo"), ('"new  york".', "New York"), ("“Oslo”", "Oslo"), ("`$5`", "5"), ("so-1049", "SO-1049")],
]
DIFFERENT = [
    *[("1234.10", "-$1,234.10"), ("1234", "(1,234)"), ("5", "−5"), ("5", "5-"), ("5", "–5"), ("5", "--5")],
    *[("1717.7", "$1,717.68"), ("1717", "$1,717.68"), ("171768", "$1,717.68"), ("1.717", "1,717"), ("1717", "1.717")],
    *[("125", "12,5"), ("125", "0,125"), ("123", "1,2,3"), ("12", "1 2"), ("2134", "02134"), ("106", "10⁶")],
    *[("€5", "$5"), ("5%", "$5"), ("5", "$5M"), ("5", "5 million"), ("5", "<5"), ("5", "5+"), ("5 mW", "5 MW")],
    *[("4.75", "47.5%"), ("0.475%", "47.5"), ("1049", "SO-1049"), ("12345678901234567890", "12345678901234567891")],
    *[("2024-03-04", "03/04/2024"), ("2024-03-08", "2024-08-03"), ("2017-10-11", "2017-10-11 09:30:00")],
    *[("", ""), (".", ""), ("0", ""), ("0", "-")],
]


@pytest.mark.parametrize(("pairs", "expected"), [(SAME, True), (DIFFERENT, False)], ids=["same", "different"])
def test_forms_of_a_value(pairs, expected):
    assert [pair for pair in pairs if {same_value(*pair), same_value(*reversed(pair))} != {expected}] == []


def written(cents, random):
    size = abs(cents) / 100
    european = f"{size:,.2f} €".translate(str.maketrans(",.", ".,"))
    text = random.choice([f"{size}", f"{size:.2f}", f"€{size:,.2f}", f"EUR {size:,.2f}", european])
    return random.choice([f"-{text}", f"({text})", f"−{text}"]) if cents < 0 else text


def test_two_amounts_match_in_any_forms_only_if_they_are_equal():
    random = Random(0)
    for _ in range(2000):
        cents = random.choice([-1, 1]) * random.randrange(1, 10 ** random.randint(1, 9))
        other = random.choice([cents, -cents, cents + 1, cents * 10, cents * 100, cents * 1000])
        texts = written(cents, random), written(other, random)
        assert same_value(*texts) == (cents == other), texts
