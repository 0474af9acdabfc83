"""Models as people have them: with an adapter, with a vision tower, quantised, or in train mode."""

import json

import oracle
import pytest
import tiny
import torch
import transformers
from torch.testing import assert_close

import cellmech as cm
from cellmech.engine.backends.models import adapter_for, describe
from cellmech.engine.checking import packing_problem
from cellmech.engine.edits import edit_residual, fill_heads
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run

IDS = list(range(300, 330))
bridge_only = pytest.mark.skipif(tiny.HOOKED, reason="needs the bridge")


def assert_runs_equal(model, expected_of):
    """Compares a clean run and one with a shifted residual stream, side by side in one row where they are packed."""
    runner, vector = Runner(model), torch.linspace(-2, 2, 64)
    found = runner.logits(runner.run([Run(IDS), Run(IDS, [edit_residual(1, [26], vector[None], add=True)])]))
    assert_close(found, torch.stack([expected_of(0 * vector), expected_of(vector)]), atol=2e-4, rtol=0)
    assert (found[0] - found[1]).abs().max() > 1e-2


def shifted(hf):
    @torch.no_grad()
    def logits(vector):
        def shift(module, inputs):
            residual = inputs[0].clone()
            residual[:, 26] += vector
            return residual, *inputs[1:]

        decoder = hf.get_decoder()
        with getattr(decoder, "model", decoder).layers[1].register_forward_pre_hook(shift):
            return hf(input_ids=torch.tensor([IDS])).logits[0, -1]

    return logits


def adapted(folder, targets):
    import peft

    torch.manual_seed(0)
    settings = peft.LoraConfig(r=4, target_modules=targets, init_lora_weights=False)
    return peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(folder), settings).eval()


@pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")
@pytest.mark.parametrize("targets", [["q_proj", "o_proj", "down_proj"], ["v_proj", "lm_head"]])
def test_an_adapters_folder_gives_the_adapted_model(folder_of, tmp_path, targets):
    base = folder_of("llama", tie_word_embeddings=True)
    reference = adapted(base, targets)
    reference.save_pretrained(tmp_path, save_embedding_layers=False)
    model = cm.load_model(tmp_path)
    assert_runs_equal(model, shifted(reference))
    assert (describe(model)["name"], describe(model)["base"]) == (str(tmp_path), base)


@bridge_only
@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize(
    ("family", "target"),
    [("gpt2", "c_attn"), ("gpt_neox", "query_key_value"), ("phi3", "qkv_proj"), ("phi3", "gate_up_proj")],
)
def test_an_adapter_on_a_fused_projection_is_refused_until_it_is_merged(folder_of, family, target):
    from transformer_lens.model_bridge import TransformerBridge

    def boot(hf):
        return TransformerBridge.boot_transformers(folder_of(family), hf_model=hf)

    with pytest.raises(cm.CellmechError, match="unmerged adapter"):
        Runner(boot(adapted(folder_of(family), [target]).get_base_model()))
    reference = adapted(folder_of(family), [target])
    expected = reference(torch.tensor([IDS])).logits[0, -1].detach()
    reference.merge_adapter()
    runner = Runner(boot(reference.get_base_model()))
    assert_close(runner.logits(runner.run([Run(IDS)]))[0], expected, atol=2e-4, rtol=0)


@bridge_only
def test_a_quantised_fused_projection_is_refused_with_its_remedy(folder_of, tmp_path):
    pytest.importorskip("bitsandbytes")
    options = {"quantization_config": transformers.BitsAndBytesConfig(load_in_8bit=True), "device_map": "cpu"}
    folder = tiny.save(transformers.AutoModelForCausalLM.from_pretrained(folder_of("gpt_neox"), **options), tmp_path)
    with pytest.raises(cm.CellmechError, match="use the unquantised model"):
        cm.load_model(folder, device="cpu")


