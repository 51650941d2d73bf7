"""A network that corrects the location and the scales of the regression's Student-t, and the encoder around it."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from torchmetrics_frontier.gilbo.encoders.heads import StudentT
from torchmetrics_frontier.gilbo.encoders.linear import Reading, Regression
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors, in_blocks
from torchmetrics_frontier.gilbo.encoders.training import Regimen, TrainingCurve

#: The scales and the correlations would overfit first, so they learn more slowly than the location.
_PACE = 0.1
_BLOCK = 1024


class Refiner(nn.Module):
    """The `network` has two outputs for each latent. They start at 0, so that the head starts as `start`."""

    def __init__(self, network: nn.Module, start: StudentT) -> None:
        super().__init__()
        self.network, self.start = network.to(start.loc.device), start
        self.log_sharpness = nn.Parameter(start.log_sharpness.clone())
        # Shifts and turns are in units of the regression's residuals, so that one learning rate suits all latents.
        if start.mixing is not None:
            self.unwhitening = start.unwhiten(torch.eye(len(start.mixing), device=start.mixing.device))
            self.turning = nn.Parameter(torch.zeros_like(start.mixing))
            self.pace = _PACE * (start.log_sharpness[:, None] - start.log_sharpness).exp().triu(1)

    def forward(self, inputs: Tensor, guess: Tensor) -> StudentT:
        start, (shift, sharpening) = self.start, self.network(inputs).chunk(2, 1)
        log_sharpness = torch.add(self.log_sharpness, sharpening, alpha=_PACE)
        if start.mixing is None:
            return StudentT(guess + start.unwhiten(shift), None, log_sharpness, start.dof)
        mixing = torch.addmm(start.mixing, start.mixing, self.turning * self.pace)
        return StudentT(guess.addmm(shift, self.unwhitening), mixing, log_sharpness, start.dof)

    def score(self, inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor) -> Tensor:
        return self.forward(inputs, guess).log_total(values) - log_prior

    def locate(self, inputs: Tensor, guess: Tensor) -> Tensor:
        return torch.cat([self.forward(*block).loc for block in in_blocks((inputs, guess), _BLOCK)])


class RefinedEncoder(Encoder):
    """The regression, and a refiner of it that sees whatever `inputs` makes of the samples and their reading."""

    regression: Regression
    inputs: Callable[[Tensor, Reading], Tensor]

    def refine(self, task: Task, training: Reading, network: nn.Module, regimen: Regimen) -> tuple[Task, TrainingCurve]:
        """The new task has the inputs, the regression's guesses, the latents in their chart and their log-prior."""
        chart = task.prior.charts[self.regression.chart]

        def prepare(samples: Tensor, latents: Tensor, reading: Reading | None = None) -> Tensors:
            reading, values = reading or self.regression(samples), chart.encode(latents)
            return self.inputs(samples, reading), reading.guess, values, chart.log_density(values)[:, -1]

        self.refiner, prepared = Refiner(network, self.regression.noise), task.map(prepare, training)
        return prepared, regimen.train(self.refiner, self.refiner.score, prepared)
