"""Path patching against four whole passes of plain transformers, and on models whose wiring is known."""

from itertools import product

import numpy as np
import oracle
import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from support.path_oracle import path_margin
from support.posing import posing

import cellmech as cm
from cellmech.engine import receiving
from cellmech.engine.paths import Path, Receiver, path_margins
from cellmech.engine.runner import Runner
from cellmech.engine.sweeps import contrasts
from cellmech.errors import InputError, NoExamplesError, NotApplicableError
from cellmech.references.models import COUNTING, NAMING

CLOSE = {"atol": 1e-4, "rtol": 0}
# Longer than the tiny models' window.
TEXTS = "Table: | color | red | blue | size | color?", "Table: | color | blue | red | size | color?"
# Heads 0 and 1 share their keys and values, and the later receivers read what the earlier one writes.
RECEIVERS = [(1, 0, "v"), (2, 0, "k"), (2, 1, "v"), (2, 3, "q"), (2, 3, "k")]
bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load these from a folder")


def with_a_gap(model, hf, texts=TEXTS):
    """A pair of these texts whose gap is positive, since a random model's has either sign, and its tokens."""
    for answers in ((" red", " blue"), (" blue", " red")):
        pair = cm.Pair.from_text(*texts, *answers)
        encoded = pair.encode(oracle.encoder(model))
        if oracle.margin(hf, encoded.clean.ids, encoded) > oracle.margin(hf, encoded.corrupt.ids, encoded):
            return pair, encoded
    raise AssertionError("no gap")


def assert_as_four_passes(result, hf, encoded, receivers=(), heads=(0, 3), **options):
    senders = list(product(range(max(receivers)[0] if receivers else 3), heads))
    expected = [path_margin(hf, encoded, sender, receivers, **options) for sender in senders]
    assert np.ptp(expected) > 10 * CLOSE["atol"]
    assert_allclose(result.at(senders)["logit_diff"], expected, **CLOSE)


def families(*names, marks=()):
    return [pytest.param(name, marks=marks) for name in names]


@pytest.mark.parametrize(
    "architecture",
    [
        *families("llama", "gpt2"),
        *families("olmoe", "qwen3", "gpt_neox", marks=pytest.mark.slow),
        *families("granitemoe", "gemma2", "gpt_oss", "deepseek_v2", marks=[pytest.mark.slow, bridge_only]),
    ],
)
def test_paths_equal_four_whole_passes(architecture, model_of, reference_of):
    model, hf = model_of(architecture), reference_of(architecture)
    pair, encoded = with_a_gap(model, hf)
    for receivers, direct in product([(), RECEIVERS], [False, True]):
        result = cm.patch_paths(model, pair, receivers or "logits", direct=direct, min_gap=0)
        assert result.provenance["engine"] == "packed"
        assert_as_four_passes(result, hf, encoded, receivers, heads=[1], direct=direct)


def test_an_effect_is_a_share_of_the_gap_and_late_heads_have_none(llama, reference_of):
    hf = reference_of("llama")
    pair, encoded = with_a_gap(llama, hf)
    clean, corrupt = (oracle.margin(hf, side.ids, encoded) for side in (encoded.clean, encoded.corrupt))
    noised, denoised = (path_margin(hf, encoded, (0, 2), [(1, 1, "v")], noising=n) for n in (True, False))
    for direction, moved in (("noise", clean - noised), ("denoise", denoised - corrupt)):
        result = cm.patch_paths(llama, pair, [(1, 1, "v")], direction=direction, min_gap=0)
        assert_allclose(result.data["effect"][0, 2], moved / (clean - corrupt), atol=1e-3)
        assert result.data["effect"][1:].isnull().all() and {head.layer for head in result.top()} == {0}


