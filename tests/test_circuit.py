import json
from functools import cache

import numpy as np
import oracle
import pytest
import tiny
import torch
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import cellmech as cm
from cellmech.analyses.pairs.circuit import _influence
from cellmech.analyses.pairs.head_search import most_missed
from cellmech.analyses.workspace import Workspace, working_in
from cellmech.claims.registry import CLAIMS
from cellmech.cli import main
from cellmech.engine.keeping import CleanRuns
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import contrasts
from cellmech.engine.trace import Run
from cellmech.figures.registry import view
from cellmech.results.intervals import estimate
from cellmech.results.saved_run import Evidence
from cellmech.study.settings import settings_for
from cellmech.study.step import Context
from cellmech.study.steps.circuits import families

EVERY = [(layer, head) for layer in range(3) for head in range(4)]


@cache
def usable(model, n):
    """The pairs on which these random weights happen to prefer the answer most."""
    pairs = {pair.id: pair for pair in cm.counterfactuals(model, cm.generate(16 + 4 * n, 4, 4), "column", "swap")}
    gaps = cm.patch_heads(model, list(pairs.values()), layers=[2], min_gap=0).data["weight"]
    return [pairs[name] for name in gaps.sortby(-gaps)["example"].values[:n]]


class Loop:
    """One pair in plain transformers."""

    def __init__(self, model, hf, pair):
        self.hf, self.pair = hf, pair.encode(oracle.encoder(model))
        self.ids = {side: getattr(self.pair, side).ids for side in ("clean", "corrupt")}
        self.z = {side: oracle.run(hf, ids)[1]["z"] for side, ids in self.ids.items()}
        self.clean, self.corrupt = (oracle.margin(hf, ids, self.pair) for ids in self.ids.values())

    def effect(self, heads, direction="denoise", where=slice(None), share=1.0):
        into, donor = ("corrupt", "clean") if direction == "denoise" else ("clean", "corrupt")

        def blend(layer):
            def edit(z):
                for head in (head for at, head in heads if at == layer):
                    z[where, head] += share * (self.z[donor][layer][where, head] - z[where, head])

            return edit

        margin = oracle.margin(self.hf, self.ids[into], self.pair, z={layer: blend(layer) for layer in range(3)})
        return (margin - self.corrupt if direction == "denoise" else self.clean - margin) / (self.clean - self.corrupt)

    def faithfulness(self, heads):
        return 1 - self.effect([head for head in EVERY if head not in heads], "noise")


@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_attribution_is_the_limit_of_exact_patching(architecture, direction, model_of, reference_of):
    model = model_of(architecture)
    (pair,) = usable(model, 1)
    loop = Loop(model, reference_of(architecture), pair)
    data = cm.attribute_heads(model, pair, direction=direction, min_gap=0).data

    def exact(share, where=slice(None)):
        return np.reshape([loop.effect([head], direction, where, share) for head in EVERY], (3, 4)) / share

    # The median, since a small step may still flip one token's expert.
    coarse, fine = (np.median(abs(exact(share) - data["estimate"].values)) for share in (1, 0.04))
    assert fine < max(coarse / 4, 3e-4) and fine < 0.03 * float(abs(data["estimate"]).median())
    assert float(data["total_effect"]) == pytest.approx(loop.effect(EVERY, direction), abs=5e-3)
    if direction == "noise":
        header = exact(0.04, list(loop.pair.regions()[4]))
        assert np.median(abs(header - data["region_estimate"].sel(region=4).values)[:2]) < 2e-3 < abs(header).max()
    assert all(weight.grad is None for weight in model.parameters())


@pytest.mark.parametrize(
    ("architecture", "options"),
    # With every expert in use, routing has no jumps.
    [("llama", {}), ("granitemoe", {"num_experts_per_tok": 8}), ("deepseek_v2", {"num_experts_per_tok": 8})],
)
def test_integrated_gradients_sum_to_the_total_effect(architecture, options, model_of):
    model = model_of(architecture, **options)
    pairs, before = usable(model, 2), [weight.requires_grad for weight in model.parameters()]
    first, integrated = (cm.attribute_heads(model, pairs, steps=steps, min_gap=0).data for steps in (0, 16))
    np.testing.assert_allclose(
        integrated["summed_estimate_by_example"], integrated["total_effect_by_example"], atol=5e-3
    )
    assert abs(first["summed_estimate"] - first["total_effect"]) > 0.02
    assert before == [weight.requires_grad for weight in model.parameters()]


