from random import Random

import numpy as np
import oracle
import pytest
import tiny
import torch

import cellmech as cm
from cellmech.analyses.pairs import sweeping
from cellmech.engine.edits import edit_residual
from cellmech.engine.packing import packed
from cellmech.engine.packing.attending import QUERIES, attend, attend_edited
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import baselines, contrasts, sweep

pytestmark = pytest.mark.filterwarnings("error::cellmech.errors.CellmechWarning")


def usable(model, hf, change, protocol, count=1):
    """Pairs whose gap is positive, since a random model's has either sign."""
    found = []
    for pair in cm.counterfactuals(model, cm.generate(40, 3, 4), change, protocol):
        encoded = pair.encode(oracle.encoder(model))
        if oracle.margin(hf, encoded.clean.ids, encoded) - oracle.margin(hf, encoded.corrupt.ids, encoded) > 0.01:
            found.append(pair)
        if len(found) == count:
            return found
    raise AssertionError("no usable pair")


def sides(encoded, direction):
    """The donor's tokens, and those that are patched."""
    return (encoded.clean.ids, encoded.corrupt.ids)[:: 1 if direction == "denoise" else -1]


@pytest.mark.parametrize(
    ("change", "protocol", "direction"),
    [("column", "swap", "denoise"), ("row", "question", "denoise"), ("row", "question-first", "noise")],
)
def test_every_region_equals_the_loop(architecture, model_of, reference_of, change, protocol, direction):
    model, hf = model_of(architecture), reference_of(architecture)
    (pair,) = usable(model, hf, change, protocol)
    data = cm.patch_regions(model, [pair], direction=direction, min_gap=0).data
    encoded = pair.encode(oracle.encoder(model))
    donor, patched = sides(encoded, direction)
    cache, regions, last = oracle.run(hf, donor)[1]["residual"], encoded.regions(), len(encoded) - 1
    spans = [*regions.values(), range(regions[15].start, last), range(last, last + 1)]
    expected = [
        [
            oracle.margin(hf, patched, encoded, residual={n: oracle.write(list(s), cache[n][list(s)])}) if s else np.nan
            for s in spans
        ]
        for n in range(3)
    ]
    np.testing.assert_allclose(np.c_[data["logit_diff"], data["end_logit_diff"]], expected, atol=1e-4)
    clean, corrupt = (oracle.margin(hf, side.ids, encoded) for side in (encoded.clean, encoded.corrupt))
    moved = np.array(expected)[:, :15] - corrupt if direction == "denoise" else clean - np.array(expected)[:, :15]
    np.testing.assert_allclose(data["effect"] * (clean - corrupt), moved, atol=1e-4)
    assert np.nanmax(np.abs(moved)) > 5e-3


@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_every_head_equals_the_loop(architecture, model_of, reference_of, direction):
    model, hf = model_of(architecture), reference_of(architecture)
    pairs = usable(model, hf, "both", "question", count=2)
    data = cm.patch_heads(model, pairs, direction=direction, min_gap=0).data
    for index, pair in enumerate(pairs):
        encoded = pair.encode(oracle.encoder(model))
        donor, patched = sides(encoded, direction)
        cache = oracle.run(hf, donor)[1]["z"]
        expected = [
            [oracle.margin(hf, patched, encoded, z={n: oracle.write((-1, h), cache[n][-1, h])}) for h in range(4)]
            for n in range(3)
        ]
        np.testing.assert_allclose(data["logit_diff_by_example"][index], expected, atol=1e-4)
        assert np.ptp(expected) > 1e-3
        patterns = torch.cat(oracle.run(hf, encoded.clean.ids, output_attentions=True)[0].attentions)
        on_target = patterns[:, :, -1, encoded.clean.positions(("cell", *pair.origin.clean.cell))].sum(-1)
        np.testing.assert_allclose(data["attention_by_example"][index], on_target, atol=1e-5)


