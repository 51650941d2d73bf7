"""The default encoder: closed forms first, then networks for the location and for the shape that they miss."""

from dataclasses import replace

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.axes import independent_axes
from torchmetrics_frontier.gilbo.encoders.heads import Head
from torchmetrics_frontier.gilbo.encoders.linear import Reading, Regression
from torchmetrics_frontier.gilbo.encoders.perceptron import Perceptron
from torchmetrics_frontier.gilbo.encoders.refiner import RefinedEncoder
from torchmetrics_frontier.gilbo.encoders.regression import MAX_COUPLED_DIMS, Neighbours
from torchmetrics_frontier.gilbo.encoders.shaper import Shape, Shaper
from torchmetrics_frontier.gilbo.encoders.tables import Tables
from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors
from torchmetrics_frontier.gilbo.encoders.training import Regimen, TrainingCurve
from torchmetrics_frontier.gilbo.priors import Prior

#: With more latents, the pairs are too few to learn each one's shape.
_MAX_SHAPED_DIMS = 64
_NUM_COMPONENTS, _HIDDEN_WIDTHS = 128, (128, 128, 128)
#: The size of all components together for each latent, and that of the logarithm of their length.
_SIZE_OF_COMPONENTS, _SIZE_OF_LENGTH = 1.2, 2.0
#: A high rate, with the decay that it allows, finds simple functions, which a few thousand pairs can pin down.
_FOR_REFINER = Regimen(learning_rate=5e-2, weight_decay=1.2, batch_size=384)
_FOR_SHAPER = replace(_FOR_REFINER, learning_rate=7.5e-2)
#: The pairs can pin down sharp shapes of a few latents, which takes all the steps. Those of many need fewer.
_FEW_DIMS, _LEAST_SHARE = 8, 0.4


class Inputs:
    """The leading components, and the logarithm of their length, which a network would need many pairs to work out.

    The components keep their relative sizes, since enlarging the small ones makes a network overfit noisy samples.
    """

    def __init__(self, training: Reading) -> None:
        self.typical_square = training.components[:, :_NUM_COMPONENTS].square().sum(1).mean().clamp(min=1e-30)
        columns = self._unscaled(training)
        self.centres = columns.mean(0)
        self.sizes = torch.full_like(self.centres, _SIZE_OF_COMPONENTS * training.guess.shape[1] ** 0.5)
        self.sizes[-1] = _SIZE_OF_LENGTH / columns[:, -1].std().clamp(min=0.1)  # one that hardly varies stays small

    def __call__(self, samples: Tensor, reading: Reading) -> Tensor:
        return ((self._unscaled(reading) - self.centres) * self.sizes).clamp(-10, 10)

    def _unscaled(self, reading: Reading) -> Tensor:
        leading = (reading.components[:, :_NUM_COMPONENTS] / self.typical_square.sqrt()).float()
        return torch.cat([leading, (leading.square().sum(1, keepdim=True) + 1e-3).log()], 1)


class DefaultEncoder(RefinedEncoder):
    """The regression and its refiner locate the latents. Around that, a shaper and tables give their distribution."""

    neighbours: Neighbours | None = None
    shaper: Shaper | None = None
    tables: Tables | None = None

    def fit(self, task: Task) -> TrainingCurve:
        """The curve is that of the network that scores higher."""
        self.regression, training = Regression.fit(task)
        self.inputs, dims = (inputs := Inputs(training)), training.guess.shape[1]
        network = Perceptron([len(inputs.sizes), *_HIDDEN_WIDTHS, 2 * dims])
        task, curve = self.refine(task, training, network, _FOR_REFINER)
        task = self._ask_neighbours(task.map(self._located))
        if "normal" in task.prior.charts and dims <= MAX_COUPLED_DIMS:
            parts = task.train[1:3], task.validation[1:3]
            self.tables = Tables.fit(*([self._as_normal(values, task.prior) for values in part] for part in parts))
        curves = [curve, self._fit_shaper(task)] if dims <= _MAX_SHAPED_DIMS else [curve]
        return max(curves, key=lambda curve: max(curve.scores))

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        chart, reading = self.regression.chart, self.regression(samples)
        refined = self.refiner(inputs := self.inputs(samples, reading), reading.guess)
        guess = self._best_guess(inputs, refined.loc)
        heads: list[tuple[str, Head]] = [(chart, refined)]
        if self.shaper is not None:
            heads.append((chart, Shape(self.shaper, inputs, guess)))
        if self.tables is not None:
            heads.append(("normal", self.tables(self._as_normal(guess, prior))))
        return heads

    def _located(self, inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor) -> Tensors:
        return inputs, self.refiner.locate(inputs, guess), values, log_prior

    def _ask_neighbours(self, task: Task) -> Task:
        """They replace the guess of each latent that they know better, as when a generator has many stored outputs."""
        neighbours, (inputs, guess, values, _) = Neighbours.fit(task.train[0], task.train[2]), task.validation
        self.is_trusted = (values - neighbours(inputs)).std(0) < (values - guess).std(0)
        self.neighbours = neighbours if self.is_trusted.any() else None

        def improve(inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor, own: bool = False) -> Tensors:
            return inputs, self._best_guess(inputs, guess, own), values, log_prior

        return task.map(improve, True)

    def _best_guess(self, inputs: Tensor, refined: Tensor, own: bool = False) -> Tensor:
        """The neighbours' `own` training samples must not find themselves."""
        return refined if self.neighbours is None else self.neighbours(inputs, own).where(self.is_trusted, refined)

    def _fit_shaper(self, task: Task) -> TrainingCurve:
        inputs, guess, values, _ = task.train
        spread = values.std(0)
        axes = independent_axes((values - guess) / spread, inputs) / spread[:, None]
        self.shaper = shaper = Shaper(inputs.shape[1], axes, values)

        def prepare(inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor) -> Tensors:
            return inputs, shaper.cosines(guess), values - guess, log_prior

        share = min(1.0, max(_LEAST_SHARE, _FEW_DIMS / len(axes)))
        return replace(_FOR_SHAPER, share_of_steps=share).train(shaper, shaper.score, task.map(prepare))

    def _as_normal(self, values: Tensor, prior: Prior) -> Tensor:
        return values if self.regression.chart == "normal" else prior.charts["normal"].encode(values)
