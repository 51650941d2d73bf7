"""The frontier integral, the divergence frontier, MAUVE and PRD."""

from collections.abc import Sequence
from typing import Any, cast

from torch import Tensor

from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.estimation.curves import Divergence, FrontierScore, Lambdas, MAUVEScore, PRDScore
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import IntegralScore
from torchmetrics_frontier.functional.inputs import Feature
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.quantization.pipeline import Quantized
from torchmetrics_frontier.quantization.recipe import MAUVERecipe, PRDRecipe, QuantizerOption, Recipe
from torchmetrics_frontier.quantization.report import Curve, FrontierIntegralReport, standard_error


class FrontierIntegral(TwoSampleMetric):
    """How far the model's distribution Q is from the real one P: 0 if they are equal, 1 if they are disjoint.

    FI = 2∫₀¹ λ·KL(P‖R) + (1 − λ)·KL(Q‖R) dλ with R = λP + (1 − λ)Q (Liu et al. 2021), estimated from the counts of
    both samples in shared cells. `update(samples, real)` takes a batch of shape (n, ...), or (n,) integer labels.
    `compute()` returns a scalar, which is NaN if a row is not finite or a side has fewer than 10.

    Args:
        feature: A callable or module that maps a batch to rows. With `None` the samples are the features.
        num_clusters: The number of cells. "auto" is round(min(10·n^(1/3), n/5)) for the smaller side's n.
        estimator: "jackknife", "plug-in", "krichevsky-trofimov", "laplace", "braess-sauer", "good-turing", or a
            number b for add-b.
        quantizer: "auto" or "kmeans", "categories", "classifier", "knn", "lattice", an object with `fit` and
            `predict`, or a report's `quantizer`.
        num_runs: Independent quantizations to average. "auto" is 8 for small samples, and falls to 2.
        reset_real_features: `False` keeps the real rows over `reset()`, until new ones are fed.
        seed: The only source of randomness.
        max_bytes: The most that the stored rows may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> metric = FrontierIntegral()
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.3064, dtype=torch.float64)
    """

    higher_is_better: bool | None = False
    plot_lower_bound: float | None = 0.0
    plot_upper_bound: float | None = 1.0
    _score: IntegralScore

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        num_clusters: int | str = "auto",
        estimator: str | float = "jackknife",
        quantizer: QuantizerOption = "auto",
        num_runs: int | str = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        recipe = Recipe.parse(num_clusters, quantizer, num_runs, seed)
        super().__init__(feature, recipe, IntegralScore.parse(estimator), reset_real_features, max_bytes, **kwargs)

    def compute(self) -> Tensor:
        """The frontier integral of the rows of all ranks. Every rank must call it."""
        return cast(Tensor, super().compute())

    def report(self) -> FrontierIntegralReport:
        """The value with its standard error, its parts and its worst cells. Every rank must call it."""
        return cast(FrontierIntegralReport, super().report())

    def _report(self, quantized: Quantized, world: World) -> FrontierIntegralReport:
        missing, excess = self._score.split(quantized.runs)
        shared = vars(super()._report(quantized, world))
        return FrontierIntegralReport(**shared, stderr=standard_error(quantized, world), missing=missing, excess=excess)

    def _curve(self, runs: Sequence[Counts]) -> Curve:
        return FrontierScore("krichevsky-trofimov", 99, "kl", None).curve(runs)


