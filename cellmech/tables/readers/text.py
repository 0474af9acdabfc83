"""Turn a file into text."""

import io
import json
from pathlib import Path

from cellmech.errors import InputError
from cellmech.tables.readers.limits import MAX_FILE_BYTES, check_limit

_REMEDY = "Name its encoding, such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8."
_WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")


def read_bytes(path: Path) -> bytes:
    check_limit(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    return path.read_bytes()


def read_text(path: Path, encoding: str | None) -> str:
    return decode(read_bytes(path), encoding)


def decode(data: bytes, encoding: str | None) -> str:
    """Makes text in which every line ends in a line feed. A byte-order mark overrules `encoding`, as in a browser."""
    marked = json.detect_encoding(data)
    encoding = marked if marked in _WITH_BYTE_ORDER_MARK else encoding or "UTF-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except LookupError:
        raise InputError(f"There is no text encoding called {encoding!r}. {_REMEDY}") from None
    except UnicodeError:
        raise InputError(f"It is not {encoding} text. {_REMEDY}") from None
    if "\0" in text:
        raise InputError(f"It holds zero bytes, so it is not {encoding} text. {_REMEDY}")
    text = text.lstrip("\ufeff")
    if not text.strip():
        raise InputError("It is empty. Check that the table was saved.")
    return text
