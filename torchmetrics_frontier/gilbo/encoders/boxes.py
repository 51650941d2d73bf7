"""A head with several modes and sharp edges, along axes that are learned."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from torchmetrics_frontier.gilbo.encoders.heads import pick
from torchmetrics_frontier.gilbo.priors import standard_normal_log_density

#: Further out than so many blurs, a Gaussian edge would be 0 in float32. It goes on as an exponential of that slope.
_FARTHEST = 8.0


@dataclass(frozen=True)
class Boxes:
    """Independently along each of the `axes`, a mixture of intervals with Gaussian edges.

    A narrow interval is a Gaussian, and a wide one has sharp edges. The parameters have shape (n, axes, intervals).
    Each interval reaches `reaches` times its blur to both sides of its centre.
    """

    axes: Tensor
    log_weights: Tensor
    centres: Tensor
    log_blurs: Tensor
    reaches: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        """The axes mix the coordinates, so each coordinate gets the axes' gains by its share in them."""
        along, lengths = values @ self.axes, torch.linalg.vector_norm(self.axes, dim=0)
        log_terms = self._log_terms(along)
        gains = log_terms + lengths.log() - standard_normal_log_density(along / lengths)
        terms = standard_normal_log_density(values) + gains @ (self.axes / lengths).square().T
        # What remains, if the axes are not at right angles, is spread evenly.
        remainder = log_terms.sum(1) + torch.linalg.slogdet(self.axes).logabsdet - terms.sum(1)
        return torch.cumsum(terms + remainder[:, None] / terms.shape[1], 1)

    def log_total(self, values: Tensor) -> Tensor:
        total: Tensor = self._log_terms(values @ self.axes).sum(1) + torch.linalg.slogdet(self.axes).logabsdet
        return total

    def sample(self) -> Tensor:
        chosen = pick(self.log_weights)
        centres, log_blurs, reaches = (
            part.gather(2, chosen)[:, :, 0] for part in (self.centres, self.log_blurs, self.reaches)
        )
        offsets = reaches * (2 * torch.rand_like(centres) - 1) + torch.randn_like(centres)
        values: Tensor = torch.linalg.solve(self.axes, centres + log_blurs.exp() * offsets, left=False)
        return values

    def _log_terms(self, along: Tensor) -> Tensor:
        outside = (along[:, :, None] - self.centres).abs() * (-self.log_blurs).exp() - self.reaches
        capped = outside.clamp(max=_FARTHEST)
        near, far = (torch.erfc(edge * math.sqrt(0.5)) for edge in (capped, capped + 2 * self.reaches))
        inside = ((near - far) / (4 * self.reaches)).log() - (outside - capped) * _FARTHEST
        return (inside + self.log_weights - self.log_blurs).logsumexp(2)
