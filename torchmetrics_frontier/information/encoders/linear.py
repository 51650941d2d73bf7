"""The closed-form encoder."""

from dataclasses import dataclass, replace

from torch import Tensor

from torchmetrics_frontier.information.encoders.heads import Head, StudentT
from torchmetrics_frontier.information.encoders.protocol import Encoder
from torchmetrics_frontier.information.encoders.regression import Ridge, fit_student
from torchmetrics_frontier.information.encoders.training import Task, TrainingCurve
from torchmetrics_frontier.information.encoders.views import Components, NormalScores, Standardized
from torchmetrics_frontier.information.priors import Prior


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
