from pathlib import Path

import pytest

from cellmech.references.models import COUNTING, REFERENCES
from cellmech.references.picture import draw_wiring

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize("name", REFERENCES)
def test_the_docs_show_the_wiring_as_it_is(name, tmp_path):
    drawn = tmp_path / f"wiring-{name}.svg"
    drawn.write_text(draw_wiring(REFERENCES[name]), encoding="utf-8")
    assert drawn.read_bytes() == (DOCS / drawn.name).read_bytes(), f"copy {drawn} into docs/"


def test_the_route_keeps_only_edges_whose_tokens_meet():
    def senders(edges):
        return {edge.sender for edge in edges if (edge.receiver, edge.port) == ("row gatherer", "v")}

    assert senders(COUNTING.edges()) == {"row indexer", "row reader"}
    assert senders(COUNTING.route()) == {"row reader"}
