"""One estimate of ln p/q from the experts' scores: a logistic regression for each level and fold, on the other folds.

No slope is negative. A score that points the wrong way can only come from rows that depend on each other.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Seats

#: An expert begins to be heard at so many standard errors, and is heard in full at so many. Among dozens, some tell
#: the sides apart a little by luck.
_SOME_EVIDENCE, _FULL_EVIDENCE = 2.5, 3.5
#: Standardized scores are clipped here, so that no outlier decides a slope.
_CLIP = 8.0
#: On the squared slopes of the standardized scores. It keeps them finite where the sides are disjoint.
_PENALTY = 2.0
_NEWTON_STEPS, _ROUNDS_PER_STEP = 6, 2


@dataclass(frozen=True)
class Scale:
    """Standardizes the scores of each level, and puts a 1 before them.

    A geometry fits the rows that it has seen a little better than others, and two geometries differ a little. So each
    kind of row has its own mean.
    """

    means: Tensor
    deviations: Tensor

    @classmethod
    def fit(cls, scores: Tensor, seats: Seats, world: World) -> Scale:
        def sums() -> dict[str, Tensor]:
            weights = (torch.stack([1 - seats.kinds, seats.kinds], 1) * seats.weights[:, None]).flatten(2)
            flat = scores.flatten(1, 2)
            return {
                "counts": weights.sum(2, keepdim=True),
                "firsts": weights @ flat,
                "squares": weights @ flat.square(),
            }

        counts, firsts, squares = world.sum(sums).values()
        means = firsts / counts.clamp(min=1)
        variances = (squares - (1 - 1e-4) * firsts * means).sum(1) / counts.sum(1).clamp(min=1)
        return cls(means, variances.sqrt().clamp(min=1e-15))

    def __call__(self, scores: Tensor, seats: Seats, levels: slice = slice(None)) -> Tensor:
        first, second = self.means[levels, :, None, None].unbind(1)
        offsets = (scores - first).addcmul_(seats.kinds[..., None], first - second)
        return pad(offsets.div_(self.deviations[levels, None, None]).clamp_(-_CLIP, _CLIP), (1, 0), value=1.0)


def fit_slopes(inputs: Tensor, seats: Seats, balance: Balance, world: World) -> Tensor:
    """In shape (levels, folds, inputs, 1), by Newton's method. Every rank must call it."""
    weights = seats.weights * (balance.real + seats.sides * (balance.fake - balance.real)) / balance.repeats
    is_real, identity = 1 - seats.sides, torch.eye(inputs.shape[3], device=inputs.device)

    def evidence() -> dict[str, Tensor]:
        signs = (weights * (2 * is_real - 1))[:, :, None]
        return {"signed": signs @ inputs, "squares": seats.weights[:, :, None] @ inputs.square()}

    signed, squares = (part.sum(1, keepdim=True) - part for part in world.sum(evidence).values())
    variances = squares * (balance.noise / balance.repeats**2)
    heard = ((signed * (variances + 1e-9).rsqrt() - _SOME_EVIDENCE) / (_FULL_EVIDENCE - _SOME_EVIDENCE)).clamp(0, 1)
    heard[..., 0] = heard[..., 1:].amax(3)
    heard = heard[:, :, 0].double()
    penalties = (_PENALTY + variances[:, :, 0] * (1 - heard) / (4 * heard + 1e-9)).diag_embed()

    others = 1 - torch.eye(NUM_FOLDS, device=inputs.device)
    trained_on = world.run(lambda: (others[:, :, None] * weights[:, None]).flatten(2))
    flat, targets = inputs.flatten(1, 2), is_real.flatten(1)[:, None]
    # The intercept may fall below 0, and an expert that is not heard never rises above it.
    thresholds = torch.where(heard > 0, torch.where(identity[0] > 0, -torch.inf, 0), torch.inf)[..., None]
    slopes, is_free = torch.zeros_like(heard)[..., None], thresholds < torch.inf

    def derivatives() -> dict[str, Tensor]:
        shares = slopes[..., 0].float().bmm(flat.mT).sigmoid_()
        # All folds share an upper bound on their curvatures.
        curvature = (shares.addcmul(shares, shares, value=-1).mul_(trained_on)).amax(1)
        errors = (targets - shares).mul_(trained_on)
        return {"gradient": errors.bmm(flat), "curvature": (flat * curvature[..., None]).mT.bmm(flat)}

    for _ in range(_NEWTON_STEPS):
        gradient, curvature = (part.double() for part in world.sum(derivatives).values())
        matrix, target = curvature[:, None] + penalties, gradient.baddbmm(slopes[..., 0], curvature)[..., None]
        for _ in range(_ROUNDS_PER_STEP):
            # Slopes that turned negative are held at 0, and those that pull away from 0 are freed.
            slopes = torch.linalg.solve_ex(matrix.where(is_free * is_free.mT, identity), target * is_free).result
            is_free = slopes.where(is_free, target - matrix @ slopes) > thresholds
    return (slopes * is_free).float()
