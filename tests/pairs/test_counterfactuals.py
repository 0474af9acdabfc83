import pytest
import tiny
from support.spans import encoder

import cellmech as cm
from cellmech.tasks.counterfactuals import make_pairs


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
