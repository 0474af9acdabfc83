import numpy as np
import oracle
import torch
from support.steering import FITTING, slots


def test_vectors_are_mean_differences_between_headers(llama, reference_of, vectors):
    differences = []
    for example in FITTING:
        tokens = oracle.encoder(llama).encode(example.prompt)
        residual = oracle.run(reference_of("llama"), tokens.ids)[1]["residual"][1]
        differences += [residual[slots(tokens, c + 2)] - residual[slots(tokens, c)] for c in range(1, 6)]
    np.testing.assert_allclose(
        vectors.data["vector"].sel(distance=2, layer=1), torch.stack(differences).mean(0), atol=1e-5
    )
