"""An expert for conditions that are vectors: the likelihood ratio of two Gaussians that differ in their correlations.

Each side's correlations are cleaned of noise on their own. A side that ignores its condition then adds none.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.geometry import Views
from torchmetrics_frontier.quantizers.learned.task import NUM_FOLDS, Task, without_each_fold

#: One score uses so many of the samples' leading components, and another as many as there are rows for.
_FEW_COMPONENTS, _MANY_COMPONENTS, _ROWS_PER_COMPONENT = 48, 1024, 8
_MAX_PAIRS, _MAX_CORRELATION, _CLIP = 64, 0.99, 5.0


@dataclass(frozen=True)
class _Gaussian:
    """For each fold, pairs of axes of the whitened samples and conditions, and the correlation along each pair."""

    sample_axes: Tensor
    condition_axes: Tensor
    correlations: Tensor

    @classmethod
    def fit(cls, moments: Tensor, num_rows: Tensor) -> "_Gaussian":
        """Noise inflates the singular values and tilts the axes (Benaych-Georges and Nadakuditi 2012)."""
        left, values, right = torch.linalg.svd(moments.double(), full_matrices=False)
        of_samples, of_conditions = (width / num_rows.double()[:, None] for width in moments.shape[1:])
        excess, product = values.square() - of_samples - of_conditions, of_samples * of_conditions
        squares = (excess + (excess.square() - 4 * product).clamp(min=0).sqrt()).clamp(min=1e-12) / 2
        along_axes = (squares - product / squares) / (
            (squares + of_samples) * (squares + of_conditions) / squares
        ).sqrt()
        correlations = torch.where(excess > 2 * product.sqrt(), along_axes, 0.0).clamp(0, _MAX_CORRELATION)
        return cls(*(part[..., :_MAX_PAIRS].float() for part in (left, right.mT, correlations)))

    def log_ratio(self, samples: Tensor, conditions: Tensor, fold: int) -> Tensor:
        """Against independence."""
        a = linalg.product(samples[:, : self.sample_axes.shape[1]], self.sample_axes[fold])
        b, rho = linalg.product(conditions, self.condition_axes[fold]), self.correlations[fold]
        terms = rho * (2 * a * b - rho * (a.square() + b.square())) / (1 - rho.square()) - (1 - rho.square()).log()
        return terms.sum(1) / 2


@dataclass(frozen=True)
class Correlations:
    """`models` holds the real and the fake Gaussian for each score. Without vectors there are none."""

    whitening: Tensor
    models: list[tuple[_Gaussian, _Gaussian]]

    @classmethod
    def fit(cls, task: Task) -> "Correlations":
        conditions, geometry = task.views.condition_components, task.geometry
        width = min(_MANY_COMPONENTS, len(conditions) // _ROWS_PER_COMPONENT) if conditions.shape[1] else 0
        whitening = geometry.principal[:, :width] * geometry.variances[:width].rsqrt()
        if not width:
            return cls(whitening, [])
        samples, sides = _whitened(task.views, whitening), []
        for weights in (task.real, task.fake):
            parts = (task.folds == fold for fold in range(NUM_FOLDS))
            by_fold = torch.stack([(samples[part] * weights[part, None]).T @ conditions[part] for part in parts])
            powers = torch.stack([torch.ones_like(weights), weights], 1)
            totals, squares = without_each_fold(task.sums_by_fold(powers, weights)).clamp(min=1e-6).T
            sides.append((without_each_fold(by_fold) / totals[:, None, None], totals.square() / squares))
        (real, num_real), (fake, num_fake) = sides
        widths = sorted({min(_FEW_COMPONENTS, samples.shape[1]), samples.shape[1]})
        return cls(
            whitening, [(_Gaussian.fit(real[:, :w], num_real), _Gaussian.fit(fake[:, :w], num_fake)) for w in widths]
        )

    def __call__(self, views: Views, folds: Tensor) -> Tensor:
        scores = views.leading.new_empty(len(folds), len(self.models))
        if self.models:
            samples = _whitened(views, self.whitening)
            for fold in range(NUM_FOLDS):
                rows = samples[folds == fold], views.condition_components[folds == fold], fold
                ratios = [real.log_ratio(*rows) - fake.log_ratio(*rows) for real, fake in self.models]
                scores[folds == fold] = torch.stack(ratios, 1)
        return scores


def _whitened(views: Views, whitening: Tensor) -> Tensor:
    return linalg.product(views.columns, whitening).clamp(-_CLIP, _CLIP)
