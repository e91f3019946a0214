"""The stopping rule, each check's share of delta, and how many audit labels a target takes."""

import functools
import math

import numpy as np

from jalbounds.core.bounds.audit import METHODS
from jalbounds.core.bounds.sequential import bernoulli_kl
from jalbounds.core.checks import check_choice, check_count, check_delta, check_positive, require

_MOST_LABELS = 10**7


def may_stop(guarantee: str, bound: float, target: float | None) -> bool:
    """The stopping rule. `bound` must have been computed with this check's share of δ."""
    return target is not None and guarantee == "certified" and bound <= target


def delta_for_check(delta: float, check: int | None, planned_checks: int | None = None) -> float:
    """What check number t may spend: δ/(t·(t+1)), or δ/T when T checks were planned. All add up to δ at most.

    With neither number there is one check, which spends all of δ.

    >>> delta_for_check(0.06, 2), delta_for_check(0.06, 2, planned_checks=4)
    (0.01, 0.015)
    """
    check_delta(delta)
    for name, count in (("check", check), ("planned_checks", planned_checks)):
        if count is not None:
            check_count(name, count)
    if planned_checks is None:
        return delta if check is None else delta / (check * (check + 1))
    if check and check > planned_checks:
        raise ValueError(f"this is check {check}, but delta was spent on the {planned_checks} planned")
    return delta / planned_checks


def labels_to_certify(
    target: float,
    expected_loss: float,
    *,
    delta: float = 0.05,
    power: float = 0.8,
    max_loss: float = 1.0,
    method: str = "binomial",
) -> int | None:
    """The least n at which an audit of n rows certifies `target` with probability `power`.

    Args:
        target, expected_loss: the risk to certify, and the model's true one.
        delta, max_loss, method: as in `audit_bound`. For the betting methods n is an estimate, for the most
            variable loss with that mean.
    Returns: n, or None if the model is not good enough: no audit of up to ten million labels would do.
    Raises: ValueError for a `delta` or `power` outside 0 to 1, or a negative loss.

    >>> labels_to_certify(0.01, 0.0), labels_to_certify(0.1, 0.05), labels_to_certify(0.1, 0.2)
    (299, 179, None)
    """
    check_choice("method", method, METHODS)
    check_delta(delta)
    check_positive("max_loss", max_loss)
    check_positive("target", target)
    check_positive("expected_loss", expected_loss, allow_zero=True)
    require(0 < power < 1, f"power must lie strictly between 0 and 1, got {power}")
    if target >= max_loss:
        return 0
    if expected_loss >= target:
        return None
    return _fewest(
        float(target / max_loss), float(expected_loss / max_loss), float(delta), float(power), method
    )


@functools.lru_cache
def _fewest(target: float, expected: float, delta: float, power: float, method: str) -> int | None:
    sizes = np.arange(1, 1025)
    while sizes[0] <= _MOST_LABELS:
        if (enough := _succeeds(sizes, target, expected, delta, power, method)).any():
            return int(sizes[enough.argmax()])
        # Beyond a thousand labels, a step of one in a thousand is fine enough.
        sizes = sizes[-1] + np.arange(1, 1025) * (sizes[-1] // 1024)
    return None


def _succeeds(
    sizes: np.ndarray, target: float, expected: float, delta: float, power: float, method: str
) -> np.ndarray:
    from scipy import stats

    errors = stats.binom.ppf(power, sizes, expected)
    if method == "binomial":
        return stats.binom.cdf(errors, sizes, target) <= delta
    # The best constant bet earns kl(mean ‖ target) a draw. Bets that must learn their size, keep a
    # reserve and, in the anytime form, allow for every horizon, earn less.
    mean = np.minimum(errors / sizes, target)
    earned = sizes * bernoulli_kl(mean, target)
    return earned * (0.75 if method == "betting" else 0.55) >= -math.log(delta)
