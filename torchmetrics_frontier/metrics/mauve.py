"""MAUVE, as a metric."""

from typing import Any

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import MAUVEScore
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES
from torchmetrics_frontier.metrics.two_sample import TwoSampleMetric
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, MAUVEPreset, QuantizerOption
from torchmetrics_frontier.two_sample.report import TwoSampleReport


class MAUVE(TwoSampleMetric[Tensor, TwoSampleReport]):
    """The area under (exp(−c·KL(Q‖R)), exp(−c·KL(P‖R))): 1 if P = Q, near 0 if they are disjoint.

    The defaults follow Pillutla et al. 2021, so that values compare with published ones: rows are scaled to unit
    length and reduced to 90% of their variance. It takes the arguments of `FrontierIntegral` other than
    `condition_feature` and `blur`, and these.

    Args:
        scaling: The constant c.
        num_weights: The number of mixtures R, with weights from 1e-6 to 1 − 1e-6.
        estimator: As for `FrontierIntegral`, without the jackknife. "krichevsky-trofimov" gives MAUVE*.
        quantizer: "auto" is k-means.
        num_clusters: "auto" is max(2, round(n/10)).
        num_runs: "auto" is 16,000/n, from 1 to 8.

    Raises:
        ValueError: If an option is out of range, the sides differ in width, or one was never fed.
        TypeError: If an option or a batch has the wrong type.

    References:
        Pillutla et al., MAUVE: Measuring the Gap Between Neural Text and Human Text, NeurIPS 2021.

    Example:
        >>> import torch
        >>> metric = MAUVE()
        >>> metric.update(torch.arange(1000) % 4, real=True)
        >>> metric.update(torch.arange(1000) % 2, real=False)
        >>> metric.compute()
        tensor(0.2781, dtype=torch.float64)
    """

    higher_is_better: bool | None = True

    def __init__(
        self,
        feature: Feature | None = None,
        *,
        scaling: float = 5.0,
        num_weights: int = 25,
        estimator: EstimatorOption = "plug-in",
        num_clusters: Count = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: Count = "auto",
        reset_real_features: bool = True,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        score = MAUVEScore(estimator, scaling, num_weights)
        measure = Measure(MAUVEPreset(num_clusters, quantizer, num_runs, seed), score)
        super().__init__(measure, {"feature": feature}, reset_real_features, max_bytes, **kwargs)
