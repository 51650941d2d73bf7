"""From the pairs on all ranks to their scores: one rank fits the encoder, and each scores its own pairs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.gilbo.default_encoder import fit_default, fit_linear
from torchmetrics_frontier.gilbo.mixture import Encoder, Posterior, fit_mixture
from torchmetrics_frontier.gilbo.module_encoders import ConvEncoder, ModuleEncoder, UserEncoder
from torchmetrics_frontier.gilbo.prior_check import check_distribution, check_support
from torchmetrics_frontier.gilbo.priors import Prior
from torchmetrics_frontier.gilbo.recipe import Recipe
from torchmetrics_frontier.gilbo.split import MIN_PAIRS, Split
from torchmetrics_frontier.gilbo.training import Pairs, Task, TrainingCurve
from torchmetrics_frontier.isolation import seeded
from torchmetrics_frontier.rows import Floats, Integers, Rows

#: Maps latents, in the shape that they were fed, to the features of their samples.
Generate = Callable[[Tensor], Tensor]
_BLOCK = 256


@dataclass(frozen=True)
class Model:
    """The fitted encoder, with what is needed to score more pairs."""

    encoder: Encoder
    log_weights: Tensor
    ceiling: float
    prior: Prior
    split: Split
    first_scored: int

    def __call__(self, samples: Tensor) -> Posterior:
        return Posterior(self.encoder.heads(samples, self.prior), self.log_weights, self.prior)


@dataclass(frozen=True)
class Scored:
    """The outcome of `score`. Without a `model` the pairs could not be scored, and `notes` says why."""

    notes: list[str]
    num_pairs: int = 0
    num_scored: int = 0
    value: float = math.nan
    stderr: float = math.nan
    per_dimension: tuple[float, ...] | None = None
    curve: TrainingCurve = field(default_factory=TrainingCurve)
    model: Model | None = None


def score(samples: Rows, latents: Rows, recipe: Recipe, generate: Generate | None, world: World) -> Scored:
    """The bound for the pairs of all ranks. Every rank must call it."""
    split = Split(samples, latents, recipe.seed, world)
    notes = []
    if split.repeating_ranks:
        notes.append(
            f"The pairs of ranks {split.repeating_ranks} repeat another rank's, and count once. Give each rank its "
            "own seed, for example with `torch.Generator().manual_seed(seed + trainer.global_rank)`."
        )
    if split.non_finite or split.num_latents < MIN_PAIRS:
        fault = (
            f"{split.non_finite} of the samples and latents in {split.num_fed} pairs are not finite"
            if split.non_finite
            else f"GILBO needs {MIN_PAIRS} distinct latents, got {split.num_latents} in {split.num_fed} pairs"
        )
        return Scored([f"The value is NaN: {fault}.", *notes], len(split))

    prior = Prior(recipe.prior, split.latent_shape, world.device)
    train_end, fit_end = split.cuts()

    def send() -> tuple[Integers, Tensor | None, Tensor | None]:
        for batch in latents.blocks(2**16):
            check_support(batch, prior)
        indices, positions = split.local(0, fit_end, world)
        if not len(indices):
            return indices, None, None
        return indices, None if generate else samples.take(positions), latents.take(positions)

    def fit(parts: list[tuple[Integers, Tensor | None, Tensor | None]]) -> tuple[Any, Tensor, float, TrainingCurve]:
        fit_latents = in_order([(indices, rows) for indices, _, rows in parts])
        with seeded(world.device, recipe.seed, 0):
            check_distribution(fit_latents, split.groups[:fit_end], prior)
            if generate is None:
                pairs, cut, draw = Pairs(in_order([part[:2] for part in parts]), fit_latents), train_end, None
            else:
                draw = _drawing(generate, prior, split)
                pairs = draw(split.max_fit_pairs // 2)
                cut = len(pairs.latents) * 7 // 8
            train, validation = Pairs(*(rows[:cut] for rows in pairs)), Pairs(*(rows[cut:] for rows in pairs))
            return _fit_encoder(
                Task(train.without_outliers(), validation, prior, recipe.max_steps, draw), recipe, split
            )

    fitted, log_weights, ceiling, curve = world.reduce(send, fit)
    # With a generator, the fit has seen none of the pairs that were fed.
    first_scored, models = 0 if generate else fit_end, []

    def score_own() -> tuple[Integers, Floats, Floats]:
        encoder = _restore(fitted, recipe, split, prior)
        models.append(Model(encoder, log_weights, ceiling, prior, split, first_scored))
        indices, positions = split.local(first_scored, len(split), world)
        return indices, *_score_pairs(models[0], samples, latents, positions)

    by_rank = world.gather(score_own)
    indices, scores, running = (np.concatenate(column) for column in zip(*by_rank, strict=True))
    scores = scores[np.argsort(indices)]
    # Pairs with the same latent are not independent, so their deviations are added before they are squared.
    deviations = np.bincount(split.groups[first_scored:] - split.groups[first_scored], scores - scores.mean())
    stderr = math.sqrt(np.square(deviations).sum() * len(deviations) / (len(deviations) - 1)) / len(scores)
    steps = np.diff(running.reshape(-1, prior.dims).sum(0) / len(scores), prepend=0.0)
    per_dimension = tuple(steps.tolist()) if np.isfinite(steps).all() else None
    return Scored(notes, len(split), len(scores), float(scores.mean()), stderr, per_dimension, curve, models[0])


def in_order(parts: list[tuple[Integers, Tensor | None]]) -> Tensor:
    """The rows that the ranks sent, by ascending index."""
    rows = torch.cat([rows for _, rows in parts if rows is not None])
    return rows[np.argsort(np.concatenate([indices for indices, _ in parts]))]


def as_generated(samples: Tensor, latents: Tensor, split: Split) -> Tensor:
    """A generator's output for `latents`, as new rows."""
    if len(samples) != len(latents) or samples[0].numel() != math.prod(split.sample_shape):
        raise ValueError(
            f"`generator` must give samples like those that were fed, of shape {split.sample_shape}. "
            f"For {len(latents)} latents it gave shape {tuple(samples.shape)}."
        )
    # Zeroing a rare overflow only changes what the encoder learns from, so the bound stays valid.
    return samples.to(latents).reshape(len(samples), -1).nan_to_num(0.0, 0.0, 0.0)


