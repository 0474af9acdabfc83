import numpy as np
import oracle
import pandas as pd
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support.patching import usable
from transformer_lens import patching

import cellmech as cm
from cellmech.analyses.pairs import sites
from cellmech.engine.packing.packed import PackedPass
from cellmech.engine.sites import NAMES
from cellmech.errors import InputError, NoExamplesError
from cellmech.figures.registry import view

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")

STREAM_SITES = ("resid_pre", "resid_mid", "resid_post", "attn_out", "mlp_out")


def text_pair(model, clean="| a | b | c | d", corrupt="| a | e | c | d"):
    """A random model's gap has either sign, so the answers are put in the order that makes it positive."""
    pair = cm.Pair.from_text(clean, corrupt, " |", "\n")
    encoded = cm.show_regions(model, pair)
    with torch.no_grad():
        first, second = (model(torch.tensor([side.ids]))[0, -1] for side in (encoded.clean, encoded.corrupt))
    gap = first - second
    return pair if gap[encoded.answer] > gap[encoded.foil] else cm.Pair.from_text(clean, corrupt, "\n", " |")


def sweep(model, pairs, site, **options):
    return cm.patch_sites(model, pairs, site, **{"min_gap": 0} | options)


@torch.no_grad()
def by_transformer_lens(model, pair, site, setter, cells, direction="denoise"):
    """Without gradients its setters write in place, which makes its resid_mid right on the bridge too."""
    encoded = cm.show_regions(model, pair)
    donor, patched = (torch.tensor([side.ids]) for side in (encoded.clean, encoded.corrupt))
    if direction == "noise":
        donor, patched = patched, donor
    _, cache = model.run_with_cache(donor, names_filter=lambda name: name.endswith(f"hook_{site}"))

    def margin(logits):
        return logits[0, -1, encoded.answer] - logits[0, -1, encoded.foil]

    index = pd.DataFrame(cells)
    return patching.generic_activation_patch(model, patched, cache, margin, setter, site, index_df=index).numpy()


def telling_cells(result, count=4):
    """The cells with the largest effects, and the last one, which is in the last layer."""
    effect = result.data["effect"].to_numpy()
    flat = [*np.argsort(-abs(effect), axis=None)[:count], effect.size - 1]
    return np.transpose(np.unravel_index(flat, effect.shape))


@pytest.mark.parametrize(
    "architecture",
    [
        "qwen3",
        "granitemoe",
        pytest.param("olmoe", marks=pytest.mark.slow),
        pytest.param("gpt2", marks=pytest.mark.slow),
    ],
)
def test_each_position_of_every_site_matches_transformer_lens(architecture, model_of):
    model = model_of(architecture)
    pair = text_pair(model)
    for site in NAMES:
        if architecture == "gpt2" and site.startswith("rot_"):
            continue
        result = sweep(model, pair, site, positions="each")
        cells = telling_cells(result)
        setter, index = patching.layer_pos_head_vector_patch_setter, cells
        if site in STREAM_SITES:
            setter = patching.layer_pos_patch_setter
        elif site == "pattern":
            setter, index = patching.layer_head_pos_pattern_patch_setter, cells[:, [0, 2, 1]]
        assert result.provenance["engine"] == "packed" and abs(result.data["effect"]).max() > 0.01
        found = result.data["metric"].to_numpy()[tuple(cells.T)]
        assert_allclose(found, by_transformer_lens(model, pair, site, setter, index), atol=1e-4, err_msg=site)


@pytest.mark.parametrize(("site", "direction"), [("k", "denoise"), ("pattern", "noise")])
def test_all_positions_together_match_transformer_lens(llama, site, direction):
    pair = text_pair(llama)
    result = sweep(llama, pair, site, positions="all", direction=direction)
    setter = patching.layer_head_vector_patch_setter if site == "k" else patching.layer_head_pattern_patch_setter
    cells = telling_cells(result)
    expected = by_transformer_lens(llama, pair, site, setter, cells, direction)
    assert_allclose(result.data["metric"].to_numpy()[tuple(cells.T)], expected, atol=1e-4)
    # Two key-value heads serve four query heads, so the keys' effects rank no heads.
    assert result.data.sizes["head"] == (2 if site == "k" else 4)
    assert isinstance(result, cm.Ranking) == (site == "pattern")


