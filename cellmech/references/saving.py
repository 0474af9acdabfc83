"""A reference model as a folder that transformers can load."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from safetensors.numpy import save_file
from transformers import GenerationConfig, LlamaConfig, PreTrainedTokenizerFast

from cellmech.errors import ModelError
from cellmech.references import compiler, vocabulary
from cellmech.references.models import COUNTING, PREFIX, REFERENCES
from cellmech.references.wiring import Wiring
from cellmech.tables.generator import LARGEST
from cellmech.tasks.lookup import MOST_ASKED
from cellmech.tasks.ranges import RANGE_KEY, LookupRange

# Large enough that a random model's answer follows its prompt a little, as chance findings need.
_RANDOM_SPREAD = 0.15


def save_reference(wiring: Wiring, folder: str | Path) -> Path:
    """Write the model that a wiring describes into a folder, which `load_model` then takes."""
    return _save(compiler.compile_weights(wiring, vocabulary.build_tokenizer().get_vocab_size()), Path(folder))


def save_random(folder: str | Path, seed: int = 0) -> Path:
    """Write a model with the reference models' shape and tokenizer, and random weights."""
    random = np.random.default_rng(seed)
    weights = compiler.compile_weights(COUNTING, vocabulary.build_tokenizer().get_vocab_size())
    for name, weight in weights.items():
        weights[name] = np.ones_like(weight) if weight.ndim == 1 else random.normal(0, _RANDOM_SPREAD, weight.shape)
    return _save(weights, Path(folder))


def _save(weights: compiler.Weights, folder: Path) -> Path:
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=vocabulary.build_tokenizer(), bos_token=vocabulary.BEGIN, eos_token=vocabulary.END
    )
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    words = vocabulary.row_names(), vocabulary.column_names(), vocabulary.values()
    config = LlamaConfig(
        architectures=["LlamaForCausalLM"],
        vocab_size=len(tokenizer),
        hidden_size=compiler.WIDTH,
        intermediate_size=compiler.UNITS,
        num_hidden_layers=compiler.LAYERS,
        num_attention_heads=compiler.HEADS,
        max_position_embeddings=compiler.CONTEXT,
        rope_parameters={"rope_type": "default", "rope_theta": compiler.ROPE_THETA},
        tie_word_embeddings=False,
        dtype="float32",
        **ends,
    )
    declared = LookupRange(LARGEST, LARGEST, MOST_ASKED, *map(frozenset, words))
    config.update({RANGE_KEY: declared.to_json(), "required_dtype": "float32"})
    for part in (config, GenerationConfig(**ends), tokenizer):
        part.save_pretrained(folder)
    tensors = {name: np.ascontiguousarray(weight, np.float32) for name, weight in weights.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


@cache
def _scratch() -> TemporaryDirectory[str]:
    """Kept for as long as the process lives, since a loaded model's files are read again later."""
    return TemporaryDirectory(prefix="cellmech-")


@cache
def source_of(name: str) -> str:
    """The folder of a `reference:` model, which is built on first use. Any other name is its own source."""
    if not name.startswith(PREFIX):
        return name
    if (own := name.removeprefix(PREFIX)) not in REFERENCES:
        known = ", ".join(PREFIX + known for known in REFERENCES)
        raise ModelError(f"There is no reference model {name!r}. Choose from {known}.")
    return str(save_reference(REFERENCES[own], Path(_scratch().name, own)))
