"""The second half of path patching: some heads attend with the queries, keys or values that a sender brought about.

Only those heads' outputs are replaced. So a key or a value reaches one query head, and not all that share it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from cellmech.engine.edits import Edit, replace
from cellmech.engine.packing.attending import attend
from cellmech.engine.readouts.findings import tolerance_for
from cellmech.engine.readouts.probing import relative_error
from cellmech.engine.runner import Runner
from cellmech.engine.trace import Run, Trace

PORTS = {"q": "query", "k": "key", "v": "value"}


@dataclass(frozen=True)
class Hearing:
    """Some heads of one layer take new activations at `sites` and `tokens`, and their outputs change at `positions`."""

    layer: int
    heads: Sequence[int]
    sites: Sequence[str]
    tokens: Sequence[int]
    positions: Sequence[int]


Heard = tuple[Hearing, Mapping[str, Float[Tensor, "token head width"]]]
"""A hearing, and the new activations at each of its sites."""


class Receivers:
    """This makes heads of the `patched` run hear: by attending anew where runs are packed, and else in whole runs."""

    def __init__(self, runner: Runner, patched: Trace) -> None:
        self._runner, self._patched = runner, patched
        self._attends_anew: dict[int, bool] = {}
        # A fall back to plain passes must come before any edit is made for packed ones.
        runner.check(patched.tokens, PORTS.values())

    def _can_attend(self, layer: int) -> bool:
        """Say whether attending gives a layer's outputs. Some models gate or norm them afterwards."""
        if self._runner.packed and layer not in self._attends_anew:
            patched = self._patched
            query, key, value = (patched.held(site, layer) for site in PORTS.values())
            again = attend(query[-1:], key, value, None, patched.rules[layer])
            error = relative_error(again, patched.held("z", layer)[-1:])
            self._attends_anew[layer] = error <= tolerance_for(patched.adapter)
        return self._runner.packed and self._attends_anew[layer]

    def _attended(self, heard: Heard, own: Mapping[str, Tensor]) -> Float[Tensor, "position head width"]:
        """Attend with what was heard. `own` has the run's last queries, keys and values, if it has changed any."""
        hearing, new = heard
        first, end = hearing.positions[0], hearing.positions[-1] + 1
        inputs = {}
        for site in PORTS.values():
            whole = self._patched.held(site, hearing.layer)
            if site in own:
                whole = torch.cat([whole[: len(whole) - len(own[site])], own[site]])
            if site in new:
                whole = whole.index_copy(0, torch.tensor(hearing.tokens, device=whole.device), new[site])
            inputs[site] = whole[:end]
        z = attend(inputs["query"][first:], inputs["key"], inputs["value"], None, self._patched.rules[hearing.layer])
        return z[[position - first for position in hearing.positions]]

    def outputs(self, heard: Heard, earlier: Sequence[Edit] = ()) -> Float[Tensor, "position head width"]:
        """Return what all of the layer's heads would give if they heard this, in a run with the `earlier` edits."""
        hearing, new = heard
        layer = hearing.layer
        if not earlier and self._can_attend(layer):
            return self._attended(heard, {})
        edits = [*earlier, *(replace(site, layer, hearing.tokens, new[site]) for site in hearing.sites)]
        (trace,) = self._runner.run([Run(self._patched.tokens, edits, self._patched, frozenset({("z", layer)}))])
        return trace.held("z", layer)[list(hearing.positions)]

    def _edits_that_attend(self, layer: int, of_layer: Sequence[Heard]) -> list[Edit]:
        """Make edits that attend when the run gets to the layer, with whatever earlier receivers have changed."""
        own: dict[str, Tensor] = {}

        def note(site: str, activation: Tensor, start: int) -> Tensor:
            own[site] = activation
            return activation

        def hear(z: Tensor, start: int) -> Tensor:
            for heard in of_layer:
                z = _writing(heard[0], self._attended(heard, own)).apply(z, start)
            own.clear()
            return z

        first = min(hearing.positions[0] for hearing, _ in of_layer)
        notes = [Edit(site, layer, partial(note, site), first) for site in PORTS.values()]
        return [*notes, Edit("z", layer, hear, first)]

    def edits(self, all_heard: Sequence[Heard]) -> list[Edit]:
        """Make the edits under which heads hear these things, which must be in the order of their layers."""
        edits: list[Edit] = []
        for layer, group in groupby(all_heard, key=lambda heard: heard[0].layer):
            if edits and self._can_attend(layer):
                edits += self._edits_that_attend(layer, list(group))
            else:
                edits += [_writing(heard[0], self.outputs(heard, edits)) for heard in group]
        return edits


def _writing(hearing: Hearing, z: Float[Tensor, "position head width"]) -> Edit:
    return replace("z", hearing.layer, hearing.positions, z, hearing.heads)
