"""Estimates with both ends of a 95% interval. They are rough, and none is a bound."""

import collections
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jalbounds.campaign.snapshot import Snapshot
from jalbounds.data.labels.classes import label_text

Interval = tuple[float, float]

_ENDS = np.array([0.025, 0.975])
_FEWEST_FOR_A_SPREAD, _MOST_TRUST = 20, 100.0


class ClassCounts(NamedTuple):
    """Rows of one class that got its label, rows of it that did not, and other rows that did."""

    right: float
    missed: float
    false: float


def share_interval(share: float, rows: float) -> Interval:
    """Clopper and Pearson's, for a share of so many rows. It is too wide for losses between 0 and 1."""
    from scipy.special import betaincinv

    some, others = share * rows, (1 - share) * rows
    low = betaincinv(some, others + 1, _ENDS[0]) if some > 0 else 0.0
    high = betaincinv(some + 1, others, _ENDS[1]) if others > 0 else 1.0
    return float(min(low, share)), float(max(high, share))


def count_interval(expected: float, support: float, size: float = 1.0) -> Interval:
    """For a sum of losses of this `size`, whose mean is known as well as `support` of them would show it."""
    from scipy.special import nbdtrik

    count = expected / size
    low, high = size * np.ceil(nbdtrik(_ENDS, support, support / (support + max(count, 1e-9))) - 1e-9)
    return float(min(low, expected)), float(max(high, expected))


def counted(truth: np.ndarray, predicted: np.ndarray) -> dict[str, ClassCounts]:
    """By key, from the keys of some rows."""
    right, real, said = map(collections.Counter, (truth[truth == predicted], truth, predicted))
    return {
        key: ClassCounts(right[key], real[key] - right[key], said[key] - right[key]) for key in real | said
    }


def class_entry(right: float, wrong: float, ends: Interval | None = None) -> dict[str, float | None]:
    """A recall or a precision. By default the rows are a sample; else `ends` are those of `wrong`."""
    if not right + wrong:
        return {"estimate": None, "low": 0.0, "high": 1.0}
    share = right / (right + wrong)
    if ends is None:
        low, high = share_interval(share, right + wrong)
    else:
        low, high = (right / (right + one) if right + one else 1.0 for one in ends[::-1])
    return {"estimate": float(share), "low": float(low), "high": float(high)}


def in_words(entry: Mapping[str, Any]) -> str:
    return (
        "unknown"
        if entry["estimate"] is None
        else "{estimate:.2f} ({low:.2f} to {high:.2f})".format_map(entry)
    )


def risk_interval(now: Snapshot, risk: float) -> Interval:
    """Around the estimate of a model's risk on new rows."""
    evidence, is_binary = now.evidence, now.state.goal.metric.is_binary
    tests = [] if evidence is None else [*evidence.tests, *filter(None, [evidence.too_few])]
    if (test := next((one for one in tests if one.estimate == risk), None)) is None:
        return (
            share_interval(risk, _trust(now) * now.estimate.weight)
            if is_binary
            else (risk / 2, min(2 * risk, 1.0))
        )
    rows = test.weight / test.weights.max()
    if is_binary or rows < _FEWEST_FOR_A_SPREAD:
        return share_interval(risk, rows)
    margin = 2 * float(np.average((test.losses - risk) ** 2, weights=test.weights) / rows) ** 0.5
    return max(risk - margin, 0.0), min(risk + margin, 1.0)


def _trust(now: Snapshot) -> float:
    """How many random rows the model's own estimate is worth."""
    return min(now.estimate.labels / 2, _MOST_TRUST)


def audit_keys(now: Snapshot) -> tuple[np.ndarray, np.ndarray] | None:
    """The labels and the predictions on the running audit's rows, if those are enough to go by."""
    audit, evidence, metric = now.state.audit, now.evidence, now.state.goal.metric
    if not (audit and evidence and now.estimate.classes and metric.needs_label(np.array([None])).all()):
        return None
    rows = np.array(audit.rows[: evidence.labels], int)
    known = now.answers.labelled[rows] & now.counted[rows]
    predicted = np.array(audit.predictions[: evidence.labels], object)[known]
    return (
        (audit.goal.keys(now.answers.labels[rows[known]]), predicted)
        if known.sum() >= _FEWEST_FOR_A_SPREAD
        else None
    )


def by_class(now: Snapshot) -> dict[str, Any]:
    """For a model on new rows: from its audit, or else from its own probabilities."""
    if keys := audit_keys(now):
        counts = dict.fromkeys(now.estimate.classes, ClassCounts(0, 0, 0)) | counted(*keys)
    else:
        counts = {
            key: ClassCounts(*_trust(now) * np.array(one))
            for key, one in (now.estimate.by_class or {}).items()
        }
    entries = {
        key: {"recall": class_entry(one.right, one.missed), "precision": class_entry(one.right, one.false)}
        for key, one in counts.items()
    }
    return spelled(now, entries)


def spelled(now: Snapshot, by_key: Mapping[str, Any]) -> dict[str, Any]:
    """With each class as the labels spell it, in alphabetical order."""
    labels = list(dict.fromkeys(now.answers.labels[now.answers.labelled].tolist()))
    names = dict(zip(now.state.goal.keys(labels), map(label_text, labels), strict=True))
    return {names.get(key, key): by_key[key] for key in sorted(by_key)}