def test_gradients_are_the_same_when_queries_attend_in_pieces(llama, monkeypatch):
    pairs = usable(llama, 1)
    whole = cm.attribute_heads(llama, pairs, steps=2, min_gap=0).data["region_estimate"]
    monkeypatch.setattr("cellmech.engine.packing.attending.QUERIES", 16)
    pieces = cm.attribute_heads(llama, pairs, steps=2, min_gap=0).data["region_estimate"]
    xr.testing.assert_allclose(pieces, whole, atol=1e-3)


@pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load granitemoe")
def test_a_study_in_bfloat16_has_the_gradients_of_float32(folder_of):
    """A study's runner keeps a copy of the experts, through which no gradient would pass."""
    folder = folder_of("granitemoe", num_experts_per_tok=8)
    exact, half = (cm.load_model(folder, dtype=dtype) for dtype in ("float32", "bfloat16"))
    pairs = usable(exact, 2)
    with working_in(Workspace(Runner(half, kept=CleanRuns()))):
        found = [cm.attribute_heads(model, pairs, min_gap=0).data["estimate"].values.ravel() for model in (exact, half)]
    assert np.corrcoef(found)[0, 1] > 0.95


def test_with_your_hooks_attached_the_gradients_are_the_same(llama):
    pairs = usable(llama, 1)
    packed = cm.attribute_heads(llama, pairs, steps=2, min_gap=0)
    with llama.hooks(fwd_hooks=[("blocks.0.hook_resid_pre", lambda x, hook: x)]), pytest.warns(cm.CellmechWarning):
        plain = cm.attribute_heads(llama, pairs, steps=2, min_gap=0)
    xr.testing.assert_allclose(plain.data["region_estimate"], packed.data["region_estimate"], atol=2e-3)


@pytest.mark.filterwarnings("ignore::cellmech.errors.CellmechWarning")
@pytest.mark.parametrize(
    ("hook", "message"),
    [(lambda x, hook: x.detach(), "No gradient reaches layer 0"), (lambda x, hook: x + (0 * x).sqrt(), "not finite")],
)
def test_a_bad_gradient_is_an_error(llama, hook, message):
    pairs = usable(llama, 1)
    with llama.hooks(fwd_hooks=[("blocks.1.hook_resid_pre", hook)]), pytest.raises(cm.CellmechError, match=message):
        cm.attribute_heads(llama, pairs, min_gap=0)


def test_the_search_patches_exactly_and_scores_its_estimates(llama, reference_of):
    (pair,) = usable(llama, 1)
    loop = Loop(llama, reference_of("llama"), pair)
    found = cm.search_heads(llama, pair, top=3, shortlist=6, sample=2, min_gap=0)
    data, (listed, sampled) = found.data, (list(map(tuple, own)) for own in found.provenance["head_sets"].values())
    exact, guess = {h: loop.effect([h]) for h in listed + sampled}, {h: float(data["estimate"][h]) for h in EVERY}
    assert set(listed) == set(sorted(EVERY, key=lambda h: -abs(guess[h]))[:6]) and data["effect"].count() == 8
    np.testing.assert_allclose([data["effect"][head] for head in exact], list(exact.values()), atol=2e-3)
    for head in listed:
        where = [at for n in data["region"][data["focus"][head]].values for at in loop.pair.regions()[n]]
        assert float(data["focused_effect"][head]) == pytest.approx(loop.effect([head], where=where), abs=2e-3)
    best = sorted(exact, key=lambda head: -abs(exact[head]))[:3]
    assert data["recall"] == len(set(best) & set(listed[:3])) / 3
    assert float(data["correlation"]) == pytest.approx(spearmanr([[guess[h], exact[h]] for h in listed])[0])
    assert all(figure.data for figure in found.figures().values())
    assert "Estimated" in cm.attribute_heads(llama, pair, min_gap=0).figure().layout.title.text


def test_the_bound_on_missed_heads_by_hand():
    # With 2 of 10 sampled and none found: 7 like them leave a chance of 3/45, and 8 of 1/45.
    assert (most_missed(10, 2, 0), most_missed(10, 10, 3), most_missed(10, 0, 0), most_missed(0, 0, 0)) == (7, 3, 10, 0)


