"""Rankings as rows for other programs, and reading them back."""

import json
import re
from pathlib import Path
from typing import Any

import pandas as pd

from cellmech.errors import InputError
from cellmech.results.result import Head, Ranking, load_result
from cellmech.tables.readers import read_table

FORMAT_VERSION = 1


def ranking_rows(ranking: Ranking, k: int | None = None) -> pd.DataFrame:
    """List the top `k` heads with their intervals, one to a row.

    Each row names its model, so that a saved copy cannot be applied to another.
    """
    heads, model = ranking.top(k), ranking.provenance["model"]
    rows = pd.DataFrame(heads, columns=["layer", "head"])
    rows.insert(0, "rank", range(1, len(heads) + 1))
    for name, end in (("score", ""), ("low", "_low"), ("high", "_high")):
        rows[name] = ranking.at(heads)[ranking.ranked_by + end].round(6)
    if "circuit" in ranking.provenance:
        rows["families"] = [" ".join(ranking.families_of(head)) for head in heads]
    return rows.assign(model=model["name"], fingerprint=f"w{model['fingerprint']}", format_version=FORMAT_VERSION)


def _whole_number(text: str) -> int:
    """Read an integer, which a spreadsheet may have saved as 3.0."""
    return int(re.sub(r"\.0+\s*$", "", text))


def read_heads(path: str | Path, model: dict[str, Any]) -> Ranking | list[Head]:
    """Read a saved ranking (`.nc`), or the heads, in order, of any table with `layer` and `head` columns."""
    if Path(path).suffix.lower() == ".nc":
        ranking = load_result(path)
        if not isinstance(ranking, Ranking):
            raise InputError(f"{path} holds a {ranking.kind} result, which does not rank heads.")
        return ranking
    table = read_table(path)
    names = [name.strip().lower() for name in table.header]
    rows = [dict(zip(names, row, strict=True)) for row in table.rows]
    if not rows or not {"layer", "head"} <= set(rows[0]):
        raise InputError(f"{path} needs rows with the columns layer and head, as cellmech heads writes them.")
    # A spreadsheet may have saved the version as 1.0.
    versions = pd.to_numeric([row.get("format_version") for row in rows], errors="coerce")
    if (versions > FORMAT_VERSION).any():
        raise InputError(f"{path} has the format of a newer cellmech; upgrade to read it.")
    if any(row.get("fingerprint", "").strip().lower() not in ("", f"w{model['fingerprint']}") for row in rows):
        source = rows[0].get("model", "another model")
        raise InputError(f"{path} came from other weights ({source}); make it anew for {model['name']}.")
    heads = []
    for row in rows:
        try:
            heads.append(Head(_whole_number(row["layer"]), _whole_number(row["head"])))
        except ValueError:
            found = json.dumps([row["layer"], row["head"]])
            raise InputError(f"In {path}, a layer and a head must be whole numbers; found {found}.") from None
    return heads
