"""The needle test: a password hidden in prose that has no table in it."""

from dataclasses import dataclass
from functools import cached_property
from random import Random

from cellmech.arguments import MOST_EXAMPLES, count
from cellmech.errors import InputError
from cellmech.tables.marked import Writer
from cellmech.tasks.prompt import Prompt
from cellmech.tasks.questions import SYSTEM

_WHO = ("The baker", "A neighbour", "Our guide", "The old pilot", "Her cousin", "A student", "The porter")
_DID = ("walked past", "wrote about", "waited near", "asked about", "painted", "returned to", "looked for")
_WHAT = ("the harbour", "an empty barn", "the market", "a narrow bridge", "the library", "the north gate")
_WHEN = ("before dawn", "in the rain", "last spring", "after lunch", "for an hour", "once again", "at dusk")
_WORDS = (
    *("anchor", "basket", "candle", "dragon", "engine", "feather", "glove", "hammer", "island", "jungle"),
    *("kettle", "ladder", "mirror", "needle", "orbit", "pepper", "quartz", "rabbit", "saddle", "tunnel"),
)
PASSWORD_WORDS = 5
MOST_SENTENCES_IN_ALL = 10_000_000


@dataclass(frozen=True)
class Needle:
    """A password, and the prose that stands before and after it."""

    id: str
    before: str
    password: str
    after: str

    @property
    def table_id(self) -> str:
        """Give the needle's own id, since each haystack is its own unit of statistics."""
        return self.id

    @cached_property
    def prompt(self) -> Prompt:
        """Write the prose and ask for the password, which follows after a space, as it does in the text."""
        out = Writer()
        out.write(SYSTEM, "system")
        out.write("\n\n")
        with out.span("user"):
            out.write(f"{self.before}The secret password is ")
            out.write(self.password, "needle")
            out.write(f". {self.after}\nWhich words make up the password?")
        out.write("\nAnswer: The words are")
        text = out.finish()
        return Prompt(text, text.spans, chat=True)


def hide_needles(n: int, sentences: int, seed: int = 0) -> list[Needle]:
    """Make `n` haystacks, each with its needle at a random depth. Needle i does not depend on `n`."""
    if min(n, sentences) < 1:
        raise InputError(f"The needle test needs at least 1 needle and 1 sentence; got {n} and {sentences}.")
    n = count("The number of needles", n, MOST_EXAMPLES)
    sentences = count(f"With {n:,} needles, sentences", sentences, MOST_SENTENCES_IN_ALL // n)
    needles = []
    for index in range(n):
        random = Random(f"needle {seed} {index}")
        hay = [" ".join(map(random.choice, (_WHO, _DID, _WHAT, _WHEN))) + ". " for _ in range(sentences)]
        depth, password = random.randint(0, sentences), " ".join(random.sample(_WORDS, PASSWORD_WORDS))
        needles.append(Needle(f"needle-{seed}-{index}", "".join(hay[:depth]), password, "".join(hay[depth:])))
    return needles
