"""Random tables, and encoders of both styles."""

import tiny
from hypothesis import strategies as st

import cellmech as cm
from cellmech.tasks.tokens import Encoder

# Repeats, values inside one another, and characters of several bytes.
WORDS = st.sampled_from(["red", "dark red", "red car", "a", "an", "name", "Zürich", "東京", "😀", "é", "7", "Table"])
STYLES = ["byte-level", "sentencepiece"]


@st.composite
def tables(draw, text):
    height, width = draw(st.integers(2, 4)), draw(st.integers(3, 4))
    header, *rows = draw(
        st.lists(st.lists(text, min_size=width, max_size=width), min_size=height + 1, max_size=height + 1)
    )
    return cm.Table(header, rows)


def encoder(style="byte-level"):
    return Encoder(tiny.tokenizer(style), adds_bos=style == "sentencepiece")
