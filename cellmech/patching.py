"""A faster `transformer_lens.patching`: write `from cellmech import patching`, and change nothing else.

It has every public name of the installed TransformerLens's module, with the same arguments, shapes and numbers.
Where those numbers are known to be wrong, it gives the right ones and warns. A sweep that the engine cannot speed up
goes to TransformerLens, with one warning that says why.
"""

from typing import Any

from cellmech.engine.drop_in.names import stand_ins

_NAMES = stand_ins()
__all__ = list(_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(
            f"cellmech.patching has no {name!r}, since the installed transformer_lens.patching has none."
        )
    return _NAMES[name]


def __dir__() -> list[str]:
    return __all__
