"""The divergence frontier, as a function."""

from typing import Any, cast

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import Divergence, FrontierCurve, FrontierScore, FrontierSummary, Lambdas
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.functional.two_sample import read_conditions, value_of
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, FrontierPreset, QuantizerOption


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

    The result is a `FrontierCurve` with one point for each λ, or a scalar if `summary` is set.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> divergence_frontier(real, fake, summary="midpoint", estimator="plug-in")
        tensor(0.2158, dtype=torch.float64)
    """
    score = FrontierScore(estimator, lambdas, divergence, summary)
    measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), score)
    conditions = read_conditions(real_condition, fake_condition, condition_feature, batch_size)
    groups = {"real": real_group, "fake": fake_group}
    return cast("Tensor | FrontierCurve", value_of(measure, real, fake, feature, batch_size, groups, conditions))
