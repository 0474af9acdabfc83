"""The two tokens of a column's header at which shift vectors are measured and added (CL C.6)."""

from collections.abc import Sequence

from jaxtyping import Float
from torch import Tensor

from cellmech.engine.edits import Edit, edit_residual
from cellmech.errors import Excluded
from cellmech.tables.marked import HEADER
from cellmech.tasks.tokens import Tokens

SLOTS = ("token before", "last token")


def header_slots(tokens: Tokens, column: int) -> list[int]:
    """Return the positions of the last token of a column's header in the table, and of the token before it."""
    if not (positions := tokens.positions(("cell", HEADER, column))):
        raise Excluded("a column header has no token of its own")
    return [positions[-1] - 1, positions[-1]]


def add_at_slots(slots: list[int], layers: Sequence[int], vectors: Float[Tensor, "layer slot d_model"]) -> list[Edit]:
    """Make the edits that add each layer's vector to the residual stream at a header's slots."""
    return [edit_residual(layer, slots, vector, add=True) for layer, vector in zip(layers, vectors, strict=True)]