def test_patching_everything_gives_one_and_nothing_gives_zero(architecture, model_of, reference_of):
    model = model_of(architecture)
    runner = Runner(model)
    (run,) = contrasts(runner, [usable(model, reference_of(architecture), "column", "swap")[0].encode(runner.encoder)])
    everywhere = range(len(run.clean))
    patches = [
        [edit_residual(n, everywhere, side["residual", n])] for side in (run.clean, run.corrupt) for n in range(3)
    ]
    clean, corrupt = baselines(runner, run)
    np.testing.assert_allclose(sweep(runner, [run], [patches])[0], [clean] * 3 + [corrupt] * 3, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_table_is_exactly_zero_under_cls_protocol(folder_of, dtype):
    model = cm.load_model(folder_of("llama"), dtype=dtype)
    pairs = cm.counterfactuals(model, cm.generate(8, 4, 4), "column", "question")
    effect = cm.patch_regions(model, pairs, min_gap=0).data["effect"]
    assert effect.dims == ("layer", "region") and effect["region"].values.tolist() == list(range(1, 16))
    assert (effect.sel(region=slice(1, 11)) == 0).all()
    assert effect.sel(layer=0, region=12) == pytest.approx(1, abs=1e-3 if dtype == "float32" else 0.2)


def test_both_averages_by_hand(llama, reference_of):
    pairs = usable(llama, reference_of("llama"), "column", "swap", count=3)
    data = cm.patch_heads(llama, pairs, min_gap=0).data
    clean, corrupt = (data[f"{side}_logit_diff_by_example"].values[:, None, None] for side in ("clean", "corrupt"))
    gain = data["logit_diff_by_example"].values - corrupt
    np.testing.assert_allclose(data["effect"], gain.mean(0) / (clean - corrupt).mean(), atol=1e-5)
    ratios = cm.patch_heads(llama, pairs, min_gap=0, average="mean-of-ratios").data["effect"]
    np.testing.assert_allclose(ratios, (gain / (clean - corrupt)).mean(0), atol=1e-5)


def test_the_memory_budget_bounds_the_row_and_not_the_answer(llama, reference_of, monkeypatch):
    pairs, rows = usable(llama, reference_of("llama"), "column", "swap", count=2), []
    roomy = cm.patch_regions(llama, pairs, min_gap=0)
    run = packed.PackedPass.run
    monkeypatch.setattr(packed.PackedPass, "run", lambda self: (rows.append(sum(map(len, self.branches))), run(self)))
    tight = cm.patch_regions(llama, pairs, min_gap=0, memory=5_000_000)
    assert max(rows) <= Runner(llama, 5_000_000).row_tokens < 250
    np.testing.assert_allclose(tight.data["logit_diff_by_example"], roomy.data["logit_diff_by_example"], atol=1e-4)


def test_running_out_of_gpu_memory_halves_the_row(llama, reference_of, monkeypatch):
    pairs, run = usable(llama, reference_of("llama"), "column", "swap"), packed.PackedPass.run
    expected = cm.patch_regions(llama, pairs, min_gap=0).data["logit_diff"]

    def cramped(self):
        if sum(map(len, self.branches)) > 300:
            raise torch.OutOfMemoryError
        run(self)

    monkeypatch.setattr(packed.PackedPass, "run", cramped)
    np.testing.assert_allclose(cm.patch_regions(llama, pairs, min_gap=0).data["logit_diff"], expected, atol=1e-4)


def text_pair(model, hf, clean, corrupt):
    pair = cm.Pair.from_text(clean, corrupt, " of", " for")
    encoded = pair.encode(oracle.encoder(model))
    gap = oracle.margin(hf, encoded.clean.ids, encoded) - oracle.margin(hf, encoded.corrupt.ids, encoded)
    return pair if gap > 0 else cm.Pair.from_text(clean, corrupt, " for", " of")


def test_any_two_prompts(llama, reference_of):
    pair = text_pair(llama, reference_of("llama"), "What is the value", "What is the table")
    result = cm.patch_regions(llama, pair, min_gap=0)
    assert result.data["region_name"].values.tolist()[-3:] == [" is", " the", " value"]
    np.testing.assert_allclose(result.data["effect"].values[:, -2:], [[0, 1]] * 3, atol=1e-4)
    assert result.figure().data
    uneven = text_pair(llama, reference_of("llama"), "What is the value", "the table")
    assert cm.patch_heads(llama, [uneven], min_gap=0).data["effect"].shape == (3, 4)
    with pytest.raises(cm.CellmechError, match="do not line up"):
        cm.patch_regions(llama, [uneven])


def test_a_users_hooks_are_honoured_by_the_loop(llama, reference_of):
    hf = reference_of("llama")
    pairs = cm.counterfactuals(llama, cm.generate(6, 3, 4), "column", "question")
    with (
        llama.hooks(fwd_hooks=cm.hooks.ablate_heads(llama, [(1, 2)])),
        pytest.warns(cm.CellmechWarning, match="hooks"),
    ):
        result = cm.patch_heads(llama, pairs, min_gap=0)
    encoded = next(p for p in pairs if p.id == result.data["example"][0]).encode(oracle.encoder(llama))
    expected = oracle.margin(hf, encoded.clean.ids, encoded, z={1: oracle.write((slice(None), 2), 0)})
    assert result.provenance["engine"] == "plain" and result.data["effect"].sel(layer=1, head=2) == 0
    assert result.data["clean_logit_diff_by_example"][0] == pytest.approx(expected, abs=1e-4)


def test_a_wrong_fast_path_is_caught_on_first_use(folder_of, llama, reference_of, monkeypatch):
    pairs = usable(llama, reference_of("llama"), "column", "swap")
    expected = cm.patch_heads(llama, pairs, min_gap=0).data["logit_diff"]
    monkeypatch.setattr(packed, "attend", lambda q, k, v, visible, scale: attend(q, k, v, visible, 1.05 * scale))
    with pytest.warns(cm.CellmechWarning, match="differ from plain"):
        result = cm.patch_heads(cm.load_model(folder_of("llama")), pairs, min_gap=0)
    np.testing.assert_allclose(result.data["logit_diff"], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("architecture", "options", "checked"),
    [
        ("llama", {}, [20, 70]),
        ("llama", {"rope_parameters": {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}}, [20, 70, 200]),
        ("mistral", {}, [20, 70, 200]),
    ],
)
def test_the_check_is_repeated_on_longer_prompts_where_length_may_matter(
    architecture, options, checked, tmp_path, monkeypatch
):
    if tiny.HOOKED:
        pytest.skip("Only the bridge knows of architectures that need no repeat")
    runner, lengths = Runner(cm.load_model(tiny.save(tiny.build(architecture, **options), tmp_path))), []
    monkeypatch.setattr(runner, "_compare", lambda tokens: lengths.append(len(tokens)) or "")
    for length in (20, 30, 70, 200):
        runner.check(range(length))
    assert lengths == checked


@pytest.mark.parametrize("seed", range(20))
def test_attention_in_pieces_equals_the_formula(seed):
    draw, noise = Random(seed), torch.Generator().manual_seed(seed)
    queries, past = draw.choice([1, 2, QUERIES, QUERIES + 1, 500]), draw.choice([0, 1, 300])
    groups, size = draw.randint(1, 3), draw.randint(1, 3)
    query = torch.randn(queries, groups * size, 8, generator=noise)
    key, value = (torch.randn(past + queries, groups, width, generator=noise) for width in (8, 6))
    scores = torch.einsum("qhw,khw->hqk", query, key.repeat_interleave(size, 1)) * 0.3
    weights = (scores + torch.full(scores.shape[1:], -torch.inf).triu(past + 1)).softmax(-1)
    expected = torch.einsum("hqk,khw->qhw", weights, value.repeat_interleave(size, 1))
    torch.testing.assert_close(attend(query, key, value, None, 0.3), expected)
    torch.testing.assert_close(attend_edited(query, key, value, 0.3, []), expected)


def test_a_sliding_window_takes_the_loop(model_of, reference_of):
    model, hf = model_of("mistral", sliding_window=16), reference_of("mistral", sliding_window=16)
    pairs = usable(model, hf, "column", "question")
    with pytest.warns(cm.CellmechWarning, match="sliding window"):
        result = cm.patch_heads(model, pairs, min_gap=0)
    encoded = pairs[0].encode(oracle.encoder(model))
    assert result.data["clean_logit_diff"] == pytest.approx(oracle.margin(hf, encoded.clean.ids, encoded), abs=1e-4)


def test_an_interrupt_leaves_the_model_as_it_was(model_of, monkeypatch):
    model = model_of("olmoe")
    tokens = torch.arange(3, 20)[None]
    before, pairs = model(tokens), cm.counterfactuals(model, cm.generate(2, 3, 4), "column", "question")

    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(packed, "attend", interrupted)
    with pytest.raises(KeyboardInterrupt):
        cm.patch_heads(model, pairs)
    assert torch.equal(model(tokens), before) and Runner(model).packed


def test_small_gaps_are_excluded_and_counted(llama):
    pairs = cm.counterfactuals(llama, cm.generate(12, 3, 4), "column", "question")
    result = cm.patch_heads(llama, pairs, min_gap=0.02)
    assert result.data.sizes["example"] + len(result.excluded) == 12 and result.excluded
    assert (result.data["weight"] >= 0.02).all()
    with pytest.raises(cm.CellmechError, match=f"No usable.*gap is under min_gap={sweeping.MIN_GAP * 400}"):
        cm.patch_heads(llama, pairs, min_gap=100.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layers": [3]}, "no layer 3"),
        ({"layers": [-1]}, "no layer -1"),
        ({"regions": [16]}, "region"),
        ({"direction": "up"}, "denoise"),
    ],
)
def test_bad_arguments_name_their_cause(llama, options, message):
    with pytest.raises(cm.CellmechError, match=message):
        cm.patch_regions(llama, cm.counterfactuals(llama, cm.generate(3, 4, 4)), **options)


def test_unlike_pairs_are_not_averaged(llama):
    rows, columns = (
        cm.counterfactuals(llama, cm.generate(3, 4, 4, seed=s), c) for s, c in enumerate(("row", "column"))
    )
    with pytest.raises(cm.CellmechError, match="patch each kind apart"):
        cm.patch_regions(llama, rows + columns)


def test_a_long_prompt_is_never_truncated(model_of):
    model = model_of("gpt2", max_position_embeddings=64)
    with pytest.raises(cm.CellmechError, match="context of 64 tokens"):
        cm.counterfactuals(model, cm.generate(2, 4, 4))
    with pytest.raises(cm.CellmechError, match="context of 64 tokens"):
        cm.patch_heads(model, cm.Pair.from_text(" the" * 70, " is" * 70, " of", " for"))
