"""The default encoder: closed forms first, then a small network for what they miss."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from torchmetrics_frontier.gilbo.heads import Head, StudentT, unwhiten
from torchmetrics_frontier.gilbo.priors import Prior
from torchmetrics_frontier.gilbo.regression import MAX_COUPLED_DIMS, Neighbours, Ridge, fit_student
from torchmetrics_frontier.gilbo.tables import Tables
from torchmetrics_frontier.gilbo.training import Pairs, Task, Tensors, TrainingCurve, train
from torchmetrics_frontier.gilbo.views import Components, NormalScores, Standardized

_NUM_COMPONENTS = 128
_HIDDEN = 256


@dataclass(frozen=True)
class LinearEncoder:
    """A Student-t around a ridge regression, in the view and the chart that validate best."""

    chart: str
    components: Components
    ridge: Ridge
    noise: StudentT

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        return [(self.chart, replace(self.noise, loc=self.ridge(self.components(samples))))]


@dataclass(frozen=True)
class _LinearFit:
    encoder: LinearEncoder
    components: Tensor
    left_out: Tensor
    score: float


def fit_linear(task: Task) -> tuple[LinearEncoder, TrainingCurve]:
    return _best_linear_fit(task).encoder, TrainingCurve()


def _best_linear_fit(task: Task) -> _LinearFit:
    fits = []
    for view in (Standardized.fit(task.train.samples), NormalScores.fit(task.train.samples)):
        components, train_components = Components.fit(view, task.train.samples)
        held_out = components(task.validation.samples)
        for name in task.prior.fitting_charts:
            chart = task.prior.charts[name]
            values, truth = chart.encode(task.train.latents), chart.encode(task.validation.latents)
            ridge, left_out = Ridge.fit(train_components, components.squares, values)
            residuals = truth - ridge(held_out)
            noise = fit_student(values - left_out, residuals, values.std(0))
            score = (noise.log_density(residuals) - chart.log_density(truth))[:, -1].clamp(min=-1e3).nanmean()
            fits.append(
                _LinearFit(LinearEncoder(name, components, ridge, noise), train_components, left_out, float(score))
            )
    return max(fits, key=lambda fit: fit.score)


class Refiner(nn.Module):
    """Corrects a Student-t's location and gives it scales that depend on the sample. It starts as that t."""

    whitening: Tensor
    log_scale: Tensor

    def __init__(self, num_inputs: int, start: StudentT) -> None:
        super().__init__()
        dims = len(start.log_scale)
        self.hidden = nn.Sequential(nn.Linear(num_inputs, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
        self.output = nn.Linear(_HIDDEN, 2 * dims)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)
        self.mixing = nn.Parameter(torch.zeros(start.whitening.shape))
        self.log_dof = nn.Parameter(start.dof.clamp(max=50).log())
        self.register_buffer("whitening", start.whitening)
        self.register_buffer("log_scale", start.log_scale)

    def forward(self, inputs: Tensor, guess: Tensor) -> StudentT:
        shift, log_scale = self.output(self.hidden(inputs)).chunk(2, 1)
        # The divisors slow down the parts of the head that would overfit first.
        whitening = self.whitening
        if whitening.ndim == 2:
            whitening = whitening + whitening @ self.mixing.triu(1) / 4
        log_scale = self.log_scale + 4 * torch.tanh(log_scale / 16)
        return StudentT(guess + unwhiten(shift, self.whitening), whitening, log_scale, 1 + self.log_dof.exp())


@dataclass(frozen=True)
class _Inputs:
    """The network's inputs: the leading components, and both guesses of the latents."""

    linear: LinearEncoder
    neighbours: Neighbours
    component_scale: Tensor
    centre: Tensor
    spread: Tensor

    def __call__(self, samples: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs, and the guesses in shape (2, n, d)."""
        components = self.linear.components(samples)
        leading = components[:, :_NUM_COMPONENTS].float()
        return self.combine(leading, torch.stack([self.linear.ridge(components), self.neighbours(leading)]))

    def combine(self, leading: Tensor, guesses: Tensor) -> tuple[Tensor, Tensor]:
        scaled = (guesses - self.centre) / self.spread
        return torch.cat([leading * self.component_scale, *scaled], 1).clamp(-10, 10), guesses


@dataclass(frozen=True)
class DefaultEncoder:
    """The linear encoder, its refinement by a network and, if the prior has a CDF, tables."""

    inputs: _Inputs
    refiner: Refiner
    tables: Tables | None

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        linear = self.inputs.linear
        inputs, guesses = self.inputs(samples)
        heads: list[tuple[str, Head]] = [
            (linear.chart, replace(linear.noise, loc=guesses[0])),
            (linear.chart, self.refiner(inputs, guesses[0])),
        ]
        if self.tables is not None:
            heads.append(("normal", self.tables(_in_normal_chart(guesses, linear.chart, prior))))
        return heads


def fit_default(task: Task) -> tuple[DefaultEncoder, TrainingCurve]:
    best = _best_linear_fit(task)
    chart = task.prior.charts[best.encoder.chart]
    values = chart.encode(task.train.latents)

    leading = best.components[:, :_NUM_COMPONENTS].float()
    neighbours, neighbour_guesses = Neighbours.fit(leading, values)
    # Halfway to whitening: small components become visible without drowning the large ones.
    deviations = (best.encoder.components.squares[:_NUM_COMPONENTS] / len(values)).sqrt().float()
    scale = (deviations * deviations.mean()).rsqrt()
    inputs = _Inputs(best.encoder, neighbours, scale, values.mean(0), values.std(0))
    train_inputs, guesses = inputs.combine(leading, torch.stack([best.left_out, neighbour_guesses]))

    def prepare(pairs: Pairs) -> Tensors:
        features, guesses = inputs(pairs.samples)
        values = chart.encode(pairs.latents)
        return features, guesses[0], values, chart.log_density(values)[:, -1]

    refiner = Refiner(train_inputs.shape[1], best.encoder.noise).to(values.device)
    curve = train(
        refiner,
        lambda features, guess, values, log_prior: refiner(features, guess).log_density(values)[:, -1] - log_prior,
        task.batches((train_inputs, guesses[0], values, chart.log_density(values)[:, -1]), prepare),
        prepare(task.validation),
        torch.optim.AdamW(refiner.parameters(), 3e-3, weight_decay=0.0 if task.draw else 0.5, fused=True),
        task,
    )
    tables = None
    if "normal" in task.prior.charts and task.prior.dims <= MAX_COUPLED_DIMS:
        parts = (guesses, task.train.latents), (inputs(task.validation.samples)[1], task.validation.latents)
        normal = task.prior.charts["normal"]
        tables = Tables.fit(
            *((_in_normal_chart(g, best.encoder.chart, task.prior), normal.encode(z)) for g, z in parts)
        )
    return DefaultEncoder(inputs, refiner, tables), curve


def _in_normal_chart(guesses: Tensor, chart: str, prior: Prior) -> Tensor:
    return guesses if chart == "normal" else torch.stack([prior.charts["normal"].encode(guess) for guess in guesses])