def test_latent_attention_is_patched_by_its_true_heads(model_of):
    model = model_of("deepseek_v2")
    pair = text_pair(model)
    for site in ("q", "v", "z"):
        fast = sweep(model, pair, site, layers=[1])
        with model.hooks(fwd_hooks=[("blocks.0.hook_resid_pre", lambda x, hook: x)]), pytest.warns(match="hooks"):
            slow = sweep(model, pair, site, layers=[1])
        assert fast.data.sizes["head"] == 4 and fast.provenance["engine"] == "packed"
        assert_allclose(fast.data["metric"], slow.data["metric"], atol=1e-4)
    with pytest.raises(NoExamplesError, match="q cannot move to another position"):
        sweep(model, text_pair(model, corrupt="| a | e | f | c | d"), "q")


@pytest.mark.skipif(tiny.HOOKED, reason="only the bridge loads this OPT")
def test_a_site_that_fails_its_check_takes_its_donor_from_a_plain_run_too(model_of):
    """OPT scales its queries before attention is given them, and TransformerLens's hook comes before that."""
    model = model_of("opt_post_norm")
    pair = text_pair(model)
    with pytest.warns(cm.CellmechWarning, match="query differ from plain"):
        rotated = sweep(model, pair, "rot_q", layers=[1])
    assert_allclose(rotated.data["metric"], sweep(model, pair, "q", layers=[1]).data["metric"], atol=1e-4)


def test_it_agrees_with_the_sweeps_of_heads_and_regions(llama, reference_of):
    pairs = usable(llama, reference_of("llama"), "row", "question", 2)
    regions, expected = sweep(llama, pairs, "resid_pre", positions="regions"), cm.patch_regions(llama, pairs, min_gap=0)
    assert list(regions.data["region_name"]) == list(expected.data["region_name"])
    for name in ("effect", "effect_low"):
        assert_allclose(regions.data[name], expected.data[name], atol=1e-3)
    unequal = text_pair(llama, corrupt="| a | e | f | c | d")
    expected = cm.patch_heads(llama, unequal, min_gap=0)
    assert_allclose(sweep(llama, unequal, "z").data["effect"], expected.data["effect"], atol=1e-4)


def entropy(logits, pair):
    return torch.distributions.Categorical(logits=logits).entropy()


@pytest.mark.parametrize("direction", ["denoise", "noise"])
@pytest.mark.parametrize("name", ["log-prob", "kl", "entropy"])
def test_metrics_are_those_of_plain_transformers(llama, reference_of, name, direction):
    hf, pair = reference_of("llama"), text_pair(llama)
    encoded = cm.show_regions(llama, pair)
    (clean, of_clean), (corrupt, of_corrupt) = (oracle.run(hf, side.ids) for side in (encoded.clean, encoded.corrupt))
    ids, donor = (encoded.corrupt.ids, of_clean) if direction == "denoise" else (encoded.clean.ids, of_corrupt)
    patched, _ = oracle.run(hf, ids, residual={1: oracle.write(-1, donor["residual"][1][-1])})
    runs = [torch.distributions.Categorical(logits=output.logits[0, -1]) for output in (clean, corrupt, patched)]
    by_hand = {
        "log-prob": lambda run: run.logits[encoded.answer],
        "kl": lambda run: torch.distributions.kl_divergence(runs[0], run),
        "entropy": lambda run: run.entropy(),
    }
    high, low, value = (float(by_hand[name](run)) for run in runs)
    metric = cm.Metric(name, entropy) if name == "entropy" else name
    result = sweep(llama, pair, "resid_post", metric=metric, direction=direction)
    share = (value - low if direction == "denoise" else high - value) / (high - low)
    assert result.settings["metric"] == name and result.data["weight"] > 0
    assert result.data["metric"][0] == pytest.approx(value, abs=1e-4)
    # The last block's output at the last token decides every logit.
    assert_allclose(result.data["effect"][[0, -1]], [share, 1], atol=5e-3)


def test_the_answer_travels_through_attention_in_the_counting_model(wired):
    model = wired("counting")
    pairs = cm.counterfactuals(model, cm.generate(3, 3, 3), "column", "question")
    mover = cm.patch_heads(model, pairs).top(1)[0]
    effect = {site: cm.patch_sites(model, pairs, site, layers=[mover.layer]).data["effect"] for site in ("q", "k", "v")}
    # The question changes where the mover looks, and not what the table offers it.
    assert effect["q"].sel(head=mover.head) > 0.9
    assert abs(effect["k"]).max() < 0.05 and abs(effect["v"]).max() < 0.05


