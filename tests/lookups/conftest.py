import pytest
from support.steering import FITTING, LAYERS

import cellmech as cm


@pytest.fixture(scope="module")
def vectors(llama):
    return cm.fit_shift_vectors(llama, FITTING, LAYERS)