def test_prompts_of_unequal_length_are_patched_at_their_last_tokens(llama, reference_of):
    hf = reference_of("llama")
    pair, encoded = with_a_gap(llama, hf, (TEXTS[0], TEXTS[0] + " So the color?"))
    assert_as_four_passes(cm.patch_paths(llama, pair, min_gap=0), hf, encoded, positions=[-1])
    result = cm.patch_paths(llama, pair, RECEIVERS, positions="last", min_gap=0)
    assert_as_four_passes(result, hf, encoded, RECEIVERS, positions=[-1])
    with pytest.raises(NoExamplesError, match="equally long"):
        cm.patch_paths(llama, pair, RECEIVERS, min_gap=0)


@pytest.mark.filterwarnings("ignore:Using one slow pass")
@pytest.mark.parametrize("receivers", [(), RECEIVERS], ids=["logits", "heads"])
def test_plain_passes_give_the_same(llama, reference_of, receivers):
    hf = reference_of("llama")
    pair, encoded = with_a_gap(llama, hf)
    with llama.hooks(fwd_hooks=[("blocks.0.hook_resid_pre", lambda residual, hook: None)]):
        result = cm.patch_paths(llama, pair, receivers or "logits", direct=bool(receivers), min_gap=0)
    assert result.provenance["engine"] == "plain"
    assert_as_four_passes(result, hf, encoded, receivers, direct=bool(receivers))


def test_heads_whose_outputs_attending_does_not_give_are_run_whole(llama, reference_of, monkeypatch):
    attend, hf = receiving.attend, reference_of("llama")
    monkeypatch.setattr(receiving, "attend", lambda *arguments: 2 * attend(*arguments))
    pair, encoded = with_a_gap(llama, hf)
    assert_as_four_passes(cm.patch_paths(llama, pair, RECEIVERS, min_gap=0), hf, encoded, RECEIVERS)


def test_a_small_memory_budget_changes_nothing(llama, reference_of):
    pair, _ = with_a_gap(llama, reference_of("llama"))
    for to in ("logits", RECEIVERS):
        small, large = (cm.patch_paths(llama, pair, to, min_gap=0, memory=memory) for memory in (100_000, None))
        assert_allclose(small.data["logit_diff"], large.data["logit_diff"], **CLOSE)


@pytest.fixture(scope="module")
def contrast(llama, reference_of):
    runner = Runner(llama)
    (made,) = contrasts(runner, [with_a_gap(llama, reference_of("llama"))[1]], "noise")
    # Hypothesis would write out all of a fixture's tensors.
    return lambda: (runner, made)


@settings(max_examples=15)
@given(data=st.data())
def test_any_edge_between_heads_at_any_tokens_equals_four_passes(contrast, reference_of, data):
    runner, contrast = contrast()
    tokens = st.sets(st.sampled_from(range(len(contrast.patched))), min_size=4).map(sorted)
    sender = data.draw(st.tuples(st.integers(0, 1), st.integers(0, 3)))
    receiver = data.draw(st.tuples(st.integers(1, 2), st.integers(0, 3), st.sampled_from("qkv")))
    sent, heard_at = data.draw(tokens), data.draw(tokens)
    path = Path(sender, sent, [Receiver(*receiver, heard_at)])
    expected = path_margin(reference_of("llama"), contrast.pair, sender, [receiver], sent, heard_at)
    assert_allclose(path_margins(runner, contrast, [Path((0, 0), sent), path])[1], expected, **CLOSE)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"to": "output"}, InputError, 'Give "logits", or a list'),
        ({"to": []}, InputError, "No receiver was given"),
        ({"to": (2, 1, "q")}, InputError, "`to` is a list"),
        ({"to": [(2, 1, "z")]}, InputError, "Choose from q, k, v"),
        ({"to": [(2, 1.5, "q")]}, InputError, "whole number"),
        ({"to": [(2, 4, "q")]}, InputError, "There is no head 4"),
        ({"to": [(3, 0, "q")]}, InputError, "There is no layer 3"),
        ({"to": [(0, 1, "q"), (2, 1, "q")]}, InputError, "No head comes before L0H1"),
        ({"to": [(2, 1)], "positions": "each"}, InputError, "Choose from all, last"),
        ({"to": [(2, 1)], "positions": 99}, InputError, "A region cannot be 99"),
        ({"to": [(2, 1)], "positions": []}, InputError, "No region was given"),
        ({"positions": 3}, InputError, "Only the last token"),
        ({"to": [(2, 1, "q")], "positions": 5, "receiver_positions": "last"}, NoExamplesError, "only its own token"),
        ({"to": [(2, 1, "k")], "positions": 5, "receiver_positions": 4}, NoExamplesError, "later tokens"),
        ({"to": [(2, 1, "v")], "receiver_positions": 5}, NoExamplesError, "only from the last token"),
        ({"to": [(2, 1, "q")], "positions": 5}, NoExamplesError, "only from the last token"),
        ({"direct": "no"}, InputError, "False, True"),
    ],
)
def test_bad_input_is_refused(llama, options, error, message):
    with pytest.raises(error, match=message):
        cm.patch_paths(llama, cm.Pair.from_text(*TEXTS, " red", " blue"), **options)


