"""The closed-form encoder, from which the networks start."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.heads import Head, StudentT
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.regression import Ridge, fit_student
from torchmetrics_frontier.gilbo.encoders.task import Task
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.encoders.views import Components, NormalScores, Standardized
from torchmetrics_frontier.gilbo.priors import Prior

#: In nats. Where a regression hardly tells the views apart, the one that ignores the columns' units is safer.
_LEAD = 0.1


class Reading(NamedTuple):
    """Samples' principal components, and the regression's guess of their latents."""

    components: Tensor
    guess: Tensor


@dataclass(frozen=True)
class Regression:
    """A Student-t around a ridge regression from one view of the samples to one chart of the latents."""

    chart: str
    components: Components
    ridge: Ridge
    noise: StudentT

    @classmethod
    def fit(cls, task: Task) -> tuple[Regression, Reading]:
        """The one that validates best, and its reading of the training pairs, whose guesses leave out their own."""
        (samples, latents), fits = task.train, []
        for view, lead in ((Standardized.fit(samples), 0.0), (NormalScores.fit(samples), _LEAD)):
            components, of_training = Components.fit(view, samples)
            held_out = components(task.validation[0])
            for name in task.prior.fitting_charts:
                chart = task.prior.charts[name]
                values, truth = chart.encode(latents), chart.encode(task.validation[1])
                ridge, left_out = Ridge.fit(of_training, components.squares, values)
                residuals = truth - ridge(held_out)
                noise = fit_student(values - left_out, residuals, values.std(0))
                score = (noise.log_total(residuals) - chart.log_density(truth)[:, -1]).clamp(min=-1e3).nanmean()
                fits.append((float(score) + lead, cls(name, components, ridge, noise), Reading(of_training, left_out)))
        return max(fits, key=lambda fit: fit[0])[1:]

    def __call__(self, samples: Tensor) -> Reading:
        components = self.components(samples)
        return Reading(components, self.ridge(components))


class LinearEncoder(Encoder):
    def fit(self, task: Task) -> TrainingCurve:
        self.regression, _ = Regression.fit(task)
        return TrainingCurve()

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        return [(self.regression.chart, replace(self.regression.noise, loc=self.regression(samples).guess))]
