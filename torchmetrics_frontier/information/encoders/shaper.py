"""A network that gives the posterior its shape: several modes or sharp edges, along axes that it learns."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding

from torchmetrics_frontier.information.encoders.boxes import Boxes
from torchmetrics_frontier.information.encoders.perceptron import Perceptron

_WIDTH, _DEPTH, _NUM_BOXES, _NUM_KNOTS = 64, 2, 3, 24
#: Each box has a weight, a centre, a size and a sharpness.
_NUM_PARAMETERS = 4 * _NUM_BOXES
#: The axes start well and need only small turns, while a batch reaches only a part of each curve.
_PACE_OF_AXES, _PACE_OF_NETWORK, _PACE_OF_CURVES = 0.1, 0.5, 2.0
#: The boxes start this far apart, so that they can go separate ways, and together have unit variance.
_FIRST_GAP, _FIRST_LOG_SIZE = 0.7, -0.2


class Shaper(nn.Module):
    """Along each axis, the boxes are the sum of a network of all inputs and a curve of that axis's own guess.

    The `axes` start such that the residuals of the `guesses` have unit variance along them.
    """

    first_axes: Tensor
    mean: Tensor
    spread: Tensor
    starts: Tensor

    def __init__(self, num_inputs: int, axes: Tensor, guesses: Tensor) -> None:
        super().__init__()
        dims, along = len(axes), guesses @ axes
        self.network = Perceptron(num_inputs, _WIDTH, _DEPTH, dims * _NUM_PARAMETERS)
        self.turning = nn.Parameter(torch.zeros(dims, dims))
        self.curves = nn.Parameter(torch.zeros(dims * _NUM_KNOTS, _NUM_PARAMETERS))
        self.constants = nn.Parameter(torch.zeros(dims, _NUM_PARAMETERS))
        self.register_buffer("first_axes", axes)
        self.register_buffer("mean", along.mean(0))
        self.register_buffer("spread", along.std(0) + 1e-6)
        self.register_buffer("starts", _FIRST_GAP * torch.linspace(-1, 1, _NUM_BOXES))

    def forward(self, inputs: Tensor, guess: Tensor) -> Boxes:
        axes = self.first_axes + self.first_axes @ self.turning * _PACE_OF_AXES
        along = guess @ axes
        own = (self._curves(along.detach()) + self.constants) * _PACE_OF_CURVES
        logits, shifts, log_sizes, sharpness = (self.network(inputs).view_as(own) * _PACE_OF_NETWORK + own).chunk(4, 2)
        reaches = sharpness.clamp(-2, 6).exp()
        log_blurs = log_sizes.clamp(-8, 4) + _FIRST_LOG_SIZE - (reaches.square() / 3).log1p() / 2
        return Boxes(axes, logits.log_softmax(2), along[:, :, None] + self.starts + shifts, log_blurs, reaches)

    def _curves(self, along: Tensor) -> Tensor:
        """Straight between knots that are about equally likely."""
        places = torch.special.ndtr((along - self.mean) / self.spread).nan_to_num().clamp(0, 1 - 1e-6) * (
            _NUM_KNOTS - 1
        )
        knots = places.long() + _NUM_KNOTS * torch.arange(along.shape[1], device=along.device)
        return torch.lerp(embedding(knots, self.curves), embedding(knots + 1, self.curves), places.frac()[:, :, None])