@given(st.integers(1, 300), st.data())
def test_the_bound_is_possible_and_a_larger_sample_tightens_it(outside, data):
    sampled = data.draw(st.integers(1, outside))
    found = data.draw(st.integers(0, sampled))
    bound = most_missed(outside, sampled, found)
    assert found <= bound <= outside - sampled + found
    assert most_missed(outside, min(outside, sampled + 1), found) <= bound


def test_faithfulness_equals_the_loop(architecture, model_of, reference_of):
    model, heads = model_of(architecture), [(0, 1), (1, 0), (1, 3), (2, 2)]
    (pair,) = usable(model, 1)
    loop, result = Loop(model, reference_of(architecture), pair), cm.measure_faithfulness(model, pair, heads, min_gap=0)
    random = [list(map(tuple, own)) for own in list(result.provenance["head_sets"].values())[1:]]
    expected = {
        "faithfulness": loop.faithfulness(heads),
        "empty_faithfulness": loop.faithfulness([]),
        "removal_cost": loop.effect(heads, "noise"),
        "random_faithfulness": np.mean([loop.faithfulness(own) for own in random]),
    }
    assert {name: float(result.data[name]) for name in expected} == pytest.approx(expected, abs=5e-3)
    assert cm.measure_faithfulness(model, pair, EVERY, min_gap=0).data["faithfulness"] == 1


def test_every_head_patched_from_the_clean_run_has_faithfulness_1(architecture, model_of):
    """The full set needs no edit, so its 1 says nothing of the patching. Here every head is really written."""
    model = model_of(architecture)
    runner, pair = Runner(model), usable(model, 1)[0].encode(oracle.encoder(model))
    (contrast,) = contrasts(runner, [pair])
    (rewritten,) = runner.run([Run(pair.clean.ids, contrast.everywhere(EVERY), contrast.clean)])
    clean, corrupt, kept = runner.margins([contrast.clean, contrast.corrupt, rewritten], pair.answer, pair.foil)
    assert float((kept - corrupt) / (clean - corrupt)) == pytest.approx(1, abs=2e-3)


def test_a_table_pair_that_does_not_line_up_is_excluded_and_counted(llama):
    pairs = cm.counterfactuals(llama, cm.generate(24, 4, 4), "both", "question")
    encoded = {pair.id: pair.encode(oracle.encoder(llama)) for pair in pairs}
    ragged = {name for name, own in encoded.items() if len(own.clean) != len(own.corrupt)}
    assert ragged
    for found in (
        cm.attribute_heads(llama, pairs, min_gap=0),
        cm.measure_faithfulness(llama, pairs, EVERY[:2], min_gap=0),
    ):
        assert all("line up" in found.excluded[name] for name in ragged) and found.data.sizes["example"]


def test_a_family_has_only_heads_that_score_and_may_be_missing():
    scores = xr.DataArray([[0.0, 0.0], [0.5, 0.0]], {"layer": [0, 1], "head": [0, 1]})
    evidence = Evidence({"retrieval-heads": cm.Ranking("x", scores.to_dataset(name="score"), {"ranked_by": "score"})})
    with pytest.warns(cm.CellmechWarning, match="No head is labelled mover"):
        found = families(Context(None, settings_for(top=3), [], evidence), ("mover", "retrieval"))
    assert found == {"retrieval": [(1, 0)]}


def test_a_circuit_is_reported_on_other_pairs_as_the_loop_measures_it(llama, reference_of, tmp_path):
    pairs = usable(llama, 6)
    cm.find_circuit(llama, pairs, 0.5, min_gap=0, families={"first": EVERY[:4]}).save(tmp_path / "circuit.nc")
    found = cm.load_result(tmp_path / "circuit.nc")
    heads, data = found.top(), found.data
    assert len(found.tables) == 3 and not found.tables & set(found.provenance["chosen_on"])
    assert heads and found.top(100) == heads and set(heads) == set(map(tuple, found.provenance["circuit"]))
    loops = [Loop(llama, reference_of("llama"), pair) for pair in pairs if pair.table_id in found.tables]

    def kept(heads):
        return np.average([loop.faithfulness(heads) for loop in loops], weights=[o.clean - o.corrupt for o in loops])

    assert float(data["faithfulness"]) == pytest.approx(kept(heads), abs=2e-3)
    assert data["curve"].sel(size=[0, len(heads), 12]).values == pytest.approx([kept([]), kept(heads), 1], abs=2e-3)
    for head in heads:
        without = [other for other in heads if other != head]
        assert float(data["necessity"][head]) == pytest.approx(kept(heads) - kept(without), abs=2e-3)
        assert found.families_of(head) == ["first"] * (head.layer == 0)


