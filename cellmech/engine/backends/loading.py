"""Loading a model as either of TransformerLens's classes."""

import json
import warnings
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError, RepositoryNotFoundError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from cellmech.engine.backends.adapter import Model
from cellmech.errors import CellmechError, ModelError, check_choice
from cellmech.references.saving import source_of

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
_MODEL_FILES = ["*.json", "*.txt", "*.jinja", "tokenizer.model", "model*.safetensors"]


def load_model(
    name_or_folder: str | Path,
    backend: str | None = None,
    device: str | None = None,
    dtype: str | torch.dtype | None = None,
    *,
    trust_remote_code: bool = False,
) -> Model:
    """Load a causal language model from the Hugging Face hub or a folder, as the TransformerLens object itself.

    The name may also be `"reference:counting"`, `"reference:naming"` or `"reference:meaning"`: small models whose
    mechanism is known, which are built on the spot.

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
    precision, source = _dtype(dtype, device), source_of(name)
    try:
        config = _checked_config(source, trust_remote_code)
        if required := getattr(config, "required_dtype", None):
            if dtype not in (None, "auto") and precision != DTYPES[required]:
                raise ModelError(f"{name} works only in {required}; leave the dtype out.")
            precision = DTYPES[required]
        load = _load_hooked if has_hooked else _load_bridge
        model = load(source, config, device, gpus, precision, trust_remote_code)
    except CellmechError:
        raise
    except Exception as error:
        raise ModelError(_explain(name, error)) from error
    model.cfg.model_name = name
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


def _folder(name: str, files: list[str]) -> Path:
    if Path(name).is_dir():
        return Path(name)
    return Path(snapshot_download(name, allow_patterns=files, ignore_patterns=["*/*"]))


def _checked_config(name: str, trust_remote_code: bool) -> Any:
    """Read the model's configuration, and refuse what can be refused before any weights are fetched."""
    if not (_folder(name, ["config.json"]) / "config.json").is_file():
        raise ModelError(f"{name} has no config.json; give a model saved by transformers.")
    config = AutoConfig.from_pretrained(name, trust_remote_code=trust_remote_code)
    kinds = config.architectures or [MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.get(config.model_type, "unknown")]
    if config.is_encoder_decoder or not kinds[0].endswith(("ForCausalLM", "GPT2LMHeadModel")):
        raise ModelError(f"{name} is a {kinds[0]}, not a causal decoder; choose a model such as a Llama.")
    if not any(_folder(name, _MODEL_FILES).glob("model*.safetensors")):
        raise ModelError(f"{name} has no safetensors weights, and cellmech never unpickles; convert it.")
    return config


def _explain(name: str, error: Exception) -> str:
    if isinstance(error, GatedRepoError):
        return f"{name} is gated: accept its terms on the Hugging Face hub, then run `hf auth login`."
    if isinstance(error, RepositoryNotFoundError | HFValidationError):
        return f"{name} is neither a folder nor a model on the Hugging Face hub; check the name."
    if "trust_remote_code" in str(error):
        return f"{name} needs to run code of its own; if you trust it, pass --trust-remote-code."
    cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
    return f"Could not load {name} ({cause}); check the name, your connection and your access."


def _load_bridge(name: str, config: Any, device: str, gpus: int, dtype: torch.dtype, trust_remote_code: bool) -> Model:
    from transformer_lens.model_bridge import TransformerBridge

    place = {"n_devices": gpus} if gpus > 1 else {"device": device}
    return TransformerBridge.boot_transformers(name, **place, dtype=dtype, trust_remote_code=trust_remote_code)


def _load_hooked(name: str, config: Any, device: str, gpus: int, dtype: torch.dtype, trust_remote_code: bool) -> Model:
    from transformer_lens import HookedTransformer
    from transformer_lens import loading_from_pretrained as loading

    if config.model_type == "olmoe" and dtype != torch.float32:
        raise ModelError("HookedTransformer runs olmoe in float32 only; use that, or the bridge backend.")
    context = config.max_position_embeddings
    # TransformerLens guesses the architecture from words in the path, so it is shown a neutral one.
    with TemporaryDirectory() as neutral, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        settings = json.loads(config.to_json_string(use_diff=False)) | {"n_ctx": context}
        (Path(neutral) / "config.json").write_text(json.dumps(settings))
        try:
            cfg = loading.get_pretrained_model_config(
                neutral, device=device, n_devices=gpus, dtype=dtype, n_ctx=context
            )
        except NotImplementedError as error:
            remedy = "install cellmech without the hooked extra"
            raise ModelError(f"HookedTransformer cannot load {config.model_type}; {remedy}.") from error
        cfg.tokenizer_name = None
        options = {"trust_remote_code": trust_remote_code}
        source = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, **options)
        model = HookedTransformer(cfg, AutoTokenizer.from_pretrained(name, **options), move_to_device=False)
        model.load_and_process_state_dict(
            loading.get_pretrained_state_dict(neutral, cfg, source, dtype=dtype),
            fold_ln=False,
            center_writing_weights=False,
            center_unembed=False,
            fold_value_biases=False,
        )
    stops = source.generation_config.eos_token_id
    model.generation_stop_tokens = stops if isinstance(stops, list) else [stops]
    model.move_model_modules_to_device()
    return model
