"""Writing files so that a crash leaves the old content or the new, never a mixture."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from cellmech.errors import InputError


def as_path(path: str | Path) -> Path:
    """Read a path as a shell would, with a leading `~` for the home folder."""
    # Path.expanduser raises on a name that merely begins with a tilde, such as `~old.csv`.
    return Path(os.path.expanduser(path))  # noqa: PTH111


def _file_to_write(path: str | Path) -> Path:
    if as_path(path).is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    return as_path(path)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move that file into place if the block succeeds."""
    path = _file_to_write(path)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or choose another place."
        ) from error


def write_text(path: str | Path, text: str) -> None:
    """Replace a file with `text` in UTF-8, and wait until the text has reached the disk."""
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write(text)
        # A manifest, unlike a record, cannot be made again if the power fails.
        file.flush()
        os.fsync(file)


def remove_leftovers(folder: Path) -> None:
    """Delete the temporary files that killed writes left under `folder`.

    Those less than an hour old are kept, since another process may still be writing them.
    """
    for path in folder.rglob(".*.part"):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > 3600:
                path.unlink()


def check_writable(path: str | Path) -> None:
    """Fail now, rather than after the work, if `path` cannot be written."""
    probe = _file_to_write(path).with_name(f".probe.{uuid.uuid4().hex}")
    try:
        probe.parent.mkdir(parents=True, exist_ok=True)
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise InputError(f"Cannot write in {probe.parent}: {error.strerror}. Choose another place.") from error
