"""What a probe should score, from plain transformers and scikit-learn."""

import numpy as np
import oracle
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score

import cellmech as cm
from cellmech.analyses.lookups.probing import HELD_OUT
from cellmech.tasks.splits import split

EXAMPLES = cm.generate(20, (3, 5), (3, 5))


def samples(model, hf, examples, token, feature):
    """Features, and each token's row, column, row fraction and offset in the table."""
    x, y = [], []
    for example in examples:
        tokens, (height, width) = oracle.encoder(model).encode(example.prompt), example.table.shape
        activation = feature(oracle.run(hf, tokens.ids)[1])
        for row, column in np.ndindex(height, width):
            for position in tokens.positions((token, row, column)):
                x.append(activation[position].double().numpy())
                y.append((row, column, row / (height - 1)))
    return np.array(x), np.array(y)


def scores(model, hf, token, feature):
    """The held-out R² of each target, then the targets of the training tokens and of the held-out ones."""
    held_out, training = split(EXAMPLES, HELD_OUT)
    (x, y), (new_x, new_y) = (samples(model, hf, part, token, feature) for part in (training, held_out))
    return r2_score(new_y, Ridge(1.0).fit(x, y).predict(new_x), multioutput="raw_values"), y, new_y
