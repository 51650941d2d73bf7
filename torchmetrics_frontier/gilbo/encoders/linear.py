"""The closed-form encoder, and what it makes of the samples as inputs for the networks."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchmetrics_frontier.gilbo.encoders.heads import Head, StudentT
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.regression import Neighbours, Ridge, fit_student
from torchmetrics_frontier.gilbo.encoders.training import Task, TrainingCurve
from torchmetrics_frontier.gilbo.encoders.views import Components, NormalScores, Standardized
from torchmetrics_frontier.gilbo.priors import Prior

#: So many components of the regression's view of the samples, and so many of the other, which may tame their tails.
_NUM_COMPONENTS, _NUM_OTHER_COMPONENTS = 128, 2
#: Next to a guess of unit size for each latent: all components together, and the logarithm of their length, which a
#: network would need many pairs to work out. Larger components overfit, and smaller ones hide what the guess lacks.
_SIZE_OF_COMPONENTS, _SIZE_OF_LENGTH = 0.6, 2.0
#: The components together are this much larger when they are half whitened.
_GROWTH_WHEN_WHITENED = 2.5


@dataclass(frozen=True)
class Regression:
    """A Student-t around a ridge regression from one view of the samples to one chart of the latents."""

    chart: str
    components: Components
    ridge: Ridge
    noise: StudentT


def regressions(task: Task) -> list[tuple[Regression, Tensor, Tensor]]:
    """The best first, each with the components and the leave-one-out guesses of the training pairs."""
    fits, scores = [], []
    for view in (Standardized.fit(task.train.samples), NormalScores.fit(task.train.samples)):
        components, train_components = Components.fit(view, task.train.samples)
        held_out = components(task.validation.samples)
        for name in task.prior.fitting_charts:
            chart = task.prior.charts[name]
            values, truth = chart.encode(task.train.latents), chart.encode(task.validation.latents)
            ridge, left_out = Ridge.fit(train_components, components.squares, values)
            residuals = truth - ridge(held_out)
            noise = fit_student(values - left_out, residuals, values.std(0))
            fits.append((Regression(name, components, ridge, noise), train_components, left_out))
            ratios = (noise.log_density(residuals) - chart.log_density(truth))[:, -1]
            scores.append(float(ratios.clamp(min=-1e3).nanmean()))
    return [fits[index] for index in sorted(range(len(fits)), key=lambda index: -scores[index])]


class LinearEncoder(Encoder):
    def fit(self, task: Task) -> TrainingCurve:
        self.regression = regressions(task)[0][0]
        return TrainingCurve()

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        fit = self.regression
        return [(fit.chart, replace(fit.noise, loc=fit.ridge(fit.components(samples))))]


class Reading(NamedTuple):
    """The networks' inputs, and guesses of the latents. The networks start from `guess`."""

    inputs: Tensor
    of_ridge: Tensor
    of_neighbours: Tensor
    guess: Tensor


@dataclass(frozen=True)
class Reader:
    """The components keep their relative sizes, since enlarging the small ones makes a network overfit noisy samples.

    The `sizes` and `centres` bring the parts of the inputs to their scales.
    """

    linear: Regression
    other: Components
    neighbours: Neighbours
    trusts_neighbours: Tensor
    typical_square: Tensor
    centres: Tensor
    sizes: Tensor

    @classmethod
    def fit(cls, task: Task) -> tuple["Reader", Reading]:
        """Also returns the reading of the training pairs, whose guesses each leave out their own."""
        (linear, components, left_out), *others = regressions(task)
        values = task.prior.charts[linear.chart].encode(task.train.latents)
        other = next(fit.components for fit, *_ in others if fit.components is not linear.components)
        other = replace(other, axes=other.axes[:, :_NUM_OTHER_COMPONENTS])
        leading = components[:, :_NUM_COMPONENTS].float()
        neighbours, of_neighbours = Neighbours.fit(leading, values)

        # The neighbours' guess is rough, which a network cannot undo. It pays only where it is far the better one.
        of_ridge_errors, of_neighbour_errors = ((values - guess).std(0) for guess in (left_out, of_neighbours))
        trusts_neighbours = 2 * of_neighbour_errors < of_ridge_errors
        typical_square = leading.square().sum(1).mean().clamp(min=1e-30)
        lengths, of_other = _log_lengths(leading, typical_square), other(task.train.samples).float()
        component_size = _SIZE_OF_COMPONENTS * (values.shape[1] / typical_square).sqrt()
        # A length that hardly varies is not enlarged.
        sizes = [
            1 / values.std(0),
            _SIZE_OF_LENGTH / lengths.std(0).clamp(min=0.1),
            1 / of_other.std(0).clamp(min=1e-9),
        ]
        centres = [leading.new_zeros(leading.shape[1]), values.mean(0), lengths.mean(0), of_other.mean(0)]
        scales = torch.cat(centres), torch.cat([component_size.expand(leading.shape[1]), *sizes])
        reader = cls(linear, other, neighbours, trusts_neighbours, typical_square, *scales)
        return reader, reader._reading(task.train.samples, leading, left_out, of_neighbours)

    def __call__(self, samples: Tensor) -> Reading:
        components = self.linear.components(samples)
        leading, of_ridge = components[:, :_NUM_COMPONENTS].float(), self.linear.ridge(components)
        return self._reading(samples, leading, of_ridge, self.neighbours(leading))

    @property
    def has_more_components(self) -> bool:
        """Whether the samples have more components than the networks see, as images do."""
        return len(self.linear.components.squares) > _NUM_COMPONENTS

    def half_whitening(self) -> Tensor:
        """Factors for the inputs that make the small components visible without drowning the large ones."""
        squares = self.linear.components.squares[:_NUM_COMPONENTS]
        factors = _GROWTH_WHEN_WHITENED * (squares.sum() / squares.sqrt().sum() / squares.sqrt()).sqrt()
        return pad(factors.float(), (0, len(self.sizes) - len(factors)), value=1.0)

    def _reading(self, samples: Tensor, leading: Tensor, of_ridge: Tensor, of_neighbours: Tensor) -> Reading:
        guess = torch.where(self.trusts_neighbours, of_neighbours, of_ridge)
        parts = [leading, guess, _log_lengths(leading, self.typical_square), self.other(samples).float()]
        inputs = ((torch.cat(parts, 1) - self.centres) * self.sizes).clamp(-10, 10)
        return Reading(inputs, of_ridge, of_neighbours, guess)


def _log_lengths(rows: Tensor, typical_square: Tensor) -> Tensor:
    return (rows.square().sum(1, keepdim=True) / typical_square + 1e-3).log()
