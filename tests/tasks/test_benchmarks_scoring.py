"""Each benchmark's scoring rule, and the cell that holds an answer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cellmech.errors import InputError
from cellmech.tables.table import Merge, Table
from cellmech.tasks.benchmarks import BENCHMARKS, Question, gsm8k_answer, is_correct

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def ask(source, *answers, **fields):
    return Question("q", source, "Which?", answers, **fields)


@pytest.mark.parametrize(
    ("gold", "canonical", "predicted", "right"),
    [
        ("oak|elm", "", "elm|oak", True),
        ("oak|elm", "", "elm|oak|Oak", True),
        ("oak|oak", "", "oak", True),
        ("oak|elm", "", "oak", False),
        ("oak|elm", "", "oak|oak", False),
        ("oak", "", "oak|elm", False),
        ("4", "4.0", "4|4.0", True),
        ("4", "4.0", "4.0000001", True),
        ("4", "4.0", "4.00001", False),
        ("100,000", "100000.0", "100000", True),
        ("100,000", "100000.0", "100,000", True),
        ("100000", "100000.0", "100,000", False),
        ("100000", "100000.0", "100_000", False),
        ("12 km", "12.0", "12", True),
        ("12", "12.0", "12 km", False),
        ("June 3, 1871", "1871-06-03", "1871-6-3", True),
        ("June 3, 1871", "1871-06-03", "1871-06-04", False),
        ("June 3, 1871", "1871-06-03", "3 June 1871", False),
        ("3 June", "xxxx-06-03", "xx-06-03", True),
        ("3 June", "xxxx-06-03", "1871-06-03", False),
        ("in 1871", "1871-xx-xx", "1871", True),
        ("1871", "1871.0", "1871-xx-xx", True),
        ("7-20-3", "", "07-20-03", False),
        ("Nan", "", "nan", True),
        ("Infinity", "", "inf", False),
    ],
)
def test_wtq(gold, canonical, predicted, right):
    question = ask("wtq", *gold.split("|"), canonical=canonical.split("|") if canonical else ())
    assert is_correct(question, predicted.split("|")) is right


@pytest.mark.parametrize("source", ["wtq", "hitab"])
@pytest.mark.parametrize(
    ("gold", "predicted", "right"),
    [
        ("Émile Brûlé", "emile brule", True),
        ("Pike’s \u201cLeap\u201d", 'pike\'s "leap"', True),
        ("north–south", "north-south", True),
        ("Oak†*", "oak", True),
        ("Oak[3][note a]", "oak", True),
        ("Oak (tree)", "oak", True),
        ('"Oak (tree)[2]" ‡', "oak", True),
        ("Oak(tree)", "oak", False),
        ("Oak (old) Lane", "oak lane", False),
        ("[oak]", "[elm]", False),
        ("(oak)", "(elm)", False),
        ('"Oak" or "Elm"', 'oak" or "elm', False),
        ("Oak.", "oak", True),
        ("Oak..", "oak", False),
        ("Oak (tree).", "oak", False),
        (" Old\u00a0 Oak\nLane", "old oak lane", True),
    ],
)
def test_text_is_normalised(source, gold, predicted, right):
    assert is_correct(ask(source, gold), [predicted]) is right


@pytest.mark.parametrize(
    ("gold", "predicted", "right"),
    [
        ("52", "52%", True),
        ("0.52", "52%", False),
        ("5", "(5)", True),
        ("-5", "(5)", False),
        ("5", "(5%)", False),
        ("5", "$5", False),
        ("2008", "2008.0", True),
        ("1234", " 1,234 ", True),
        ("0.25", "0.250009", True),
        ("0.25", "0.25002", False),
        ("oak|2", "Oak|2.0", True),
        ("oak|2", "2|oak", False),
        ("oak", "oak|oak", False),
    ],
)
def test_hitab(gold, predicted, right):
    assert is_correct(ask("hitab", *gold.split("|")), predicted.split("|")) is right


@pytest.mark.parametrize("source", ["aitqa", "generated"])
@pytest.mark.parametrize(
    ("gold", "predicted", "right"),
    [
        ("$3,150", "3150", True),
        ("3,150", "$ 3,150.00", True),
        ("6.25¢", "6.25", True),
        ("7.0 %", "7%.", True),
        ("(412)", "-412", True),
        ("$(412)", "−$412", True),
        ("(2.5)%", "-2.5%", True),
        ("(412)", "412", False),
        ("412", "(412", False),
        ("6.25¢", "$6.25", False),
        ("7%", "0.07", False),
        ("7.04", "7", False),
        ("15", "1,5", False),
        ("007", "7", False),
        ("412", "412 million", False),
        ("12345678901234567890", "12345678901234567891", False),
        ("Cabin  Crew", '"cabin crew".', True),
        ("Crew (cabin)", "Crew (ground)", False),
        ("C++", "C", False),
        (".", "", False),
    ],
)
def test_aitqa(source, gold, predicted, right):
    assert is_correct(ask(source, gold), [predicted]) is right


@pytest.mark.parametrize(
    ("predicted", "label"),
    [
        ("1", "1"),
        (" 0 ", "0"),
        ("True.", "1"),
        ("refuted", "0"),
        ("10", None),
        ("not true", None),
        ("", None),
    ],
)
def test_tabfact(predicted, label):
    for gold in "01":
        assert is_correct(ask("tabfact", gold), [predicted]) is (gold == label)


@pytest.mark.parametrize(
    ("gold", "predicted", "right"),
    [
        ("18", "18", True),
        ("18", " 18 pears", True),
        ("18", "18.0", False),
        ("18", "18.", False),
        ("18", "$18", False),
        ("18", "-18", False),
        ("-18", "-18", True),
        ("4200", "4,200", True),
    ],
)
def test_gsm8k(gold, predicted, right):
    assert is_correct(ask("gsm8k", gold), [predicted]) is right


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        ("3 + 4\n#### -1,207 pears", "-1207"),
        ("#### Working\n#### 7\n#### 8", "7"),
        ("#### 18.", "18."),
        ("It is 18", None),
        ("####18", None),
    ],
)
def test_gsm8k_answer(response, answer):
    assert gsm8k_answer(response) == answer


@pytest.mark.parametrize("source", BENCHMARKS)
def test_no_answer_and_a_hedge_are_wrong(source):
    assert not is_correct(ask(source, "1"), [])
    assert not is_correct(ask(source, "1"), ["1", "0"])


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: is_correct(ask("wtq", "7"), "77"),
        lambda: Question("q", "wtq", "Which?", "77"),
        lambda: ask("squad", "7"),
        lambda: ask("wtq"),
        lambda: ask("wtq", "7", "8", canonical=("7.0",)),
    ],
)
def test_mistaken_arguments_are_refused(mistake):
    with pytest.raises(InputError):
        mistake()


ORCHARD = Table(
    ["tree", "height", "plot"],
    [["oak", "1,200", "east"], ["elm", "1", "east"], ["ash", "8", "8"], ["yew", "", "west"]],
    merges=[Merge(0, 2, 1, 2)],
)


@pytest.mark.parametrize(
    ("source", "answers", "cell"),
    [
        ("wtq", ["Elm"], (1, 0)),
        ("wtq", ["east"], (0, 2)),
        ("hitab", ["1200"], (0, 1)),
        ("generated", ["west"], (3, 2)),
        ("wtq", ["1200"], None),
        ("wtq", ["8"], None),
        ("wtq", ["height"], None),
        ("wtq", ["*"], None),
        ("wtq", ["oak", "elm"], None),
        ("tabfact", ["1"], None),
        ("gsm8k", ["1"], None),
    ],
)
def test_answer_cell(source, answers, cell):
    assert ask(source, *answers, table=ORCHARD).answer_cell == cell


@quick
@given(st.lists(st.text('a1 .,-()[]"$%*x_²\n') | st.text(), min_size=1, max_size=3))
def test_the_gold_answer_is_right(answers):
    for source in ("wtq", "hitab", "aitqa"):
        assert is_correct(ask(source, *answers), answers)


@quick
@given(st.integers(-(10**9), 10**9), st.integers(1, 10**4))
def test_another_integer_is_wrong(number, step):
    for source in BENCHMARKS:
        assert not is_correct(ask(source, str(number)), [str(number + step)])


def test_a_prediction_may_come_from_a_generator():
    assert is_correct(Question("q", "wtq", "How many?", ("1",)), (item for item in ["1"]))
