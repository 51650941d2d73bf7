"""The divergence frontier, as a metric."""

from typing import Any

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import Divergence, FrontierCurve, FrontierScore, FrontierSummary, Lambdas
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, FrontierPreset, QuantizerOption
from torchmetrics_frontier.two_sample.report import TwoSampleReport


class DivergenceFrontier(TwoSampleMetric[Tensor | FrontierCurve, TwoSampleReport]):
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

    Raises:
        ValueError: If an option is out of range, the sides differ in width, or one was never fed.
        TypeError: If an option or a batch has the wrong type.

    References:
        Djolonga et al., Precision-Recall Curves Using Information Divergence Frontiers, AISTATS 2020.

    Example:
        >>> import torch
        >>> metric = DivergenceFrontier(lambdas=[0.1, 0.9])
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute().diversity_error
        tensor([0.8219, 0.0050], dtype=torch.float64)
    """

    takes_conditions = True
    _borrowed = ("feature", "condition_feature")
    short_name = "frontier"
    logged_parts = ("coarse", "sharp")
    higher_is_better: bool | None = False

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        condition_feature: Feature | None = None,
        blur: bool = True,
        lambdas: Lambdas = 99,
        divergence: Divergence = "kl",
        summary: FrontierSummary | None = None,
        estimator: EstimatorOption = "krichevsky-trofimov",
        num_clusters: Count = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: Count = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        score = FrontierScore(estimator, lambdas, divergence, summary)
        measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), score)
        extractors = {"feature": feature, "condition_feature": condition_feature}
        super().__init__(measure, extractors, reset_real_features, max_bytes, **kwargs)
