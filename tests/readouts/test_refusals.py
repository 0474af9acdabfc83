"""Each check is proved by breaking what it guards. That readout is then refused by name, and the others go on."""

import json
from dataclasses import replace

import pytest
import tiny
import torch
from support.plain_answers import LIMITS, QUESTIONS
from support.wrapped_linears import Lora, Quantised

import cellmech as cm
from cellmech.engine.attention_rules import Reach
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.readouts import contributions, matrices, projection, rotary, rotation, routers, unembedding
from cellmech.engine.readouts.findings import READOUTS, finding, require
from cellmech.engine.trace import Trace
from cellmech.errors import ReadoutError

bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load these from a folder")
TABLE = QUESTIONS[0].table
ASKED = {"row": TABLE.rows[0][0], "column": TABLE.header[1]}


def wrap(patch, owner, name, change):
    """Passes what a function returns through `change`."""
    original = getattr(owner, name)
    patch.setattr(owner, name, lambda *given, **named: change(original(*given, **named)))


def no_logit_transform(patch, model):
    patch.setattr(model.adapter, "apply_output_logits_transform", lambda logits: logits)


def no_final_norm(patch, model=None):
    patch.setattr(unembedding, "_through", lambda model, name, state: state)


def rebuilt_without(**lost):
    """Rebuilds attention by a rule that has lost a trait, while packed runs keep it."""

    def breaking(patch, model=None):
        original = Trace.attention

        def attention(trace, layer, rows):
            rules = {number: replace(rule, **lost) for number, rule in trace.rules.items()}
            return original(replace(trace, rules=rules), layer, rows)

        patch.setattr(Trace, "attention", attention)

    return breaking


def no_norm_after_attention(patch, model):
    patch.setattr(contributions, "_norm_after_attention", lambda adapter, layer: None)


def no_multiplier(patch, model):
    patch.setattr(projection, "_multiplier", lambda adapter: 1.0)


def no_bias(patch, model):
    wrap(patch, contributions, "output_bias", torch.zeros_like)


def heads_out_of_order(patch, model=None):
    wrap(patch, contributions, "output_projection", lambda weight: weight.roll(1, 0))


def stored_weight_of(module):
    def breaking(patch, model):
        for block in model.blocks:
            block.attn.o.set_original_component(module(block.attn.o.original_component))
        patch.setattr(matrices, "stored_matrix", lambda linear: linear.weight.T)

    return breaking


