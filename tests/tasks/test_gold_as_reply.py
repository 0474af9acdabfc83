"""A gold answer, given as the reply, is right whatever marks it ends in."""

import pytest

from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.questions import pose

TABLE = Table(["tree", "note"], [["oak", "felled"]])


@pytest.mark.parametrize("source", ["wtq", "hitab", "aitqa"])
@pytest.mark.parametrize(
    "gold", ["Felled (July 2007).", "Felled [2].", '"Oak".', "Oak*.", "And so...", "5*", "*", "A|B"]
)
def test_the_gold_answer_is_right_and_another_is_not(source, gold):
    posed = pose(Question("q", source, "What of the oak?", (gold,), TABLE))
    assert posed.read(gold).outcome == "right"
    assert posed.read("Planted (July 2007).").outcome == "wrong"


def test_so_is_one_in_bold_or_among_several():
    posed = pose(Question("q", "wtq", "What of the oak?", ("Felled (July 2007).", "Sold"), TABLE), reasoning=True)
    assert posed.read("It says so.\nAnswer: Sold | **Felled (July 2007).**").outcome == "right"