# Each is one token.
WORDS = (" floor", " shift")


@pytest.fixture(scope="module")
def planted(tmp_path_factory, folder_of):
    """The word is in dimension 1 of its token. Head (0, 1) averages it into dimension 2, and (1, 2) averages
    that into 3, which the logits read. (2, 0) works against them. The decoys (0, 3) and (1, 0) pass the word on
    as strongly, to where nothing reads it. Dimension 0 is large and constant, so the norms are nearly linear.
    """
    hf = tiny.build("llama", num_key_value_heads=4)
    red, blue = (tiny.tokenizer()(word)["input_ids"] for word in WORDS)
    with torch.no_grad():
        for weight in hf.parameters():
            weight.fill_(weight.ndim == 1)
        hf.model.embed_tokens.weight[:, 0] = 8
        for ids, sign in ((red, 1), (blue, -1)):
            hf.model.embed_tokens.weight[ids[-1], 1] = sign
            hf.lm_head.weight[ids[0], 3] = 30 * sign
        for layer, head, reads, writes, gain in [
            (0, 1, 1, 2, 1),
            (1, 2, 2, 3, 1),
            (2, 0, 2, 3, -0.2),
            (0, 3, 1, 5, 2),
            (1, 0, 5, 6, 2),
        ]:
            attention = hf.model.layers[layer].self_attn
            attention.v_proj.weight[16 * head, reads], attention.o_proj.weight[writes, 16 * head] = 1, gain
    return cm.load_model(tiny.save(hf, tmp_path_factory.mktemp("planted")))


def word_pairs(count):
    return [cm.Pair.from_text(*(f"name{word}{' |' * n} is" for word in WORDS), *WORDS) for n in range(count)]


def test_a_planted_circuit_is_recovered_without_its_decoys(planted):
    found = cm.find_circuit(planted, word_pairs(8))
    assert sorted(found.top()) == [(0, 1), (1, 2)] and found.provenance["opposing"] == [[2, 0]]
    assert float(found.data["faithfulness"]) == pytest.approx(1 / 0.8, abs=0.05)
    assert abs(found.data["empty_faithfulness"]) < 0.01 and found.data["random_faithfulness"] < 0.01
    # The opposing head comes next by influence, ahead of those that do nothing.
    assert float(found.data["curve"].sel(size=4)) == pytest.approx(1, abs=0.01)
    assert cm.compare_rankings(found, found).data["overlap"] == 1
    with pytest.raises(cm.CellmechError, match="only 2 heads"):
        cm.compare_rankings(found, found, top=3)
    assert found.data["necessity"].min() > 1 and found.data["removal_cost"] > 0.99


def test_a_head_whose_effects_cancel_over_pairs_still_has_influence():
    shares = xr.DataArray([[0.6, 0.1], [-0.2, 0.1]], dims=["example", "patch"])
    assert _influence(shares, xr.DataArray([1, 3], dims="example")).values == pytest.approx([0.3, 0.1])


def test_the_whole_model_is_not_called_a_circuit(planted, monkeypatch):
    found = cm.find_circuit(planted, word_pairs(4))
    assert view(found).finding(found).startswith("These 2 of 12 heads keep")
    monkeypatch.setattr(
        "cellmech.analyses.pairs.circuit._first_enough", lambda analysis, pairs, order, sizes: sizes[-1]
    )
    monkeypatch.setattr("cellmech.figures.pairs.circuit._DRAWN", 5)
    whole = cm.find_circuit(planted, word_pairs(4))
    assert len(whole.top()) == 12 and view(whole).finding(whole).startswith("No circuit was found")
    bars = whole.figures()["necessity"]
    assert list(bars.data[0].y) == list(map(str, whole.top(5))) and "5 most necessary of 12" in bars.layout.title.text


def test_where_no_head_is_needed_the_circuit_is_empty(folder_of, tmp_path):
    hf = tiny.build("llama")
    with torch.no_grad():
        for block in hf.model.layers:
            block.self_attn.o_proj.weight *= 1e-4
    model = cm.load_model(tiny.save(hf, tmp_path))
    both = [[cm.Pair.from_text(*(f"{n}{w}" for w in WORDS), *WORDS[::way]) for n in range(4)] for way in (1, -1)]
    found = cm.find_circuit(model, both[0] + both[1], min_gap=0.01)
    assert found.top() == [] and found.data["empty_faithfulness"] > 0.99 and found.figure().data


