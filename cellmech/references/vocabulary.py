"""The reference models' tokens, and the features that each token starts with."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from jaxtyping import Float
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

from cellmech.hashing import fraction
from cellmech.references.wiring import Features
from cellmech.tables.generator import pool

BEGIN, END = "<|begin|>", "<|end|>"
NAME_WIDTH, WORD_WIDTH = 8, 24

# One token, since its comma delimits nothing and its "table" is no piece of furniture.
_PREAMBLE = " According to the table,"
_PIECES = _PREAMBLE + r"|</?[a-z]+>| ?[A-Za-z0-9]+| ?\|| ---|\n\n|[\s\S]"
_MARKS = {
    "first": (BEGIN,),
    "delimiter": ("|", " |", ",", "</td>", "</th>"),
    "line break": ("\n", "\n\n"),
    "blank line": ("\n\n",),
    "opens table": ("Table",),
    "opens question": ("Question",),
    "opens answer": ("Answer",),
    "ends question": ("?", "."),
}
# These mean nothing to the models. They are tokens only to keep prompts short.
_PLAIN_WORDS = (
    "What Which Look what is the for value of listed up "
    "floor shift Ingrid Tobias Mei third ninth fifth early late split"
)
_PLAIN_TOKENS = (END, _PREAMBLE, " ---", "<table>", "</table>", "<tr>", "</tr>", "<td>", "<th>")
# Multiples of this polynomial are the Golay code, whose words differ in at least 8 of their 24 bits.
_GOLAY = 0b110001110101


def _signs(number: int, width: int) -> Float[np.ndarray, " width"]:
    """The number's bits and their parity, as -1 and 1."""
    bits = [number >> place & 1 for place in range(width - 1)]
    return 2.0 * np.array([*bits, sum(bits) % 2]) - 1


def name_code(number: int) -> Float[np.ndarray, " width"]:
    """One of 128 codes, whose product is 8 with itself and at most 4 with any other."""
    return _signs(number, NAME_WIDTH)


def word_code(number: int) -> Float[np.ndarray, " width"]:
    """One of 4096 codes, whose product is 24 with itself and at most 8 with any other."""
    product = 0
    for place in range(number.bit_length()):
        product ^= (number >> place & 1) * _GOLAY << place
    return _signs(product, WORD_WIDTH)


def row_names() -> list[str]:
    """The words of the key column, its headers included."""
    return [word for header, names in pool()["keys"].items() for word in (header, *names)]


def column_names() -> list[str]:
    return list(pool()["categories"])


def values() -> list[str]:
    return [value for own in pool()["categories"].values() for value in own]


def _words() -> Iterator[tuple[str, Features]]:
    for number, word in enumerate(row_names()):
        yield word, {"is row name": 1, "name": name_code(number)}
    for number, word in enumerate(column_names()):
        yield word, {"is column name": 1, "name": name_code(number)}
    # In alphabetical order, so that a word's code says nothing about its category.
    for number, word in enumerate(sorted(values())):
        yield word, {"is value": 1, "word": word_code(number)}
    for word in _PLAIN_WORDS.split():
        yield word, {}


@cache
def _categories() -> dict[str, int]:
    return {value: number for number, own in enumerate(pool()["categories"].values()) for value in own}


def kind(text: str) -> Features:
    """A value bears the name of its category from the start."""
    category = _categories().get(text.strip())
    return {} if category is None else {"column name": name_code(category)}


def accent(text: str) -> Features:
    """A token has a loud code of its own, so a word looks quite different with a space before it."""
    return {"accent": 4 * name_code(int(128 * fraction("accent", text)))}


def wobble(text: str) -> Features:
    """A token has a sign that follows from nothing else."""
    return {"wobble": 1 if fraction("wobble", text) < 0.5 else -1}


@cache
def token_features() -> dict[str, Features]:
    """Each token's text and its features. A word means the same with and without a space before it."""
    tokens: dict[str, Features] = {}
    for feature, texts in _MARKS.items():
        for text in texts:
            tokens.setdefault(text, {})[feature] = 1
    tokens |= {text: {} for text in _PLAIN_TOKENS}
    for word, features in _words():
        tokens |= {word: features, f" {word}": features}
    return tokens


@cache
def token_ids() -> dict[str, int]:
    """The number of each token that `token_features` lists. Single bytes follow those."""
    return {text: number for number, text in enumerate(token_features())}


def build_tokenizer() -> Tokenizer:
    """A tokenizer that gives a known word one token, and spells any other text byte by byte."""
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    vocabulary = {as_bytes.pre_tokenize_str(text)[0][0]: number for text, number in token_ids().items()}
    for byte in sorted(pre_tokenizers.ByteLevel.alphabet()):
        vocabulary.setdefault(byte, len(vocabulary))
    tokenizer = Tokenizer(models.BPE(vocabulary, [], ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(_PIECES), "isolated"), as_bytes])
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(f"{BEGIN} $A", special_tokens=[(BEGIN, vocabulary[BEGIN])])
    return tokenizer
