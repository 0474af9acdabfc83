import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from support.probing import EXAMPLES, samples, scores

import cellmech as cm
from cellmech.analyses.lookups.probes import _patterns
from cellmech.analyses.lookups.probing import HELD_OUT
from cellmech.tasks.splits import split


@pytest.mark.parametrize("token", ["cell", "delimiter"])
@pytest.mark.parametrize("architecture", ["llama", "deepseek_v2"])
def test_probes_equal_scikit_learn(architecture, model_of, reference_of, token):
    model, hf = model_of(architecture), reference_of(architecture)
    held_out, _ = split(EXAMPLES, HELD_OUT)
    result = cm.fit_probes(model, EXAMPLES)
    expected, y, new_y = scores(model, hf, token, lambda seen: seen["residual"][2])
    r2 = result.data["r2"].sel(token=token, layer=2)
    np.testing.assert_allclose([*r2.sel(target="index"), r2.sel(axis="row", target="fraction")], expected, atol=1e-3)
    assert set(result.data["table"].values) == {example.table_id for example in held_out}
    capped = [y[y[:, 0] == row, 2].mean() for row in new_y[:, 0]]
    assert result.data["row_cap"].sel(token=token) == pytest.approx(r2_score(new_y[:, 2], capped))


def test_position_alone_explains_tables_that_all_tokenise_alike(llama):
    rows = [[[a, b, c], [c, a, b], [b, c, a]] for a in "123" for b in "456" for c in "789"]
    examples = [type(EXAMPLES[0])(str(n), cm.Table("xyz", own), (0,), (1,), format="csv") for n, own in enumerate(rows)]
    data = cm.fit_probes(llama, examples).data
    np.testing.assert_allclose(data["position_r2"].sel(target="index"), 1)
    assert (data["position_r2"].sel(target="shuffled") < 0.2).all()


def test_a_saved_probe_reads_a_new_table(llama, model_of, reference_of, tmp_path):
    cm.fit_probes(llama, EXAMPLES).save(tmp_path / "probes.nc")
    new, hf = cm.generate(1, 3, 4, seed=7), reference_of("llama")
    read = cm.apply_probes(llama, tmp_path / "probes.nc", new[0].table)
    (x, y), (new_x, _) = (
        samples(llama, hf, part, "delimiter", lambda s: s["residual"][1])
        for part in (split(EXAMPLES, HELD_OUT)[1], new)
    )
    expected = Ridge(1.0).fit(x, y[:, 1]).predict(new_x).reshape(3, 4)
    np.testing.assert_allclose(
        read.data["predicted"].sel(token="delimiter", layer=1, axis="column"), expected, atol=1e-3
    )
    assert read.figure().data
    with pytest.raises(cm.CellmechError, match="other weights"):
        cm.apply_probes(model_of("llama", seed=1), tmp_path / "probes.nc", new[0].table)


def test_splitting_by_token_puts_every_table_on_both_sides(llama):
    result = cm.fit_probes(llama, EXAMPLES, split="token")
    assert result.data.sizes["example"] == result.settings["fitted_on"] == 20


def test_a_perfect_reading_is_a_sawtooth_and_a_staircase():
    np.testing.assert_allclose(_patterns(np.indices((4, 5))[None].astype(float))[0], [[0, 1, 0], [1, -1, 0]])


def test_too_few_tables_are_an_error(llama):
    with pytest.raises(cm.CellmechError, match="Too few tables"):
        cm.fit_probes(llama, EXAMPLES[:3])
