"""Linear modules whose stored weight is not what they multiply by, in the manner of peft and bitsandbytes."""

import torch
from torch import nn


class Lora(nn.Module):
    """An unmerged adapter, which shows its base layer's weight as its own."""

    def __init__(self, base):
        super().__init__()
        self.base_layer, self.in_features, self.out_features = base, base.in_features, base.out_features
        generator = torch.Generator().manual_seed(0)
        self.down = nn.Parameter(0.2 * torch.randn(base.in_features, 4, generator=generator))
        self.up = nn.Parameter(0.2 * torch.randn(4, base.out_features, generator=generator))

    weight = property(lambda self: self.base_layer.weight)
    bias = property(lambda self: self.base_layer.bias)

    def forward(self, x):
        return self.base_layer(x) + x @ self.down @ self.up


class Quantised(nn.Linear):
    """Integers for a weight, with a scale for each row. `packed` flattens them, as four-bit weights are."""

    def __init__(self, base, packed=False):
        super().__init__(base.in_features, base.out_features, bias=False)
        self.scale = base.weight.detach().abs().amax(1, keepdim=True) / 127
        integers = (base.weight.detach() / self.scale).round().to(torch.int8)
        self.weight = nn.Parameter(integers.view(-1, 1) if packed else integers, requires_grad=False)

    def forward(self, x):
        return x @ (self.weight.view(self.out_features, -1) * self.scale).T
