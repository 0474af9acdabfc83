import numpy as np
import oracle
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from support.probing import EXAMPLES, scores

import cellmech as cm
from cellmech.analyses.lookups.probing import HELD_OUT
from cellmech.tasks.splits import split


@pytest.mark.parametrize("token", ["cell", "delimiter"])
@pytest.mark.parametrize("architecture", ["llama", "deepseek_v2"])
def test_a_heads_probe_equals_scikit_learn(architecture, model_of, reference_of, token):
    model, hf = model_of(architecture), reference_of(architecture)
    (_, column_r2, _), _, _ = scores(model, hf, token, lambda seen: seen["z"][1][:, 3])
    heads = cm.rank_index_heads(model, EXAMPLES, "column", at=token)
    assert heads.data["r2"][1, 3] == pytest.approx(column_r2, abs=1e-3)


@pytest.mark.parametrize("format", ["markdown", "csv", "html"])
def test_heads_at_line_breaks_equal_scikit_learn(llama, reference_of, format):
    examples = cm.generate(10, (3, 5), 3, format=format)

    def at_line_breaks(part):
        x, y = [], []
        for example in part:
            ids, height = oracle.encoder(llama).encode(example.prompt).ids, len(example.table.rows)
            breaks = [at for at, token in enumerate(ids) if "\n" in llama.tokenizer.decode([token])]
            # The last row, the question and any "</table>" each end in a line break that opens no row.
            opening = breaks[: -3 if format == "html" else -2][-height:]
            x += oracle.run(reference_of("llama"), ids)[1]["z"][1][opening, 3].tolist()
            y += range(height)
        return np.array(x), np.array(y)

    (new_x, new_y), (x, y) = map(at_line_breaks, split(examples, HELD_OUT))
    expected = r2_score(new_y, Ridge(1e-6).fit(x, y).predict(new_x))
    heads = cm.rank_index_heads(llama, examples, "row", at="line break", penalty=1e-6)
    assert heads.data["r2"][1, 3] == pytest.approx(expected, abs=1e-3)
