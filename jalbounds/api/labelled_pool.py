"""A user's table in the units of the core, and a setting's model fitted to it."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jalbounds.certify import premises
from jalbounds.certify.premises import Premise
from jalbounds.core.checks import check_positive, require
from jalbounds.core.models import catalogue
from jalbounds.core.models.gaussian import GaussianSum
from jalbounds.core.models.setting import Setting
from jalbounds.core.models.training import fit
from jalbounds.core.pytrees import Array, Params
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION, Task, as_task
from jalbounds.core.terms.labelled import gather
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.targets import Targets, as_targets
from jalbounds.data.reader import read_features

PAPER_SETTINGS = {CLASSIFICATION: "svm-hinge", REGRESSION: "linear-l1"}
"""For each task, the paper's setting with a linear model."""


@dataclasses.dataclass(frozen=True)
class LabelledPool(Targets):
    """Rows and their targets, in which quantities are mapped to (y − centre) / unit."""

    x: np.ndarray
    encoding: Encoding
    centre: float = 0.0
    unit: float = 1.0
    range_premises: tuple[Premise, ...] = ()
    """What puts the mapped quantities within ±1. Empty if the labels were not mapped."""

    def encoded_by(self, X: TableLike, rows: np.ndarray) -> "LabelledPool":
        """With features that only the `rows` in this mask have shaped. `X` is the table that was read."""
        encoding, x = read_features(X, rows, gaps=False)
        return dataclasses.replace(self, encoding=encoding, x=x[:])

    def in_user_units(self, predictions: Array) -> np.ndarray:
        return self.rule.decode(self.centre + self.unit * np.asarray(predictions, float), self.classes)


def read_pool(
    X: TableLike,
    y: TableLike,
    task: str | Task | None,
    setting: str | Setting | None,
    y_range: tuple[float, float] | None,
    missing_label: Mark = None,
    units_of: str | None = None,
) -> LabelledPool:
    """Check a table. A `Setting` of the user's own fixes the units, so its rows and labels stay as they are.

    `units_of` names any other option that is stated in the units of `X`.
    """
    task = None if task is None else as_task(task)
    if setting is not None:
        named = setting if isinstance(setting, Setting) else catalogue.setting(setting)
        needed = REGRESSION if named.n_classes is None else CLASSIFICATION
        if task not in (None, needed):
            raise ValueError(f"the setting {named.name} is for {needed.name}, not for {as_task(task).name}")
        task = needed
    own = setting if isinstance(setting, Setting) else None
    encoding, x = read_features(X, gaps=False, units_of="a Setting of your own" if own else units_of)
    targets = as_targets(y, len(x), task or (None if y_range is None else REGRESSION), missing_label)
    require(targets.labelled.any(), "no row is labelled, so there is nothing to bound")
    require(
        y_range is None or not targets.classes,
        "a range of labels is for regression; leave it out, or change the task",
    )
    if own is None:
        return LabelledPool(**vars(targets) | within_range(targets, y_range), x=x[:], encoding=encoding)
    require(y_range is None, "a Setting states its own y_max, so give no other range")
    every = tuple(range(own.n_classes or 0))
    require(set(targets.classes) <= set(every), f"this setting's classes are {every}, got {targets.classes}")
    given = targets.rule.decode(targets.y, targets.classes).astype(float)
    targets = dataclasses.replace(targets, y=given, classes=every)
    return LabelledPool(**vars(targets), x=x[:], encoding=encoding)


def within_range(targets: Targets, y_range: tuple[float, float] | None) -> dict[str, Any]:
    """The fields of a `LabelledPool` that bound its loss. Only quantities need that: they go within ±1."""
    seen = targets.y[targets.labelled]
    if targets.classes or not len(seen):
        return {"y": targets.y}
    low, high, premise = _range(seen, y_range)
    centre, unit = low / 2 + high / 2, high / 2 - low / 2 or 1.0
    scaled = np.where(targets.labelled, np.clip((targets.y - centre) / unit, -1.0, 1.0), 0.0)
    return {"y": scaled, "centre": centre, "unit": unit, "range_premises": (premise,)}


def stated_range(y_max: float | None, y_range: tuple[float, float] | None) -> tuple[float, float] | None:
    """The range of the labels, from either way of stating it."""
    require(y_max is None or y_range is None, "give y_max or y_range, not both")
    if y_max is not None:
        check_positive("y_max", y_max)
        return -float(y_max), float(y_max)
    if y_range is None:
        return None
    if not (np.shape(y_range) == (2,) and np.isfinite(y_range).all() and y_range[0] < y_range[1]):
        raise ValueError(f"y_range must be a finite pair (lowest, highest), got {y_range}")
    return float(y_range[0]), float(y_range[1])


def named_setting(name: str, pool: Targets, x: np.ndarray, radius: float | None = None) -> Setting:
    """The setting that holds the rows `x`: at the paper's condition, where it has one."""
    options: dict[str, Any] = {"x_max": float(np.linalg.norm(x, axis=1).max()) or 1.0}
    if len(pool.classes) > 2:
        options["n_classes"], radius = len(pool.classes), radius or 1.0
    if isinstance(catalogue.setting(name).hypothesis, GaussianSum):
        options["width"] = x.shape[1] ** 0.5
    return catalogue.setting(name, radius=radius, **options)


def fit_labelled(setting: Setting, x: np.ndarray, y: np.ndarray, labelled: np.ndarray, seed: int) -> Params:
    """The setting's best model on the labelled rows."""
    seen = gather(y, labelled)
    return fit(setting, x[seen.sites], seen.y, seen.counts, key=jax.random.key(seed))


def _range(seen: np.ndarray, y_range: tuple[float, float] | None) -> tuple[float, float, Premise]:
    least, most = float(seen.min()), float(seen.max())
    if y_range is None:
        return least, most, premises.RANGE_SEEN(least, most)
    low, high = y_range
    holds = low <= least and most <= high
    premise = premises.STATED_RANGE(low, high) if holds else premises.RANGE_REFUTED(low, high, least, most)
    return min(low, least), max(high, most), premise