def _drawing(generate: Generate, prior: Prior, split: Split) -> Callable[[int], Pairs]:
    def draw(count: int) -> Pairs:
        latents = prior.sample(count)
        # The generator gets a copy, since it may write to its input.
        batches = [as_generated(generate(z.view(-1, *prior.shape).clone()), z, split) for z in latents.split(_BLOCK)]
        return Pairs(torch.cat(batches), latents)

    return draw


def _build(recipe: Recipe, split: Split, prior: Prior) -> ModuleEncoder:
    if callable(recipe.encoder):
        return UserEncoder(recipe.encoder, split.sample_shape).to(prior.device)
    return ConvEncoder(split.sample_shape, prior).to(prior.device)


def _fit_encoder(task: Task, recipe: Recipe, split: Split) -> tuple[Any, Tensor, float, TrainingCurve]:
    encoder: Encoder
    if recipe.encoder in (None, "linear"):
        encoder, curve = fit_default(task) if recipe.encoder is None else fit_linear(task)
        return encoder, *fit_mixture(encoder, task.validation, task.prior), curve
    encoder = _build(recipe, split, task.prior)
    curve = encoder.fit(task)
    # Only the weights travel, since a user's module may not pickle.
    return encoder.state_dict(), *fit_mixture(encoder, task.validation, task.prior), curve


def _restore(fitted: Any, recipe: Recipe, split: Split, prior: Prior) -> Encoder:
    encoder: Encoder = fitted
    if isinstance(fitted, dict):
        with seeded(prior.device, recipe.seed, 0):
            encoder = _build(recipe, split, prior).eval()
        encoder.load_state_dict(fitted)
    return encoder


def _score_pairs(model: Model, samples: Rows, latents: Rows, positions: Integers) -> tuple[Floats, Floats]:
    """Each pair's score, and the sum of their running scores."""
    scores, running = [np.empty(0)], np.zeros(model.prior.dims)

    def running_scores(block: Tensor) -> Tensor:
        x, z = block.split([samples.width, latents.width], 1)
        return model(x.contiguous()).log_ratio(z.contiguous()).clamp(max=model.ceiling)

    with seeded(model.prior.device, 1):
        for start in range(0, len(positions), 16 * _BLOCK):
            chunk = positions[start : start + 16 * _BLOCK]
            pairs = Rows([torch.cat([samples.take(chunk), latents.take(chunk)], 1)])
            values = pairs.map(running_scores, _BLOCK).cpu().double().numpy()
            scores.append(values[:, -1].copy())
            running += values.sum(0)
    return np.concatenate(scores), running
