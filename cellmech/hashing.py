"""Stable digests, for keying records and for splitting tables."""

import dataclasses
import hashlib
import json
from typing import Any


def _plain(value: Any) -> Any:
    """Turn a dataclass, a range or an array into something that JSON can hold.

    A class whose digests are stored, and which has since gained fields, says with `digested` what identifies it.
    """
    if hasattr(value, "digested"):
        return value.digested()
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    if isinstance(value, range):
        return list(value)
    if not value.shape:
        return value.item()
    return [value.shape, hashlib.sha256(value.tobytes()).hexdigest()]


def digest(*values: Any) -> str:
    """Hash JSON values, dataclasses and arrays to 16 hex digits, the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(values, default=_plain, sort_keys=True).encode()).hexdigest()[:16]


def fraction(*values: Any) -> float:
    """Return a number from 0 to 1 that looks random, but depends only on the values."""
    return int(digest(*values), 16) / 16**16
