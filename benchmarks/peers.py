"""The frontier integral that other methods find. Any cross-fitted score or blind partition bounds it from below."""

from functools import partial
from unittest import mock

import numpy as np
import torch
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

from torchmetrics_frontier.functional import frontier_integral_from_counts

#: Quantiles that lie closer together in the tails.
LEVELS = special.ndtr(np.linspace(-2.3, 2.3, 23))


def by_classifier(classifier: BaseEstimator, real: np.ndarray, fake: np.ndarray) -> float:
    rows = scale(np.concatenate([real, fake]).astype(np.float64)).astype(np.float32)
    is_real, folds = np.arange(len(rows)) < len(real), KFold(4, shuffle=True, random_state=0)
    scores = cross_val_predict(classifier, rows, is_real, cv=folds, method="predict_proba")[:, 1]
    bins = np.digitize(scores, np.quantile(scores, LEVELS))
    counts = (np.bincount(bins[side], minlength=len(LEVELS) + 1) for side in (is_real, ~is_real))
    return float(frontier_integral_from_counts(*counts))


def by_pqmass(real: np.ndarray, fake: np.ndarray) -> float:
    """PQMass (Lemos et al. 2024) returns only a χ² test, so its counts are read as they enter that."""
    from pqm import pqm

    np.random.seed(0)
    torch.manual_seed(0)
    with mock.patch.object(pqm, "chi2_contingency", wraps=pqm.chi2_contingency) as test:
        pqm.pqm_chi2(*(torch.as_tensor(side, dtype=torch.float32) for side in (real, fake)))
    return float(frontier_integral_from_counts(*test.call_args.args[0]))


#: By name, a function of the real and the fake rows.
PEERS = {
    "PQMass": by_pqmass,
    "logistic": partial(by_classifier, LogisticRegression(C=0.003, max_iter=500)),
    "trees": partial(by_classifier, HistGradientBoostingClassifier(random_state=0)),
    "network": partial(by_classifier, MLPClassifier((128, 128), early_stopping=True, random_state=0)),
}
