"""Where TransformerLens patches something other than what was asked for, and how its own passes are put right."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from cellmech.engine.backends.adapter import Adapter
from cellmech.engine.drop_in.donors import known_places
from cellmech.engine.drop_in.rehearsal import StandIn
from cellmech.engine.hooking import Hook

_MID_STREAM = (
    "While gradients are on, TransformerLens's patch of resid_mid reaches the MLP and misses the skip path. "
    "These numbers are from patching the whole stream, as it does under torch.no_grad()."
)
_LATENT_HEADS = "With latent attention, TransformerLens cuts z into false heads, and swaps two axes of q, k and v."
_HEAD_SITES = {"z", "q", "k", "v"}


class _Relaid:
    """This is a cache in which the activations at some hooks have their site's own layout."""

    def __init__(self, adapter: Adapter, cache: Mapping[str, Tensor], sites: Mapping[str, str]) -> None:
        self._adapter, self._cache, self._sites = adapter, cache, sites

    def __getitem__(self, hook: str) -> Tensor:
        cached = self._cache[hook]
        return self._adapter.by_position(self._sites[hook], cached) if hook in self._sites else cached


class Mending:
    """A mending knows which of a model's sites TransformerLens patches wrongly.

    The user's own setter may be written for the layout that TransformerLens gives it, so it still gets that.
    """

    def __init__(self, adapter: Adapter, own_setter: bool) -> None:
        self._adapter, self._own_setter = adapter, own_setter
        self._wrong = {"resid_mid"} if adapter.backend == "bridge" else set()
        if adapter.has_latent_attention and not own_setter:
            self._wrong |= _HEAD_SITES

    def faults(self, sites: set[str]) -> list[str]:
        """Say how TransformerLens's numbers for these sites would be wrong, and what is given instead."""
        found = []
        if "resid_mid" in sites & self._wrong and torch.is_grad_enabled():
            found.append(_MID_STREAM)
        if self._adapter.has_latent_attention and sites & _HEAD_SITES:
            given = "Your patch_setter saw them so." if self._own_setter else "These numbers are for the true heads."
            found.append(f"{_LATENT_HEADS} {given}")
        return found

    def _in_place(self, site: str, patch: Callable[..., Any], activation: Tensor, hook: Any) -> Tensor:
        """Patch an activation in its true layout, and in its own memory, which the skip path reads too."""
        activation = activation.contiguous()
        view = self._adapter.by_position(site, activation)
        if (patched := patch(view, hook=hook)) is not None:
            view.copy_(patched)
        return activation

    def run(self, sweep: Callable[..., Any], arguments: Mapping[str, Any]) -> tuple[Any, set[str]]:
        """Run a sweep on TransformerLens's own passes, and return its result with the sites that it patched."""
        model = self._adapter.model
        patched: set[str] = set()
        sites = {hook: site for hook, (site, _) in known_places(self._adapter).items()}
        mended = {hook: site for hook, site in sites.items() if site in self._wrong}

        def run(tokens: Any, hooks: Sequence[Hook]) -> Tensor:
            patched.update(sites[name] for name, _ in hooks if name in sites)
            if not any(name in mended for name, _ in hooks):
                return model.run_with_hooks(tokens, fwd_hooks=hooks)
            in_place = [(name, partial(self._in_place, mended[name], patch)) for name, patch in hooks]
            with torch.no_grad():
                return model.run_with_hooks(tokens, fwd_hooks=in_place)

        cache = _Relaid(self._adapter, arguments["clean_cache"], mended)
        return sweep(**{**arguments, "model": StandIn(model, run), "clean_cache": cache}), patched