def test_a_sweep_of_every_position_and_head_keeps_to_its_budget_and_shows_progress(llama, monkeypatch, capsys):
    pair = text_pair(llama)
    expected, rows, run = sweep(llama, pair, "z", positions="each"), [], PackedPass.run
    capsys.readouterr()
    monkeypatch.setattr(PackedPass, "run", lambda self: rows.append(sum(map(len, self.branches))) or run(self))
    monkeypatch.setattr(sites, "QUIET_SECONDS", 0)
    # This is room for a row of 20 tokens.
    found = sweep(llama, pair, "z", positions="each", memory=20 * 2 * 4 * 48 * 64)
    assert max(rows) <= 20 < sum(rows) / 5
    assert_allclose(found.data["metric"], expected.data["metric"], atol=1e-4)
    out, err = capsys.readouterr()
    assert not out and f"/{found.data['effect'].size} " in err


@pytest.mark.parametrize(
    ("site", "positions", "dims"),
    [
        ("mlp_out", "last", ("layer",)),
        ("k", "all", ("layer", "head")),
        ("attn_out", "each", ("layer", "position")),
        ("q", "regions", ("layer", "region", "head")),
    ],
)
def test_every_shape_of_result_is_saved_and_drawn(llama, tmp_path, site, positions, dims):
    result = sweep(llama, text_pair(llama, "<b> | b | c", "<b> | e | c"), site, positions=positions)
    result.save(tmp_path / "sites.nc")
    opened = cm.load_result(tmp_path / "sites.nc")
    assert opened.data["effect"].dims == dims and opened.data.equals(result.data)
    drawn, largest = opened.figure().data[-1], float(abs(result.data["effect"]).max())
    assert np.abs(drawn.y if dims == ("layer",) else drawn.z).max() == pytest.approx(largest)
    assert "<" not in "".join(map(str, drawn.x)) and f"{largest:.2f}" in view(opened).finding(opened)


def test_gaps_of_both_signs_are_warned_of(llama):
    pairs = [text_pair(llama), text_pair(llama, "| a | e | c | d", "| a | b | c | d")]
    with pytest.warns(cm.CellmechWarning, match="gaps cancel"):
        sweep(llama, [*pairs, text_pair(llama, "| b", "| e")], "mlp_out", metric=cm.Metric("entropy", entropy))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site": "mlp"}, "Choose from resid_pre, resid_mid, .*pattern"),
        ({"positions": "first"}, "Choose from last, all, each, regions"),
        ({"metric": "loss"}, "Choose from logit-diff, log-prob, kl, or give a cm.Metric"),
        ({"metric": entropy}, "give a cm.Metric"),
        ({"metric": cm.Metric("kl", entropy)}, "names a built-in metric"),
        ({"metric": cm.Metric("all", lambda logits, pair: logits)}, r"returned the shape \(1, \d+\)"),
        ({"metric": cm.Metric("mean", lambda logits, pair: logits.mean())}, r"returned the shape \(\)"),
        ({"metric": cm.Metric("root", lambda logits, pair: logits.amin(-1).sqrt())}, "returned NaN"),
        ({"layers": [3]}, "no layer 3"),
    ],
    ids=["site", "positions", "metric", "bare function", "taken name", "too many", "too few", "NaN", "layer"],
)
def test_bad_input_is_refused(llama, options, message):
    with pytest.raises(InputError, match=message):
        sweep(llama, text_pair(llama), **{"site": "z"} | options)


def test_a_metric_of_the_logits_alone_is_refused_before_any_run():
    with pytest.raises(InputError, match=r"f\(logits, pair\)"):
        cm.Metric("first", lambda logits: logits[:, 0])


@pytest.mark.parametrize("positions", ["last", "each", "regions"])
def test_no_pairs_are_said_to_be_none(llama, positions):
    with pytest.raises(NoExamplesError, match="none was given"):
        sweep(llama, [], "z", positions=positions)


def test_what_needs_equal_lengths_says_so(llama):
    unequal = text_pair(llama, corrupt="| a | e | f | c | d")
    for pairs in (unequal, [text_pair(llama), text_pair(llama, "| b", "| e")]):
        with pytest.raises(InputError, match="needs prompts of one length"):
            sweep(llama, pairs, "z", positions="each")
    with pytest.raises(NoExamplesError, match="rot_q cannot move to another position"):
        sweep(llama, unequal, "rot_q")


def test_a_metric_that_cannot_tell_the_prompts_apart_has_no_effects(llama):
    with pytest.raises(NoExamplesError, match="the same for both prompts"):
        sweep(llama, text_pair(llama), "z", metric=cm.Metric("one", lambda logits, pair: torch.ones(len(logits))))
