"""The frontier integral that scikit-learn's classifiers find. Any cross-fitted score bounds it from below."""

import numpy as np
from scipy import special
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

from torchmetrics_frontier.functional import frontier_integral_from_counts

CLASSIFIERS = {
    "logistic": LogisticRegression(C=0.003, max_iter=500),
    "trees": HistGradientBoostingClassifier(random_state=0),
    "network": MLPClassifier((128, 128), early_stopping=True, random_state=0),
}
#: Quantiles that lie closer together in the tails.
LEVELS = special.ndtr(np.linspace(-2.3, 2.3, 23))


def found_by(name: str, real: np.ndarray, fake: np.ndarray) -> float:
    rows = scale(np.concatenate([real, fake]).astype(np.float64)).astype(np.float32)
    is_real, folds = np.arange(len(rows)) < len(real), KFold(4, shuffle=True, random_state=0)
    scores = cross_val_predict(CLASSIFIERS[name], rows, is_real, cv=folds, method="predict_proba")[:, 1]
    bins = np.digitize(scores, np.quantile(scores, LEVELS))
    counts = (np.bincount(bins[side], minlength=len(LEVELS) + 1) for side in (is_real, ~is_real))
    return float(frontier_integral_from_counts(*counts))
