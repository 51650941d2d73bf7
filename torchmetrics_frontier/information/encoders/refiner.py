"""A network that corrects the regression's location, and gives it scales that depend on the sample."""

import torch
from torch import Tensor, nn

from torchmetrics_frontier.information.encoders.heads import StudentT, unwhiten
from torchmetrics_frontier.information.encoders.perceptron import Perceptron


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
