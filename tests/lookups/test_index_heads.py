import pytest
from support.probing import EXAMPLES, scores

import cellmech as cm


@pytest.mark.parametrize("token", ["cell", "delimiter"])
@pytest.mark.parametrize("architecture", ["llama", "deepseek_v2"])
def test_a_heads_probe_equals_scikit_learn(architecture, model_of, reference_of, token):
    model, hf = model_of(architecture), reference_of(architecture)
    (_, column_r2, _), _, _ = scores(model, hf, token, lambda seen: seen["z"][1][:, 3])
    heads = cm.rank_index_heads(model, EXAMPLES, "column", at=token)
    assert heads.data["r2"][1, 3] == pytest.approx(column_r2, abs=1e-3)
