"""Reference models with some parts moved or replaced."""

from dataclasses import replace

import cellmech as cm
from cellmech.references.compiler import SURE
from cellmech.references.models import NAMING
from cellmech.references.parts import CELLS_ONLY
from cellmech.references.recipes import copy, latest, only_at, same
from cellmech.references.saving import save_reference
from cellmech.references.wiring import WiredHead


def load(wiring, folder):
    return cm.load_model(str(save_reference(wiring, folder)))


def moved(wiring, **layers):
    """Puts every part that has one of the words in its name into that word's layer."""
    parts = []
    for part in wiring.parts:
        word = next((word for word in layers if word in part.name), None)
        parts.append(replace(part, layer=layers[word]) if word else part)
    return replace(wiring, parts=tuple(parts))


def looking_up_in_the_question():
    """The asked row's name fetches the cell, and the last token only copies it from there."""
    finds = same("name", "row name", SURE / 4), same("column name", "column name", SURE)
    scores = (*finds, CELLS_ONLY, only_at("in question", lead=4 * CELLS_ONLY.gain))
    heads = (
        WiredHead(
            "fetcher", 4, "", latest("is column name", reach=64, at=("in question",)), (copy("name", "column name"),)
        ),
        WiredHead("finder", 5, "", scores, (copy("word", "answer"),)),
        WiredHead("copier", 6, "", latest("is row name", reach=64, at=("in answer",)), (copy("answer", "answer"),)),
    )
    kept = [part for part in NAMING.parts if "mover" not in part.name and "gatherer" not in part.name]
    return replace(NAMING, parts=(*kept, *heads))
