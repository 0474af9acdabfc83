import pytest
import tiny
from hypothesis import assume, given
from hypothesis import strategies as st
from support.spans import STYLES, WORDS, encoder, tables

from cellmech.errors import Excluded
from cellmech.tasks.counterfactuals import PROTOCOLS, make_pair
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.regions import map_regions


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("change", ["row", "column"])
@given(
    table=tables(WORDS),
    format=st.sampled_from(["markdown", "pipes", "csv", "html"]),
    chat=st.booleans(),
    data=st.data(),
)
def test_regions_partition_the_prompt_and_hold_what_they_name(style, protocol, change, table, format, chat, data):
    rows, columns = (
        data.draw(st.permutations(range(len(table.rows)))),
        data.draw(st.permutations(table.value_columns)),
    )
    (row, column), foil = (
        (rows[0], columns[0]),
        ((rows[1], columns[0]) if change == "row" else (rows[0], columns[1])),
    )
    origin = make_pair(Lookup("x", table, (row,), (column,), 1, format, chat=chat), foil, protocol).origin
    for asked in (origin.clean, origin.corrupt):
        tokens, shown = encoder(style).encode(asked.prompt), asked.table
        try:
            regions = map_regions(tokens, origin.clean, foil, change, asked)
        except Excluded:
            assume(False)
        assert list(regions) == list(range(1, 16))
        assert sorted(position for span in regions.values() for position in span) == list(range(len(tokens)))
        named = {
            2: shown.header[foil[1]],
            4: shown.rows[foil[0]][0] if change == "row" else shown.header[column],
            6: shown.rows[row][0],
            8: shown.rows[foil[0]][foil[1]],
            10: shown.rows[row][column],
            12: shown.header[asked.cell[1]],
            14: shown.rows[asked.cell[0]][0],
        }
        for number, value in named.items():
            ids = [tokens.ids[position] for position in regions[number]]
            decoded = tiny.tokenizer(style).decode(ids)
            assert decoded.strip() == value if format == "markdown" and number < 14 else value in decoded
        assert regions[7].start == regions[6].stop and regions[15].stop == len(tokens)
        assert (regions[12].start < regions[2].start) == (protocol == "question-first")
