"""Caveats about how questions were asked and how their responses ended."""

import xarray as xr

from cellmech.results.result import Result


def unanswered(data: xr.Dataset) -> str:
    """Counts in a sentence the responses that are scored wrong for how they ended."""
    endings = ("cut off", "no final answer", "in a sentence")
    cut, missing, wordy = (int(data["count"].sel(ending=name).sum()) for name in endings)
    return (
        f"Of {int(data['count'].sum())} responses, {cut} ran into the token limit, {missing} had no final "
        f"answer, and {wordy} held the right answer in a sentence; all those count as wrong."
    )


def how_asked(result: Result) -> str:
    """Says how the prompts were given, if it was not through an ordinary chat template."""
    chat = result.settings["chat"]
    if chat == "chat":
        return ""
    return f" The prompts were given as {chat}."
