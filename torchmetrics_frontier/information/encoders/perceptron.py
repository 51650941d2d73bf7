"""The network under both learned heads."""

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu


class Perceptron(nn.Module):
    """Its output starts at 0, so that a head starts at its closed form.

    Half of each layer's units are smooth and half have a kink, since generators have both kinds of bend.
    """

    def __init__(self, num_inputs: int, width: int, depth: int, num_outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width if level else num_inputs, width) for level in range(depth))
        self.output = nn.Linear(width, num_outputs)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, values: Tensor) -> Tensor:
        for level, layer in enumerate(self.layers):
            smooth, kinked = layer(values).chunk(2, 1)
            hidden = torch.cat([gelu(smooth), kinked.relu()], 1)
            values = values + hidden if level else hidden
        outputs: Tensor = self.output(values)
        return outputs
