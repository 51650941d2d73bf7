"""Views of how well each sample fits its condition, and experts on them. Conditions are never blurred."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import embedding, one_hot

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.data.conditions import as_labels
from torchmetrics_frontier.quantizers.learned.columns import Scaling
from torchmetrics_frontier.quantizers.learned.experts import Expert, Scorer, by_side, contrasts_of, counts_of
from torchmetrics_frontier.quantizers.learned.folds import Balance, Seats, without_each_fold
from torchmetrics_frontier.quantizers.learned.geometry import NUM_LEADING, Block, Geometry, Views, log_energies
from torchmetrics_frontier.quantizers.learned.mixture import CLIP, Mixture, oriented
from torchmetrics_frontier.quantizers.sampling import Sample

#: The rarer classes share one more group. Of a vector, so many principal components are kept.
_MAX_CLASSES, _MAX_COMPONENTS = 2047, 256
#: So do classes with fewer rows on both sides together. If half of a class's m rows are real, its mean says a little
#: about each row's side, and makes a squared difference between the sides read m/(m − 1) times too large.
_MIN_CLASS_SIZE = 20
#: Vectors are grouped by their signs on so many principal axes.
_NUM_SPLITS = 3
#: Within each group, means and spreads are compared along so many axes.
_COMPARED_AXES = 64
#: For directions in which the samples differ only between groups.
_WITHIN_GROUPS = 1e-2
#: A component with less than this share of the largest variance is rounding noise.
_RESOLUTION = 1e-6
#: One score of the correlations uses so many of the samples' components, and another as many as there are rows for.
_FEW_COMPONENTS, _ROWS_PER_COMPONENT = 48, 8
_MAX_PAIRS, _MAX_CORRELATION = 64, 0.99


@dataclass(frozen=True)
class ClassLabels:
    """Each of the sorted `labels` is a group, and all others are one more."""

    labels: Tensor

    @classmethod
    def fit(cls, words: Tensor, sampled_share: float) -> ClassLabels:
        distinct, counts = as_labels(words).unique(return_counts=True)
        count = max(1, min(_MAX_CLASSES, int((counts >= _MIN_CLASS_SIZE * sampled_share).sum())))
        return cls(distinct[counts.argsort(descending=True, stable=True)[:count].sort().values])

    @property
    def num_groups(self) -> int:
        return len(self.labels) + 1

    def groups(self, words: Tensor) -> Tensor:
        values = as_labels(words).view(words.shape[:-1])
        index = torch.searchsorted(self.labels, values)
        return torch.where(self.labels[index.clamp(max=len(self.labels) - 1)] == values, index, len(self.labels))


@dataclass(frozen=True)
class Vectors:
    """`whitening` maps the scaled vectors to their principal components, with unit variance."""

    scaling: Scaling
    whitening: Tensor

    @classmethod
    def fit(cls, vectors: Tensor) -> Vectors:
        scaling = Scaling.fit(vectors, 1.0)
        scaling = replace(scaling, factors=(scaling.factors > 0) / scaling.deviations)
        squares, axes = linalg.principal_axes(scaling(vectors.clone()), torch.float64)
        count = max(1, int((squares[:_MAX_COMPONENTS] > _RESOLUTION * squares[0]).sum()))
        deviations = (squares[:count] / len(vectors)).sqrt().float().clamp(min=1e-6)
        return cls(scaling, oriented(axes[:, :count]) / deviations)

    @property
    def num_groups(self) -> int:
        return 1 << min(_NUM_SPLITS, self.whitening.shape[1])

    def components(self, vectors: Tensor) -> Tensor:
        return (self.scaling(vectors.clone()) @ self.whitening).clamp_(-CLIP, CLIP)

    def groups(self, vectors: Tensor) -> Tensor:
        return linalg.sign_groups(self.components(vectors).flatten(0, -2)[:, :_NUM_SPLITS]).view(vectors.shape[:-1])


@dataclass(frozen=True)
class Dependence:
    """How the pooled samples depend on their conditions. Like the geometry, it never looks at the sides.

    Attributes:
        mixture: Has a Gaussian for each group of conditions. `axes` maps the geometry's coordinates to its own.
        canonical: For vectors, pairs of axes along which the whitened samples and conditions are most correlated.
    """

    geometry: Geometry
    kind: ClassLabels | Vectors
    mixture: Mixture
    axes: Tensor
    canonical: tuple[Tensor, Tensor] | None

    @classmethod
    def fit(cls, geometry: Geometry, columns: Tensor, conditions: Tensor, sample: Sample) -> Dependence:
        layout = sample.sets["real"].layout.condition
        sampled_share = float(sample.set_weights.sum()) / sum(rows.size for rows in sample.sets.values())
        kind = ClassLabels.fit(conditions, sampled_share) if layout and layout.is_labels else Vectors.fit(conditions)
        leading, variances = geometry.principal[:, :NUM_LEADING], geometry.variances[:NUM_LEADING]
        mixture = Mixture.fit(columns, leading, variances, kind.groups(conditions), kind.num_groups, _WITHIN_GROUPS)
        axes, canonical = geometry.mixture.rotation[:NUM_LEADING].T @ mixture.rotation, None
        if isinstance(kind, Vectors):
            width = geometry.axes.shape[1]
            white = columns @ (geometry.principal[:, :width] * geometry.variances[:width].rsqrt())
            left, _, right = torch.linalg.svd((white.T @ kind.components(conditions)).double(), full_matrices=False)
            canonical = left[:, :_MAX_PAIRS].float(), right[:_MAX_PAIRS].T.float()
        return cls(geometry, kind, mixture, axes, canonical)

    def experts(self, num_rows: int) -> list[Expert]:
        """Those that the blocks do not give."""
        if isinstance(self.kind, Vectors):
            return [GroupCounts(self.kind), Correlations(self.geometry, self.kind, num_rows)]
        return [GroupCounts(self.kind)]

    def blocks(self, views: Views) -> list[Block]:
        """Moments of samples and conditions together, and those of the samples within each group of conditions."""
        mixture, tree = self.mixture.blurred(views.noise), self.geometry.tree
        coordinates, groups = views.reading.coordinates @ self.axes, self.kind.groups(views.reading.conditions)
        logits = mixture.logits(coordinates)
        # How far the row's own group is behind the likeliest, and how far the row is from its group at all.
        behind = (logits.logsumexp(2, keepdim=True) - logits.gather(2, groups[..., None])).clamp(min=0)
        white = mixture.whitened(coordinates - embedding(groups, mixture.means))
        squares = white.square() - mixture.gains
        together = [(-behind).exp(), behind.log1p(), log_energies(squares.mean(2, keepdim=True))]
        scale = max(0, len(tree.sizes) - 2)
        places = one_hot(tree.ancestors[:, scale] - sum(tree.sizes[:scale]), tree.sizes[scale]).float()
        within = [*together, white[..., :_COMPARED_AXES], squares[..., :_COMPARED_AXES], views.posterior @ places]
        if isinstance(self.kind, Vectors) and self.canonical:
            conditions = self.kind.components(views.reading.conditions)
            pairs = (self.geometry.whitened(views)[0] @ self.canonical[0]) * (conditions @ self.canonical[1])
            together += [pairs, conditions, conditions.square()]
        features, widths = torch.cat(within, 2)[:, :, None], [part.shape[2] for part in within]
        return [
            Block(torch.cat(together, 2), [part.shape[2] for part in together]),
            Block(features, widths, groups[..., None], [self.kind.num_groups], are_strata=True),
        ]


@dataclass(frozen=True)
class GroupCounts:
    """An expert: the log ratio of the sides' shrunk counts in the row's group of conditions."""

    kind: ClassLabels | Vectors

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        return [counts_of(self.kind.groups(views.reading.conditions)[..., None], self.kind.num_groups, seats)]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        ratios = contrasts_of(sums[0], balance, [self.kind.num_groups]).atanh()
        return lambda views: ratios.gather(1, self.kind.groups(views.reading.conditions))[..., None]


@dataclass(frozen=True)
class Correlations:
    """An expert for vectors: the likelihood ratio of two Gaussians that differ in their correlations.

    Each side's correlations are cleaned of noise on their own. A side that ignores its condition then adds none.
    """

    geometry: Geometry
    vectors: Vectors
    num_rows: int

    def sums(self, views: Views, seats: Seats) -> Sequence[Tensor]:
        (samples, _), conditions, weights = *self._pairs(views), by_side(seats)
        return weights.sum(2), (weights[..., None] * samples[:, None]).mT @ conditions[:, None]

    def fit(self, sums: Sequence[Tensor], balance: Balance) -> Scorer:
        counts = without_each_fold(sums[0]).clamp(min=1)[..., None]
        moments = without_each_fold(sums[1]) / counts[..., None]
        widths = sorted({min(_FEW_COMPONENTS, moments.shape[2]), moments.shape[2]})
        models = [_cleaned(moments[:, :, :width], counts / balance.repeats) for width in widths]

        def score(views: Views) -> Tensor:
            (samples, gains), conditions = self._pairs(views)
            ratios = []
            for sample_axes, condition_axes, correlations in models:
                width = sample_axes.shape[2]
                clarity = (gains[:width] @ sample_axes.square()).sqrt().clamp(min=1e-12)[:, :, None]
                a, b = samples[:, None, :, :width] @ sample_axes / clarity, conditions[:, None] @ condition_axes
                rho = correlations[:, :, None] * clarity
                terms = (
                    rho * (2 * a * b - rho * (a.square() + b.square())) / (1 - rho.square()) - (-rho.square()).log1p()
                )
                ratios.append((terms[:, 0] - terms[:, 1]).sum(2))
            return torch.stack(ratios, 2)

        return score

    def _pairs(self, views: Views) -> tuple[tuple[Tensor, Tensor], Tensor]:
        (samples, gains), width = self.geometry.whitened(views), 1 + self.num_rows // _ROWS_PER_COMPONENT
        return (samples[..., :width], gains), self.vectors.components(views.reading.conditions)


def _cleaned(moments: Tensor, num_rows: Tensor) -> tuple[Tensor, ...]:
    """Pairs of axes and their correlations, which noise tilts and inflates (Benaych-Georges and Nadakuditi 2012)."""
    left, values, right = torch.linalg.svd(moments.double(), full_matrices=False)
    of_samples, of_conditions = (width / num_rows.double() for width in moments.shape[2:])
    excess, product = values.square() - of_samples - of_conditions, of_samples * of_conditions
    squares = (excess + (excess.square() - 4 * product).clamp(min=0).sqrt()).clamp(min=1e-12) / 2
    along_axes = (squares - product / squares) / ((squares + of_samples) * (squares + of_conditions) / squares).sqrt()
    correlations = torch.where(excess > 2 * product.sqrt(), along_axes, 0.0).clamp(0, _MAX_CORRELATION)
    return tuple(part[..., :_MAX_PAIRS].float() for part in (left, right.mT, correlations))
