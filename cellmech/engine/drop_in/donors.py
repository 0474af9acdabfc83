"""The user's cache of the clean run, as the source of the engine's edits."""

from collections.abc import Mapping
from functools import partial

import torch
from jaxtyping import Int
from torch import Tensor
from transformer_lens.utilities import get_act_name

from cellmech.arguments import native
from cellmech.engine.backends.adapter import Adapter, NotPackable
from cellmech.engine.drop_in.rehearsal import Patch
from cellmech.engine.edits import Edit
from cellmech.engine.sites import NAMES, SITES, locate
from cellmech.errors import InputError

# Values that agree to this many of float32's last places, relative to their vector's largest, count as the same.
# Experts round a token differently as other tokens come and go, so a shared beginning is not always equal bit for bit.
_LAST_PLACES = 16


def known_places(adapter: Adapter) -> dict[str, tuple[str, int]]:
    """Give the engine's site and layer for each hook that it can edit, by TransformerLens's name for the hook."""
    names = [name for name in NAMES if adapter.has_rotated_hooks or not name.startswith("rot_")]
    return {get_act_name(name, layer): locate(name, layer) for name in names for layer in range(adapter.n_layers)}


def _copied(clean: Tensor, region: tuple[slice, ...], axis: int, activation: Tensor, start: int) -> Tensor:
    """Copy a region of `clean` into the tokens from `start` on. Both have their tokens along `axis`."""
    count, tokens = activation.shape[axis], region[axis]
    within = list(region)
    within[axis] = slice(max(0, tokens.start - start), max(0, tokens.stop - start))
    edited, batch = activation.clone(), [slice(None)] * (activation.ndim - clean.ndim)
    edited[*batch, *within] = clean.narrow(axis, start, count)[*within].to(edited)
    return edited


class Donor:
    """A donor holds the clean activations at one hook, in the site's own layout after the batch's axis."""

    def __init__(
        self,
        adapter: Adapter,
        place: tuple[str, int],
        hook: str,
        cache: Mapping[str, Tensor],
        tokens: Int[Tensor, "batch token"],
    ) -> None:
        self._adapter, self._hook, (self.site, self.layer) = adapter, hook, place
        self._axes, self._token_axis = SITES[self.site].axes, SITES[self.site].token_axis
        try:
            cached = cache[hook].detach()
        except KeyError:
            raise InputError(f"clean_cache has no {hook}; cache it with model.run_with_cache.") from None
        except TypeError:
            raise InputError("clean_cache is not a cache; make one as in _, cache = model.run_with_cache(x).") from None
        if cached.ndim <= len(self._axes):
            raise InputError(f"clean_cache's {hook} has no batch axis; make it without remove_batch_dim.")
        if len(cached) not in (1, len(tokens)):
            raise InputError(
                f"clean_cache has {len(cached)} prompts for {len(tokens)} corrupted ones; give one for each."
            )
        self.clean = adapter.by_position(self.site, cached.expand(len(tokens), *cached.shape[1:]))
        self.length, self._corrupt_length = self.clean.shape[1 + self._token_axis], tokens.shape[1]
        self._differs = torch.empty(0, dtype=torch.bool)

    def region(self, patch: Patch) -> tuple[slice, ...]:
        """Write a patch's index as one slice for each axis after the batch's, and refuse one that does not fit."""
        indices = [*patch.indices[1:], *[slice(None)] * (self.clean.ndim - len(patch.indices))]
        if len(indices) > len(self._axes):
            raise InputError(f"This patch_setter takes more axes than {self._hook} has; choose another.")
        return tuple(map(self._span, self._axes, self.clean.shape[1:], map(native, indices)))

    def _span(self, axis: str, size: int, index: object) -> slice:
        """Write an index along one axis as a slice. One that picks several places apart is left to TransformerLens."""
        outside = isinstance(index, int) and not -size <= index < size
        if axis in ("token", "key") and size != self._corrupt_length and (outside or index == slice(None)):
            raise InputError(
                f"The clean prompts have {size} tokens and the corrupted ones {self._corrupt_length}, "
                "so their positions do not line up; make them equally long."
            )
        if isinstance(index, slice) and index.step in (None, 1):
            return slice(*index.indices(size)[:2])
        if not isinstance(index, int):
            raise NotPackable("an entry of index_df is neither one number nor a slice of neighbours")
        if outside:
            raise InputError(f"There is no {axis} {index} at {self._hook}: choose from 0 to {size - 1}.")
        return slice(index % size, index % size + 1)

    def compare(self, activation: Tensor, hook: object) -> None:
        """Note where the clean values differ from those of the corrupt run, on which this is a hook."""
        corrupt = self._adapter.by_position(self.site, activation)
        if corrupt.shape != self.clean.shape:
            shapes = f"{list(self.clean.shape)}, and this model's is {list(corrupt.shape)}"
            raise InputError(f"The shape of clean_cache's {self._hook} is {shapes}; make the cache with this model.")
        last_place = min(torch.finfo(torch.float32).eps, torch.finfo(corrupt.dtype).eps)
        rounding = corrupt.abs().amax(-1, keepdim=True).float() * _LAST_PLACES * last_place
        self._differs = ~((self.clean.to(corrupt) - corrupt).abs() <= rounding).cpu()

    def edits(self, region: tuple[slice, ...]) -> dict[int, Edit]:
        """Make the edit that patches a region, for each prompt in which that changes anything, by its number."""
        differs = self._differs[:, *region]
        edits: dict[int, Edit] = {}
        if not differs.any():
            return edits
        for prompt, by_token in enumerate(differs.movedim(1 + self._token_axis, 1).flatten(2).any(2).tolist()):
            if any(by_token):
                apply = partial(_copied, self.clean[prompt], region, self._token_axis - len(self._axes))
                first = region[self._token_axis].start + by_token.index(True)
                edits[prompt] = Edit(self.site, self.layer, apply, first)
        return edits
