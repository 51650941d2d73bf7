"""Precision and recall for distributions, as a metric."""

from typing import Any, Literal

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import PRDCurve, PRDScore
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, PRDPreset, QuantizerOption
from torchmetrics_frontier.two_sample.report import TwoSampleReport


class PRD(TwoSampleMetric[Tensor | PRDCurve, TwoSampleReport]):
    """Precision and recall for distributions: precision(s) = Σ min(s·p, q) and recall = precision/s.

    The defaults follow Sajjadi et al. 2018. `compute()` returns the named tuple `(precision, recall, slopes)`, or a
    scalar if `summary` is set. It takes the arguments of `FrontierIntegral` other than `condition_feature` and
    `blur`, and these.

    Args:
        num_angles: The number of slopes s = tan θ, for θ spread over (0, π/2).
        summary: "f_beta" for the highest F_β on the curve.
        beta: 8 leans to recall, and 1/8 to precision.
        estimator: As for `FrontierIntegral`, without the jackknife.
        quantizer: "auto" is k-means.
        num_clusters: "auto" is 20, or fewer below 40 rows a side.
        num_runs: "auto" is 10.

    Raises:
        ValueError: If an option is out of range, the sides differ in width, or one was never fed.
        TypeError: If an option or a batch has the wrong type.

    References:
        Sajjadi et al., Assessing Generative Models via Precision and Recall, NeurIPS 2018.

    Example:
        >>> import torch
        >>> metric = PRD(summary="f_beta")
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.5039, dtype=torch.float64)
    """

    higher_is_better: bool | None = True

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        num_angles: int = 1001,
        summary: Literal["f_beta"] | None = None,
        beta: float = 8.0,
        estimator: EstimatorOption = "plug-in",
        num_clusters: Count = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: Count = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        score = PRDScore(estimator, num_angles, summary, beta)
        measure = Measure(PRDPreset(num_clusters, quantizer, num_runs, seed), score)
        super().__init__(measure, {"feature": feature}, reset_real_features, max_bytes, **kwargs)
