"""Fit the model's confidence to its errors on labels that it was not shown."""

import numpy as np

_USUAL_SHARPNESS, _SHARPNESS_SPREAD = 2.0, 0.35
_PRIOR_LABELS = 5
# The kernel was fitted to every label, so it looks a little too good on those left out.
_OPTIMISM = 1.15


def sharpness(scores: np.ndarray, truth: np.ndarray) -> float:
    """The factor on left-out `scores` whose softmax best foretells `truth`, under a log-normal prior."""
    logs = np.linspace(-3, 3, 61)
    factors = _USUAL_SHARPNESS * np.exp(logs)
    # A class's only label cannot be foretold, whatever the factor.
    rows = np.flatnonzero(np.bincount(truth)[truth] > 1)
    behind = scores[rows] - scores[rows].max(axis=1, keepdims=True)
    own = behind[np.arange(len(rows)), truth[rows]].sum()
    fits = [factor * own - np.log(np.exp(factor * behind).sum(axis=1)).sum() for factor in factors]
    return float(factors[np.argmax(fits - (logs / _SHARPNESS_SPREAD) ** 2 / 2)]) / _OPTIMISM


def deviation_factor(residuals: np.ndarray) -> float:
    """The root mean square of left-out residuals, each in its own standard deviations, drawn towards 1."""
    return _OPTIMISM * float(
        np.sqrt((np.sum(residuals**2) + _PRIOR_LABELS) / (len(residuals) + _PRIOR_LABELS))
    )
