"""MAUVE, as a function."""

from typing import Any, cast

from torch import Tensor

from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.estimation.curves import MAUVEScore
from torchmetrics_frontier.estimation.estimators import EstimatorOption
from torchmetrics_frontier.functional.two_sample import value_of
from torchmetrics_frontier.two_sample.measure import Measure
from torchmetrics_frontier.two_sample.presets import Count, MAUVEPreset, QuantizerOption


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

    The result is a scalar in (0, 1]. Higher is better.

    Raises:
        ValueError: If an option is out of range, or the sides differ in width.
        TypeError: If an option or the samples have the wrong type.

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
