"""A user's table in the units of the core, and a setting's model fitted to it."""

import dataclasses
import functools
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
from jalbounds.core.terms.labelled import gather
from jalbounds.data.arrays import TableLike
from jalbounds.data.features.encoding import Encoding, fit_encoding, numeric_encoding
from jalbounds.data.features.scaling import RowMap, Scale, clipped_on, taming_map
from jalbounds.data.features.sparse import MOST_COLUMNS, is_reduced
from jalbounds.data.labels.missing import Mark
from jalbounds.data.labels.targets import Targets, as_targets, exact_array


@dataclasses.dataclass(frozen=True)
class LabelledPool(Targets):
    """Rows and their targets, in which quantities are mapped to (y − centre) / unit."""

    x: np.ndarray
    encoding: Encoding | None = None
    centre: float = 0.0
    unit: float = 1.0
    range_premises: tuple[Premise, ...] = ()
    own_columns: bool = True
    """False if `x` holds components of a wide sparse matrix, which share one unit."""

    def encoded_by(self, X: TableLike, rows: np.ndarray) -> "LabelledPool":
        """With features that only the `rows` in this mask have shaped. `X` is the table that was read."""
        encoding, x = fit_encoding(X, rows) if not self.own_columns else (self.encoding, self.x)
        return dataclasses.replace(self, encoding=encoding, x=x)

    def in_user_units(self, predictions: Array) -> np.ndarray:
        if self.task == "regression":
            return self.centre + self.unit * np.asarray(predictions, dtype=float)
        # A model may name a class that no labelled row has; any class that exists errs no more often.
        positions = np.clip(np.asarray(predictions, dtype=int), 0, len(self.classes) - 1)
        return exact_array(list(self.classes))[positions]


def read_pool(
    X: TableLike,
    y: TableLike,
    task: str | None,
    setting: str | Setting | None,
    y_range: tuple[float, float] | None,
    missing_label: Mark = None,
) -> LabelledPool:
    """Check a table. A `Setting` of the user's own fixes the units, so its labels stay as they are."""
    if setting is not None:
        own = setting if isinstance(setting, Setting) else catalogue.setting(setting)
        needed = "regression" if own.n_classes is None else "classification"
        require(task in (None, needed), f"the setting {own.name} is for {needed}, not for {task}")
        task = needed
    if isinstance(setting, Setting):
        require_own_columns(X, "a Setting of your own")
    encoding, x = numeric_encoding(X)
    targets = as_targets(y, len(x), task or (None if y_range is None else "regression"), missing_label)
    require(targets.labelled.any(), "no row is labelled, so there is nothing to bound")
    pool = LabelledPool(**vars(targets), x=x, encoding=encoding, own_columns=not is_reduced(X))
    if pool.task == "classification":
        require(y_range is None, "a range of labels is for regression; leave it out, or change the task")
        if not isinstance(setting, Setting):
            return pool
        every = tuple(range(setting.n_classes or 0))
        require(set(pool.classes) <= set(every), f"this setting's classes are {every}, got {pool.classes}")
        return dataclasses.replace(pool, y=np.asarray(pool.classes, float)[pool.y.astype(int)], classes=every)
    if isinstance(setting, Setting):
        require(y_range is None, "a Setting states its own y_max, so give no other range")
        return pool
    low, high, premise = _range(pool.y[pool.labelled], y_range)
    centre, unit = low / 2 + high / 2, high / 2 - low / 2 or 1.0
    scaled = np.where(pool.labelled, np.clip((pool.y - centre) / unit, -1.0, 1.0), 0.0)
    return dataclasses.replace(pool, y=scaled, centre=centre, unit=unit, range_premises=(premise,))


def require_own_columns(X: TableLike, needed_by: str) -> None:
    """Refuse what is stated in the units of `X` if its columns will be replaced."""
    require(
        not is_reduced(X),
        f"{needed_by} speaks of the columns of X, but a sparse matrix is reduced to {MOST_COLUMNS} others; "
        "leave it out, or reduce X yourself, as with scikit-learn's TruncatedSVD",
    )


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


def feature_scaling(x: np.ndarray, *, keep_geometry: bool) -> tuple[RowMap, float]:
    """What standardises rows like `x`, and by what factor distances shrink if they all shrink alike."""
    if keep_geometry:
        shared = Scale.of(x, each_column=False)
        return functools.partial(clipped_on, shared, -np.inf, np.inf), (shared.spread * shared.power).item()
    return taming_map(x, each_column=True), 1.0


def named_setting(name: str, pool: LabelledPool, x: np.ndarray, radius: float | None = None) -> Setting:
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
