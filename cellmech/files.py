"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cellmech.errors import InputError


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Gives a temporary path beside `path`, and moves it into place if the block succeeds."""
    path = Path(path)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from error


def write_text(path: str | Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def check_writable(path: str | Path) -> None:
    """Fail now, rather than after the work, if `path` cannot be written."""
    if Path(path).is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    probe = Path(path).with_name(f".probe.{uuid.uuid4().hex}")
    try:
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write in {probe.parent}: {error.strerror}. Choose another place.") from error
