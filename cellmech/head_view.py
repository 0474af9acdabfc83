"""One head on one prompt, as a page for Jupyter or a browser."""

from pathlib import Path
from typing import Any

from cellmech.analyses.pairs.head_view import Shown, read_head
from cellmech.engine.backends.adapter import Model
from cellmech.figures.pages import framed
from cellmech.figures.pairs.head_view import finding, head_page, page_height, plain_view
from cellmech.files import write_text
from cellmech.results.result import Result


class HeadView(Result):
    """A result that shows as a page, in which hovering over a token shows that token's attention."""

    def to_html(self) -> str:
        return head_page(self)

    def save(self, path: str | Path) -> None:
        """Write the page, which needs no network, to a `.html` file, or else the numbers as NetCDF."""
        if Path(path).suffix.lower() in (".html", ".htm"):
            write_text(path, self.to_html())
        else:
            super().save(path)

    def __repr__(self) -> str:
        return finding(self)

    def _repr_html_(self) -> str:
        return framed(self.to_html(), "Attention head", page_height(self), plain=plain_view(self))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}


def show_head(model: Model, example: Shown, head: tuple[int, int], *, position: int = -1) -> HeadView:
    """Show what one `(layer, head)` attends to, and which tokens it promotes at `position`.

    `example` is a lookup, a pair (whose clean prompt is shown) or any text. `attention` is (query, key), and
    `promoted` and `suppressed` are the logits that the head adds directly to the tokens that gain and lose most.
    A table adds `cell_attention` from `position`, and a pair adds the head's part of its `logit_diff`.
    """
    result = read_head(model, example, head, position)
    return HeadView(result.kind, result.data, result.provenance)
