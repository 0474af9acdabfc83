"""Self-contained HTML pages, which fetch nothing and escape everything."""

from html import escape
from itertools import count
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from plotly.offline import get_plotlyjs

_TEMPLATES = Environment(
    loader=PackageLoader("cellmech.figures"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_CONFIG = {"displaylogo": False, "responsive": True, "modeBarButtons": [["toImage", "resetScale2d"]]}


def render_page(template: str, **context: Any) -> str:
    """Fills in a template from `templates/`, which extends `page.html` and places a figure with `plot(figure)`."""
    numbers = count()

    def plot(figure: go.Figure) -> Markup:
        name = f"figure-{next(numbers)}"
        options = {"full_html": False, "include_plotlyjs": False, "auto_play": False}
        return Markup(figure.to_html(config=_CONFIG, div_id=name, default_height=figure.layout.height, **options))

    return _TEMPLATES.get_template(template).render(plotly=Markup(get_plotlyjs()), plot=plot, **context)


def framed(page: str, title: str, height: int, plain: str = "") -> str:
    """Puts a page in a frame, `height` rem high, which keeps its styles and scripts apart from a notebook's.

    Code hosts and untrusted notebooks drop the frame. They show the HTML in `plain`, which the frame hides as it loads.
    """
    frame = f'sandbox="allow-scripts allow-downloads" style="width:100%;height:{height}rem;border:0"'
    if plain:
        frame, plain = f'{frame} onload="this.nextElementSibling.hidden=true"', f"<div>{plain}</div>"
    return f'<div><iframe title="{escape(title)}" {frame} srcdoc="{escape(page)}"></iframe>{plain}</div>'
