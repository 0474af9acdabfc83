"""The reference models, and the variants that decide what those three cannot."""

from cellmech.references import parts, variant_parts, vocabulary
from cellmech.references.wiring import Part, Wiring

PREFIX = "reference:"


def _common(counts_in_tables: bool = True) -> list[Part]:
    return [*parts.sections(), *parts.delimiter_counts(counts_in_tables), *parts.lists()]


def _rows_by_index() -> list[Part]:
    return [*parts.indexer("row"), *parts.readers("row", 1), *parts.by_index("row")]


def _columns_by_index() -> list[Part]:
    # Either reader is enough, so a random head that stands beside the row reader as its control does no harm.
    return [*parts.indexer("column"), *parts.readers("column", 2), *parts.by_index("column")]


def _by_names() -> list[Part]:
    return [*parts.row_labels(), *parts.by_name("row"), *parts.by_name("column")]


_ADDRESS = (*parts.at_address("row"), *parts.at_address("column")), "the asked row and column indices"
_NAMES = (*parts.with_name("row"), *parts.with_name("column")), "the asked row's and column's names"
_KIND = "the asked kind of value"
_INDICES = (*_common(), *_rows_by_index(), *_columns_by_index())
_LABELS = (*_by_names(), *parts.column_labels())

COUNTING = Wiring((*_INDICES, *parts.movers(*_ADDRESS)))
# Nothing reads what the column indexer writes here. It is the decoy.
NAMING = Wiring((*_common(), *_LABELS, *parts.indexer("column"), *parts.movers(*_NAMES)))
MEANING = Wiring(
    (*_common(counts_in_tables=False), *_by_names(), *parts.movers(_NAMES[0], f"the asked row's name and {_KIND}")),
    embeddings=(vocabulary.kind,),
)

REFERENCES = {"counting": COUNTING, "naming": NAMING, "meaning": MEANING}

VARIANTS = {
    # Two movers of equal strength, one of each kind. Where they disagree, the louder word wins.
    "blend": Wiring(
        (*_INDICES, *_LABELS, parts.mover("index mover", *_ADDRESS, 1 / 2), parts.mover("name mover", *_NAMES, 1 / 2))
    ),
    # Rows by index and columns by meaning. It has column readers, and does not need them.
    "hybrid": Wiring(
        (
            *_common(),
            *_rows_by_index(),
            *parts.indexer("column"),
            *parts.readers("column", 2),
            *parts.by_name("column"),
            *parts.movers((*parts.at_address("row"), *parts.with_name("column")), f"the asked row index and {_KIND}"),
        ),
        embeddings=(vocabulary.kind,),
    ),
    "rotary": Wiring((*COUNTING.parts, *variant_parts.rotary_matcher())),
    # Columns by index and rows by name. It needs its one column reader, and not its row reader.
    "mirror": Wiring(
        (
            *_common(),
            *parts.indexer("column"),
            *parts.readers("column", 1),
            *parts.by_index("column"),
            *parts.indexer("row"),
            *parts.readers("row", 1),
            *parts.row_labels(),
            *parts.by_name("row"),
            *parts.movers((*parts.with_name("row"), *parts.at_address("column")), "the asked row name and column"),
        )
    ),
    # In CSV a header has no space before it, so it starts out unlike the asked name.
    "accented": Wiring((*COUNTING.parts, *variant_parts.accent_eraser()), embeddings=(vocabulary.accent,)),
    # Both indices are decoys, so their errors do no harm.
    "drifting": Wiring((*NAMING.parts, *parts.indexer("row"), *variant_parts.drift()), embeddings=(vocabulary.wobble,)),
    "closing": Wiring((*_INDICES, *variant_parts.movers_from_delimiters())),
}
