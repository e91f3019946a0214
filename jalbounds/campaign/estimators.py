"""Try a user's scikit-learn estimator before a label is spent, and see whether it was fitted elsewhere."""

import re
import warnings
from typing import Any

import numpy as np

from jalbounds.campaign.models import Fixed, Predictor, Refitted, Trainer
from jalbounds.core.checks import require
from jalbounds.data.arrays import TableLike, count_rows

_OF_THE_LABELS = re.compile(r"(?i)\b(class(es)?|class_weight|labels?|targets?|priors?|y)\b")


def as_trainer(estimator: Any, X: TableLike, seed: int, rows: np.ndarray) -> Trainer:
    """Fit it to made-up labels on `rows`, so that what would fail in the first round fails now."""
    from sklearn.base import clone

    usable = hasattr(estimator, "fit") and hasattr(estimator, "predict") and not isinstance(estimator, type)
    require(usable, "estimator must be a scikit-learn estimator, such as LogisticRegression()")
    estimator = clone(estimator)
    if not _is_fitted(estimator):
        # `load` fits it again, and must get the same model.
        options = estimator.get_params()
        frozen = tuple(f"{name}__" for name, part in options.items() if _is_fitted(part))
        free = [name for name in options if name.endswith("random_state") and options[name] is None]
        estimator.set_params(**{name: seed % 2**31 for name in free if not name.startswith(frozen)})
    parts = [estimator, *estimator.get_params().values()]
    X = X.tocsr() if hasattr(X, "tocsr") else X
    trainer = Refitted(estimator, X, pretrained=any(map(_is_fitted, parts)))
    made_up = np.arange(len(rows)) % 2
    first, second = (_tried(trainer, rows, labels.astype(object)) for labels in (made_up, 1 - made_up))
    same = first is not None and second is not None and first.identity == second.identity
    # No label changes it, so it was finished elsewhere; unless it gives one answer, as a baseline does.
    if first and same and len(set(first.predict(np.arange(count_rows(X))).tolist())) > 1:
        return Fixed(first)
    return trainer


def _tried(trainer: Refitted, rows: np.ndarray, labels: np.ndarray) -> Predictor | None:
    """None if it fails for want of the real labels."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return trainer.fit(rows, labels, None)
    except (ValueError, TypeError) as error:
        cause = str(error).strip().split("\n")[0]
        if _OF_THE_LABELS.search(cause):
            return None
        raise ValueError(
            f"the estimator fails on X, when fitted to {len(rows)} of its rows: {cause} Put any imputer or "
            "encoder that it needs in front of it, in a pipeline"
        ) from error


def _is_fitted(part: Any) -> bool:
    """Whether a clone still holds what it has learned, as a `FrozenEstimator` does."""
    if not hasattr(part, "fit") or isinstance(part, type):
        return False
    learned = any(name.endswith("_") and not name.startswith("_") for name in getattr(part, "__dict__", ()))
    return learned or type(part).__name__ == "FrozenEstimator"
