"""Turn a file into text."""

from pathlib import Path

from cellmech.errors import InputError
from cellmech.tables.readers.limits import MAX_FILE_BYTES, check_limit

_REMEDY = "Name its encoding, such as --encoding cp1252 or --encoding utf-16, or save it as UTF-8."


def read_text(path: Path, encoding: str | None) -> str:
    """Reads the file's text without a byte-order mark, and with every line ending in a line feed."""
    check_limit(path.stat().st_size, MAX_FILE_BYTES, "bytes")
    encoding = encoding or "UTF-8"
    try:
        text = path.read_text(encoding)
    except LookupError:
        raise InputError(f"There is no text encoding called {encoding!r}. {_REMEDY}") from None
    except UnicodeError:
        raise InputError(f"It is not {encoding} text. {_REMEDY}") from None
    if "\0" in text:
        raise InputError(f"It holds zero bytes, so it is not {encoding} text. {_REMEDY}")
    return text.lstrip("\ufeff")
