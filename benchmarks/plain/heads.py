"""Weighted logistic regressions with scikit-learn, on every core."""

import numpy as np
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression


def fit_one(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, decay: float) -> np.ndarray:
    model = LogisticRegression(C=1 / (decay * weights.sum()), max_iter=1000).fit(rows, labels, weights)
    return np.append(model.coef_, model.intercept_)


def fit_all(rows: np.ndarray, labels: np.ndarray, weights: np.ndarray, decays: np.ndarray) -> np.ndarray:
    """[heads, width + 1], the bias last."""
    fits = (delayed(fit_one)(rows, labels, *trial) for trial in zip(weights, decays, strict=True))
    return np.stack(Parallel(n_jobs=-1)(fits))
