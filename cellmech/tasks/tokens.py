"""From character spans to token positions."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from jaxtyping import Float

from cellmech.errors import Excluded
from cellmech.tables.marked import Label, Marked, Span
from cellmech.tasks.prompt import Prompt, apply_chat_template
from cellmech.tasks.ranges import LookupRange


@dataclass(frozen=True)
class Tokens:
    """A tokenised prompt, whose labels now name token positions."""

    text: Marked
    ids: tuple[int, ...]
    offsets: tuple[Span, ...]

    def __len__(self) -> int:
        return len(self.ids)

    def touching(self, label: Label) -> range:
        """Return the positions of all tokens that share a character with the labelled span."""
        start, end = self.text.spans[label]
        first = bisect_right(self.offsets, start, key=lambda offset: offset.end)
        stop = bisect_left(self.offsets, end, key=lambda offset: offset.start)
        return range(first, max(first, stop) if start < end else first)

    @cached_property
    def _owned(self) -> dict[Span, list[int]]:
        """Give each token to at most one span: first to cells and asked names, then to delimiters."""
        rank = {"cell": 0, "copy": 0, "row": 0, "column": 0, "delimiter": 1, "opening": 1}
        claims = {}
        for label, span in self.text.spans.items():
            if isinstance(label, tuple) and label[0] in rank:
                claims[rank[label[0]], span] = label
        owned: dict[Span, list[int]] = {}
        taken: set[int] = set()
        for (_, span), label in sorted(claims.items()):
            free = [position for position in self.touching(label) if position not in taken]
            owned.setdefault(span, free)
            taken.update(free)
        return owned

    @cached_property
    def _repeated(self) -> dict[Label, list[Label]]:
        found: dict[Label, list[Label]] = {}
        for label in self.text.spans:
            if isinstance(label, tuple) and len(label) == 4:
                found.setdefault(("cell", label[1], label[2]), []).append(label)
        return found

    def copies(self, label: Label) -> list[list[int]]:
        """Return the tokens of each place where something is written. Only a header or a key can have several."""
        return [self._owned[self.text.spans[one]] for one in (label, *self._repeated.get(label, ()))]

    def positions(self, label: Label) -> list[int]:
        """Return the tokens of a cell, header, asked name or delimiter. No token belongs to two of them.

        A token that straddles two spans goes to a value rather than a delimiter, and otherwise to the earlier span.
        So an empty cell, or a delimiter fused with a value, has no tokens. A repeated header has all its copies'.
        """
        return list(chain.from_iterable(self.copies(label)))

    def cell_membership(self) -> tuple[list[tuple[int, int]], Float[np.ndarray, "cell position"]]:
        """Return the (row, column) of every header and cell, and a matrix with a 1 at each one's tokens."""
        labels = [label for label in self.text.spans if isinstance(label, tuple) and len(label) == 3]
        cells = [(row, column) for kind, row, column in labels if kind == "cell"]
        member = np.zeros((len(cells), len(self)), dtype=np.float32)
        for index, cell in enumerate(cells):
            member[index, self.positions(("cell", *cell))] = 1
        return cells, member

    @property
    def shared(self) -> int:
        """Count the tokens of the demonstration, with which other prompts begin too."""
        end = self.text.spans.get("demonstration", Span(0, 0)).end
        return bisect_right(self.offsets, end, key=lambda offset: offset.end) if end else 0

    def head(self, length: int) -> "Tokens":
        """Keep the first `length` tokens."""
        return Tokens(self.text, self.ids[:length], self.offsets[:length])

    def piece(self, positions: Sequence[int]) -> str:
        """Return the text from the first of these tokens to the last."""
        return self.text[self.offsets[positions[0]].start : self.offsets[positions[-1]].end]


@dataclass(frozen=True)
class Encoder:
    """An encoder tokenises as the model's own tokenizer does, and never truncates or doubles a BOS."""

    tokenizer: Any
    adds_bos: bool = False
    context: int | None = None
    lookup_range: LookupRange | None = None

    def encode(self, prompt: str, continuation: str = "", room: int = 0) -> Tokens:
        """Tokenise prompt and continuation together. `room` is the number of tokens still to come."""
        prompt = Prompt.of(prompt)
        if self.lookup_range:
            self.lookup_range.check(prompt)
        chat = prompt.chat and bool(self.tokenizer.chat_template)
        text = apply_chat_template(self.tokenizer, prompt) if chat else prompt
        text = Marked(text + continuation, text.spans)
        ids: list[int] = []
        offsets: list[Span] = []
        for start, end, literal in self._pieces(text):
            encoded = self.tokenizer(
                text[start:end],
                add_special_tokens=False,
                return_offsets_mapping=True,
                split_special_tokens=literal,
                verbose=False,
            )
            ids += encoded["input_ids"]
            offsets += [Span(start + left, start + right) for left, right in encoded["offset_mapping"]]
        if self.adds_bos and not chat and ids[:1] != [self.tokenizer.bos_token_id]:
            ids, offsets = [self.tokenizer.bos_token_id, *ids], [Span(0, 0), *offsets]
        if not ids:
            raise Excluded("the prompt is empty")
        if self.context is not None and len(ids) + room > self.context:
            raise Excluded(f"longer than the model's context of {self.context} tokens (use smaller tables)")
        return Tokens(text, tuple(ids), tuple(offsets))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)

    @cached_property
    def _special(self) -> re.Pattern[str]:
        """Compile a pattern that matches the tokenizer's special tokens, or nothing if it has none."""
        added = [token.content for token in self.tokenizer.added_tokens_decoder.values() if token.special]
        return re.compile("|".join(map(re.escape, sorted(added, key=len, reverse=True))) or "(?!)")

    def _pieces(self, text: Marked) -> Iterator[tuple[int, int, bool]]:
        """Yield the start and end of each stretch to tokenise, and whether special tokens in it are plain text.

        A table, question or demonstration that spells a special token must stay text, so such a prompt is cut at the
        template's own special tokens.
        """
        users = [text.spans[label] for label in ("demonstration", "table", "question") if label in text.spans]
        found = list(self._special.finditer(text))
        real = [match for match in found if not any(start <= match.start() < end for start, end in users)]
        if len(real) == len(found):
            yield 0, len(text), False
            return
        done = 0
        for match in real:
            yield done, match.start(), True
            yield match.start(), match.end(), False
            done = match.end()
        yield done, len(text), True


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Count the leading tokens that two sequences share."""
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next((at for at in range(shortest) if first[at] != second[at]), shortest)
