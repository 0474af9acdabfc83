"""Stable digests, for keying records and for splitting tables."""

import dataclasses
import hashlib
import json
from typing import Any


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, range):
        return list(value)
    return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]


def digest(*values: Any) -> str:
    """Of JSON values, dataclasses and arrays; the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(values, default=_plain, sort_keys=True).encode()).hexdigest()[:16]


def fraction(*values: Any) -> float:
    """A number from 0 to 1 that looks random, but depends only on the values."""
    return int(digest(*values), 16) / 16**16
