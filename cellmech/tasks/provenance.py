"""What a result records of its examples: which they were, and every part of the task that was the user's own."""

from collections.abc import Iterable, Mapping
from typing import Any

from cellmech.hashing import digest
from cellmech.tables.formats import Format
from cellmech.tables.table import Table
from cellmech.tasks.benchmarks import Question
from cellmech.tasks.lookup import Demonstration, Lookup
from cellmech.tasks.pairs import Pair
from cellmech.tasks.questions import Posed
from cellmech.tasks.splits import Item


def _identity(item: Item) -> str:
    """Digest an example. The same question counts once however it was posed, and an unknown item by its ids."""
    if isinstance(item, Posed):
        return digest(item.question)
    if isinstance(item, Lookup | Pair | Question):
        return digest(item)
    return digest(item.id, item.table_id)


def _lookup_behind(item: Item) -> Lookup | None:
    if isinstance(item, Posed):
        return item.lookup
    if isinstance(item, Pair) and item.origin:
        return item.origin.clean
    return item if isinstance(item, Lookup) else None


def _stored(demonstration: Demonstration) -> Any:
    if isinstance(demonstration, Table):
        return {"header": demonstration.header, "rows": demonstration.rows, "key": demonstration.key}
    return demonstration


def _own_parts(items: list[Item], lookups: list[Lookup], settings: Iterable[Any]) -> dict[str, Any]:
    used = [*settings, *(item.format for item in (*items, *lookups) if isinstance(item, Lookup | Posed))]
    own_formats = {format.digest: format for format in used if isinstance(format, Format)}
    demonstrations = dict.fromkeys(lookup.demonstration for lookup in lookups if lookup.demonstration is not None)
    pairs = [item for item in items if isinstance(item, Pair)]
    parts = {
        "formats": [format.to_json() for format in own_formats.values()],
        "templates": sorted({lookup.template for lookup in lookups if isinstance(lookup.template, str)}),
        "demonstrations": list(map(_stored, demonstrations)),
        "transposed": any(lookup.transposed for lookup in lookups),
        "regions": list(dict.fromkeys(region.name for pair in pairs for region in pair.regions)),
    }
    return {name: part for name, part in parts.items() if part}


def describe_examples(examples: Iterable[Item], settings: Iterable[Any] = ()) -> dict[str, Any]:
    """Give the notes `examples` and `task`, each only if there is something to say. The examples' order is no part
    of them. A format may also be among the values of the analysis's `settings`.
    """
    items, notes = list(examples), {}
    lookups = [lookup for item in items if (lookup := _lookup_behind(item))]
    if identities := sorted(set(map(_identity, items))):
        seeds = dict.fromkeys(lookup.seed for lookup in lookups if lookup.seed is not None)
        notes["examples"] = {"count": len(identities), "digest": digest(identities), "seeds": list(seeds)}
    if own := _own_parts(items, lookups, settings):
        notes["task"] = own
    return notes


def recorded_style(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Read back a result's first template and demonstration, as arguments of a `Lookup`."""
    task = provenance.get("task", {})
    demonstration = task.get("demonstrations", [None])[0]
    if isinstance(demonstration, Mapping):
        demonstration = Table(**demonstration)
    return {"template": task.get("templates", [0])[0], "demonstration": demonstration}
