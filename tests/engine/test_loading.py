import json
import shutil

import httpx
import oracle
import pytest
import tiny
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from safetensors.torch import load_file, save_file

import cellmech as cm
from cellmech.engine.backends import checkpoints


def test_logits_equal_transformers(architecture, model_of, reference_of):
    model, ids = model_of(architecture), list(range(300, 400))
    assert type(model).__name__ == ("HookedTransformer" if tiny.HOOKED else "TransformerBridge")
    expected = oracle.run(reference_of(architecture), ids)[0].logits
    torch.testing.assert_close(model(torch.tensor([ids])).detach().cpu(), expected, atol=5e-5, rtol=0)


def test_a_folder_may_have_any_name(folder_of, tmp_path):
    assert cm.load_model(shutil.copytree(folder_of("qwen2"), tmp_path / "not llama or gemma")).cfg.n_layers == 3


@pytest.mark.parametrize("style", ["byte-level", "sentencepiece"])
def test_a_bos_is_added_only_where_the_models_own_tokenizer_adds_one(model_of, style):
    ids = oracle.encoder(model_of("llama", style=style)).encode("What is the").ids
    assert list(ids) == tiny.tokenizer(style)("What is the")["input_ids"]
    assert (ids[0] == 0) == (style == "sentencepiece")


def hub_error(kind):
    return kind("refused", response=httpx.Response(403, request=httpx.Request("GET", "http://localhost")))


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (hub_error(GatedRepoError), "gated"),
        (hub_error(RepositoryNotFoundError), "neither a folder"),
        (OSError("no route\nmore"), "no route.*connection"),
    ],
)
def test_a_model_that_cannot_be_fetched_gets_one_line(monkeypatch, error, message):
    def refuse(*arguments, **options):
        raise error

    monkeypatch.setattr(checkpoints, "hf_hub_download", refuse)
    with pytest.raises(cm.CellmechError, match=message) as caught:
        cm.load_model("someone/model")
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "config", [transformers.BertConfig(architectures=["BertForMaskedLM"]), transformers.T5Config()]
)
def test_only_causal_decoders_load(tmp_path, config):
    config.save_pretrained(tmp_path)
    with pytest.raises(cm.CellmechError, match="not a causal decoder"):
        cm.load_model(tmp_path)


def test_pickled_weights_and_unasked_remote_code_are_refused(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(cm.CellmechError, match="never unpickles"):
        cm.load_model(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(cm.CellmechError, match="trust-remote-code"):
        cm.load_model(folder)
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(tiny.HOOKED, reason="needs the bridge")
@pytest.mark.parametrize(
    "setting", [{"architectures": ["InternLM2ForCausalLM"]}, {"original_architecture": "InternLM2ForCausalLM"}]
)
def test_the_name_of_an_architecture_runs_no_code_unasked(folder_of, tmp_path, setting):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | setting))
    (folder / "modeling_internlm2.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(cm.CellmechError, match="trust-remote-code"):
        cm.load_model(folder)
    assert not (tmp_path / "ran").exists()


def test_a_family_that_transformer_lens_lacks_is_refused_by_name(folder_of):
    with pytest.raises(cm.CellmechError, match="helium") as caught:
        cm.load_model(folder_of("helium", head_dim=16))
    assert "connection" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "bridge" if tiny.HOOKED else "hooked"}, "needs transformer-lens"),
        ({"dtype": "int3"}, "bfloat16"),
        ({"device": "cuda:99"}, "not available"),
    ],
)
def test_bad_options_name_the_remedy(folder_of, options, message):
    with pytest.raises(cm.CellmechError, match=message):
        cm.load_model(folder_of("llama"), **options)


def test_a_checkpoint_that_lacks_a_tensor_is_refused(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("llama"), tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    del tensors["model.layers.1.mlp.up_proj.weight"]
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with pytest.raises(cm.CellmechError, match=r"lacks 1 of its tensors, such as model\.layers\.1\.mlp\.up_proj"):
        cm.load_model(folder)
