"""Readouts on the families whose traits they could miss, against plain transformers."""

import re
from functools import partial
from pathlib import Path

import oracle
import pytest
import tiny
import torch
from numpy.testing import assert_allclose
from support.plain_answers import CLOSE, LIMITS, QUESTIONS, Plain, captured
from support.wrapped_linears import Lora, Quantised
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import cellmech as cm
from cellmech.analyses.lookups.coordinate_keys import unrotated
from cellmech.analyses.questions.experts import avoid
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.contributions import FrozenNorm
from cellmech.engine.readouts.findings import READOUTS, finding
from cellmech.engine.runner import Runner
from cellmech.engine.trace import EVERYTHING, Run

pytestmark = pytest.mark.filterwarnings("error:The .* readout is refused")
bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="HookedTransformer cannot load these from a folder")
QUESTION = QUESTIONS[0]


def block_outputs(hf, ids):
    blocks = hf.model.decoder.layers if hasattr(hf.model, "decoder") else hf.model.layers
    return blocks, [out[0] if isinstance(out, tuple) else out for _, out in captured(hf, ids, blocks)]


def assert_the_lens_is_right(model, hf):
    """The lens of a layer is the model's own output, once the last block is made to give that layer's."""
    plain = Plain(model, hf, QUESTION)
    blocks, outputs = block_outputs(hf, plain.ids)
    lenses = []
    for output in outputs:
        with blocks[-1].register_forward_hook(lambda *_, output=output: output):
            lenses.append(hf(torch.tensor([plain.ids])).logits[0, plain.steps].log_softmax(-1))
    expected = [(lenses[-1].exp() * (lenses[-1] - lens)).sum(-1).mean().item() for lens in lenses]
    assert_allclose(cm.measure_depth(model, [QUESTION], limits=LIMITS).data["kl"][0], expected, **CLOSE)


def assert_contributions_are_right(model, hf, close=CLOSE):
    plain, layers = Plain(model, hf, QUESTION), hf.model.layers
    values = captured(hf, plain.ids, [layer.self_attn.v_proj for layer in layers])
    projected = captured(hf, plain.ids, [layer.self_attn.o_proj for layer in layers])
    joint = cm.measure_attention(model, [QUESTION], limits=LIMITS).data["contribution"].sel(origin="table")
    alone = cm.rank_table_heads(model, [QUESTION], limits=LIMITS).data["contribution"]
    table = plain.keys("table")
    for number, layer in enumerate(layers):
        value = values[number][1][0, table].unflatten(-1, (2, -1)).repeat_interleave(2, dim=1)
        z = torch.einsum("hqk,khw->qhw", torch.tensor(plain.weights[number][..., table]), value)
        one_at_a_time = (torch.eye(4)[:, None, :, None] * z).flatten(2)
        written = layer.self_attn.o_proj(one_at_a_time).detach()
        if hasattr(layer, "post_feedforward_layernorm"):
            whole = projected[number][1][0, plain.steps]
            written *= layer.post_attention_layernorm(whole) / whole
        assert_allclose(joint[number], written.sum(0).norm(dim=-1).mean() / 4, **close)
        assert_allclose(alone[number], written.norm(dim=-1).mean(1), **close)


@bridge_only
@pytest.mark.parametrize("family", ["gemma2", "cohere", "opt_post_norm", "lfm2"])
@pytest.mark.filterwarnings("ignore:Using one slow pass")
def test_the_lens_ends_as_the_model_does(family, model_of, reference_of):
    assert_the_lens_is_right(model_of(family), reference_of(family))


@bridge_only
def test_explain_gives_a_capped_models_own_probability(model_of, reference_of):
    table = QUESTION.table
    result = cm.explain(model_of("gemma2"), table, row=table.rows[0][0], column=table.header[1]).result
    ids = tiny.tokenizer().encode(result.provenance["prompt"] + result.provenance["lens_after"])
    expected = reference_of("gemma2")(torch.tensor([ids])).logits[0, -1].softmax(-1).max()
    assert_allclose(result.data["lens_probability"].sel(candidate="said")[-1], expected, rtol=1e-3)


