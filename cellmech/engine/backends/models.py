"""What cellmech knows about a model that it is handed: its adapter, its encoder and its identity."""

import json
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from transformers import AutoTokenizer

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.backends.bridge import BridgeAdapter
from cellmech.engine.backends.checkpoints import Checkpoint, trace_checkpoint
from cellmech.engine.backends.hooked import HookedAdapter
from cellmech.engine.readouts.projection import output_projection
from cellmech.errors import ModelError
from cellmech.hashing import digest
from cellmech.tasks.ranges import RANGE_KEY, LookupRange
from cellmech.tasks.tokens import Encoder

T = TypeVar("T")


def adapter_for(model: Model) -> Adapter:
    if not (hasattr(model, "blocks") and hasattr(model, "hook_dict")):
        raise ModelError(f"Expected a TransformerLens model, not {type(model).__name__}; use cm.load_model.")
    return BridgeAdapter(model) if hasattr(model, "original_model") else HookedAdapter(model)


def _once_per_model(function: Callable[[Model], T]) -> Callable[[Model], T]:
    known: WeakKeyDictionary[Model, T] = WeakKeyDictionary()

    @wraps(function)
    def remembered(model: Model) -> T:
        if model not in known:
            known[model] = function(model)
        return known[model]

    return remembered


@_once_per_model
def _checkpoint(model: Model) -> Checkpoint | None:
    """Return the files that `load_model` read, or those that a model which the user loaded can be traced to."""
    if loaded := getattr(model, "cellmech_checkpoint", None):
        return loaded
    tokenizer_settings = getattr(model.tokenizer, "init_kwargs", {}).values()
    paths = [setting for setting in tokenizer_settings if isinstance(setting, str)]
    return trace_checkpoint(model.cfg.model_name, adapter_for(model).embedding().detach(), paths)


def _saved_file(model: Model, name: str) -> Path | None:
    checkpoint = _checkpoint(model)
    return checkpoint.file(name) if checkpoint else None


@_once_per_model
def _adds_bos(model: Model) -> bool:
    """Say whether the model's own tokenizer adds a BOS.

    TransformerLens makes every tokenizer add one, so this asks an untouched copy where there is one.
    """
    source, checkpoint = model.tokenizer.name_or_path, _checkpoint(model)
    if checkpoint and source == checkpoint.name and checkpoint.file("tokenizer_config.json"):
        # The name alone would give main's tokenizer.
        source = str(checkpoint.folder)
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False) if source else model.tokenizer
    return tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id


@_once_per_model
def _lookup_range(model: Model) -> LookupRange | None:
    """Read from the file, since `HookedTransformer` keeps only the settings that it knows."""
    file = _saved_file(model, "config.json")
    declared = json.loads(file.read_text(encoding="utf-8")).get(RANGE_KEY) if file else None
    return None if declared is None else LookupRange.from_json(declared)


def encoder_for(model: Model) -> Encoder:
    adapter_for(model)
    if not getattr(model.tokenizer, "is_fast", False):
        raise ModelError("This model has no fast tokenizer, and only those give the offsets that spans need.")
    return Encoder(model.tokenizer, _adds_bos(model), model.cfg.n_ctx, _lookup_range(model))


def _origin(model: Model) -> dict[str, str]:
    """Name the commit that was loaded, with the revision that was asked for and an adapter's base, if any."""
    checkpoint = _checkpoint(model)
    origin = {"revision": checkpoint.commit if checkpoint else ""}
    if checkpoint and checkpoint.revision:
        origin["asked_revision"] = checkpoint.revision
    if checkpoint and checkpoint.base:
        origin |= {"base": checkpoint.base.name, "base_revision": checkpoint.base.commit}
    return origin


def _fingerprint(adapter: Adapter) -> str:
    """Digest the signs of a sample of weights, which are the same in every dtype and on both classes."""
    matrices = [adapter.embedding(), *(output_projection(adapter, layer) for layer in adapter.attention_layers)]
    samples = [matrix.flatten(0, -2)[:: matrix[..., 0].numel() // 64 + 1] for matrix in matrices]
    return digest([(sample > 0).cpu().numpy() for sample in samples])


@torch.no_grad()
def describe(model: Model) -> dict[str, str | int]:
    """Return the model's part of a result's provenance."""
    adapter = adapter_for(model)
    with adapter.evaluating():
        fingerprint = _fingerprint(adapter)
    return {
        "name": model.cfg.model_name,
        **_origin(model),
        "fingerprint": fingerprint,
        "backend": adapter.backend,
        "dtype": str(adapter.dtype).removeprefix("torch."),
        "device": adapter.device.type,
        "layers": adapter.n_layers,
        "heads": adapter.n_heads,
    }


@torch.no_grad()
def checksum(model: Model) -> str:
    """Digest every weight, the configuration and the tokenizer, so that the records of a model that was edited or
    retrained are not reused. A sample of the weights would miss an edit to one neuron.
    """
    weights = [digest(weight.flatten().view(torch.uint8).cpu().numpy()) for weight in model.parameters()]
    files = [_saved_file(model, file) for file in ("config.json", "generation_config.json")]
    configuration = [file.read_text(encoding="utf-8") for file in files if file]
    tokenizer = model.tokenizer
    # Padding and truncation are left as the last call set them.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    ends = _adds_bos(model), tokenizer.bos_token_id, tokenizer.eos_token_id
    return digest(weights, configuration, rules, ends, tokenizer.chat_template)
