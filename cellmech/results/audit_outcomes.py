"""The outcomes of an audit's cells, beyond those of a judged answer, and the groups into which all of them fall."""

from cellmech.tasks.scoring import RIGHT_CELL

NOT_ASKED, TOO_LONG, SEVERAL_LINES = "not asked", "too long", "several lines"
UNSCORED = (NOT_ASKED, TOO_LONG, SEVERAL_LINES)
# The answer's text stands both in the asked row and in the asked column, so it cannot say which way the model slipped.
ROW_OR_COLUMN = "wrong row or column"
# These are not right, but nor do they show that the model went to the wrong place.
UNCLEAR = ("cell and more", "start of the cell", "part of the cell", "cut off")


def is_misread(outcome: str) -> bool:
    """Say whether the model gave something else than the asked cell."""
    return outcome not in (*RIGHT_CELL, *UNCLEAR, *UNSCORED)
