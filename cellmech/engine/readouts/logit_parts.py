"""The logit difference at the last token, split among all that writes to the residual stream."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter, users_hooks
from cellmech.engine.readouts import checked
from cellmech.engine.readouts.contributions import FrozenNorm
from cellmech.engine.readouts.findings import require, tolerance_for
from cellmech.engine.readouts.unembedding import is_capped, logit_scale, raw_logits, scaled_and_capped
from cellmech.engine.trace import Trace, next_logits
from cellmech.errors import ReadoutError

# What a hook at these points adds would be put down to an MLP, or to nothing.
_ON_THE_STREAM = re.compile(r"blocks\.\d+\.hook_(in|out|resid_\w+)|ln_final\..*")


class LogitParts(NamedTuple):
    """These sum to the `whole`, but for rounding. `cap` is what a soft cap on the logits takes away."""

    heads: Float[Tensor, "run layer head"]
    mlps: Float[Tensor, "run layer"]
    embedding: Float[Tensor, " run"]
    biases: Float[Tensor, " run"]
    cap: Float[Tensor, " run"]
    whole: Float[Tensor, " run"]


def _refusal(why: str) -> ReadoutError:
    return ReadoutError(f"Logit attribution is refused: {why}.")


def require_logit_parts(adapter: Adapter) -> None:
    """Raise an error that says why this model's logits cannot be split, if they cannot."""
    if "ln_final" not in adapter.model._modules:
        raise _refusal("this model has no final norm, so its blocks do not add to one stream")
    for name, point in adapter.model.hook_dict.items():
        if _ON_THE_STREAM.fullmatch(name) and users_hooks(point):
            raise _refusal(f"what your hook on {name} adds comes from no head or MLP; remove that hook")
    require(adapter, "contribution")
    require(adapter, "lens")


def _difference(logits: Float[Tensor, "*rows 2"]) -> Float[Tensor, "*rows"]:
    return logits[..., 0] - logits[..., 1]


class LogitReader:
    """A reader says what parts of each run's `final` state add to the logits of its `tokens`, or of all tokens, before
    any cap. It holds the final norm's divisor at what it is for the whole state, and so is linear.
    """

    def __init__(
        self, adapter: Adapter, final: Float[Tensor, "run d_model"], tokens: Int[Tensor, "run choice"] | None = None
    ) -> None:
        self._adapter, self._tokens = adapter, tokens
        self._norm = FrozenNorm(adapter.model.ln_final, final, adapter.dtype)
        self.scale = logit_scale(adapter.model)
        self._of_nothing = self._logits(torch.zeros_like(final))
        self.constant = self._logits(self._norm.shift.expand_as(final))
        """This is what the biases of the final norm and of the unembedding add."""

    def _logits(self, normed: Float[Tensor, "*parts run d_model"]) -> Float[Tensor, "*parts run choice"]:
        rows = normed.flatten(0, -2).to(self._adapter.dtype)
        tokens = None if self._tokens is None else self._tokens.repeat(len(rows) // len(self._tokens), 1)
        logits = raw_logits(self._adapter.model, rows, tokens).to(normed.device)
        return self.scale * logits.unflatten(0, normed.shape[:-1])

    def __call__(self, parts: Float[Tensor, "*parts run d_model"]) -> Float[Tensor, "*parts run choice"]:
        return self._logits(self._norm(parts)) - self._of_nothing


def logit_parts(traces: Sequence[Trace], choices: Sequence[tuple[int, int]]) -> LogitParts:
    """Split each run's difference between the logits of its two `choices`, and check that the parts sum to it.

    An MLP's part, experts and multipliers included, is what its block adds beyond the attention's. The check of the
    contribution readout shows that to be so.
    """
    adapter = traces[0].adapter
    require_logit_parts(adapter)

    def at_last_token(site: str, layer: int) -> Tensor:
        return torch.stack([trace.held(site, layer)[-1] for trace in traces]).to(adapter.device).float()

    stream = [at_last_token("residual", layer) for layer in range(adapter.n_layers + 1)]
    read = LogitReader(adapter, stream[-1], torch.tensor(choices))
    heads, mlps, biases = [], [], read.constant
    for layer in range(adapter.n_layers):
        z = at_last_token("z", layer)
        writer = checked.writer(adapter, layer, z)
        written, constant = writer.by_head(z), writer.constant.expand_as(stream[0])
        heads.append(read(written.transpose(0, 1)))
        mlps.append(read(stream[layer + 1] - stream[layer] - written.sum(1) - constant))
        biases = biases + read(constant)
    parts = torch.stack(heads), torch.stack(mlps), read(stream[0]), biases
    every_part = torch.cat([part.reshape(-1, len(traces), 2) for part in parts])
    total, whole = every_part.sum(0), _difference(next_logits(traces, choices))
    cap = torch.zeros_like(whole)
    if is_capped(adapter.model):
        cap = _difference(scaled_and_capped(adapter.model, total / read.scale) - total)
    error = (_difference(total) + cap - whole).abs()
    if not (error <= tolerance_for(adapter) * every_part.norm(dim=(0, 2))).all():
        raise _refusal(f"the parts miss the model's logit difference by {error.max():.2g}; try float32")
    return LogitParts._make([*(_difference(part).movedim(-1, 0) for part in parts), cap, whole])
