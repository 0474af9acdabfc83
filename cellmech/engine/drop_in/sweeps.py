"""One call of a sweep: on the engine where that is exact, and otherwise on TransformerLens's own passes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from transformer_lens import patching

from cellmech.engine.backends.adapter import Adapter, NotPackable
from cellmech.engine.backends.models import adapter_for
from cellmech.engine.drop_in.copies import copies_of
from cellmech.engine.drop_in.donors import Donor, known_places
from cellmech.engine.drop_in.faults import Mending
from cellmech.engine.drop_in.obstacles import is_batch_of_tokens, obstacle_to_packing, say_once
from cellmech.engine.drop_in.patched_logits import Cell, CorruptRuns
from cellmech.engine.drop_in.rehearsal import StandIn, rehearse
from cellmech.engine.hooking import Hook
from cellmech.errors import CellmechError, CellmechWarning

Sweep = Callable[..., Any]

# From `run_sweep`, past the public function, to the user's line.
_USERS_LINE = 3
_SETTERS = [setter for name, setter in vars(patching).items() if name.endswith("_patch_setter")]


def _has_own_setter(arguments: Mapping[str, Any]) -> bool:
    """Say whether the setter is the user's. It may share state with the metric, so it cannot be run ahead of that."""
    return "patch_setter" in arguments and arguments["patch_setter"] not in _SETTERS


def _prepare(sweep: Sweep, arguments: Mapping[str, Any], adapter: Adapter) -> tuple[CorruptRuns, list[Cell]]:
    """List a sweep's patches and make the runs that they branch from, or raise `NotPackable` with the reason."""
    tokens, places = arguments["corrupted_tokens"], known_places(adapter)
    if _has_own_setter(arguments):
        raise NotPackable("the patch_setter is your own")
    if not is_batch_of_tokens(tokens):
        raise NotPackable("corrupted_tokens is not a [batch, position] tensor of token ids")
    patches, donors = rehearse(sweep, arguments), {}
    for hook in dict.fromkeys(patch.hook for patch in patches):
        if hook not in places:
            raise NotPackable(f"the engine has no site for {hook}")
        donors[hook] = Donor(adapter, places[hook], hook, arguments["clean_cache"], tokens)
    cells = [(donors[patch.hook], donors[patch.hook].region(patch)) for patch in patches]
    if any(donor.length != tokens.shape[1] for donor in donors.values()):
        raise NotPackable("the clean and the corrupted prompts differ in length")
    if obstacle := obstacle_to_packing(adapter, tokens, {donor.site for donor in donors.values()}):
        raise NotPackable(obstacle)
    return CorruptRuns(adapter, tokens, donors), cells


def _on_the_engine(sweep: Sweep, arguments: Mapping[str, Any], corrupt: CorruptRuns, cells: Sequence[Cell]) -> Any:
    """Run a sweep as it was rehearsed, and answer each of its passes with the engine's logits."""
    with copies_of(corrupt.logits) as copy:
        patched = corrupt.patched(cells, copy)

        def run(tokens: Tensor, hooks: Sequence[Hook]) -> Tensor:
            # A pass with no hook is for the baseline.
            return next(patched) if hooks else copy()

        return sweep(**{**arguments, "model": StandIn(arguments["model"], run)})


def run_sweep(sweep: Sweep, arguments: Mapping[str, Any]) -> Any:
    """Return what one of TransformerLens's sweeps does for these arguments, but where that is known to be wrong."""
    model = arguments["model"]
    try:
        adapter = adapter_for(model)
    except (CellmechError, AttributeError) as error:
        # Encoders of images and of sound lack parts that the engine looks for.
        say_once(model, f"the engine cannot take this model ({str(error).rstrip('.')})", _USERS_LINE)
        return sweep(**arguments)
    mending = Mending(adapter, _has_own_setter(arguments))
    try:
        corrupt, cells = _prepare(sweep, arguments, adapter)
    except NotPackable as obstacle:
        say_once(model, str(obstacle), _USERS_LINE)
        corrupt, cells = None, []
    if corrupt is None:
        result, sites = mending.run(sweep, arguments)
    else:
        result, sites = _on_the_engine(sweep, arguments, corrupt, cells), {donor.site for donor, _ in cells}
    for fault in mending.faults(sites):
        warnings.warn(fault, CellmechWarning, stacklevel=_USERS_LINE)
    return result