def test_a_pair_and_its_mirror_are_one_unit_and_keep_may_be_1(planted):
    pairs = word_pairs(4)
    pairs += [cm.Pair.from_text(pair.corrupt, pair.clean, pair.foil, pair.answer) for pair in pairs]
    found = cm.find_circuit(planted, iter(pairs), keep=1)
    assert len(found.tables) == 2 and found.data.sizes["example"] == 4 and found.data["faithfulness"] >= 1


def test_bad_input(planted):
    pairs, ragged = word_pairs(5), cm.Pair.from_text("name floor is", "name | | shift is", *WORDS)
    gaps = cm.patch_heads(planted, pairs).data["weight"]
    for message, call in [
        ("Too few pairs", lambda: cm.find_circuit(planted, pairs[:3])),
        ("Too few pairs.*with a gap", lambda: cm.find_circuit(planted, pairs, min_gap=float(gaps.median()))),
        ("Pair 5 does not line up", lambda: cm.find_circuit(planted, [*pairs, ragged])),
        ("does not line up", lambda: cm.attribute_heads(planted, ragged)),
        ("steps must be", lambda: cm.attribute_heads(planted, pairs, steps=-1)),
        ("shortlist <= 12", lambda: cm.search_heads(planted, pairs, shortlist=13)),
        *(("keep is a share", lambda k=k: cm.find_circuit(planted, pairs, k)) for k in (-0.1, 0, 80, float("nan"))),
    ]:
        with pytest.raises(cm.CellmechError, match=message):
            call()


@pytest.mark.parametrize(
    ("kept", "random", "outcome"), [(0.9, 0.3, "holds"), (0.5, 0.3, "fails"), (0.9, 0.95, "fails")]
)
def test_the_claim_of_sufficiency_can_hold_and_can_fail(kept, random, outcome):
    names = list("abcdefgh")
    ones = xr.DataArray(np.ones(8), {"example": names, "table": ("example", names)}, "example")
    data = estimate("faithfulness", kept * ones) | estimate("random_faithfulness", random * ones) | {"weight": ones}
    result = cm.Result("faithfulness", xr.Dataset(data), {})
    evidence = Evidence({"row-sufficiency": result, "column-sufficiency": result})
    assert CLAIMS["head-families-are-sufficient"].judge(evidence, gated=False).outcome == outcome


def test_the_study_and_the_command(folder_of, tmp_path, capsys):
    model = ["--model", folder_of("llama", initializer_range=0.3), "--tables", "24", "--rows", "4", "--columns", "4"]
    model += ["--dtype", "float32"]
    assert (
        main(["study", *model, "--only", "column-circuit,sufficiency", "--swap-pairs", "24", "--out", str(tmp_path)])
        == 0
    )
    run = cm.load_run(tmp_path)
    assert CLAIMS["head-families-are-sufficient"].judge(run, gated=False).outcome != "holds"
    assert not run.chosen("mover-heads").tables & set(run["row-sufficiency"].data["table"].values)
    assert "Only attention heads are replaced" in (tmp_path / "report.html").read_text()
    printed = []
    for source in (["--run", str(tmp_path)], model):
        capsys.readouterr()
        assert main(["circuit", *source, "--format", "json"]) == 0
        printed.append([(row["layer"], row["head"], row["families"]) for row in json.loads(capsys.readouterr().out)])
    movers = run["mover-heads"].top(3)
    assert printed[0] == printed[1] and [row[:2] for row in printed[0]] == run["column-circuit"].top()
    assert all(("mover" in row[2]) == (row[:2] in movers) for row in printed[0])
    assert main(["circuit", "--run", str(tmp_path), "--keep", "0.9"]) == 1 and "--keep 0.8" in capsys.readouterr().err
    assert main(["circuit", "--run", str(tmp_path), "--tables", "9"]) == 1 and "--tables" in capsys.readouterr().err
    given = ["--heads", str(run.path("column-circuit")), "--top", "1", "--only", "given-ablation"]
    assert len(printed[0]) > 1 and main(["study", *model, *given, "--out", str(tmp_path / "given")]) == 0
    assert len(cm.load_run(tmp_path / "given")["given-ablation"].settings["heads"]) == len(printed[0])
    assert main(["circuit", "--model", "never loaded", "--keep", "2"]) == 1 and "keep is" in capsys.readouterr().err
