"""The frontier integral, as a metric."""

from typing import Any

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.integral import IntegralEstimatorOption, IntegralScore
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, FrontierPreset, QuantizerOption
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport


class FrontierIntegral(TwoSampleMetric[Tensor, FrontierIntegralReport]):
    """How far the model's distribution Q is from the real one P: 0 if they are equal, 1 if they are far apart.

    FI = 2∫₀¹ λ·KL(P‖R) + (1 − λ)·KL(Q‖R) dλ with R = λP + (1 − λ)Q (Liu et al. 2021), estimated from the counts of
    both samples in shared cells. By default those are bins of a cross-fitted estimate of ln p/q.

    A grave fault still shows through blur, and a faint one does not. So the value is Σ wₖ·FI(P + noiseₖ, Q + noiseₖ)
    over eight levels of Gaussian noise, with w = 8, 7, … 1 over 36. The noise of each column has 1/2, 1/4, … 1/128 and
    0 times the real rows' root-mean-square distance from their centre.

    `update(samples, real)` takes a batch of shape (n, ...), or (n,) integer labels. With `condition=`, which
    holds an integer label or a vector for each sample, it compares the joint distributions of samples and conditions.
    `compute()` returns a scalar, which is NaN if a row is not finite or a side has fewer than 10.

    Args:
        feature: A callable or module that maps a batch to rows. With `None` the samples are the features.
        condition_feature: Likewise maps conditions such as prompts or images to vectors.
        blur: `False` makes the sharp value the value. Labels, conditions and other quantizers are never blurred.
        num_clusters: The number of k-means cells. "auto" is round(min(10·n^(1/3), n/5)) for the smaller side's n.
        estimator: "jackknife", "plug-in", "krichevsky-trofimov", "laplace", "braess-sauer", "good-turing", or a
            number b for add-b.
        quantizer: "auto", which learns, "kmeans", "categories", "classifier", "knn", "lattice", an object with `fit`
            and `predict`, or a report's `quantizer`.
        num_runs: Independent k-means runs to average. "auto" is 16,000/n, from 2 to 8, and 1 for other cells.
        reset_real_features: `False` keeps the real rows over `reset()`, until new ones are fed.
        seed: The only source of randomness.
        max_bytes: The most that the stored rows may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Raises:
        ValueError: If an option is out of range, the sides differ in width, or one was never fed.
        TypeError: If an option or a batch has the wrong type.

    References:
        Liu et al., Divergence Frontiers for Generative Models, NeurIPS 2021.

    Example:
        >>> import torch
        >>> metric = FrontierIntegral()
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.3064, dtype=torch.float64)
    """

    takes_conditions = True
    _borrowed = ("feature", "condition_feature")
    short_name = "fi"
    logged_parts = ("stderr", "missing", "excess", "coarse", "sharp")
    higher_is_better: bool | None = False

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        condition_feature: Feature | None = None,
        blur: bool = True,
        estimator: IntegralEstimatorOption = "jackknife",
        num_clusters: Count = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: Count = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), IntegralScore(estimator))
        extractors = {"feature": feature, "condition_feature": condition_feature}
        super().__init__(measure, extractors, reset_real_features, max_bytes, **kwargs)