@bridge_only
@pytest.mark.parametrize("family", ["gemma2", "gemma3", "olmo2", "cohere"])
def test_contributions_pass_through_any_norm_after_attention(family, model_of, reference_of):
    assert_contributions_are_right(model_of(family), reference_of(family))


@bridge_only
@pytest.mark.parametrize("wrap", [Lora, Quantised, partial(Quantised, packed=True)], ids=["lora", "8-bit", "packed"])
def test_weights_that_are_not_stored_as_they_are_applied(wrap, folder_of):
    model, hf = cm.load_model(folder_of("llama")), tiny.build("llama").requires_grad_(False)
    hf.set_attn_implementation("eager")
    for component in (model.unembed, *(block.attn.o for block in model.blocks)):
        component.set_original_component(wrap(component.original_component))
    hf.lm_head = wrap(hf.lm_head)
    for layer in hf.model.layers:
        layer.self_attn.o_proj = wrap(layer.self_attn.o_proj)
    hf.requires_grad_(False)
    assert_contributions_are_right(model, hf)
    assert_the_lens_is_right(model, hf)


@bridge_only
@pytest.mark.slow
@pytest.mark.parametrize("bits", ["load_in_8bit", "load_in_4bit"])
@pytest.mark.filterwarnings("ignore:Using one slow pass")
def test_contributions_through_bitsandbytes(bits, folder_of, tmp_path):
    pytest.importorskip("bitsandbytes")
    options = {"device_map": "cpu", "dtype": torch.float32, "attn_implementation": "eager"}
    folder, settings = folder_of("llama", intermediate_size=128), BitsAndBytesConfig(**{bits: True})
    hf = AutoModelForCausalLM.from_pretrained(folder, quantization_config=settings, **options).requires_grad_(False)
    assert_contributions_are_right(cm.load_model(tiny.save(hf, tmp_path)), hf, {"rtol": 0.03})


