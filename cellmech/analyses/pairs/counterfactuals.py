"""Which two prompts differ in just the asked row or column? Pairs for patching (CL 2.3)."""

from collections.abc import Sequence

from cellmech.engine.backends.adapter import Model
from cellmech.engine.backends.models import encoder_for
from cellmech.tasks.counterfactuals import Protocol, make_pairs
from cellmech.tasks.listing import listed_lookups
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import Pairs
from cellmech.tasks.regions import Change


def counterfactuals(
    model: Model,
    examples: Sequence[Lookup],
    change: Change = "column",
    protocol: Protocol = "swap",
    seed: int = 0,
) -> Pairs:
    """Make a clean and a corrupt prompt for each example, lined up token by token for this model's tokenizer.

    `"swap"` exchanges two headers and keeps the question. `"question"` asks about another cell, as CL
    does, and `"question-first"` does so with the question before the table. Where no foil lines up, the
    question moves to another cell of the table (`.retargeted`), or the example is left out (`.excluded`).
    """
    return make_pairs(encoder_for(model), listed_lookups(examples), change, protocol, seed)
