"""Loading a model as either of TransformerLens's classes."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
import transformers
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError, RevisionNotFoundError
from transformers import AutoConfig, AutoTokenizer

from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.checkpoints import Checkpoint, find_checkpoint
from cellmech.engine.backends.language_model import (
    check_causal,
    has_vision_tower,
    is_quantised,
    load_language_model,
    refusing_missing_weights,
)
from cellmech.errors import CellmechError, ModelError, check_choice

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    name_or_folder: str | Path,
    backend: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    trust_remote_code: bool = False,
    revision: str | None = None,
) -> Model:
    """Load a causal language model from the Hugging Face hub or a folder, as the TransformerLens object itself.

    The name may also be `"reference:counting"`, `"reference:naming"` or `"reference:meaning"`: small models whose
    mechanism is known, which are built on the spot. A folder wins over a model of the same name on the hub, where
    `revision` picks a branch, tag or commit. A LoRA adapter is merged into its base, and a vision tower is left out.

    `backend` is `"bridge"` or `"hooked"`; by default `"hooked"` under transformer-lens 3. `device` is
    CUDA where there is one, and `"auto"` spreads the layers over every GPU. `dtype` is float32 unless
    given; `"auto"` is bfloat16 where the hardware multiplies it fast. Weights must be safetensors,
    since the other format is a pickle, and they are left unprocessed, so logits equal those of transformers.
    """
    name = str(name_or_folder)
    has_hooked = version("transformer-lens").startswith("3.")
    backend = backend or ("hooked" if has_hooked else "bridge")
    check_choice("backend", backend, ("bridge", "hooked"))
    if has_hooked != (backend == "hooked"):
        needs = "4: install cellmech without extras" if has_hooked else "3: install cellmech[hooked]"
        raise ModelError(f"The {backend} backend needs transformer-lens {needs}.")
    gpus = 1
    if device == "auto":
        gpus, device = max(1, torch.cuda.device_count()), None
    device = _device(device)
    precision = _dtype(dtype, device)
    try:
        checkpoint = find_checkpoint(name, revision)
        config = _checked_config(checkpoint, trust_remote_code)
        if required := getattr(config, "required_dtype", None):
            if dtype not in (None, "auto") and precision != DTYPES[required]:
                raise ModelError(f"{name} works only in {required}; leave the dtype out.")
            precision = DTYPES[required]
        load = _load_hooked if has_hooked else _load_bridge
        with refusing_missing_weights(name):
            model = load(checkpoint, config, device, gpus, precision, trust_remote_code)
    except CellmechError:
        raise
    except Exception as error:
        raise ModelError(_explain(name, revision, error)) from error
    model.cfg.model_name, model.cellmech_checkpoint = name, checkpoint
    return model.eval()


def _device(device: str | None) -> str:
    device = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ModelError(f"The device {device!r} is not available here; try cpu.") from error
    return device


def _dtype(dtype: str | torch.dtype | None, device: str) -> torch.dtype:
    if dtype == "auto":
        if device.startswith("cuda"):
            fast = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
            fast = any(present for feature, present in features.items() if "bf16" in feature)
        return torch.bfloat16 if fast else torch.float32
    name = str(dtype or "float32").removeprefix("torch.")
    check_choice("dtype", name, (*DTYPES, "auto"))
    return DTYPES[name]


def _checked_config(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """Read the model's configuration, refuse what can be refused by that, and only then fetch the weights."""
    described = checkpoint.base or checkpoint
    if trust_remote_code:
        # The configuration's own class may be among the code.
        checkpoint.fetch(with_code=True)
    config = AutoConfig.from_pretrained(described.folder, trust_remote_code=trust_remote_code)
    check_causal(described.name, config)
    if not trust_remote_code:
        checkpoint.fetch()
    return config


def _tokenizer(checkpoint: Checkpoint, trust_remote_code: bool) -> Any:
    """Load the tokenizer. An adapter's folder may have one of its own."""
    own = (checkpoint.folder / "tokenizer_config.json").is_file()
    folder = checkpoint.folder if own else (checkpoint.base or checkpoint).folder
    return AutoTokenizer.from_pretrained(str(folder), trust_remote_code=trust_remote_code)


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__


def _needs_trust(name: str) -> str:
    return f"{name} needs to run code of its own; if you trust it, pass --trust-remote-code."


def _explain(name: str, revision: str | None, error: Exception) -> str:
    if isinstance(error, RevisionNotFoundError):
        return f"{name} has no revision {revision!r}; its page on the Hugging Face hub lists its branches and tags."
    if isinstance(error, GatedRepoError):
        return f"{name} is gated: accept its terms on the Hugging Face hub, then run `hf auth login`."
    if isinstance(error, RepositoryNotFoundError | HFValidationError):
        return f"{name} is neither a folder nor a model on the Hugging Face hub; check the name."
    if "trust_remote_code" in str(error):
        return _needs_trust(name)
    cause = _cause(error)
    if isinstance(error, ImportError):
        return f"{name} needs a package that is missing ({cause}); install it."
    at = f" at revision {revision}" if revision else ""
    return f"Could not load {name}{at} ({cause}); check the name, your connection and your access."


