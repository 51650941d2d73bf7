"""The default encoder: closed forms first, then a small network for what they miss."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from torchmetrics_frontier.information.encoders.heads import Head, StudentT, unwhiten
from torchmetrics_frontier.information.encoders.linear import Regression, best_regression
from torchmetrics_frontier.information.encoders.protocol import Encoder
from torchmetrics_frontier.information.encoders.regression import MAX_COUPLED_DIMS, Neighbours
from torchmetrics_frontier.information.encoders.tables import Tables
from torchmetrics_frontier.information.encoders.training import Task, Tensors, TrainingCurve, train
from torchmetrics_frontier.information.priors import Prior

_NUM_COMPONENTS = 128
_HIDDEN = 256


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

    linear: Regression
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


class DefaultEncoder(Encoder):
    """The linear encoder, its refinement by a network and, if the prior has a CDF, tables."""

    tables: Tables | None = None

    def fit(self, task: Task) -> TrainingCurve:
        linear, components, left_out = best_regression(task)
        chart = task.prior.charts[linear.chart]
        values = chart.encode(task.train.latents)

        leading = components[:, :_NUM_COMPONENTS].float()
        neighbours, neighbour_guesses = Neighbours.fit(leading, values)
        # Halfway to whitening: small components become visible without drowning the large ones.
        deviations = (linear.components.squares[:_NUM_COMPONENTS] / len(values)).sqrt().float()
        scale = (deviations * deviations.mean()).rsqrt()
        self.inputs = _Inputs(linear, neighbours, scale, values.mean(0), values.std(0))
        train_inputs = self.inputs.combine(leading, torch.stack([left_out, neighbour_guesses]))
        validation_inputs = self.inputs(task.validation.samples)

        def prepare(inputs: tuple[Tensor, Tensor], latents: Tensor) -> Tensors:
            (features, guesses), values = inputs, chart.encode(latents)
            return features, guesses[0], values, chart.log_density(values)[:, -1]

        self.refiner = refiner = Refiner(train_inputs[0].shape[1], linear.noise).to(values.device)
        curve = train(
            refiner,
            lambda features, guess, values, log_prior: refiner(features, guess).log_density(values)[:, -1] - log_prior,
            task.batches(prepare(train_inputs, task.train.latents), lambda x, z: prepare(self.inputs(x), z)),
            prepare(validation_inputs, task.validation.latents),
            torch.optim.AdamW(refiner.parameters(), 3e-3, weight_decay=0.0 if task.draw else 0.5, fused=True),
            task,
        )
        if "normal" in task.prior.charts and task.prior.dims <= MAX_COUPLED_DIMS:
            parts = (train_inputs[1], task.train.latents), (validation_inputs[1], task.validation.latents)
            encode = task.prior.charts["normal"].encode
            self.tables = Tables.fit(*((_in_normal_chart(g, linear.chart, task.prior), encode(z)) for g, z in parts))
        return curve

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


def _in_normal_chart(guesses: Tensor, chart: str, prior: Prior) -> Tensor:
    return guesses if chart == "normal" else torch.stack([prior.charts["normal"].encode(guess) for guess in guesses])
