"""The frontier integral, as a function."""

from typing import Any, cast

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.integral import IntegralEstimatorOption, IntegralScore
from torchmetrics_frontier.functional.two_sample import read_conditions, value_of
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, FrontierPreset, QuantizerOption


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

    The result is a scalar in [0, 1], by default the mean over eight levels of blur. Lower is better.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

    Example:
        >>> import torch
        >>> real, fake = torch.arange(100) % 4, torch.arange(100) % 2
        >>> frontier_integral(real, fake, estimator="plug-in")
        tensor(0.3069, dtype=torch.float64)
    """
    measure = Measure(FrontierPreset(num_clusters, quantizer, num_runs, seed, blur), IntegralScore(estimator))
    conditions = read_conditions(real_condition, fake_condition, condition_feature, batch_size)
    groups = {"real": real_group, "fake": fake_group}
    return cast(Tensor, value_of(measure, real, fake, feature, batch_size, groups, conditions))