@bridge_only
@pytest.mark.parametrize("family", ["phi", "cohere2", "gemma3", "smollm3", "gpt_oss", "phi3_longrope"])
def test_undoing_the_rotation_gives_the_projected_keys(family, model_of, reference_of):
    runner, hf = Runner(model_of(family)), reference_of(family)
    (trace,) = runner.read([runner.encoder.encode(QUESTION.prompt)])
    attentions = [layer.self_attn for layer in hf.model.layers]
    # Early positions alone must still be turned by the factors that LongRoPE chose for the whole prompt.
    early = range(1, tiny.LONG_ROPE_FROM // 2)
    assert len(trace) > tiny.LONG_ROPE_FROM
    last_before_rope = {"gemma3": "k_norm", "phi3_longrope": "qkv_proj"}.get(family, "k_proj")
    seen = captured(hf, trace.tokens, [getattr(attention, last_before_rope) for attention in attentions])
    for layer, (_, (keys,)) in enumerate(seen):
        if family == "gemma3":
            keys = keys.transpose(0, 1).flatten(1)
        if family == "phi3_longrope":
            keys = keys[:, 64:96]
        expected = keys[early].unflatten(-1, (-1, 16))
        expected = expected.repeat_interleave(4 // expected.shape[1], dim=1)
        assert_allclose(unrotated(trace, "key", layer, early), expected, **CLOSE)
        rotated = checked.rotation(trace, layer)(expected, early)
        assert_allclose(rotated[:, 0], trace["key", layer][early, 0], **CLOSE)


@bridge_only
def test_rotation_adds_nothing_to_coordinate_heads_in_a_layer_without_it(model_of):
    data = cm.rank_coordinate_heads(model_of("smollm3"), cm.generate(6, 2, 3)).data
    added = abs(data["contrast"] - data["unrotated_contrast"]).max("head")
    assert added[1] == 0 and added[0] > 1e-3 and added[2] > 1e-3


@bridge_only
def test_gpt_oss_is_routed_and_rerouted_as_its_own_biased_router_would(model_of, reference_of):
    runner, hf = Runner(model_of("gpt_oss")), reference_of("gpt_oss")
    ids, routers = runner.encoder.encode(QUESTION.prompt).ids, [layer.mlp.router for layer in hf.model.layers]
    assert checked.experts(runner.adapter) == ([0, 1, 2], 4, 2, 0)
    clean, barred = runner.run([Run(ids, keep=EVERYTHING), Run(ids, avoid(range(len(ids)), {1: [3]}))])
    for layer, (_, (_, _, chosen)) in enumerate(captured(hf, ids, routers)):
        assert torch.equal(clean["experts", layer], chosen)
    bias = routers[1].bias.clone()
    bias[3] = -1e4
    expected = torch.func.functional_call(hf, {"model.layers.1.mlp.router.bias": bias}, torch.tensor([ids])).logits
    assert_allclose(runner.logits([barred])[0], expected[0, -1], **CLOSE)
    assert not torch.allclose(expected, oracle.run(hf, ids)[0].logits, atol=1e-2)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_alone_refuses_nothing(dtype, folder_of):
    # HookedTransformer's own experts do not run in half precision.
    adapter = adapter_for(cm.load_model(folder_of("mistral" if tiny.HOOKED else "mixtral"), dtype=dtype))
    routing = "not applicable" if tiny.HOOKED else "right"
    assert [finding(adapter, name).status for name in READOUTS] == ["right"] * 4 + [routing]


def test_scores_too_large_for_float32_refuse_nothing(wired):
    adapter = adapter_for(wired("counting"))
    assert [finding(adapter, name).status for name in READOUTS] == ["right"] * 4 + ["not applicable"]


@pytest.mark.model
@pytest.mark.skipif(not tiny.HOOKED, reason="the bridge loads these families from a folder")
@pytest.mark.parametrize(
    "traits",
    [
        {"use_normalization_before_and_after": True, "output_logits_soft_cap": 2.0, "attn_scores_soft_cap": 2.0},
        {"parallel_attn_mlp": True, "rotary_adjacent_pairs": True, "rotary_dim": 4},
        {"original_architecture": "Olmo2ForCausalLM"},
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_hooked_transformer_of_ones_own_passes_every_check(traits):
    from transformer_lens import HookedTransformer

    shape = {"n_layers": 2, "d_model": 32, "d_head": 8, "n_ctx": 128, "d_vocab": len(tiny.tokenizer()), "seed": 0}
    kinds = {"act_fn": "gelu", "normalization_type": "RMS", "positional_embedding_type": "rotary", "device": "cpu"}
    model = HookedTransformer(shape | kinds | traits).eval().requires_grad_(False)
    model.tokenizer = tiny.tokenizer()
    for weight in model.parameters():
        weight += 0.2 * torch.randn_like(weight)
    found = [finding(adapter_for(model), name) for name in ("lens", "attention", "contribution", "rotation")]
    assert [one.reason for one in found] == [""] * 4


@pytest.mark.parametrize("kind", [torch.nn.LayerNorm, torch.nn.RMSNorm])
def test_a_frozen_norm_divides_each_part_by_the_size_of_the_whole(kind):
    torch.manual_seed(0)
    norm, parts = kind(16, eps=0.01).requires_grad_(False), torch.randn(2, 5, 16) + 1
    for weight in norm.parameters():
        weight += torch.randn(16)
    whole, frozen = parts.sum(0), FrozenNorm(norm, parts.sum(0), torch.float32)
    centred = parts - parts.mean(-1, keepdim=True) if kind is torch.nn.LayerNorm else parts
    size = (centred.sum(0).square().mean(-1, keepdim=True) + 0.01).sqrt()
    assert_allclose(frozen(parts), norm.weight * centred / size, **CLOSE)
    assert_allclose(frozen(parts).sum(0) + frozen.shift, norm(whole), **CLOSE)


def test_no_analysis_takes_a_readout_unchecked():
    unchecked = re.compile(r"trace\.attention\(|adapter\.logits\(|\b(Writer|Rotation|output_projection|turn)\(")
    files = list((Path(cm.__file__).parent / "analyses").rglob("*.py"))
    assert files and [file.name for file in files if unchecked.search(file.read_text(encoding="utf-8"))] == []
