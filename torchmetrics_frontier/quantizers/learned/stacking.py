"""One estimate of ln p/q from the experts' scores."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from torchmetrics_frontier._runtime import linalg
from torchmetrics_frontier.quantizers.learned.task import NUM_FOLDS, Task, own_fold, without_each_fold

#: An expert is heard if it tells the sides apart by so many standard errors. Among dozens, some do a little by luck.
_EVIDENCE = 3.0
#: The share of the scores that is clipped at each end, so that no outlier decides a slope.
_CLIPPED = 0.001
#: On the squared slopes of the standardized scores. It keeps them finite where the sides are disjoint.
_PENALTY = 2.0
_NEWTON_STEPS = 7


@dataclass(frozen=True)
class Stack:
    """For each fold, a logistic regression on the other folds' scores.

    No slope is negative. A score that points the wrong way can only come from rows that depend on each other.
    """

    lowest: Tensor
    highest: Tensor
    slopes: Tensor
    intercepts: Tensor

    @classmethod
    def fit(cls, scores: Tensor, task: Task) -> "Stack":
        count = 2 + int(len(scores) * _CLIPPED)
        lowest, highest = (scores.topk(count, 0, largest).values[-1] for largest in (False, True))
        scores = scores.clamp(lowest, highest)
        means, deviations = scores.mean(0), scores.std(0).clamp(min=1e-20)
        standardized = (scores - means) / deviations
        sums = without_each_fold(task.sums_by_fold(standardized, task.signs))
        variances = without_each_fold(task.sums_by_fold(standardized.square(), task.noise))
        is_heard = sums > _EVIDENCE * variances.sqrt()
        inputs, has_intercept = pad(standardized, (1, 0), value=1.0), is_heard.any(1, keepdim=True)
        fitted = _logistic(inputs, torch.cat([has_intercept, is_heard], 1), task).T
        slopes = fitted[1:] / deviations[:, None]
        return cls(lowest, highest, slopes, fitted[0] - means @ slopes)

    def __call__(self, scores: Tensor, folds: Tensor) -> Tensor:
        return own_fold(linalg.product(scores.clamp(self.lowest, self.highest), self.slopes) + self.intercepts, folds)


def _logistic(inputs: Tensor, is_allowed: Tensor, task: Task) -> Tensor:
    """Each fold's intercept and slopes, by Newton's method. All folds share an upper bound on their curvatures."""
    result, is_used = inputs.new_zeros(is_allowed.shape), is_allowed.any(0)
    if not is_used.any():
        return result
    columns, is_allowed = inputs.T[is_used].double().contiguous(), is_allowed[:, is_used]
    is_trained_on = 1 - one_hot(task.folds, NUM_FOLDS).T.contiguous().double()
    real, weights = (is_trained_on * side for side in (task.real, task.weights))
    fitted, penalty = columns.new_zeros(is_allowed.shape), _PENALTY * torch.eye(len(columns)).to(columns)
    for _ in range(_NEWTON_STEPS):
        shares = (fitted @ columns).sigmoid_()
        expected = weights * shares
        curvature = (columns * expected.addcmul(expected, shares, value=-1).amax(0)) @ columns.T
        gradient = (columns @ (real - expected).T).T
        fitted = _without_negative_slopes(curvature + penalty, gradient + fitted @ curvature, is_allowed)
    result[:, is_used] = fitted.float()
    return result


def _without_negative_slopes(matrix: Tensor, targets: Tensor, is_allowed: Tensor) -> Tensor:
    """Solve for each fold, dropping its most negative slopes until none is left."""
    while True:
        is_kept = is_allowed[:, :, None] & is_allowed[:, None]
        solution: Tensor = torch.linalg.solve(torch.where(is_kept, matrix, matrix.diag().diag()), targets * is_allowed)
        slopes = pad(solution[:, 1:], (1, 0))
        if not (slopes < 0).any():
            return solution
        is_allowed = is_allowed & (slopes >= slopes.amin(1, keepdim=True) / 2)
