from functools import cache
from itertools import pairwise

import pytest
import tiny
import torch

import cellmech as cm


@pytest.fixture(scope="module")
def saying(tmp_path_factory):
    """A tiny model that ends every prompt with the given text and a line break."""

    @cache
    def model(text):
        hf, ids = tiny.build("llama"), tiny.tokenizer().encode(f":{text}\n", add_special_tokens=False)
        with torch.no_grad():
            for axis, (token, following) in enumerate(pairwise(ids)):
                hf.model.embed_tokens.weight[token, axis] = 60
                hf.lm_head.weight[following, axis] = 3
        return cm.load_model(tiny.save(hf, tmp_path_factory.mktemp("saying")))

    return model
