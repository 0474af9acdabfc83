"""What cellmech knows about a model that it is handed: its adapter, its encoder and its identity."""

import json
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

import torch
from huggingface_hub import try_to_load_from_cache
from transformers import AutoTokenizer

from cellmech.engine.backends.adapter import Adapter, Model
from cellmech.engine.backends.bridge import BridgeAdapter
from cellmech.engine.backends.hooked import HookedAdapter
from cellmech.engine.readouts.projection import output_projection
from cellmech.errors import ModelError
from cellmech.hashing import digest
from cellmech.references.saving import source_of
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
def _adds_bos(model: Model) -> bool:
    """Say whether the model's own tokenizer adds a BOS.

    TransformerLens makes every tokenizer add one, so this asks an untouched copy where there is one.
    """
    source = model.tokenizer.name_or_path
    tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False) if source else model.tokenizer
    return tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id


@_once_per_model
def _lookup_range(model: Model) -> LookupRange | None:
    """Read from the file, since `HookedTransformer` keeps only the settings that it knows."""
    file = _saved_file(model.cfg.model_name, "config.json")
    declared = json.loads(file.read_text(encoding="utf-8")).get(RANGE_KEY) if file else None
    return None if declared is None else LookupRange.from_json(declared)


def encoder_for(model: Model) -> Encoder:
    adapter_for(model)
    if not getattr(model.tokenizer, "is_fast", False):
        raise ModelError("This model has no fast tokenizer, and only those give the offsets that spans need.")
    return Encoder(model.tokenizer, _adds_bos(model), model.cfg.n_ctx, _lookup_range(model))


def _saved_file(name: str, file: str) -> Path | None:
    """Find one of a model's files, in its folder or from the hub's cache."""
    name = source_of(name)
    if Path(name).exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        local = Path(name, file)
        return local if local.is_file() else None
    cached = try_to_load_from_cache(name, file)
    return Path(cached) if isinstance(cached, str) else None


def _revision(name: str) -> str:
    config = _saved_file(name, "config.json")
    return config.parent.name if config and not Path(source_of(name)).exists() else ""


def _fingerprint(adapter: Adapter) -> str:
    """Digest the signs of a sample of weights, which are the same in every dtype and on both classes."""
    matrices = [adapter.embedding(), *(output_projection(adapter, layer) for layer in range(adapter.n_layers))]
    samples = [matrix.flatten(0, -2)[:: matrix[..., 0].numel() // 64 + 1] for matrix in matrices]
    return digest([(sample > 0).cpu().numpy() for sample in samples])


@torch.no_grad()
def describe(model: Model) -> dict[str, str | int]:
    """Return the model's part of a result's provenance."""
    adapter = adapter_for(model)
    name = model.cfg.model_name
    return {
        "name": name,
        "revision": _revision(name),
        "fingerprint": _fingerprint(adapter),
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
    files = [_saved_file(model.cfg.model_name, file) for file in ("config.json", "generation_config.json")]
    configuration = [file.read_text(encoding="utf-8") for file in files if file]
    tokenizer = model.tokenizer
    # Padding and truncation are left as the last call set them.
    rules = json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None}
    ends = _adds_bos(model), tokenizer.bos_token_id, tokenizer.eos_token_id
    return digest(weights, configuration, rules, ends, tokenizer.chat_template)
