"""Pick one of the sheets or tables in a file."""

from collections.abc import Sequence

from cellmech.errors import InputError
from cellmech.tables.names import fold, listed, quoted


def choose(names: Sequence[str], wanted: str | int | None, noun: str) -> int:
    """Finds the index of the sheet or table that `--sheet` names or numbers. Without it, there must be only one."""
    if not names:
        raise InputError(f"It holds no {noun}. Check the file, and that its extension matches its format.")
    if wanted is None and len(names) == 1:
        return 0
    if wanted is not None:
        # Names come first, because sheets are often called "2024" or "1".
        named = [index for index, name in enumerate(names) if fold(name) == fold(str(wanted))]
        if len(named) == 1 and isinstance(wanted, str):
            return named[0]
        numbers = [str(index + 1) for index in range(len(names))]
        if str(wanted).strip() in numbers:
            return numbers.index(str(wanted).strip())
    cause = f"It holds {len(names)} {noun}s" if wanted is None else f"No single {noun} is {quoted(str(wanted))}"
    by_name = f", or a name: {listed([name for name in names if name])}" if any(names) else ""
    raise InputError(f"{cause}. Pass --sheet with a number from 1 to {len(names)}{by_name}.")
