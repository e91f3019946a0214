"""A network's own chance of error on a row, from its lead: how far its best class is ahead of the next."""

import numpy as np

_LONGEST_LEAD, _LEAST_GUESS = 2.5, 1e-4
# Made-up rows, which stand in while real ones are few: leads, as multiples of the mean, and chances of error.
_USUAL_LEADS, _USUAL_ERRORS = np.array([0.0, 0.5, 1.0, 2.5]), np.array([0.5, 0.2, 0.05, 0.02])
_USUAL_WEIGHT = 3.0


def leads(scores: np.ndarray) -> np.ndarray:
    """0 where a score is not finite."""
    with np.errstate(invalid="ignore"):
        second, best = np.sort(scores.astype(float), axis=1)[:, -2:].T
        return np.nan_to_num(best - second, posinf=0.0)


def in_units(of_rows: np.ndarray, of_pool: np.ndarray) -> np.ndarray:
    """Leads as multiples of the pool's mean. Those of a network in training then mean much the same later."""
    return of_rows / (of_pool.mean() or 1.0)


def guess_errors(lead: np.ndarray, past_leads: np.ndarray, past_errors: np.ndarray) -> np.ndarray:
    """By a logistic curve through the errors that were made on rows before their labels were learned."""
    from scipy.special import expit
    from sklearn.linear_model import LogisticRegression

    errors = np.append(past_errors, _USUAL_ERRORS)
    weights = np.append(np.ones(len(past_leads)), np.full(len(_USUAL_LEADS), _USUAL_WEIGHT))
    seen = np.tile(_curve(np.append(past_leads, _USUAL_LEADS)), (2, 1))
    outcomes, shares = np.repeat([1, 0], len(errors)), np.append(errors * weights, (1 - errors) * weights)
    # Heavier rows weaken the penalty, whose own argument has two names across scikit-learn's versions.
    fitted = LogisticRegression(solver="newton-cholesky").fit(seen, outcomes, 30 * shares)
    return np.clip(expit(fitted.decision_function(_curve(lead))), _LEAST_GUESS, 1 - _LEAST_GUESS).astype(
        np.float32
    )


def _curve(lead: np.ndarray) -> np.ndarray:
    lead = np.minimum(lead, _LONGEST_LEAD)
    return np.column_stack([lead, np.sqrt(lead)])
