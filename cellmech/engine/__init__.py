"""The only code that knows TransformerLens: loading, hooks, and fast exact runs."""

import torch

# If MKL's first vector-maths call is threaded, one thread can take a kernel good to only four digits
# (pytorch/pytorch#188792). That call would be RoPE's cosine, so make one that is too small for threads first.
torch.ones(1, dtype=torch.float32, device="cpu").cos()
