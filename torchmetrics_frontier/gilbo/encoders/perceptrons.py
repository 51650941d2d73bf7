"""The default encoder's networks: one corrects the regression's location and scales, and one gives the shape."""

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, gelu

from torchmetrics_frontier.gilbo.encoders.boxes import Boxes
from torchmetrics_frontier.gilbo.encoders.heads import StudentT, unwhiten

_WIDTH, _DEPTH, _NUM_BOXES, _NUM_KNOTS = 64, 2, 3, 24
#: Each box has a weight, a centre, a size and a sharpness.
_NUM_PARAMETERS = 4 * _NUM_BOXES
#: The axes start well and need only small turns, while a batch reaches only a part of each curve.
_PACE_OF_AXES, _PACE_OF_NETWORK, _PACE_OF_CURVES = 0.1, 0.5, 2.0
#: The boxes start this far apart, so that they can go separate ways, and together have unit variance.
_FIRST_GAP, _FIRST_LOG_SIZE = 0.7, -0.2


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


class Refiner(nn.Module):
    """It starts as the Student-t that it is given, and multiplies each of its inputs by its `emphasis`."""

    emphasis: Tensor
    whitening: Tensor
    log_scale: Tensor

    def __init__(self, emphasis: Tensor, width: int, depth: int, start: StudentT) -> None:
        super().__init__()
        self.network = Perceptron(len(emphasis), width, depth, 2 * len(start.log_scale))
        self.mixing = nn.Parameter(torch.zeros(start.whitening.shape))
        self.log_dof = nn.Parameter(start.dof.clamp(max=50).log())
        self.log_size = nn.Parameter(torch.zeros_like(start.log_scale))
        self.register_buffer("emphasis", emphasis)
        self.register_buffer("whitening", start.whitening)
        self.register_buffer("log_scale", start.log_scale)

    def forward(self, inputs: Tensor, guess: Tensor) -> StudentT:
        shift, log_scale = self.network(inputs * self.emphasis).chunk(2, 1)
        # The divisors slow down the parts of the head that would overfit first.
        whitening = self.whitening
        if whitening.ndim == 2:
            whitening = whitening + whitening @ self.mixing.triu(1) / 4
        log_scale = self.log_scale + self.log_size + 4 * torch.tanh(log_scale / 16)
        return StudentT(guess + unwhiten(shift, self.whitening), whitening, log_scale, 1 + self.log_dof.exp())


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
