"""The two-sample metrics of whole arrays. They equal the classes, and never run a collective."""

from typing import Any, TypedDict

import torch
from torch import Tensor
from typing_extensions import Unpack

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.estimation.curves import (
    Divergence,
    FrontierCurve,
    FrontierScore,
    Lambdas,
    MAUVEScore,
    PRDCurve,
    PRDScore,
)
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.exceptions import warn
from torchmetrics_frontier.functional.inputs import Feature, as_rows
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.isolation import plain_float32
from torchmetrics_frontier.quantization.pipeline import quantize
from torchmetrics_frontier.quantization.recipe import MAUVERecipe, PRDRecipe, QuantizerOption, Recipe
from torchmetrics_frontier.rows import CPU


class Options(TypedDict, total=False):
    """The options that the classes share, and the `batch_size` in which `feature` is applied (256)."""

    feature: Feature | None
    batch_size: int
    num_clusters: int | str
    quantizer: QuantizerOption
    num_runs: int | str
    seed: int


def frontier_integral(
    real: Any, fake: Any, *, estimator: str | float = "jackknife", **options: Unpack[Options]
) -> Tensor:
    """The frontier integral in [0, 1], lower is better. See `FrontierIntegral`.

    Example:
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> frontier_integral(real, fake, estimator="plug-in")
        tensor(0.3069, dtype=torch.float64)
    """
    score = IntegralScore.parse(estimator)
    runs, device = _count(Recipe, real, fake, **options)
    return as_output(score(runs), device)


def divergence_frontier(
    real: Any,
    fake: Any,
    *,
    estimator: str | float = "krichevsky-trofimov",
    lambdas: Lambdas = 99,
    divergence: Divergence = "kl",
    summary: str | None = None,
    **options: Unpack[Options],
) -> Tensor | FrontierCurve:
    """The curve of diversity error against quality error, or a `summary` of it. See `DivergenceFrontier`."""
    score = FrontierScore(estimator, lambdas, divergence, summary)
    runs, device = _count(Recipe, real, fake, **options)
    return as_output(score(runs), device)


def mauve(
    real: Any,
    fake: Any,
    *,
    estimator: str | float = "plug-in",
    scaling: float = 5.0,
    num_weights: int = 25,
    **options: Unpack[Options],
) -> Tensor:
    """MAUVE in (0, 1], higher is better. See `MAUVE`."""
    score = MAUVEScore(estimator, scaling, num_weights)
    runs, device = _count(MAUVERecipe, real, fake, **options)
    return as_output(score(runs), device)


def prd(
    real: Any,
    fake: Any,
    *,
    estimator: str | float = "plug-in",
    num_angles: int = 1001,
    summary: str | None = None,
    beta: float = 8.0,
    **options: Unpack[Options],
) -> Tensor | PRDCurve:
    """The curve of precision against recall, or a `summary` of it. See `PRD`."""
    score = PRDScore(estimator, num_angles, summary, beta)
    runs, device = _count(PRDRecipe, real, fake, **options)
    return as_output(score(runs), device)


def _count(
    protocol: type[Recipe], real: Any, fake: Any, feature: Feature | None = None, batch_size: int = 256, **options: Any
) -> tuple[list[Counts], torch.device]:
    recipe = protocol.parse(**options)
    real_rows, fake_rows = as_rows(real, "real", feature, batch_size), as_rows(fake, "fake", feature, batch_size)
    device = real_rows.first.device if real_rows else CPU
    with plain_float32():
        quantized = quantize(real_rows, fake_rows.to(device), recipe, World(device))
    warn(quantized.notes)
    return quantized.runs, device
