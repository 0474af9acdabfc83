"""A wiring as a picture: blocks from top to bottom, and the places of a prompt from left to right."""

import re
from collections import defaultdict
from collections.abc import Iterator
from html import escape
from typing import NamedTuple

from cellmech.references.vocabulary import kind
from cellmech.references.wiring import CELLS, NAMES, PLACES, Edge, WiredHead, Wiring

_BOX_WIDTH, _BOX_HEIGHT, _COLUMN, _ROW, _LEFT, _TOP = 132, 38, 144, 76, 76, 26
_PORTS = {"q": ("query", "#0072b2"), "k": ("key", "#d55e00"), "v": ("value", "#009e73")}
_KINDS, _NAMES = "kind of value", "name"


class _Box(NamedTuple):
    job: str
    note: str
    layer: int
    place: str


def _job(name: str) -> str:
    """Numbered heads share one job, and so one box."""
    return re.sub(r" \d+$", "", name)


def _onward(wiring: Wiring, route: list[Edge], sender: str) -> Iterator[Edge]:
    """The edges that a part's output takes to the next heads, through any MLP units on the way."""
    for edge in route:
        if edge.sender == sender:
            yield from _onward(wiring, route, edge.receiver) if edge.port == "mlp" else [edge]


def _graph(wiring: Wiring) -> tuple[list[_Box], set[tuple[str, str, str]]]:
    """The boxes, and the arrows as (sender's job, receiver's job, port)."""
    route, heads, arrows = list(wiring.route()), defaultdict(list), set()
    for part in wiring.parts:
        if part.at and isinstance(part, WiredHead):
            heads[_job(part.name), part.layer, part.at].append("L{}H{}".format(*wiring.heads[part.name]))
            arrows |= {(_job(part.name), _job(edge.receiver), edge.port) for edge in _onward(wiring, route, part.name)}
            if kind in wiring.embeddings and part.source == CELLS and "column name" in part.reads["k"]:
                arrows.add((_KINDS, _job(part.name), "k"))
            if part.source == NAMES and "name" in part.reads["v"]:
                arrows.add((_NAMES, _job(part.name), "v"))
    boxes = [_Box(job, ", ".join(own), layer, place) for (job, layer, place), own in heads.items()]
    for job, place in ((_KINDS, CELLS), (_NAMES, NAMES)):
        if any(sender == job for sender, _, _ in arrows):
            boxes.append(_Box(job, "from the word itself", -1, place))
    return boxes, arrows


def _lay_out(boxes: list[_Box], unread: set[str]) -> tuple[dict[str, tuple[float, float]], list[float]]:
    """Each box's centre, and the edges of the places' lanes. In a lane, what is unread stands first, and then rows."""

    def side(box: _Box) -> int:
        if box.job in unread:
            return 0
        return 1 if box.job.startswith(("row", "line")) else 2

    layers, centres, lanes = sorted({box.layer for box in boxes}), {}, [float(_LEFT)]
    for place in PLACES:
        own = [box for box in boxes if box.place == place]
        sides = sorted({side(box) for box in own}) or [0]
        for box in own:
            across = len(sides) / 2 if box.job == "mover" else sides.index(side(box)) + 0.5
            centres[box.job] = lanes[-1] + across * _COLUMN, _TOP + (layers.index(box.layer) + 0.5) * _ROW
        lanes.append(lanes[-1] + len(sides) * _COLUMN)
    return centres, lanes


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:g}" y="{y:g}" {style}>{escape(text)}</text>'


def _rectangle(x: float, y: float, width: float, height: float, style: str) -> str:
    return f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height:g}" {style}/>'


def _arrow(start: tuple[float, float], end: tuple[float, float], port: str, track: int) -> str:
    """It runs down from its sender, and across on a track of its own just above its receiver."""
    shift = {"k": -40, "v": -20, "q": 0}[port]
    top, bottom = start[1] + _BOX_HEIGHT / 2, end[1] - _BOX_HEIGHT / 2 - 1
    leaving = start[0] + (shift if start[0] == end[0] else shift + 50)
    path = f"M{leaving:g},{top:g} V{bottom - 11 - 6 * track:g} H{end[0] + shift:g} V{bottom:g}"
    return f'<path d="{path}" fill="none" stroke="{_PORTS[port][1]}" stroke-width="1.5" marker-end="url(#{port})"/>'


def _legend(y: float) -> Iterator[str]:
    for number, (port, (label, colour)) in enumerate(_PORTS.items()):
        yield f'<marker id="{port}" markerWidth="5" markerHeight="5" refX="4" refY="2.5" orient="auto">'
        yield f'<path d="M0,0 L5,2.5 L0,5z" fill="{colour}"/></marker>'
        yield _text(_LEFT + (number + 0.5) * _COLUMN, y, f"→ read by a {label}", f'fill="{colour}"')


def draw_wiring(wiring: Wiring) -> str:
    """The heads on a lookup's route and the edges between them, as SVG. A head stands where it writes."""
    boxes, arrows = _graph(wiring)
    unread = {box.job for box in boxes} - {sender for sender, _, _ in arrows}
    centres, lanes = _lay_out(boxes, unread)
    width, bottom = lanes[-1], max(y for _, y in centres.values()) + _ROW / 2
    drawn = [_rectangle(0, 0, width, bottom + _TOP, 'fill="white"'), *_legend(bottom + 18)]
    for place, left, right in zip(PLACES, lanes, lanes[1:], strict=False):
        drawn.append(_rectangle(left + 2, 0, right - left - 4, bottom, 'fill="#f2f2f2"'))
        drawn.append(_text((left + right) / 2, 22, place, 'font-weight="bold"'))
    for y, layer in sorted({(centres[box.job][1], box.layer) for box in boxes}):
        drawn.append(_text(_LEFT / 2, y + 4, f"block {layer}" if layer >= 0 else "embedding", 'fill="#555"'))
        arriving = [arrow for arrow in arrows if arrow[2] in _PORTS and centres[arrow[1]][1] == y]
        crossing = sorted(arrow for arrow in arriving if centres[arrow[0]][0] != centres[arrow[1]][0])
        for arrow in sorted(arriving):
            track = crossing.index(arrow) if arrow in crossing else 0
            drawn.append(_arrow(centres[arrow[0]], centres[arrow[1]], arrow[2], track))
    for box in boxes:
        (x, y), note, style = centres[box.job], box.note, 'rx="4" fill="white" stroke="#222"'
        if box.job in unread:
            note, style = f"{note}, read by nothing", f'{style} stroke-dasharray="4 3"'
        drawn.append(_rectangle(x - _BOX_WIDTH / 2, y - _BOX_HEIGHT / 2, _BOX_WIDTH, _BOX_HEIGHT, style))
        drawn += [_text(x, y - 2, box.job), _text(x, y + 12, note, 'font-size="10" fill="#555"')]
    size = f'width="{width:g}" height="{bottom + _TOP:g}" viewBox="0 0 {width:g} {bottom + _TOP:g}"'
    font = 'font-family="Helvetica, Arial, sans-serif" font-size="12" text-anchor="middle"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>', *drawn, "</svg>\n"])