class DivergenceFrontier(TwoSampleMetric):
    """The trade-off between diversity error D(P‖R) and quality error D(Q‖R) for R = λP + (1 − λ)Q.

    The frontier of Djolonga et al. 2020. `compute()` returns the named tuple `(diversity_error, quality_error,
    lambdas)`, or a scalar if `summary` is set. It takes the arguments of `FrontierIntegral`, and these.

    Args:
        estimator: As for `FrontierIntegral`, without the jackknife.
        lambdas: A count spread over [0.01, 0.99], or the values in (0, 1).
        divergence: "kl", "chi2", "jensen-shannon", "total-variation", "squared-hellinger", a `Renyi`, or a convex
            function of a tensor with f(1) = 0.
        summary: "midpoint" for the mean of both errors at λ = ½ (Jensen-Shannon for KL), or "diversity_error" or
            "quality_error" for that error at the end of the curve where it is highest.

    Example:
        >>> import torch
        >>> metric = DivergenceFrontier(lambdas=[0.1, 0.9])
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute().diversity_error
        tensor([0.8219, 0.0050], dtype=torch.float64)
    """

    higher_is_better: bool | None = False
    plot_lower_bound: float | None = 0.0
    _score: FrontierScore

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        lambdas: Lambdas = 99,
        divergence: Divergence = "kl",
        summary: str | None = None,
        estimator: str | float = "krichevsky-trofimov",
        num_clusters: int | str = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: int | str = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        recipe = Recipe.parse(num_clusters, quantizer, num_runs, seed)
        score = FrontierScore(estimator, lambdas, divergence, summary)
        super().__init__(feature, recipe, score, reset_real_features, max_bytes, **kwargs)

    def _curve(self, runs: Sequence[Counts]) -> Curve:
        return self._score.curve(runs)


class MAUVE(TwoSampleMetric):
    """The area under (exp(−c·KL(Q‖R)), exp(−c·KL(P‖R))): 1 if P = Q, near 0 if they are disjoint.

    The defaults follow Pillutla et al. 2021, so that values compare with published ones: rows are scaled to unit
    length and reduced to 90% of their variance. It takes the arguments of `FrontierIntegral`, and these.

    Args:
        scaling: The constant c.
        num_weights: The number of mixtures R, with weights from 1e-6 to 1 − 1e-6.
        estimator: As for `FrontierIntegral`, without the jackknife. "krichevsky-trofimov" gives MAUVE*.
        num_clusters: "auto" is max(2, round(n/10)).
        num_runs: "auto" is 8 for small samples, and falls to 1.

    Example:
        >>> import torch
        >>> metric = MAUVE()
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.2781, dtype=torch.float64)
    """

    higher_is_better: bool | None = True
    plot_lower_bound: float | None = 0.0
    plot_upper_bound: float | None = 1.0
    _score: MAUVEScore

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        scaling: float = 5.0,
        num_weights: int = 25,
        estimator: str | float = "plug-in",
        num_clusters: int | str = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: int | str = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        recipe = MAUVERecipe.parse(num_clusters, quantizer, num_runs, seed)
        score = MAUVEScore(estimator, scaling, num_weights)
        super().__init__(feature, recipe, score, reset_real_features, max_bytes, **kwargs)

    def _curve(self, runs: Sequence[Counts]) -> Curve:
        return self._score.curve(runs)


class PRD(TwoSampleMetric):
    """Precision and recall for distributions: precision(s) = Σ min(s·p, q) and recall = precision/s.

    The defaults follow Sajjadi et al. 2018. `compute()` returns the named tuple `(precision, recall, slopes)`, or a
    scalar if `summary` is set. It takes the arguments of `FrontierIntegral`, and these.

    Args:
        num_angles: The number of slopes s = tan θ, for θ spread over (0, π/2).
        summary: "f_beta" for the highest F_β on the curve.
        beta: 8 leans to recall, and 1/8 to precision.
        estimator: As for `FrontierIntegral`, without the jackknife.
        num_clusters: "auto" is 20, or fewer below 40 rows a side.
        num_runs: "auto" is 10.

    Example:
        >>> import torch
        >>> metric = PRD(summary="f_beta")
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.5039, dtype=torch.float64)
    """

    higher_is_better: bool | None = True
    plot_lower_bound: float | None = 0.0
    plot_upper_bound: float | None = 1.0
    _score: PRDScore

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        num_angles: int = 1001,
        summary: str | None = None,
        beta: float = 8.0,
        estimator: str | float = "plug-in",
        num_clusters: int | str = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: int | str = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        recipe = PRDRecipe.parse(num_clusters, quantizer, num_runs, seed)
        score = PRDScore(estimator, num_angles, summary, beta)
        super().__init__(feature, recipe, score, reset_real_features, max_bytes, **kwargs)

    def _curve(self, runs: Sequence[Counts]) -> Curve:
        return self._score.curve(runs)
