"""The metrics as functions of whole sets of samples. They equal the classes, and never run a collective."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, cast

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import working_device
from torchmetrics_frontier._runtime.exceptions import Outcome, warn
from torchmetrics_frontier._runtime.isolation import plain_float32, untraced
from torchmetrics_frontier.data.conditions import extract_conditions, with_conditions
from torchmetrics_frontier.data.groups import with_groups
from torchmetrics_frontier.data.inputs import Feature, as_pairs
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sample_sets import SIDES
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.sources import as_rows, open_source
from torchmetrics_frontier.estimation.curves import (
    Divergence,
    FrontierCurve,
    FrontierScore,
    FrontierSummary,
    Lambdas,
    MAUVEScore,
    PRDCurve,
    PRDScore,
)
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.estimation.integral import IntegralEstimatorOption, IntegralScore
from torchmetrics_frontier.extractors.tables import feature_for
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.gilbo.model import Circumstances, Generator
from torchmetrics_frontier.gilbo.pipeline import estimate
from torchmetrics_frontier.gilbo.priors import PriorOption
from torchmetrics_frontier.gilbo.recipe import EncoderOption, Recipe
from torchmetrics_frontier.neighbours.copies import find_copies
from torchmetrics_frontier.neighbours.prdc import MOST_NEIGHBOURS, PARTS, Summary, find_overlap
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, FrontierPreset, MAUVEPreset, PRDPreset, QuantizerOption


@untraced
def frontier_integral(
    real: Any,
    fake: Any,
    *,
    real_condition: Any = None,
    fake_condition: Any = None,
    real_group: Any = None,
    fake_group: Any = None,
    feature: Feature | None = None,
    condition_feature: Feature | None = None,
    blur: bool = True,
    estimator: IntegralEstimatorOption = "jackknife",
    num_clusters: Count = "auto",
    quantizer: QuantizerOption = "auto",
    num_runs: Count = "auto",
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor:
    """The frontier integral FI = 2∫₀¹ λ·KL(P‖R) + (1 − λ)·KL(Q‖R) dλ, with R = λP + (1 − λ)Q.

    `real` and `fake` are samples of P and Q, of shape (n, ...) and (m, ...), or any source that
    `Features.extract` takes. `feature` is applied in batches of `batch_size`. With `real_condition` and
    `fake_condition`, it compares samples and conditions together. `real_group` and `fake_group` hold an id for each
    sample, equal for those that belong together. The other options are those of `FrontierIntegral`.

    Returns:
        A scalar in [0, 1], by default the mean over eight levels of blur. Lower is better.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    References:
        Liu et al., Divergence Frontiers for Generative Models, NeurIPS 2021.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> frontier_integral(real, fake, estimator="plug-in")
        tensor(0.3069, dtype=torch.float64)
    """
    measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), IntegralScore(estimator))
    real, fake = open_source(real, "real"), open_source(fake, "fake")
    conditions = read_conditions([(real, real_condition), (fake, fake_condition)], condition_feature, batch_size)
    groups = {"real": real_group, "fake": fake_group}
    return cast(Tensor, value_of(measure, real, fake, feature, batch_size, groups, conditions))


@untraced
def divergence_frontier(
    real: Any,
    fake: Any,
    *,
    real_condition: Any = None,
    fake_condition: Any = None,
    real_group: Any = None,
    fake_group: Any = None,
    feature: Feature | None = None,
    condition_feature: Feature | None = None,
    blur: bool = True,
    lambdas: Lambdas = 99,
    divergence: Divergence = "kl",
    summary: FrontierSummary | None = None,
    estimator: EstimatorOption = "krichevsky-trofimov",
    num_clusters: Count = "auto",
    quantizer: QuantizerOption = "auto",
    num_runs: Count = "auto",
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor | FrontierCurve:
    """The diversity error D(P‖R) against the quality error D(Q‖R), for R = λP + (1 − λ)Q.

    `real` and `fake` are samples of P and Q, of shape (n, ...) and (m, ...), or any source that
    `Features.extract` takes. `feature` is applied in batches of `batch_size`. With `real_condition` and
    `fake_condition`, it compares samples and conditions together. `real_group` and `fake_group` hold an id for each
    sample, equal for those that belong together. The other options are those of `DivergenceFrontier`.

    Returns:
        A `FrontierCurve` with one point for each λ, or a scalar if `summary` is set.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    References:
        Djolonga et al., Precision-Recall Curves Using Information Divergence Frontiers, AISTATS 2020.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> divergence_frontier(real, fake, summary="midpoint", estimator="plug-in")
        tensor(0.2158, dtype=torch.float64)
    """
    score = FrontierScore(estimator, lambdas, divergence, summary)
    measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), score)
    real, fake = open_source(real, "real"), open_source(fake, "fake")
    conditions = read_conditions([(real, real_condition), (fake, fake_condition)], condition_feature, batch_size)
    groups = {"real": real_group, "fake": fake_group}
    return cast("Tensor | FrontierCurve", value_of(measure, real, fake, feature, batch_size, groups, conditions))


@untraced
def mauve(
    real: Any,
    fake: Any,
    *,
    real_group: Any = None,
    fake_group: Any = None,
    feature: Feature | None = None,
    scaling: float = 5.0,
    num_weights: int = 25,
    estimator: EstimatorOption = "plug-in",
    num_clusters: Count = "auto",
    quantizer: QuantizerOption = "auto",
    num_runs: Count = "auto",
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor:
    """MAUVE, the area under (exp(−c·KL(Q‖R)), exp(−c·KL(P‖R))) for the mixtures R of P and Q, with c = `scaling`.

    `real` and `fake` are samples of P and Q, of shape (n, ...) and (m, ...), or any source that
    `Features.extract` takes. `feature` is applied in batches of `batch_size`.
    `real_group` and `fake_group` say which rows are paired. The value follows the paper, and does not use them.
    The other options are those of `MAUVE`.

    Returns:
        A scalar in (0, 1]. Higher is better.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    References:
        Pillutla et al., MAUVE: Measuring the Gap Between Neural Text and Human Text, NeurIPS 2021.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> mauve(real, fake)
        tensor(0.2781, dtype=torch.float64)
    """
    score = MAUVEScore(estimator, scaling, num_weights)
    measure = Measure(MAUVEPreset(num_clusters, quantizer, num_runs, seed), score)
    groups = {"real": real_group, "fake": fake_group}
    return cast(Tensor, value_of(measure, real, fake, feature, batch_size, groups))


@untraced
def prd(
    real: Any,
    fake: Any,
    *,
    real_group: Any = None,
    fake_group: Any = None,
    feature: Feature | None = None,
    num_angles: int = 1001,
    summary: Literal["f_beta"] | None = None,
    beta: float = 8.0,
    estimator: EstimatorOption = "plug-in",
    num_clusters: Count = "auto",
    quantizer: QuantizerOption = "auto",
    num_runs: Count = "auto",
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor | PRDCurve:
    """Precision(s) = Σ min(s·p, q) against recall = precision/s, for the shares p and q of the cells.

    `real` and `fake` are samples of P and Q, of shape (n, ...) and (m, ...), or any source that
    `Features.extract` takes. `feature` is applied in batches of `batch_size`.
    `real_group` and `fake_group` say which rows are paired. The value follows the paper, and does not use them.
    The other options are those of `PRD`.

    Returns:
        A `PRDCurve` with `num_angles` points, or a scalar if `summary` is set.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    References:
        Sajjadi et al., Assessing Generative Models via Precision and Recall, NeurIPS 2018.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> prd(real, fake, summary="f_beta")
        tensor(0.5039, dtype=torch.float64)
    """
    score = PRDScore(estimator, num_angles, summary, beta)
    measure = Measure(PRDPreset(num_clusters, quantizer, num_runs, seed), score)
    groups = {"real": real_group, "fake": fake_group}
    return cast("Tensor | PRDCurve", value_of(measure, real, fake, feature, batch_size, groups))


@untraced
def prdc(
    real: Any,
    fake: Any,
    *,
    feature: Feature | None = None,
    num_neighbours: int = 5,
    summary: Summary | None = None,
    batch_size: int = 256,
) -> dict[str, Tensor] | Tensor:
    """Precision, recall, density and coverage, by the balls that reach from each row to its k-th nearest neighbour.

    `real` and `fake` have shape (n, ...) and (m, ...), or are any source that `Features.extract` takes. `feature` is
    applied in batches of `batch_size`. `PRDC` defines the four values.

    Returns:
        A scalar for each of "precision", "recall", "density" and "coverage", or the one that `summary` names.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    References:
        Naeem et al., Reliable Fidelity and Diversity Metrics for Generative Models, ICML 2020.

    Example:
        >>> import torch
        >>> prdc(torch.arange(100.0), torch.arange(50.0))["coverage"]
        tensor(0.5200, dtype=torch.float64)
    """
    count = arguments.integer("num_neighbours", num_neighbours, 1, MOST_NEIGHBOURS)
    arguments.choice("summary", summary, (*PARTS, None))
    rows = rows_of({"real": real, "fake": fake}, feature, batch_size)
    device = rows["real"].device
    overlap = fit_alone(lambda sets, world: find_overlap(sets, count, summary, world), rows, device)
    return cast("dict[str, Tensor] | Tensor", as_output(overlap.report.value, device))


@untraced
def copy_rate(
    real: Any, fake: Any, *, train: Any, feature: Feature | None = None, seed: int = 0, batch_size: int = 256
) -> Tensor:
    """The share of `fake` samples that copy `train`: (suspects at training rows − r·those at held-out rows) / fakes.

    `real` is held out from training, and `train` is r times as large. All three have shape (n, ...), or are any source
    that `Features.extract` takes. `feature` is applied in batches of `batch_size`. The other options are those of
    `CopyRate`.

    Returns:
        A scalar in [0, 1]. Lower is better.

    Raises:
        ValueError: If an option is out of range, or the sets differ in width.
        TypeError: If an option or the samples have the wrong type.

    Example:
        >>> import torch
        >>> train, held_out, new = torch.randn(3, 1000, 32, generator=torch.Generator().manual_seed(0))
        >>> copy_rate(held_out, torch.cat([train[:250], new[250:]]), train=train)
        tensor(0.2500, dtype=torch.float64)
    """
    arguments.seed(seed)
    rows = rows_of({"train": train, "real": real, "fake": fake}, feature, batch_size)
    device = rows["real"].device
    copies = fit_alone(lambda sets, world: find_copies(sets, seed, world), rows, device)
    return as_output(copies.report.value, device)


@untraced
def gilbo(
    samples: Any,
    latents: Any,
    prior: PriorOption,
    *,
    feature: Feature | None = None,
    encoder: EncoderOption = None,
    generator: Feature | None = None,
    noise: float = 0.0,
    max_steps: int | None = None,
    seed: int = 0,
    batch_size: int = 256,
) -> Tensor:
    """A lower bound, in nats, on the information that `samples` carry about their `latents`.

    It is E[log e(z|x) − log p(z)] for an encoder e that is fitted on other pairs. `samples` have shape (n, ...), or
    are whatever `feature` takes, in batches of `batch_size`. `latents` are floating, of shape (n, ...). The other
    options are those of `GILBO`.

    Returns:
        A scalar in nats, which is NaN if a pair is not finite or there are fewer than 50.

    Raises:
        ValueError: If an option is out of range, the lengths differ, or the latents do not follow the prior.
        TypeError: If an option or an input has the wrong type.

    References:
        Alemi and Fischer, GILBO: One Metric to Measure Them All, NeurIPS 2018.

    Example:
        >>> import torch
        >>> z, noise = torch.randn(2, 5000, 4, generator=torch.Generator().manual_seed(0))
        >>> round(float(gilbo(z + noise, z, "normal", encoder="linear")), 1)  # the truth is 2·ln 2
        1.4
    """
    recipe = Recipe(prior, encoder, noise, max_steps, seed)
    arguments.optional_callable("generator", generator)
    pairs = as_pairs(as_rows(samples, "samples", feature, batch_size), latents)
    fresh = None if generator is None else Generator(generator, feature, Circumstances.of(samples, latents))
    device = pairs["samples"].device
    bound = fit_alone(lambda rows, world: estimate(rows, recipe, fresh, world), pairs, device)
    return as_output(bound.value, device)


def rows_of(given: Mapping[str, Any], feature: Feature | None, batch_size: int) -> dict[str, Rows]:
    """Tables are encoded by the first."""
    sources = {name: open_source(source, name) for name, source in given.items()}
    feature = feature_for(list(sources.values()), feature)
    return {name: as_rows(source, name, feature, batch_size) for name, source in sources.items()}


def read_conditions(sides: list[tuple[Source, Any]], feature: Feature | None, batch_size: int) -> dict[str, Rows]:
    """By side, those that are given, or else those that its source holds."""
    arguments.optional_callable("condition_feature", feature)
    found = {side: source.condition if own is None else own for side, (source, own) in zip(SIDES, sides, strict=True)}
    given = {side: condition for side, condition in found.items() if condition is not None}
    if feature is None:
        return {side: extract_conditions(condition, None, f"{side}_condition") for side, condition in given.items()}
    return {side: as_rows(condition, f"{side}_condition", feature, batch_size) for side, condition in given.items()}


def value_of(
    measure: Measure,
    real: Any,
    fake: Any,
    feature: Feature | None,
    batch_size: int,
    groups: Mapping[str, Any],
    conditions: Mapping[str, Rows] | None = None,
) -> Any:
    rows = rows_of({"real": real, "fake": fake}, feature, batch_size)
    rows = {side: with_groups(part, groups[side], f"{side}_group") for side, part in rows.items()}
    rows |= {side: with_conditions(rows[side], part) for side, part in (conditions or {}).items()}
    device = rows["real"].device
    return as_output(measure.estimate(fit_alone(measure.evaluate, rows, device)), device)


def fit_alone[Fit: Outcome](
    fit: Callable[[Mapping[str, Rows], World], Fit], rows: Mapping[str, Rows], device: torch.device
) -> Fit:
    world = World(working_device(device))
    with plain_float32():
        outcome = fit({name: part.to(world.device) for name, part in rows.items()}, world)
    warn(outcome.notes)
    return outcome
