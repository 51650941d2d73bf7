"""Views of how well each sample fits its condition. Like all views, they never look at the sides.

Both kinds of condition give *canonical axes*: the directions in which the samples depend on it most.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.conditions import as_labels
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.quantizers.learned.columns import Columns

_MAX_AXES = 64
#: The rarer classes share one more group. Of a vector, so many principal components are kept.
_MAX_CLASSES, _MAX_COMPONENTS = 2047, 256
#: So do classes with fewer rows on both sides together. If half of a class's m rows are real, its mean says a little
#: about each row's side, and makes a squared difference between the sides read m/(m − 1) times too large.
_MIN_CLASS_SIZE = 20
#: Vectors are grouped by their signs on so many axes.
_NUM_SPLITS = 3
#: Added to every variance, as a share of their mean. Without it the axes would follow noise in thin directions.
_RIDGE = 0.1
#: A component with less than this share of the largest variance is rounding noise.
_RESOLUTION = 1e-6
_CLIP = 5.0


class Pairs(NamedTuple):
    """Each row's sample and condition along the axes, how well they fit each other, and the condition's group.

    `components` are all of a vector's, with unit variance. Labels have none.
    """

    samples: Tensor
    conditions: Tensor
    fit: Tensor
    groups: Tensor
    num_groups: int
    components: Tensor


@dataclass(frozen=True)
class OnLabels:
    """The axes are those of Fisher's discriminants, and a class lies at the mean of its samples."""

    axes: Tensor
    labels: Tensor
    means: Tensor
    precisions: Tensor

    @classmethod
    def fit(cls, columns: Tensor, whitening: Tensor, words: Tensor, sampled_share: float) -> "OnLabels":
        distinct, counts = as_labels(words).unique(return_counts=True)
        count = max(1, min(_MAX_CLASSES, int((counts >= _MIN_CLASS_SIZE * sampled_share).sum())))
        labels = distinct[counts.argsort(descending=True, stable=True)[:count].sort().values]
        groups = _index_in(labels, as_labels(words))
        shares = groups.bincount(minlength=len(labels) + 1)[:, None] / len(groups)
        means = linalg.group_means(columns, groups, len(labels) + 1)
        axes, _ = _canonical_axes(means * shares.sqrt(), columns, whitening, len(labels) - 1)
        means = means @ axes
        within = (1 - (shares * means.square()).sum(0)).clamp(min=0.01)
        return cls(axes, labels, means, 1 / within)

    def __call__(self, columns: Tensor, words: Tensor) -> Pairs:
        samples, groups = _along(columns, self.axes), _index_in(self.labels, as_labels(words))
        weighted = self.means * self.precisions
        logits = linalg.product(samples, weighted.T) - (weighted * self.means).sum(1) / 2
        own = logits.gather(1, groups[:, None])
        # How far the row's own class is behind the likeliest, and how far it is from its class at all.
        behind = (logits.logsumexp(1, keepdim=True) - own).clamp(min=0)
        distance = ((samples - self.means[groups]).square() * self.precisions).mean(1, keepdim=True)
        fit = torch.cat([(-behind).exp(), behind.log1p(), (distance + 0.01).log()], 1)
        return Pairs(samples, self.means[groups], fit, groups, len(self.means), fit[:, :0])


@dataclass(frozen=True)
class OnVectors:
    """The axes are those of a canonical correlation analysis."""

    axes: Tensor
    scaling: Columns
    mean: Tensor
    to_components: Tensor
    condition_axes: Tensor
    correlations: Tensor

    @classmethod
    def fit(cls, columns: Tensor, whitening: Tensor, vectors: Tensor) -> "OnVectors":
        scaling = Columns.fit(vectors)
        centred = scaling(vectors)
        mean = centred.mean(0)
        squares, components = linalg.principal_axes(centred.sub_(mean), torch.float64)
        own_whitening = whitening_for(components[:, :_MAX_COMPONENTS], squares[:_MAX_COMPONENTS].float() / len(centred))
        covariances = (centred @ own_whitening).double().T @ columns.double() / len(columns)
        axes, rotation = _canonical_axes(covariances, columns, whitening, len(covariances))
        condition_axes = _with_unit_variance(own_whitening @ rotation, centred)
        is_resolved = squares[:_MAX_COMPONENTS] > _RESOLUTION * squares[0]
        to_components = _with_unit_variance(components[:, :_MAX_COMPONENTS][:, is_resolved], centred)
        return cls(
            axes,
            scaling,
            mean,
            to_components,
            condition_axes,
            (_along(columns, axes) * _along(centred, condition_axes)).mean(0),
        )

    def __call__(self, columns: Tensor, vectors: Tensor) -> Pairs:
        centred = self.scaling(vectors) - self.mean
        samples, conditions = _along(columns, self.axes), _along(centred, self.condition_axes)
        # One model may have twice the pooled correlation, and the other none.
        weights = normalize(self.correlations / (1 - 2 * self.correlations.square()).clamp(min=0.1), dim=0)
        gaps = ((samples - conditions).square() * weights.abs()).sum(1) / weights.abs().sum().clamp(min=1e-6)
        fit = torch.stack([(samples * conditions * weights).sum(1), (gaps + 1e-3).log()], 1)
        splits, components = conditions[:, :_NUM_SPLITS], _along(centred, self.to_components)
        return Pairs(samples, conditions, fit, linalg.sign_groups(splits), 2 ** splits.shape[1], components)


Dependence = OnLabels | OnVectors


def fit_dependence(
    layout: Layout, columns: Tensor, whitening: Tensor, conditions: Tensor, sampled_share: float
) -> Dependence:
    """From the centred `columns` of a share of all samples."""
    if layout.is_labels:
        return OnLabels.fit(columns, whitening, conditions, sampled_share)
    return OnVectors.fit(columns, whitening, conditions)


def whitening_for(axes: Tensor, variances: Tensor) -> Tensor:
    return axes * (variances + _RIDGE * variances.mean()).clamp(min=1e-20).rsqrt()


def _canonical_axes(covariances: Tensor, columns: Tensor, whitening: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """From the covariances of the whitened condition with the columns: the columns' axes, and the condition's."""
    left, _, right = torch.linalg.svd(covariances.double() @ whitening.double(), full_matrices=False)
    count = max(1, min(most, _MAX_AXES))
    return _with_unit_variance(whitening @ right[:count].T.float(), columns), left[:, :count].float()


def _with_unit_variance(axes: Tensor, centred: Tensor) -> Tensor:
    return axes / (centred @ axes).square().mean(0).sqrt().clamp(min=1e-6)


def _along(centred: Tensor, axes: Tensor) -> Tensor:
    return linalg.product(centred, axes).clamp(-_CLIP, _CLIP)


def _index_in(labels: Tensor, values: Tensor) -> Tensor:
    """A value that is not among the sorted `labels` comes after them."""
    index = torch.searchsorted(labels, values.contiguous())
    return torch.where(labels[index.clamp(max=len(labels) - 1)] == values, index, len(labels))
