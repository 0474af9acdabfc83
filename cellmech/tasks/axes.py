"""The two directions in which a cell is found."""

from typing import Literal

Axis = Literal["row", "column"]
AXES: tuple[Axis, Axis] = ("row", "column")
