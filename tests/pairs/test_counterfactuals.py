import pytest
import tiny
from support.spans import encoder

import cellmech as cm
from cellmech.tasks.counterfactuals import make_pairs
from cellmech.tasks.pairs import Pairs


def test_shared_leading_tokens_move_into_the_prompt():
    pair = cm.Pair.from_text("What is the", "Which is the", answer=" value of", foil=" value for").encode(encoder())
    assert tiny.tokenizer().decode(pair.clean.ids) == "What is the value"
    assert tiny.tokenizer().decode([pair.answer, pair.foil]) == " of for"
    with pytest.raises(cm.CellmechError, match="tokenise alike"):
        cm.Pair.from_text("a", "b", " value", " value of").encode(encoder())


@pytest.mark.parametrize("change", ["row", "column", "both"])
def test_a_swap_keeps_the_question_and_makes_the_foil_its_answer(change):
    for pair in make_pairs(encoder(), cm.generate(10, 6, 6), change, "swap"):
        clean, corrupt = pair.origin.clean, pair.origin.corrupt
        assert str(clean.question) == str(corrupt.question) and pair.foil != pair.answer
        row, column = (
            corrupt.table.row_headers.index(clean.table.row_headers[clean.cell[0]]),
            corrupt.table.header.index(clean.table.header[clean.cell[1]]),
        )
        assert pair.foil == " " + corrupt.table.rows[row][column]
        assert [row[1:] for row in clean.table.rows] == [row[1:] for row in corrupt.table.rows]


@pytest.mark.parametrize("given", [(["a b"], ["a c"], " x", " y"), ("a b", "a c", 11, 12)], ids=["lists", "ids"])
def test_a_pair_is_made_of_texts_alone(given):
    with pytest.raises(cm.CellmechError, match="must be one text"):
        cm.Pair.from_text(*given)


def test_joined_pairs_keep_what_each_part_left_out():
    one, two = make_pairs(encoder(), cm.generate(2, 3, 3), "row", "question")
    first, second = Pairs([one], {two.id: "long", "x": "odd"}, [one.id]), Pairs([two], {"x": "short"}, [two.id])
    joined = first + second
    assert joined == [one, two] and joined.retargeted == [one.id, two.id]
    assert joined.excluded == {f"{two.id}*": "long", "x": "odd", "x*": "short"}
    assert (first, first.excluded, first.retargeted) == ([one], {two.id: "long", "x": "odd"}, [one.id])
    from_plain = sum([first, second], [])  # noqa: RUF017
    assert (from_plain, vars(from_plain)) == (joined, vars(joined))


def test_a_result_counts_what_each_of_the_joined_lists_left_out(llama):
    tables = [cm.Table(["name", "city"], [[name, "Rome"]]) for name in ("Ann", "Bob")]
    lookups = cm.draw_lookups(tables[0], 2) + cm.draw_lookups(tables[1], 3)
    assert cm.measure_accuracy(llama, lookups).counts().startswith("2 examples used, 3 excluded")
