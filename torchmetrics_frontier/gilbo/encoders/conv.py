"""The convolutional encoder of Alemi and Fischer 2018, started from the regression."""

import math

from torch import Tensor, nn

from torchmetrics_frontier.gilbo.encoders.heads import Head
from torchmetrics_frontier.gilbo.encoders.linear import Reading, Regression
from torchmetrics_frontier.gilbo.encoders.refiner import RefinedEncoder
from torchmetrics_frontier.gilbo.encoders.task import Task
from torchmetrics_frontier.gilbo.encoders.training import Regimen, TrainingCurve
from torchmetrics_frontier.gilbo.priors import Prior

#: The paper's rate of 4e-4 is meant for a thousand times as many steps.
_REGIMEN = Regimen(learning_rate=1e-3, weight_decay=1.0, batch_size=128)


class ConvEncoder(RefinedEncoder):
    """Two strided convolutions and a hidden layer of 1,024 units, on the view of the images that the regression has."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        if len(shape) not in (2, 3) or min(shape[-2:]) < 4:
            raise ValueError(
                f"`encoder='conv'` takes images of shape (n, C, H, W) or (n, H, W) of at least 4 × 4, got samples of "
                f"shape {shape}."
            )
        self.shape = (math.prod(shape[:-2]), *shape[-2:])

    def fit(self, task: Task) -> TrainingCurve:
        self.regression, training = Regression.fit(task)
        (channels, height, width), output = self.shape, nn.Linear(1024, 2 * training.guess.shape[1])
        self.spread = (training.components.var(0).sum() / math.prod(self.shape) + 1e-18).sqrt().float()
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        network = nn.Sequential(
            nn.Conv2d(channels, 64, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Conv2d(64, 128, 4, 2, 1),
            nn.LeakyReLU(0.2),
            nn.Flatten(),
            nn.Linear(128 * (height // 4) * (width // 4), 1024),
            nn.LeakyReLU(0.2),
            output,
        )
        return self.refine(task, training, network, _REGIMEN)[1]

    def inputs(self, samples: Tensor, reading: Reading) -> Tensor:
        components = self.regression.components
        return ((components.view(samples) - components.mean) / self.spread).clamp(-10, 10).reshape(-1, *self.shape)

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        reading = self.regression(samples)
        return [(self.regression.chart, self.refiner(self.inputs(samples, reading), reading.guess))]