def wired_edges(wiring):
    """The (sender, receiver, port) between heads that the wiring lists, directly or through one MLP."""
    route = {edge[:3] for edge in wiring.route()}
    through = {(sender, *on) for sender, mlp, port in route if port == "mlp" for units, *on in route if units == mlp}
    return {edge for edge in route | through if edge[0] in wiring.heads and edge[2] != "mlp"}


def followed_back(model, wiring, pairs, **options):
    """Walks from the logits through every port of every sender found, and gives each edge's effect."""
    names, found = {head: name for name, head in wiring.heads.items()}, {}
    waiting = [("output", "logits")]
    for receiver, port in waiting:
        to = "logits" if port == "logits" else [(*wiring.heads[receiver], port)]
        effect = cm.patch_paths(model, pairs, to, **options).data["effect"].to_numpy()
        for layer, head in np.argwhere(abs(effect) > 0.01).tolist():
            found[names[layer, head], receiver, port] = effect[layer, head]
            if layer and (names[layer, head], "q") not in waiting:
                waiting += product([names[layer, head]], "qkv")
    return found


EXAMPLE = cm.generate(1, 3, 4, seed=3)[0].asking(1, 2)
MOVERS = ["mover 1", "mover 2", "mover 3"]
TO_OUTPUT = set(product(MOVERS, ["output"], ["logits"]))


def from_the_name(axis):
    readers = [name for name in COUNTING.heads if name.startswith(f"{axis} reader")]
    gathered = {(reader, f"{axis} gatherer", "v") for reader in readers}
    located = {(f"{axis} gatherer", f"{axis} locator", "q"), *product([f"{axis} locator"], MOVERS, "q")}
    return readers, gathered | located | TO_OUTPUT


def miscounted(before, foil):
    """A pair whose corrupt table has one delimiter more, where the clean one has a filler."""
    at, table = EXAMPLE.prompt.rindex(before), EXAMPLE.table
    clean, corrupt = (EXAMPLE.prompt[:at] + text + EXAMPLE.prompt[at:] for text in ("~", " |"))
    return cm.Pair.from_text(clean, corrupt, f" {EXAMPLE.answers[0]}", f" {table.rows[foil[0]][foil[1]]}")


def test_another_question_reaches_the_logits_by_the_wiring_of_counting(wired):
    model = wired("counting")
    found = followed_back(model, COUNTING, cm.counterfactuals(model, [EXAMPLE], "both", "question"))
    assert set(found) == from_the_name("row")[1] | from_the_name("column")[1] <= wired_edges(COUNTING)
    assert_allclose([found[edge] for edge in TO_OUTPUT], 1 / 3, atol=0.01)