def wrong_frequencies(patch, model=None):
    turn = rotation.turn
    patch.setattr(
        rotation, "turn", lambda m, n, vectors, at, *more, **named: turn(m, n, vectors, at // 2, *more, **named)
    )


def pairs_by_halves(patch, model):
    from transformers.models.cohere import modeling_cohere
    from transformers.models.llama import modeling_llama

    patch.setattr(
        rotary.inspect, "getmodule", lambda kind: modeling_llama if "Cohere" in kind.__name__ else modeling_cohere
    )


def every_layer_rotates(patch, model):
    patch.setattr(rotation, "_watch_layers", lambda adapter: frozenset())


def short_factors(patch, model):
    tables = rotary._tables
    patch.setattr(rotary, "_tables", lambda *given: tables(*given[:-1], 1))


def wrong_score_scale(patch, model):
    patch.setattr(rotation.Rotation, "score_scale", 16**-0.5)


def router_bias_twice(patch, model):
    route_by = routers._route_by
    patch.setattr(routers, "_route_by", lambda router, logits: route_by(router, logits + router.bias))


def edits_of_routing_ignored(patch, model):
    visiting = routers.visiting_routers

    def ignoring(model, layers, visit):
        return visiting(model, layers, lambda site, layer, seen: (visit(site, layer, seen), seen)[1])

    patch.setattr("cellmech.engine.backends.adapter.visiting_routers", ignoring)


def wrong_experts_read(patch, model):
    visiting = routers.visiting_routers

    def misreading(model, layers, visit):
        def misread(site, layer, seen):
            return visit(site, layer, seen) if site == "router" else (visit(site, layer, seen // 2), seen)[1]

        return visiting(model, layers, misread)

    patch.setattr("cellmech.engine.backends.adapter.visiting_routers", misreading)


def unknown_router(patch, model):
    patch.setattr(routers, "_gives_logits_weights_and_choices", lambda output: False)


def fault(readout, family, breaking, name=None, dtype="float32", marks=bridge_only):
    return pytest.param(readout, family, breaking, dtype, id=f"{name or breaking.__name__}-{dtype}", marks=marks)


# What is caught within bfloat16's wide tolerance is caught in any dtype.
HALF = {"dtype": "bfloat16"}
FAULTS = [
    fault("lens", "gemma2", no_logit_transform, "no_logit_cap", **HALF),
    fault("lens", "cohere", no_logit_transform, "no_logit_scale", **HALF),
    fault("lens", "llama", no_final_norm, marks=()),
    fault("attention", "mistral", rebuilt_without(reach=Reach()), "no_window", **HALF, marks=()),
    fault("attention", "gemma2", rebuilt_without(cap=None), "no_score_cap", **HALF),
    fault("attention", "gpt_oss", rebuilt_without(sinks=None), "no_sinks"),
    fault("contribution", "olmo2", no_norm_after_attention, **HALF),
    fault("contribution", "granitemoe", no_multiplier, **HALF),
    fault("contribution", "gpt2", no_bias, **HALF, marks=()),
    fault("contribution", "llama", stored_weight_of(Lora), "lora_left_out"),
    fault("contribution", "llama", stored_weight_of(Quantised), "integers_for_weights"),
    fault("rotation", "llama", wrong_frequencies, **HALF, marks=()),
    fault("rotation", "cohere", pairs_by_halves, **HALF),
    fault("rotation", "smollm3", every_layer_rotates, **HALF),
    fault("rotation", "phi3_longrope", short_factors, **HALF),
    fault("rotation", "gemma3", wrong_score_scale, **HALF),
    fault("routing", "gpt_oss", router_bias_twice),
    fault("routing", "olmoe", edits_of_routing_ignored, marks=()),
    fault("routing", "olmoe", wrong_experts_read, marks=()),
    fault("routing", "olmoe", unknown_router),
]


@pytest.mark.parametrize(("readout", "family", "breaking", "dtype"), FAULTS)
def test_a_broken_readout_is_refused_by_name(readout, family, breaking, dtype, folder_of, monkeypatch):
    model = cm.load_model(folder_of(family), dtype=dtype)
    breaking(monkeypatch, model)
    how = "could not be compared" if breaking is unknown_router else r"differs from .* by \d"
    with pytest.raises(ReadoutError, match=f"The {readout} readout is refused: it {how}"):
        require(adapter_for(model), readout)


def test_attention_is_checked_again_past_a_window_that_the_first_probe_did_not_reach(folder_of, monkeypatch):
    adapter = adapter_for(cm.load_model(folder_of("mistral", sliding_window=100)))
    rebuilt_without(reach=Reach())(monkeypatch)
    assert [finding(adapter, "attention", length).status for length in (100, 101)] == ["right", "refused"]


def test_a_check_is_made_once_for_a_model(folder_of, monkeypatch):
    model, lengths = cm.load_model(folder_of("llama")), []
    lens = READOUTS["lens"]
    monkeypatch.setitem(READOUTS, "lens", replace(lens, check=lambda adapter, ids: lengths.append(len(ids)) or 0.0))
    for _ in range(2):
        cm.measure_depth(model, QUESTIONS[:1], limits=LIMITS)
    assert lengths == [64]


@bridge_only
def test_a_norm_after_the_addition_leaves_no_contribution_and_the_rest_stands(model_of):
    model = model_of("opt_post_norm")
    with pytest.warns(cm.CellmechWarning, match="contribution readout is refused"):
        result = cm.measure_attention(model, QUESTIONS[:1], limits=LIMITS)
    assert list(result.refused) == ["contribution"] and "contribution" not in result.data
    assert list(result.figures()) == ["ratio", "entropy", "accuracy"]
    with pytest.raises(ReadoutError, match="contribution"):
        cm.rank_table_heads(model, QUESTIONS[:1], limits=LIMITS)


@bridge_only
def test_an_architecture_with_an_unknown_step_before_its_projection_is_refused(folder_of):
    adapter = adapter_for(cm.load_model(folder_of("bitnet")))
    statuses = [finding(adapter, name).status for name in READOUTS]
    assert statuses == ["right", "right", "refused", "right", "not applicable"]


@pytest.mark.filterwarnings("ignore:.*never fired")
def test_a_users_hook_refuses_only_the_readout_that_would_not_see_it(folder_of):
    model = cm.load_model(folder_of("llama"))
    # This position is past the end of the probe, on which the hook would raise an error.
    hooks = cm.hooks.add_vector(model, 1, torch.ones(64), positions=70) + cm.hooks.ablate_heads(model, [(1, 2)])
    with model.hooks(fwd_hooks=hooks):
        adapter = adapter_for(model)
        refused = {name: found.reason for name in READOUTS if (found := finding(adapter, name)).status == "refused"}
        assert adapter.has_hooks()
    assert list(refused) == ["contribution"] and "your hook on blocks.1.attn" in refused["contribution"]
    assert finding(adapter_for(model), "contribution").status == "right"


@pytest.mark.skipif(tiny.HOOKED, reason="needs the bridge")
@pytest.mark.filterwarnings("ignore:.*never fired")
@pytest.mark.parametrize(
    "point", ["attn.o.hook_out", "ln1_post.hook_in", "ln1_post.hook_scale", "ln1_post.hook_normalized"]
)
def test_a_users_hook_anywhere_after_the_heads_refuses_contributions(model_of, point):
    model = model_of("gemma2")
    with model.hooks(fwd_hooks=[(f"blocks.1.{point}", lambda activation, hook: 2 * activation)]):
        assert f"your hook on blocks.1.{point}" in finding(adapter_for(model), "contribution").reason


@pytest.mark.filterwarnings("ignore:Using one slow pass")
@pytest.mark.parametrize(
    ("breaking", "lost", "kept"),
    [
        (no_final_norm, ["Depth"], ["attention", "row_binding"]),
        (rebuilt_without(scale=1.0), ["Row", "Column", "Attention"], ["lens_rank", "push"]),
    ],
    ids=["lens", "attention"],
)
def test_explain_says_what_it_can(breaking, lost, kept, folder_of, monkeypatch):
    breaking(monkeypatch)
    found = cm.explain(cm.load_model(folder_of("llama")), TABLE, **ASKED, compare_formats=True)
    lines = dict(line.split(":", 1) for line in found.diagnosis.splitlines()[1:-1])
    assert all("readout is refused" in lines[name] for name in lost) and set(kept) <= set(found.result.data)
    assert "nan" not in lines["Formats"] and ">nan<" not in found.to_html()


@bridge_only
@pytest.mark.filterwarnings("ignore:Using one slow pass")
def test_explain_on_a_hybrid_has_the_answer_and_the_lens(model_of):
    found = cm.explain(model_of("lfm2"), TABLE, **ASKED)
    assert set(found.result.provenance["skipped"]) == {"row", "column", "heads", "attention"}
    assert list(found.result.figures()) == ["lens"] and TABLE.header[1] in found.to_html()


def test_patching_and_binding_go_on_without_attention(folder_of, llama, monkeypatch):
    pairs = cm.counterfactuals(llama, QUESTIONS, "row", "question")
    effect, top1 = (
        cm.patch_heads(llama, pairs, min_gap=0).data["effect"],
        cm.measure_binding(llama, QUESTIONS).data["top1"],
    )
    model = cm.load_model(folder_of("llama"))
    rebuilt_without(scale=1.0)(monkeypatch)
    with pytest.warns(cm.CellmechWarning, match="attention readout is refused"):
        heads = cm.patch_heads(model, pairs, min_gap=0)
    assert heads.data["effect"].equals(effect) and "attends" not in heads.data and heads.figures()
    assert cm.measure_binding(model, QUESTIONS).data["top1"].equals(top1)
    with pytest.raises(ReadoutError, match="attention"):
        cm.rank_alignment_heads(model, QUESTIONS, "row")


@pytest.mark.slow
def test_a_study_goes_on_past_a_refusal_and_makes_it_good_once_it_is_mended(study, tmp_path, monkeypatch):
    def statuses():
        status, _, _ = study("--only", "attention-dynamics,table-heads,effective-depth", "--questions", 2)
        analyses = json.loads((tmp_path / "run" / "study.json").read_text())["analyses"]
        assert status == 0
        return {name: entry["status"] for name, entry in analyses.items() if entry["status"] != "done"}

    with monkeypatch.context() as patch:
        heads_out_of_order(patch)
        assert statuses() == {"table-heads": "not applicable"}
    assert "The contribution readout is refused" in (tmp_path / "run" / "report.html").read_text(encoding="utf-8")
    claim = cm.claims.CLAIMS["table-contribution-grows"]
    assert claim.judge(cm.load_run(tmp_path / "run"), gated=False).outcome == "not applicable"
    assert statuses() == {}
