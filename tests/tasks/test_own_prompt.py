import pytest
import tiny

from cellmech.errors import InputError
from cellmech.tables.table import Table
from cellmech.tasks.own_prompt import cell_lookup, read_template
from cellmech.tasks.tokens import Encoder

TABLE = Table(["name", "{row}"], [["{table}<|end|>", "1"]])
TEMPLATE = 'Reply as {"v": 1}.\n{table}Give {column} of {row}, please.\nA:'
FILLED = 'Reply as {"v": 1}.\nname,{row}\n{table}<|end|>,1\nGive {row} of {table}<|end|>, please.\nA:'


def test_places_are_filled_once_and_other_braces_stay():
    lookup = cell_lookup(TABLE, (0, 1), "csv", read_template(TEMPLATE))
    assert lookup.prompt == FILLED and lookup.prompt.part(("cell", 0, 1)) == "1"
    assert lookup.question == "Give {row} of {table}<|end|>, please."


def test_in_a_chat_the_template_is_the_turn_and_the_sheet_cannot_end_it():
    tokens = Encoder(tiny.tokenizer()).encode(cell_lookup(TABLE, (0, 1), "csv", TEMPLATE, chat=True).prompt)
    turn = [{"role": "user", "content": FILLED}]
    assert tokens.text == tiny.tokenizer().apply_chat_template(turn, tokenize=False, add_generation_prompt=True)
    assert tokens.ids.count(tiny.tokenizer().eos_token_id) == 1


def test_a_file_is_read_without_its_last_line_break(tmp_path):
    (tmp_path / "prompt.txt").write_text(TEMPLATE + "\n")
    assert read_template(tmp_path / "prompt.txt") == read_template(str(tmp_path / "prompt.txt")) == TEMPLATE


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{table} {row}", "lacks {column}"),
        ("absent.txt", "no file absent.txt"),
        ("long " * 2000, "lacks {table}"),
        ("{table}{table}{row}{column}", "more than once"),
        ("{table}{row}{column}\udce9", "not UTF-8"),
    ],
    ids=["a place", "no file", "no path", "twice", "bytes"],
)
def test_a_bad_template_is_refused(template, message):
    with pytest.raises(InputError, match=message):
        read_template(template)