@pytest.mark.slow
def test_an_extra_delimiter_reaches_the_logits_by_the_wiring_of_counting(wired):
    counted = ("column counter", "column indexer", "v")
    readers, onwards = from_the_name("column")
    for first_cell, foil, edges in [
        (EXAMPLE.table.header[1], (1, 3), onwards | set(product(["column indexer"], readers, "v"))),
        (EXAMPLE.table.rows[1][1], (1, 1), TO_OUTPUT | set(product(["column indexer"], MOVERS, "k"))),
    ]:
        found = followed_back(wired("counting"), COUNTING, miscounted(f" | {first_cell} |", foil))
        assert set(found) == edges | {counted} <= wired_edges(COUNTING)
        assert found[counted] == pytest.approx(1, abs=0.01)


def test_an_edge_through_an_mlp_is_not_direct(wired):
    model = wired("counting")
    pairs, heads = cm.counterfactuals(model, [EXAMPLE], "column", "question"), COUNTING.heads
    movers = [(*heads[mover], "q") for mover in MOVERS]
    for direct, expected in ((False, 1), (True, 0)):
        effect = cm.patch_paths(model, pairs, movers, direct=direct).data["effect"]
        assert float(effect[heads["column locator"]]) == pytest.approx(expected, abs=0.01)


def test_swapped_headers_reach_the_movers_by_query_in_counting_and_by_key_in_naming(wired):
    for name, wiring, sender, by in (
        ("counting", COUNTING, "column locator", "q"),
        ("naming", NAMING, "column labeller", "k"),
    ):
        model = wired(name)
        pairs = cm.counterfactuals(model, [EXAMPLE], "column")
        movers = cm.patch_paths(model, pairs).top(3)
        assert set(movers) == {wiring.heads[mover] for mover in MOVERS}
        for port in "qk":
            expected = np.zeros((6, 4))
            expected[wiring.heads[sender]] = port == by
            effect = cm.patch_paths(model, pairs, [(*mover, port) for mover in movers]).data["effect"]
            assert_allclose(effect[:6], expected, atol=0.01)


def test_regions_say_where_an_edge_runs_and_a_saved_result_draws_it(wired, tmp_path):
    model, heads = wired("counting"), COUNTING.heads
    pairs = cm.counterfactuals(model, [EXAMPLE], "row", "question")
    for region, expected in (("asked column", 0), ("asked row", 1)):
        result = cm.patch_paths(model, pairs, [heads["row gatherer"]], positions=region, receiver_positions="last")
        assert float(result.data["effect"][heads["row reader"]]) == pytest.approx(expected, abs=0.01)
    result.save(tmp_path / "paths.nc")
    title = cm.load_result(tmp_path / "paths.nc").figure().layout.title.text
    assert "(q/k/v)" in title and "“asked row”, received at the last token" in title


def test_a_model_that_mixes_tokens_outside_its_heads_is_refused(llama, monkeypatch):
    monkeypatch.setitem(llama.blocks[0]._modules, "mixer", torch.nn.Conv1d(1, 1, 2))
    with pytest.raises(NotApplicableError, match="convolution"):
        cm.patch_paths(llama, cm.Pair.from_text(*TEXTS, " red", " blue"))


def paths_and_parts(model, pair):
    results = [cm.patch_paths(model, pair, to, direct=True, min_gap=0) for to in ("logits", RECEIVERS)]
    results.append(cm.attribute_logits(model, pair))
    assert {result.provenance["engine"] for result in results} == {"packed"}
    return [result.data["logit_diff" if result.kind == "paths" else "written"] for result in results]


@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "device"), [(2, "auto"), (0, "mps")], ids=["two GPUs", "MPS"])
def test_a_posed_device_gives_the_cpus_paths_and_parts(llama, folder_of, reference_of, gpus, device):
    pair, _ = with_a_gap(llama, reference_of("llama"))
    expected = paths_and_parts(llama, pair)
    with posing(gpus):
        found = paths_and_parts(cm.load_model(folder_of("llama"), device=device), pair)
    assert_allclose(found, expected, **CLOSE)
