"""A clean prompt and a corrupt one, which should be answered differently."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from html import escape
from typing import Any, Self

from cellmech.errors import Excluded, InputError
from cellmech.hashing import digest
from cellmech.tasks.exclusions import WithExclusions
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.named_regions import Place, Region, locate_regions, map_named_regions, numbered_names, with_regions
from cellmech.tasks.regions import NAMES, Change, map_regions, names_for
from cellmech.tasks.tokens import Encoder, Tokens, common_length


@dataclass(frozen=True)
class Counterfactual:
    """How a pair was made from a table."""

    clean: Lookup
    corrupt: Lookup
    foil_cell: tuple[int, int]
    change: Change
    protocol: str


@dataclass(frozen=True)
class Pair:
    """Two prompts and their answers: `answer` should follow `clean`, and `foil` should follow `corrupt`.

    Both answers include any leading space.
    """

    clean: str
    corrupt: str
    answer: str
    foil: str
    origin: Counterfactual | None = None
    regions: tuple[Region, ...] = ()

    @classmethod
    def from_text(
        cls, clean: str, corrupt: str, answer: str, foil: str, *, regions: Mapping[str, Place] | None = None
    ) -> "Pair":
        """Make a pair from any two prompts. Its regions are its token positions, unless `regions` names some.

        Each name maps to its text in the clean prompt, or to `(text, 2)` for that text's second occurrence. The
        corrupt prompt may differ only inside them. Pairs with the same names are averaged region by region, however
        long they are and wherever their regions lie.
        """
        for name, text in {"clean": clean, "corrupt": corrupt, "answer": answer, "foil": foil}.items():
            if not isinstance(text, str):
                raise InputError(f"{name} must be one text, not {type(text).__name__}; make a pair for each prompt.")
        if clean == corrupt:
            raise InputError("The clean and corrupt prompts are the same, so there is nothing to patch.")
        if answer == foil or not (answer and foil):
            raise InputError(f"The answer {answer!r} and the foil {foil!r} must be two different texts.")
        return cls(clean, corrupt, answer, foil, regions=locate_regions(clean, regions or {}))

    def digested(self) -> list[Any]:
        """List what identifies the pair. Without named regions, that is what it was before pairs had any."""
        return [self.clean, self.corrupt, self.answer, self.foil, self.origin, *self.regions]

    @property
    def id(self) -> str:
        return self.origin.clean.id if self.origin else digest(self)

    @property
    def table_id(self) -> str:
        """Name the pair's unit of statistics. Pairs of the same two texts, in either order, are one unit."""
        return self.origin.clean.table_id if self.origin else digest(sorted((self.clean, self.corrupt)))

    def encode(self, encoder: Encoder) -> "EncodedPair":
        """Tokenise each prompt with both continuations, and stop at the first token where those differ."""
        prompts, choices = [], set()
        for prompt in (with_regions(self.clean, self.regions), self.corrupt):
            answered, foiled = encoder.encode(prompt, self.answer), encoder.encode(prompt, self.foil)
            length = common_length(answered.ids, foiled.ids)
            if length in (0, len(answered), len(foiled)):
                raise Excluded("the answer and the foil tokenise alike (choose ones that differ in a token)")
            prompts.append(answered.head(length))
            choices.add((answered.ids[length], foiled.ids[length]))
        if len(choices) > 1:
            raise Excluded("the answer tokenises differently after the two prompts (end both the same way)")
        return EncodedPair(self, prompts[0], prompts[1], *choices.pop())


@dataclass(frozen=True)
class EncodedPair:
    """A tokenised pair. `answer` and `foil` are the ids of the first tokens in which the two answers differ."""

    pair: Pair
    clean: Tokens
    corrupt: Tokens
    answer: int
    foil: int

    def __len__(self) -> int:
        return max(len(self.clean), len(self.corrupt))

    def regions(self) -> dict[int, range]:
        """Give the token positions of each region by its number, or raise `Excluded` if the prompts differ in them."""
        origin = self.pair.origin
        if origin is None:
            if len(self.clean) != len(self.corrupt):
                raise Excluded("the two prompts do not line up token by token (make them equally long)")
            if self.pair.regions:
                return map_named_regions(self.clean, self.corrupt, self.pair.regions)
            return {position: range(position, position + 1) for position in range(len(self.clean))}
        places = origin.clean, origin.foil_cell, origin.change
        clean, corrupt = map_regions(self.clean, *places), map_regions(self.corrupt, *places, origin.corrupt)
        if any((clean[n].start, clean[n].stop) != (corrupt[n].start, corrupt[n].stop) for n in clean):
            raise Excluded("the two prompts do not line up token by token")
        return clean

    def region_names(self) -> dict[int, str]:
        """Name each region by its role, as the user named it, or else by its clean token."""
        if origin := self.pair.origin:
            return names_for(origin.clean, origin.change)
        if self.pair.regions:
            return numbered_names(self.pair.regions)
        return {position: self.clean.piece([position]) for position in range(len(self.clean))}

    def _repr_html_(self) -> str:
        names, cell = self.region_names(), '<td style="text-align:left;white-space:pre-wrap">'
        lines = []
        for number, span in self.regions().items():
            if span:
                texts = names[number], self.clean.piece(span), self.corrupt.piece(span)
                cells = "".join(f"{cell}{escape(text)}</td>" for text in texts)
                lines.append(f"<tr><td>{number}</td>{cells}</tr>")
        head = "<tr><th>region</th><th>role</th><th>clean</th><th>corrupt</th></tr>"
        return f'<table class="tex2jax_ignore">{head}{"".join(lines)}</table>'


def _own_names(pair: Pair) -> dict[int, str]:
    if pair.origin is None:
        return numbered_names(pair.regions) if pair.regions else {}
    names = names_for(pair.origin.clean, pair.origin.change)
    return {} if names == NAMES[pair.origin.change] else names


def named_regions(pairs: Iterable[Pair]) -> dict[int, str]:
    """Give the names of the pairs' regions by number, if the user named them or their format is no grid, and
    otherwise nothing. Pairs are refused if a number would mean different things in them.
    """
    kinds = {tuple(_own_names(pair).values()) for pair in pairs}
    if len(kinds) > 1:
        raise InputError(
            "These pairs have different regions. Give all the same names in the same order, or the same format and "
            "change, or else patch each kind apart."
        )
    return dict(enumerate(next(iter(kinds), ()), start=1))


class Pairs(WithExclusions[Pair]):
    """Pairs, with the examples that gave none (`excluded`, id to reason) and the ids of those whose
    question was moved to another cell (`retargeted`).
    """

    def __init__(
        self, pairs: Iterable[Pair], excluded: Mapping[str, str] | None = None, retargeted: Iterable[str] = ()
    ) -> None:
        super().__init__(pairs, excluded)
        self.retargeted = list(retargeted)

    def __iadd__(self, other: Iterable[Any]) -> Self:  # type: ignore[override]
        self.retargeted = [*self.retargeted, *getattr(other, "retargeted", ())]
        return super().__iadd__(other)
