"""Pairs on which a random model can be patched."""

import oracle

import cellmech as cm


def usable(model, hf, change, protocol, count=1):
    """Pairs whose gap is positive, since a random model's has either sign."""
    found = []
    for pair in cm.counterfactuals(model, cm.generate(40, 3, 4), change, protocol):
        encoded = pair.encode(oracle.encoder(model))
        if oracle.margin(hf, encoded.clean.ids, encoded) - oracle.margin(hf, encoded.corrupt.ids, encoded) > 0.01:
            found.append(pair)
        if len(found) == count:
            return found
    raise AssertionError("no usable pair")


def sides(encoded, direction):
    """The donor's tokens, and those that are patched."""
    return (encoded.clean.ids, encoded.corrupt.ids)[:: 1 if direction == "denoise" else -1]
