"""What the tests of shift vectors and of steering share."""

import cellmech as cm

FITTING, LAYERS = cm.generate(3, 2, 8, seed=1), [0, 1]


def slots(tokens, column):
    last = tokens.positions(("cell", -1, column))[-1]
    return [last - 1, last]
