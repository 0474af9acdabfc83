"""The lengths at which a transformers model changes what it does, read from its configuration."""

import re
from typing import Any

_NAMES_A_LENGTH = re.compile("window|chunk_size|position_embeddings|floor_scale|context_length|seq_len|index_topk")


def length_limits(config: Any) -> list[int]:
    """List the settings that may be a number of tokens, past which a prompt is treated otherwise."""
    settings = [*vars(config).items(), *(getattr(config, "rope_parameters", None) or {}).items()]
    return [value for name, value in settings if type(value) is int and value > 0 and _NAMES_A_LENGTH.search(name)]


def longest_row(config: Any) -> int | None:
    """Return the most tokens that a row may hold, if the model scales queries by their place in it."""
    return config.floor_scale - 1 if getattr(config, "attn_temperature_tuning", False) else None


def rotation_regime(config: Any, length: int) -> int:
    """Return a number that two lengths share if the model rotates prompts of both alike.

    LongRoPE and dynamic scaling choose their frequencies by the whole prompt's length, for its first tokens too.
    """
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [own for own in rope.values() if isinstance(own, dict)]
    regime = 0
    for own in by_layer_type or [rope]:
        kind = own.get("rope_type", "default")
        if kind == "longrope" and length > own["original_max_position_embeddings"]:
            regime += 1
        if "dynamic" in kind and length > config.max_position_embeddings:
            regime += length
    return regime