def _check_architecture(name: str, config: Any, trust: bool) -> None:
    """Refuse an architecture that the bridge does not know, or for which it would run the model's own code unasked.

    For one that transformers lacks, the bridge imports the folder's code, whatever it is told of trust.
    """
    from transformer_lens.model_bridge.sources.transformers import determine_architecture_from_hf_config

    try:
        architecture = determine_architecture_from_hf_config(config)
    except ValueError as error:
        remedy = "choose another model, or try a newer transformer-lens"
        raise ModelError(f"{name} is a {config.model_type} model, which TransformerLens lacks; {remedy}.") from error
    # The two libraries spell some names, such as MPT's, in different case.
    if not trust and architecture.lower() not in map(str.lower, transformers.__all__):
        raise ModelError(_needs_trust(name))


def _load_bridge(checkpoint: Checkpoint, config: Any, device: str, gpus: int, dtype: torch.dtype, trust: bool) -> Model:
    from transformer_lens.model_bridge import TransformerBridge

    if checkpoint.base or has_vision_tower(config) or is_quantised(config):
        place = "balanced" if gpus > 1 else device
        loaded = load_language_model(checkpoint, config, dtype=dtype, device_map=place, trust_remote_code=trust)
        options = {"hf_model": loaded, "tokenizer": _tokenizer(checkpoint, trust)}
        config = loaded.config
    elif gpus > 1:
        options = {"dtype": dtype, "n_devices": gpus}
    else:
        options = {"dtype": dtype, "device": device}
    _check_architecture(checkpoint.name, config, trust)
    try:
        return TransformerBridge.boot_transformers(str(checkpoint.folder), **options, trust_remote_code=trust)
    except Exception as error:
        if not is_quantised(config):
            raise
        cause = f"TransformerLens cannot take the quantised weights of {checkpoint.name} ({_cause(error)})"
        raise ModelError(f"{cause}; use the unquantised model.") from error


def _refuse_for_hooked(config: Any, dtype: torch.dtype) -> None:
    """Refuse the traits that HookedTransformer would pass over in silence, or crash on."""
    if is_quantised(config) or has_vision_tower(config):
        raise _needs_the_bridge("quantised weights or a model with a vision tower")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        raise _needs_the_bridge("a model with LongRoPE")
    if config.model_type == "olmoe" and dtype != torch.float32:
        raise ModelError("HookedTransformer runs olmoe in float32 only; use that, or the bridge backend.")


def _needs_the_bridge(what: str) -> ModelError:
    return ModelError(f"HookedTransformer cannot load {what}; install cellmech without the hooked extra.")


@contextmanager
def _converting(config: Any) -> Iterator[None]:
    """Within the block, TransformerLens may fail on an architecture that it does not know, or knows in part."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    except (NotImplementedError, AttributeError, KeyError, TypeError) as error:
        raise _needs_the_bridge(config.model_type) from error


def _load_hooked(checkpoint: Checkpoint, config: Any, device: str, gpus: int, dtype: torch.dtype, trust: bool) -> Model:
    from transformer_lens import HookedTransformer
    from transformer_lens import loading_from_pretrained as loading

    _refuse_for_hooked(config, dtype)
    # TransformerLens guesses the architecture from words in the path, so it is shown a neutral one.
    with TemporaryDirectory() as neutral, _converting(config):
        context = config.max_position_embeddings
        settings = json.loads(config.to_json_string(use_diff=False)) | {"n_ctx": context}
        (Path(neutral) / "config.json").write_text(json.dumps(settings))
        cfg = loading.get_pretrained_model_config(neutral, device=device, n_devices=gpus, dtype=dtype, n_ctx=context)
        cfg.tokenizer_name = None
        source = load_language_model(checkpoint, config, dtype=dtype, trust_remote_code=trust)
        model = HookedTransformer(cfg, _tokenizer(checkpoint, trust), move_to_device=False)
        model.load_and_process_state_dict(
            loading.get_pretrained_state_dict(neutral, cfg, source, dtype=dtype),
            fold_ln=False,
            center_writing_weights=False,
            center_unembed=False,
            fold_value_biases=False,
        )
    stops = source.generation_config.eos_token_id
    model.generation_stop_tokens = stops if isinstance(stops, list) else [stops]
    _place_hooked(model)
    return model


def _place_hooked(model: Model) -> None:
    """Put each part on the device that the forward pass sends its input to.

    TransformerLens's own placement goes by free memory, which its forward pass does not follow.
    """
    from transformer_lens.utilities.multi_gpu import get_device_for_block_index

    if model.cfg.n_devices == 1:
        model.move_model_modules_to_device()
        return
    devices = [get_device_for_block_index(layer, model.cfg) for layer in range(model.cfg.n_layers)]
    for block, device in zip(model.blocks, devices, strict=True):
        block.to(device)
    for name, part in model.named_children():
        if name != "blocks":
            part.to(devices[-1] if name in ("ln_final", "unembed") else devices[0])
