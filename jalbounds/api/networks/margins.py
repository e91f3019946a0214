"""Predict a network's errors from its margins: how far its best score exceeds its second best."""

import numpy as np

_LARGEST_MARGIN, _LEAST_PROBABILITY = 2.5, 1e-4
# Pseudo-observations, which matter while real ones are few: relative margins, and their error rates.
_PRIOR_MARGINS, _PRIOR_ERRORS = np.array([0.0, 0.5, 1.0, 2.5]), np.array([0.5, 0.2, 0.05, 0.02])
_PRIOR_WEIGHT = 3.0


def top_margins(scores: np.ndarray) -> np.ndarray:
    """Each row's best score less its second best; 0 where a score is not finite."""
    with np.errstate(invalid="ignore"):
        second, best = np.sort(scores.astype(float), axis=1)[:, -2:].T
        return np.nan_to_num(best - second, posinf=0.0)


def relative_margins(of_rows: np.ndarray, of_pool: np.ndarray) -> np.ndarray:
    """Margins as multiples of the pool's mean, which makes them comparable across rounds of training."""
    return of_rows / (of_pool.mean() or 1.0)


def error_probabilities(margins: np.ndarray, past_margins: np.ndarray, past_errors: np.ndarray) -> np.ndarray:
    """From a logistic regression on the errors that were made on rows before they were trained on."""
    from scipy.special import expit
    from sklearn.linear_model import LogisticRegression

    errors = np.append(past_errors, _PRIOR_ERRORS)
    weights = np.append(np.ones(len(past_margins)), np.full(len(_PRIOR_MARGINS), _PRIOR_WEIGHT))
    seen = np.tile(_features(np.append(past_margins, _PRIOR_MARGINS)), (2, 1))
    outcomes, shares = np.repeat([1, 0], len(errors)), np.append(errors * weights, (1 - errors) * weights)
    # Heavier rows weaken the penalty, whose own argument has two names across scikit-learn's versions.
    fitted = LogisticRegression(solver="newton-cholesky").fit(seen, outcomes, 30 * shares)
    probabilities = expit(fitted.decision_function(_features(margins)))
    return np.clip(probabilities, _LEAST_PROBABILITY, 1 - _LEAST_PROBABILITY).astype(np.float32)


def _features(margins: np.ndarray) -> np.ndarray:
    margins = np.minimum(margins, _LARGEST_MARGIN)
    return np.column_stack([margins, np.sqrt(margins)])
