from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain

from cellmech.analyses.questions.attention_case import follow_attention


def test_the_grid_holds_each_cells_attention(llama, reference_of):
    data = follow_attention(llama, QUESTIONS[0], limits=LIMITS).data
    plain = Plain(llama, reference_of("llama"), QUESTIONS[0])
    for row, column in [(-1, 1), (1, 0)]:
        expected = plain.weights[..., plain.keys(("cell", row, column))].sum(-1).mean(1)
        assert_allclose(data["attention"].sel(row=row, column=column), expected, **CLOSE)
    assert data["text"].sel(row=1, column=0) == QUESTIONS[0].table.rows[1][0]
