"""A checkpoint as a plain causal language model of transformers: without its vision tower, and with its adapter."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedModel
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)

from cellmech.engine.backends.checkpoints import Checkpoint
from cellmech.errors import ModelError

_TRIAL_TOKENS = 16


def has_vision_tower(config: Any) -> bool:
    return config.get_text_config() is not config and config.model_type in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def is_quantised(config: Any) -> bool:
    return bool(getattr(config, "quantization_config", None))


def check_causal(name: str, config: Any) -> None:
    """Refuse a configuration that is neither a causal decoder's nor that of one with a vision tower."""
    usual = MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.get_text_config().model_type, "model of unknown kind")
    kind = (config.architectures or [usual])[0]
    decoder = usual if has_vision_tower(config) else kind
    if config.is_encoder_decoder or not decoder.endswith(("ForCausalLM", "GPT2LMHeadModel")):
        raise ModelError(f"{name} is a {kind}, not a causal decoder; choose a model such as a Llama.")


@contextmanager
def refusing_missing_weights(name: str) -> Iterator[None]:
    """Within the block, loading a checkpoint that lacks a tensor is an error. transformers would draw it at random.

    The bridge calls `from_pretrained` itself, and passes on no report of what was loaded.
    """
    load = PreTrainedModel.from_pretrained.__func__

    def load_whole(cls: type, *arguments: Any, **options: Any) -> Any:
        model, report = load(cls, *arguments, **options, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):
            lacks = f"{name} lacks {len(missing)} of its tensors, such as {missing[0]}"
            raise ModelError(f"{lacks}; save or download it again, whole.")
        return model

    with patch.object(PreTrainedModel, "from_pretrained", classmethod(load_whole)):
        yield


def load_language_model(checkpoint: Checkpoint, config: Any, **options: Any) -> Any:
    """Load a checkpoint with transformers, which is given the `options`."""
    if checkpoint.base and is_quantised(config):
        remedy = "name the unquantised model in its adapter_config.json"
        raise ModelError(f"The adapter {checkpoint.name} cannot be merged exactly into quantised weights; {remedy}.")
    loader = AutoModelForImageTextToText if has_vision_tower(config) else AutoModelForCausalLM
    model = loader.from_pretrained((checkpoint.base or checkpoint).folder, attn_implementation="eager", **options)
    if checkpoint.base:
        model = _merged(model, checkpoint)
    return _without_tower(model, checkpoint.name) if has_vision_tower(config) else model


def _merged(base: Any, adapter: Checkpoint) -> Any:
    from peft import PeftConfig, PeftModel

    settings = PeftConfig.from_pretrained(str(adapter.folder))
    adapted: Any = PeftModel(base, settings)
    report = adapted.load_adapter(str(adapter.folder), "default")
    # peft passes over weights that fit no module, which would leave the base model under the adapter's name.
    if strays := [*report.unexpected_keys, *report.missing_keys]:
        remedy = "check base_model_name_or_path in its adapter_config.json"
        raise ModelError(f"The adapter {adapter.name} does not fit its base model at {strays[0]}; {remedy}.")
    head = base.get_output_embeddings()
    if hasattr(head, "base_layer") or hasattr(base.get_input_embeddings(), "base_layer"):
        # Where the two are tied, merging into one would change the other too.
        head = getattr(head, "base_layer", head)
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
        base.config.get_text_config().tie_word_embeddings = False
    return adapted.merge_and_unload().eval().requires_grad_()


@torch.no_grad()
def _without_tower(whole: Any, name: str) -> Any:
    """Put a model's decoder and unembedding into the class for text alone, and check that no logit changes."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(whole.config.get_text_config(), attn_implementation="eager")
    decoder = whole.get_decoder()
    # Llama 4's decoder comes wrapped with its unembedding.
    model.model, model.lm_head = getattr(decoder, "model", decoder), whole.get_output_embeddings()
    model.config.architectures = [type(model).__name__]
    model.generation_config = whole.generation_config
    if is_quantised(whole.config):
        model.config.quantization_config, model.hf_quantizer = whole.config.quantization_config, whole.hf_quantizer
    tokens = torch.arange(_TRIAL_TOKENS, device=model.get_input_embeddings().weight.device)[None]
    found, expected = (one.eval()(input_ids=tokens).logits.float().cpu() for one in (model, whole))
    if not torch.allclose(found, expected, atol=1e-3):
        raise ModelError(f"{name} gives other logits without its vision tower; choose a checkpoint for text alone.")
    return model
