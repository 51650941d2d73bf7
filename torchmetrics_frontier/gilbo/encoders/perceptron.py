"""The network of the default encoder's two stages."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear


class Perceptron(nn.Module):
    """A residual network whose output starts at 0. `masks` say which weights of each layer exist.

    The first layer's units have a kink and the others are smooth, since generators have both kinds of bend.
    """

    def __init__(self, widths: Sequence[int], masks: Sequence[Tensor] = ()) -> None:
        super().__init__()
        layers = [nn.Linear(*pair) for pair in pairwise(widths)]
        self.weights = nn.ParameterList(layer.weight for layer in layers)
        self.biases, self.masks = nn.ParameterList(layer.bias for layer in layers), masks
        nn.init.zeros_(self.weights[-1])
        nn.init.zeros_(self.biases[-1])

    def forward(self, inputs: Tensor, outputs: slice = slice(None)) -> Tensor:
        """It can compute only some of its `outputs`."""
        weights = map(torch.mul, self.weights, self.masks, strict=True) if self.masks else self.weights
        first, *middle, last = zip(weights, self.biases, strict=True)
        values = linear(inputs, *first).relu()
        for layer in middle:
            values = values + gelu(linear(values, *layer))
        return linear(values, *(part[outputs] for part in last))
