"""The default encoder: closed forms first, then networks for the location and for the shape that they miss."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.heads import Head, Tables
from torchmetrics_frontier.gilbo.encoders.linear import Reader, Reading
from torchmetrics_frontier.gilbo.encoders.perceptrons import Refiner, Shaper
from torchmetrics_frontier.gilbo.encoders.protocol import Encoder
from torchmetrics_frontier.gilbo.encoders.regression import MAX_COUPLED_DIMS, independent_axes
from torchmetrics_frontier.gilbo.encoders.training import Task, Tensors, TrainingCurve, train
from torchmetrics_frontier.gilbo.priors import Prior

#: With more latents, the pairs are too few to learn each one's shape.
_MAX_SHAPED_DIMS = 32
#: No pair scores much below the prior in the final mixture, so such a pair must not steer the shape either.
_LOWEST_SCORE = -7.0


class _Regimen(NamedTuple):
    learning_rate: float
    weight_decay: float
    share_of_steps: float


#: A high rate and a strong decay find simple functions, which a few thousand pairs can pin down.
_FOR_DEEP_REFINER = _Regimen(1e-2, 0.4, 1.0)
#: A decoder of images leaves its latents in many small components. A wide, shallow network reads those better.
_FOR_WIDE_REFINER = _Regimen(3e-3, 1.5, 1.0)
#: The shaper starts from a good location and good axes, and needs fewer steps.
_FOR_SHAPER = _Regimen(1e-2, 0.4, 1 / 3)


@dataclass(frozen=True)
class _Lessons:
    """A task whose training and validation samples have been read."""

    task: Task
    reader: Reader
    training: Reading
    validation: Reading

    def teach(
        self,
        model: Refiner | Shaper,
        guess: Callable[[Reading], Tensor],
        score: Callable[..., Tensor],
        regimen: _Regimen,
    ) -> TrainingCurve:
        """`score` takes the inputs, the `guess`, the latents in their chart, and the prior's log-density there."""
        task = replace(self.task, max_steps=max(1, round(self.task.max_steps * regimen.share_of_steps)))
        chart = task.prior.charts[self.reader.linear.chart]

        def prepare(reading: Reading, latents: Tensor) -> Tensors:
            values = chart.encode(latents)
            return reading.inputs, guess(reading), values, chart.log_density(values)[:, -1]

        batches = task.batches(prepare(self.training, task.train.latents), lambda x, z: prepare(self.reader(x), z))
        groups = [
            {"params": model.network.parameters(), "weight_decay": 0.0 if task.draw else regimen.weight_decay},
            {"params": model.parameters(recurse=False), "weight_decay": 0.0},
        ]
        optimizer = torch.optim.AdamW(groups, regimen.learning_rate, fused=True)
        validation = prepare(self.validation, task.validation.latents)
        return train(model, score, batches, validation, optimizer, task, is_noisy=True)


class DefaultEncoder(Encoder):
    """The linear encoder, a refiner of its location, a shaper on top of that and, if the prior has a CDF, tables."""

    shaper: Shaper | None = None
    tables: Tables | None = None

    def fit(self, task: Task) -> TrainingCurve:
        """The curve is that of the network that scores higher."""
        self.reader, training = Reader.fit(task)
        lessons = _Lessons(task, self.reader, training, self.reader(task.validation.samples))
        curves = [self._fit_refiner(lessons)]
        if training.of_ridge.shape[1] <= _MAX_SHAPED_DIMS:
            curves.append(self._fit_shaper(lessons))
        if "normal" in task.prior.charts and task.prior.dims <= MAX_COUPLED_DIMS:
            parts = (training, task.train.latents), (lessons.validation, task.validation.latents)
            encode = task.prior.charts["normal"].encode
            self.tables = Tables.fit(*((self._in_normal_chart(read, task.prior), encode(z)) for read, z in parts))
        return max(curves, key=lambda curve: max(curve.scores))

    def heads(self, samples: Tensor, prior: Prior) -> list[tuple[str, Head]]:
        linear, reading = self.reader.linear, self.reader(samples)
        refined = self.refiner(reading.inputs, reading.guess)
        own: list[Head] = [replace(linear.noise, loc=reading.of_ridge), refined]
        if self.shaper is not None:
            own.append(self.shaper(reading.inputs, refined.loc))
        heads = [(linear.chart, head) for head in own]
        return (
            heads if self.tables is None else [*heads, ("normal", self.tables(self._in_normal_chart(reading, prior)))]
        )

    def _fit_refiner(self, lessons: _Lessons) -> TrainingCurve:
        """Where there are two candidates, the validation pairs choose."""
        reader = self.reader

        def fit(emphasis: Tensor, width: int, depth: int, regimen: _Regimen) -> tuple[Refiner, TrainingCurve]:
            refiner = Refiner(emphasis, width, depth, reader.linear.noise).to(emphasis.device)

            def score(inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor) -> Tensor:
                return refiner.forward(inputs, guess).log_density(values)[:, -1] - log_prior

            return refiner, lessons.teach(refiner, lambda reading: reading.guess, score, regimen)

        fits = [fit(torch.ones_like(reader.sizes), width=128, depth=3, regimen=_FOR_DEEP_REFINER)]
        # The two differ in how they overfit, which fresh pairs rule out.
        if reader.has_more_components and lessons.task.draw is None:
            fits.append(fit(reader.half_whitening(), width=256, depth=2, regimen=_FOR_WIDE_REFINER))
        self.refiner, curve = max(fits, key=lambda fit: max(fit[1].scores))
        return curve

    def _fit_shaper(self, lessons: _Lessons) -> TrainingCurve:
        def location(reading: Reading) -> Tensor:
            return self.refiner.forward(reading.inputs, reading.guess).loc

        task, inputs, guesses = lessons.task, lessons.training.inputs, location(lessons.training)
        residuals = task.prior.charts[self.reader.linear.chart].encode(task.train.latents) - guesses
        axes = independent_axes(residuals, guesses, inputs)
        self.shaper = shaper = Shaper(inputs.shape[1], axes, guesses).to(inputs.device)

        def score(inputs: Tensor, guess: Tensor, values: Tensor, log_prior: Tensor) -> Tensor:
            ratios = shaper.forward(inputs, guess).log_total(values) - log_prior
            return torch.nn.functional.softplus(ratios - _LOWEST_SCORE) + _LOWEST_SCORE

        return lessons.teach(shaper, location, score, _FOR_SHAPER)

    def _in_normal_chart(self, reading: Reading, prior: Prior) -> Tensor:
        guesses = [reading.of_ridge, reading.of_neighbours]
        is_normal = self.reader.linear.chart == "normal"
        return torch.stack(guesses if is_normal else [prior.charts["normal"].encode(guess) for guess in guesses])
