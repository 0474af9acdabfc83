"""What does one head attend to on one prompt, and what does it write?"""

import warnings

import numpy as np
import torch
import xarray as xr
from jaxtyping import Float
from torch import Tensor

from cellmech.analyses.mapping import Analysis
from cellmech.analyses.questions.observing import storable
from cellmech.arguments import whole_number
from cellmech.engine.backends.adapter import Model
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.logit_parts import LogitReader, require_logit_parts
from cellmech.engine.trace import Trace
from cellmech.errors import CellmechWarning, Excluded, InputError, ModelError, ReadoutError
from cellmech.results.heads import as_heads
from cellmech.results.result import Head, Result
from cellmech.tables.marked import HEADER
from cellmech.tasks.lookup import Lookup
from cellmech.tasks.pairs import Pair
from cellmech.tasks.tokens import Encoder, Tokens

Shown = Lookup | Pair | str

SHOWN_TOKENS = 10
# This holds the whole pattern of 1,448 tokens, and keeps the page of any prompt under 6 MB.
MOST_WEIGHTS = 1 << 21


def _encode(encoder: Encoder, example: Shown) -> tuple[Tokens, Lookup | None, tuple[int, ...]]:
    """Return the prompt's tokens, the lookup that it asks, if any, and a pair's answer and foil."""
    if isinstance(example, Pair):
        encoded = example.encode(encoder)
        return encoded.clean, example.origin.clean if example.origin else None, (encoded.answer, encoded.foil)
    if isinstance(example, Lookup):
        return encoder.encode(example.prompt), example, ()
    if not isinstance(example, str):
        raise InputError(f"A head is shown on one lookup, one pair or one text, not on a {type(example).__name__}.")
    if not example:
        raise Excluded("the prompt is empty")
    return encoder.encode(example), None, ()


def _checked_position(position: int, length: int) -> int:
    position = whole_number("The position", position)
    if not -length <= position < length:
        raise InputError(f"There is no position {position}: this prompt's are 0 to {length - 1}.")
    return position % length


def _queries(position: int, length: int) -> range:
    """Choose the positions whose attention is kept: all that fit, around the one that was asked for."""
    count = max(1, MOST_WEIGHTS // length)
    stop = min(length, max(count, position + count // 2 + 1))
    return range(max(0, stop - count), stop)


def _pieces(encoder: Encoder, tokens: Tokens) -> list[str]:
    """Cut the prompt's text at its tokens' ends. A token with no text of its own, such as a BOS, gets its name."""
    pieces, done = [], 0
    for token, (_, end) in zip(tokens.ids, tokens.offsets, strict=True):
        pieces.append(storable(tokens.text[done:end] or encoder.tokenizer.convert_ids_to_tokens(token)))
        done = max(done, end)
    return pieces


def _spelled(encoder: Encoder, token: int) -> str:
    """Write a token as it reads after another, since some tokenizers drop the leading space of a first one."""
    before = encoder.tokenizer.encode("a", add_special_tokens=False)
    alone, joined = (encoder.tokenizer.decode(ids) for ids in (before, [*before, token]))
    return storable(joined.removeprefix(alone))


def _table(lookup: Lookup, tokens: Tokens, weights: Float[np.ndarray, " key"]) -> dict[str, xr.DataArray]:
    """Give the table's texts, each cell's share of `weights`, and each token's cell in reading order, or -1."""
    table, (cells, member) = lookup.table, tokens.cell_membership()
    grid = {"row": range(HEADER, len(table.rows)), "column": range(len(table.header))}
    texts = np.array([[storable(text) for text in line] for line in (table.header, *table.rows)], dtype=object)
    numbers = np.array([(row - HEADER) * len(table.header) + column for row, column in cells])
    shares = np.zeros(texts.size, np.float32)
    shares[numbers] = member @ weights
    return {
        "cell_attention": xr.DataArray(shares.reshape(texts.shape), grid),
        "text": xr.DataArray(texts, grid),
        "cell": xr.DataArray(np.where(member.any(0), numbers[member.argmax(0)], -1), dims="key"),
    }


def _direct_logits(trace: Trace, head: Head, position: int) -> Float[Tensor, " vocab"]:
    """Return what the head's output at one position adds to every logit, with the final norm's divisor held."""
    adapter, here = trace.adapter, slice(position, position + 1)
    require_logit_parts(adapter)
    z = trace["z", head.layer][here].float()
    written = checked.writer(adapter, head.layer, z).by_head(z)[:, head.head]
    final = trace["residual", adapter.n_layers][here].float()
    return LogitReader(adapter, final)(written)[0]


def _ends(encoder: Encoder, logits: Float[Tensor, " vocab"]) -> dict[str, xr.DataArray]:
    """Give the tokens that gain most and those that lose most, against the mean of the vocabulary."""
    # A model may have more logits than its tokenizer has tokens.
    logits = logits[: len(encoder.tokenizer)]
    variables = {}
    for name, largest in (("promoted", True), ("suppressed", False)):
        changes, ids = (logits - logits.mean()).topk(min(SHOWN_TOKENS, len(logits)), largest=largest)
        variables[name] = xr.DataArray(changes.numpy(), dims="rank")
        variables[f"{name}_token"] = xr.DataArray([_spelled(encoder, token) for token in ids.tolist()], dims="rank")
    return variables


@torch.no_grad()
def read_head(model: Model, example: Shown, head: tuple[int, int], position: int) -> Result:
    """Measure one head's attention on one prompt, and the logits that it writes at `position`."""
    (head,) = as_heads([head])
    analysis = Analysis(model, "head-view", head=head)
    analysis.adapter.check_heads([head])
    try:
        tokens, lookup, choices = _encode(analysis.encoder, example)
    except Excluded as reason:
        raise InputError(f"The head cannot be shown on this example: {reason}.") from None
    analysis.note_examples([] if isinstance(example, str) else [example])
    position = _checked_position(position, len(tokens))
    analysis, queries = analysis.with_settings(position=position), _queries(position, len(tokens))

    (trace,) = analysis.runner.read([tokens])
    weights = checked.attention(trace, head.layer, queries)[head.head].cpu().numpy().copy()
    if not np.isfinite(weights).all():
        raise ModelError("The model's attention is not finite; try bfloat16 or float32.")
    variables = {
        "attention": xr.DataArray(weights, {"query": queries, "key": range(len(tokens))}),
        "token": xr.DataArray(_pieces(analysis.encoder, tokens), dims="key"),
    }
    if lookup:
        variables |= _table(lookup, tokens, weights[queries.index(position)])
        analysis.notes |= {"cells": lookup.cells, "key": lookup.table.key}
    try:
        with analysis.adapter.evaluating():
            logits = _direct_logits(trace, head, position).cpu()
    except ReadoutError as refusal:
        warnings.warn(f"{refusal} The view leaves out what the head writes.", CellmechWarning, stacklevel=4)
        return analysis.result(variables, refused={"contribution": str(refusal)})
    variables |= _ends(analysis.encoder, logits)
    if choices and position == len(tokens) - 1:
        variables["logit_diff"] = xr.DataArray(float(logits[choices[0]] - logits[choices[1]]))
        analysis.notes["choices"] = [_spelled(analysis.encoder, token) for token in choices]
    return analysis.result(variables)
