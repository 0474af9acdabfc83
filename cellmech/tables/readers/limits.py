"""How large a table may be. Readers check before they expand or parse, so a refusal is quick."""

from cellmech.errors import InputError

MAX_FILE_BYTES = 32_000_000
MAX_UNPACKED_BYTES = 128_000_000
MAX_CHARACTERS = 32_000_000
MAX_CELLS = 500_000
MAX_ROWS = 2**20  # A spreadsheet's own limit. Blank rows count.
MAX_MARKUP = 4_000_000  # Tags or separators, which can be counted before a parser builds its tree.
MAX_NESTING = 100
MAX_HEADER_LEVELS = 20


def check_limit(count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"It exceeds the limit of {limit:,} {unit}. Keep only the part that you need.")


def check_cells(count: int) -> None:
    check_limit(count, MAX_CELLS, "cells")


def check_characters(count: int) -> None:
    check_limit(count, MAX_CHARACTERS, "characters")


def check_nesting(depth: int) -> None:
    check_limit(depth, MAX_NESTING, "levels of nesting")
