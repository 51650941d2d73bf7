"""From the pairs on all ranks to the bound: one rank fits the encoder, and each scores its own pairs.

prepare → split → fit → score → average
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.exceptions import UnscorableError
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.rows import Floats, Integers, Rows
from torchmetrics_frontier.data.sample_sets import notes_on_repeats, prepare
from torchmetrics_frontier.gilbo.encoders.protocol import fit_mixture
from torchmetrics_frontier.gilbo.encoders.task import Task, Tensors, cut
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.model import Bound, Generator, Model
from torchmetrics_frontier.gilbo.priors import Prior, check_distribution, check_support
from torchmetrics_frontier.gilbo.recipe import Recipe
from torchmetrics_frontier.gilbo.split import TRAIN_SHARE, Split, in_order

_BLOCK = 256
#: The share of their score by which fresh pairs may lead those that were fed. Picking the best fit explains less.
_SHORTFALL = 0.1
_OTHER_GENERATOR = (
    "`generator` does not give samples like those that were fed, so the encoder was fitted without it. "
    "Its weights or its mode may have changed since, as when averaged weights are swapped out before `compute`."
)


def estimate(rows: Mapping[str, Rows], recipe: Recipe, generator: Generator | None, world: World) -> Bound:
    """The bound for the "samples" and "latents" of all ranks. Every rank must call it."""
    if generator and world.size > 1:
        world.run(generator.require_whole)
    sets = {name: prepare({name: part}, world)[name] for name, part in rows.items()}
    split, notes = Split(sets, recipe.seed, recipe.noise, world), notes_on_repeats({"latents": sets["latents"]})
    try:
        split.require_scorable()
    except UnscorableError as error:
        return Bound([str(error), *notes], len(split))

    def bound_with(source: Generator | None) -> Bound:
        model = _fit(split, recipe, source, world)
        return _average(world.gather(lambda: _score_own_pairs(model, world)), model, notes)

    bound = bound_with(generator)
    if generator and _falls_short_of_fresh_pairs(bound):
        return replace(bound_with(None), notes=[*notes, _OTHER_GENERATOR])
    return bound


def _falls_short_of_fresh_pairs(bound: Bound) -> bool:
    assert bound.model is not None
    expected = bound.model.validation_score
    return expected - bound.value > _SHORTFALL * (1 + abs(expected)) + 5 * bound.stderr


def _fit(split: Split, recipe: Recipe, generator: Generator | None, world: World) -> Model:
    prior = Prior(recipe.prior, split.latent_shape, world.device)
    train_end, fit_end = split.cuts()

    def send() -> tuple[Integers, Tensor | None, Tensor | None]:
        for batch in split.sets["latents"].shard.rows.blocks(2**16):
            check_support(batch, prior)
        indices, positions = split.local(0, fit_end, world)
        if not len(indices):
            return indices, None, None
        return indices, None if generator else split.samples.take(positions), split.latents.take(positions)

    def fit(
        parts: list[tuple[Integers, Tensor | None, Tensor | None]],
    ) -> tuple[Any, Tensor, float, float, TrainingCurve]:
        latents = in_order([(indices, latents) for indices, _, latents in parts])
        with seeded(world.device, recipe.seed, 0):
            check_distribution(latents, split.groups[:fit_end], prior)
            if generator:
                task = _fresh_task(generator, split, prior, recipe)
            else:
                samples = in_order([(indices, samples) for indices, samples, _ in parts])
                task = Task(*cut(samples, latents, train_end), prior, recipe.max_steps, None)
            encoder = recipe.build_encoder(split.sample_shape, prior)
            curve = encoder.fit(task)
            return encoder.fitted_state(), *fit_mixture(encoder, task.validation, prior), curve

    state, log_weights, ceiling, score, curve = world.reduce(send, fit)
    with seeded(world.device, recipe.seed, 0):
        encoder = world.run(lambda: recipe.build_encoder(split.sample_shape, prior))
    world.run(lambda: encoder.restore(state))
    # With a generator, the fit has seen none of the pairs that were fed.
    return Model(encoder, log_weights, ceiling, curve, prior, split, 0 if generator else fit_end, score)


def _fresh_task(generator: Generator, split: Split, prior: Prior, recipe: Recipe) -> Task:
    def draw(count: int) -> Tensors:
        latents = prior.sample(count)
        return torch.cat([generator.generate(part, split)[1] for part in latents.split(_BLOCK)]), latents

    count = split.max_fit_pairs // 2
    samples, latents = draw(count)
    return Task(*cut(samples, latents, int(count * TRAIN_SHARE)), prior, recipe.max_steps, draw)


def _score_own_pairs(model: Model, world: World) -> tuple[Integers, Floats, Floats]:
    """The indices of this rank's scored pairs, their scores, and the sum of their running scores."""
    samples, latents = model.split.samples, model.split.latents
    indices, positions = model.split.local(model.first_scored, len(model.split), world)
    scores, running = [np.empty(0)], np.zeros(model.prior.dims)

    def running_scores(block: Tensor) -> Tensor:
        x, z = block.split([samples.width, latents.width], 1)
        return model(x.contiguous()).log_ratio(z.contiguous()).clamp(max=model.ceiling)

    with seeded(world.device, 1):
        for start in range(0, len(positions), 16 * _BLOCK):
            chunk = positions[start : start + 16 * _BLOCK]
            pairs = Rows([torch.cat([samples.take(chunk), latents.take(chunk)], 1)])
            values = pairs.map(running_scores, _BLOCK).cpu().double().numpy()
            scores.append(values[:, -1].copy())
            running += values.sum(0)
    return indices, np.concatenate(scores), running


def _average(by_rank: list[tuple[Integers, Floats, Floats]], model: Model, notes: list[str]) -> Bound:
    indices, scores, running = (np.concatenate(column) for column in zip(*by_rank, strict=True))
    scores, groups = scores[np.argsort(indices)], model.split.groups[model.first_scored :]
    # Pairs with the same latent are not independent, so their deviations are added before they are squared.
    deviations = np.bincount(groups - groups[0], scores - scores.mean())
    stderr = math.sqrt(np.square(deviations).sum() * len(deviations) / (len(deviations) - 1)) / len(scores)
    steps = np.diff(running.reshape(-1, model.prior.dims).sum(0) / len(scores), prepend=0.0)
    per_dimension = tuple(steps.tolist()) if np.isfinite(steps).all() else None
    return Bound(notes, len(model.split), len(scores), float(scores.mean()), stderr, per_dimension, model)