def test_an_adapter_for_another_model_is_refused(folder_of, tmp_path):
    adapted(folder_of("llama"), ["q_proj"]).save_pretrained(tmp_path)
    file = tmp_path / "adapter_config.json"
    other = {"base_model_name_or_path": folder_of("llama", num_hidden_layers=2)}
    file.write_text(json.dumps(json.loads(file.read_text()) | other))
    with pytest.raises(cm.CellmechError, match="does not fit its base"):
        cm.load_model(tmp_path)


_EYE = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_EYE |= {"num_hidden_layers": 1}
_LLAMA4 = {"head_dim": 16, "intermediate_size_mlp": 96, "num_local_experts": 4, "attention_chunk_size": tiny.WINDOW}
# The kind of the whole, then its text model with that one's settings, and its tower's.
TOWERS = {
    "gemma3": ("gemma3", {}, _EYE),
    "mistral3": ("mistral", {}, _EYE | {"model_type": "pixtral"}),
    "llama4": ("llama4_text", _LLAMA4, _EYE | dict.fromkeys(("projector_input_dim", "projector_output_dim"), 16)),
    "qwen3_5": ("qwen3_5", {}, {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}),
}


def with_tower(kind):
    family, settings, tower = TOWERS[kind]
    text = tiny.build(family, **settings).config.to_dict() | {"architectures": None}
    config = transformers.AutoConfig.for_model(kind, text_config=text, vision_config=dict(tower))
    return transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()


@bridge_only
@pytest.mark.filterwarnings("ignore:Using one slow pass")
@pytest.mark.parametrize("kind", TOWERS)
def test_a_checkpoint_with_a_vision_tower_loads_as_its_language_model(kind, tmp_path):
    whole = with_tower(kind)
    model = cm.load_model(tiny.save(whole, tmp_path))
    assert_runs_equal(model, shifted(whole))
    assert not any("vis" in name for name, _ in model.original_model.named_parameters())
    assert describe(model)["layers"] == 3


@pytest.mark.filterwarnings("ignore:Using one slow pass", "ignore:MatMul8bitLt")
@pytest.mark.parametrize("bits", ["load_in_8bit", "load_in_4bit"])
def test_quantised_weights_patch_as_in_transformers_or_are_refused(folder_of, tmp_path, bits):
    pytest.importorskip("bitsandbytes")
    options = {"device_map": "cpu", "dtype": torch.float32, "attn_implementation": "eager"}
    settings = transformers.BitsAndBytesConfig(**{bits: True})
    load = transformers.AutoModelForCausalLM.from_pretrained
    # On a CPU, bitsandbytes needs widths that are multiples of 64.
    folder = tiny.save(
        load(folder_of("llama", intermediate_size=128), quantization_config=settings, **options), tmp_path
    )
    if tiny.HOOKED:
        with pytest.raises(cm.CellmechError, match="cannot load quantised"):
            cm.load_model(folder)
    else:
        model = cm.load_model(folder, device="cpu")
        assert_runs_equal(model, shifted(load(folder, **options)))
        assert bits == "load_in_4bit" or "8-bit" in packing_problem(adapter_for(model), IDS)


@pytest.mark.parametrize("packed", [True, False])
def test_train_mode_gives_the_numbers_of_eval_mode_and_is_left_as_found(folder_of, reference_of, packed):
    model = cm.load_model(folder_of("gpt2")).train()
    model.blocks[0].mlp.eval()
    modes = [module.training for module in model.modules()]
    runner = Runner(model, packed=packed)
    found = runner.logits(runner.run([Run(IDS, [fill_heads(1, [2])])]))[0]
    expected = oracle.run(reference_of("gpt2"), IDS, z={1: oracle.write((slice(None), 2), 0)})[0].logits[0, -1]
    assert_close(found, expected, atol=1e-4, rtol=0)
    assert runner.packed == packed
    assert [module.training for module in model.modules()] == modes
    # HookedTransformer has no dropout.
    assert tiny.HOOKED or not torch.equal(model(torch.tensor([IDS])), model(torch.tensor([IDS])))
