"""Precision and recall for distributions, as a function."""

from typing import Any, Literal, cast

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import PRDCurve, PRDScore
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.functional.two_sample import value_of
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, PRDPreset, QuantizerOption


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

    The result is a `PRDCurve` with `num_angles` points, or a scalar if `summary` is set.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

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
