"""`evaluate`: fit a model to a partly labelled table, and report the best bound that its design allows."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jalbounds.api.bound import bound, checked_design
from jalbounds.api.candidates import LEARNED, Candidate, FittedSetting, distance, fitted, learned
from jalbounds.api.envelope import envelope_bound
from jalbounds.api.holdout import group_holdout, holdout
from jalbounds.api.labelled_pool import (
    LabelledPool,
    fit_labelled,
    named_setting,
    read_pool,
    stated_range,
)
from jalbounds.api.learner.fitting import Learner
from jalbounds.api.learner.model import LearnedModel
from jalbounds.certify import premises
from jalbounds.certify.certificate import Certificate, Subject, new_rows
from jalbounds.certify.constant import Constant
from jalbounds.certify.draws import Draws
from jalbounds.certify.refute import repeats_premises
from jalbounds.certify.report import Figure, Report, advise, terms_in_units
from jalbounds.core.checks import check_delta, require
from jalbounds.core.ipm.measures import Repaired, checked_smoothness
from jalbounds.core.models import losses
from jalbounds.core.models.setting import Setting
from jalbounds.core.numerics import rounding_error
from jalbounds.core.tasks import CLASSIFICATION, REGRESSION
from jalbounds.core.terms.labelled import gather
from jalbounds.core.terms.terms import Terms
from jalbounds.data.arrays import TableLike, to_numpy
from jalbounds.data.features.scaling import Standardiser, power_scaled
from jalbounds.data.frames import parsed, without_column
from jalbounds.data.groups.search import groups_of
from jalbounds.data.labels.missing import Mark

_RADII = (0.3, 1.0, 3.0)
_TIGHTEST_SETTINGS = {CLASSIFICATION: "svm-clipped-hinge", REGRESSION: "linear-l1"}
_FEWEST_TO_SPLIT = 6
# Rows that a user draws with the same seed, or with one split from it, must not line up with our draws.
_STREAM = 0x6576616C
_REAL_MINUS_ONE = premises.REAL_LABEL("-1", ", and not a mark for no label (state missing_label)")


def evaluate(
    X: TableLike,
    y: TableLike,
    *,
    task: str | None = None,
    setting: str | Setting | None = None,
    design: str | None = None,
    q: TableLike | None = None,
    counts: TableLike | None = None,
    groups: TableLike | str | bool | None = None,
    delta: float = 0.05,
    label_smoothness: TableLike = math.inf,
    y_max: float | None = None,
    y_range: tuple[float, float] | None = None,
    seed: int = 0,
    missing_label: Mark = None,
) -> Report:
    """Fit a model, and bound its error on all rows of `X` by risk + shift + complexity + confidence.

    Args:
        X, y, task, missing_label: as in `select`. A frame is encoded as in `learn`, unless you give a
            `Setting` or a `label_smoothness`: those speak of its columns, which must then be numbers.
        setting: a name or a `Setting`, to bound that model's own loss. By default the model is the
            learner's, and the result is an error rate or a mean absolute error, from the best of the forms
            that apply; they share `delta`.
        design: how the labelled rows were picked: `"sampled"` (at random, and uniformly unless `q` is
            given), `"chosen"` (all before any label was seen), `"noise-free"` or `"adaptive"`. Without it
            the result is `indicative`.
        q, counts: as in the repaired form of `bound`.
        groups: as in `Campaign`. If you name groups, or over a quarter of the rows are copies, a uniform
            sample bounds the error on a new group. No other design says anything of one.
        label_smoothness: λ, in units of `y` (or of class probability) for each unit of distance in `X`.
        y_max, y_range: a bound on `|y|`, or the pair (lowest, highest). Either means regression.
            Without them, a regression bound is `conditional` on the range seen.
        delta: the chance that this one call is wrong. To act on the best of `k` calls, with more labels or
            other options, fix `k` first and give each `delta / k`.
        seed: for the random split. Trying another is another call.
    Returns: a `Report`: the `bound` in the units of `y`, its `terms`, its `guarantee`, and the `model`.
    Raises: ValueError if no row has a label, or the design could not have given these rows.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = np.where(rng.random(1000) < 0.3, X[:, 0] > 0, np.nan)
    >>> report = evaluate(X, y, design="sampled")
    >>> report.guarantee, report.bound < 0.1
    ('certified', True)
    """
    check_delta(delta)
    y_range = stated_range(y_max, y_range)
    found = groups_of(X := parsed(X), groups)
    X = without_column(X, found.column)
    slopes = to_numpy(label_smoothness).astype(float)
    units_of = "label_smoothness" if np.isfinite(slopes).any() else None
    pool = read_pool(X, y, task, setting, y_range, missing_label, units_of)
    q, counts = (None if values is None else to_numpy(values).astype(float) for values in (q, counts))
    smooth = checked_smoothness(slopes, len(pool.y))
    checked_design(design, pool.labelled, q, counts, weighs=True)
    seen = gather(pool.y, pool.labelled, counts)
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_STREAM,)))

    unit, metric = pool.unit, pool.task.risk_name
    constant = _best_constant(pool, q, counts)
    trivial = constant.error
    scope, can_split = f"all {len(pool.y)} rows", seen.counts.sum() >= _FEWEST_TO_SPLIT
    skewed = q if q is not None and np.ptp(q) > 0 else None
    scope += f", and not on a new group ({found.basis})," * found.matter
    of_groups = [premises.SHARED_NOISE(str(found))] * (found.matter and design == "chosen")
    if setting is None and design == "sampled" and can_split and found.matter and skewed is None:
        rng = np.random.default_rng([seed, *np.flatnonzero(pool.labelled).tolist()])
        candidates, scope = [group_holdout(X, pool, found, delta, rng)], new_rows("these", found.basis)
        of_groups = [premises.DESIGNS["sampled"], premises.FIXED_FEATURES, premises.SAME_POPULATION]
        of_groups.append(premises.IID_GROUPS(found.basis))
    elif setting is None and design == "sampled" and can_split:
        rows = np.repeat(seen.sites, seen.counts.astype(int))
        # The rows come sorted. One shuffle for every draw would bias the split of a sorted table.
        rows = np.random.default_rng([seed, *rows.tolist()]).permutation(rows)
        candidates = _sampled(pool, rows, skewed, delta, rng, counted=counts is not None)
    elif setting is None and design == "noise-free" and pool.range_premises:
        candidates = [_envelope(pool, smooth, rng)]
    else:
        options = {"design": design, "q": q, "counts": counts}
        candidates, used = _uniform(pool, setting, smooth, delta, seed, options)
        if setting is None:
            candidates = _carried_over(pool, candidates, rng)
        else:
            unit **= 2 if isinstance(used.loss, losses.Squared) else 1
            trivial = float(used.loss.limits(0.0, used.y_max).range)
            metric = f"mean {used.name} loss"

    best = min((c for c in candidates if not c.aside), key=lambda c: float(c.terms.total))
    terms = terms_in_units(best.terms, unit)
    require(math.isfinite(sum(terms.values())), "the bound overflows; rescale the features or the labels")
    spent = {f"{c.form}: {step}": float(share) for c in candidates for step, share in c.spent.items()}
    assumed = (*[_REAL_MINUS_ONE] * pool.suspect, *pool.range_premises, *best.premises, *of_groups)
    subject = Subject(metric, best.name, scope)
    certificate = Certificate(Terms(**terms), assumed, {**spent}, unit * trivial, subject)

    def figure(other: Candidate) -> Figure:
        predictions = pool.in_user_units(other.predictions)
        return Figure(other.form, other.name, unit * float(other.terms.total), predictions, other.model)

    report = Report(
        bound=sum(terms.values()),
        terms=terms,
        form=best.form,
        design=design,
        task=pool.task.name,
        trivial=unit * trivial,
        delta=float(delta),
        spent=spent,
        rows=len(pool.y),
        labels=int(pool.labelled.sum()),
        advice=(),
        others=tuple(figure(c) for c in candidates if c is not best),
        predictions=pool.in_user_units(best.predictions),
        model=best.model,
        certificate=certificate,
        **certificate.in_words(),
    )
    advice = advise(
        report,
        named_setting=setting is not None,
        smooth=not smooth.assumes_nothing,
        range_read_off=bool(pool.range_premises) and y_range is None,
        commonest=(_class_name(pool, constant.answer), constant.error)
        if pool.classes and setting is None
        else None,
    )
    return dataclasses.replace(report, advice=advice)


def _best_constant(pool: LabelledPool, q: np.ndarray | None, counts: np.ndarray | None) -> Constant:
    """As the labelled rows estimate it, in the core's units."""
    weights = np.ones(len(pool.y)) if counts is None else counts
    weights = weights if q is None else weights / np.where(q > 0, q, np.inf)
    labels, weights = pool.y[pool.labelled], weights[pool.labelled]
    return Constant.of(labels, np.zeros(len(labels)), pool.task.name, weights if weights.any() else None)


def _class_name(pool: LabelledPool, position: float) -> Any:
    name = pool.classes[int(position)]
    return int(name) if isinstance(name, float) and name.is_integer() else name


def _sampled(
    pool: LabelledPool,
    rows: np.ndarray,
    q: np.ndarray | None,
    delta: float,
    rng: np.random.Generator,
    *,
    counted: bool,
) -> list[Candidate]:
    p = np.full(len(pool.y), 1 / len(pool.y)) if q is None else q / q.sum()
    kind = "weighted" if counted or q is not None else "uniform"
    draws = Draws(rows, p[rows], p.min(), len(p), rows[:0], kind)
    assumed = premises.DESIGNS["sampled"], premises.FIXED_FEATURES, *repeats_premises(q, counted=counted)
    found = holdout(pool, _learner(pool, rng), draws, q, delta)
    return [dataclasses.replace(one, premises=assumed) for one in found]


def _learner(pool: LabelledPool, rng: np.random.Generator) -> Learner:
    """It has seen the pool's rows and no label."""
    return Learner.of(pool.x, pool.task, int(rng.integers(2**32)), each_column=pool.encoding.each_column)


def _of_every_label(pool: LabelledPool, rng: np.random.Generator) -> tuple[np.ndarray, LearnedModel]:
    model = fitted(pool, _learner(pool, rng), np.flatnonzero(pool.labelled))
    return model.named(pool.x), learned(pool, model)


def _carried_over(pool: LabelledPool, bounded: list[Candidate], rng: np.random.Generator) -> list[Candidate]:
    """The learner's model errs by at most a bounded one's error plus their distance, whatever the labels."""
    predictions, model = _of_every_label(pool, rng)
    options = []
    for one in bounded:
        apart = distance(pool, predictions, np.asarray(one.predictions, float)).mean()
        terms = one.terms.plus(complexity=float(apart * (1 + rounding_error(0))))
        options.append(Candidate(one.form, terms, {}, predictions, model, LEARNED, premises=one.premises))
    asides = [dataclasses.replace(one, aside=True) for one in bounded]
    return [min(options, key=lambda one: float(one.terms.total)), *asides]


def _envelope(pool: LabelledPool, smooth: Repaired, rng: np.random.Generator) -> Candidate:
    predictions, model = _of_every_label(pool, rng)
    x, power = power_scaled(pool.x)
    smoothness = smooth.smoothness * power.item() / pool.unit
    result = envelope_bound(predictions, x, pool.y, pool.labelled, label_smoothness=smoothness, y_max=1.0)
    return Candidate("envelope", result, {}, predictions, model, LEARNED, premises=result.premises)


def _uniform(
    pool: LabelledPool,
    setting: str | Setting | None,
    smooth: Repaired,
    delta: float,
    seed: int,
    options: dict[str, Any],
) -> tuple[list[Candidate], Setting]:
    """The repaired bound over a whole class, at each radius if the class is ours to choose."""
    scaling: Callable[[np.ndarray], np.ndarray]
    if isinstance(setting, Setting):
        scaling, x, smoothness, settings = np.asarray, pool.x, smooth.smoothness, {"repaired": setting}
    else:
        # A stated smoothness needs all distances to shrink alike.
        free = pool.encoding.each_column and smooth.assumes_nothing
        scaling = standardiser = Standardiser.of(pool.x, each_column=free, clips=free)
        x, smoothness = scaling(pool.x), smooth.smoothness * (1.0 if free else standardiser.unit) / pool.unit
        default = _TIGHTEST_SETTINGS[pool.task]
        radii = {f"repaired (radius {radius:g})": radius for radius in _RADII}
        named: dict = radii if setting is None else {"repaired": None}
        settings = {form: named_setting(setting or default, pool, x, named[form]) for form in named}
    options |= {"form": "repaired", "delta": delta / len(settings), "label_smoothness": smoothness}
    candidates, key = [], jax.random.fold_in(jax.random.key(seed), _STREAM)
    for form, one in settings.items():
        params = fit_labelled(one, x, pool.y, pool.labelled, seed)
        result = bound(one, params, x, pool.y, pool.labelled, key=key, **options)
        assumed = *result.premises, *[premises.NO_OTHER_CLASS(len(pool.classes))] * bool(pool.classes)
        # No label lies outside the range, so clipping to it adds to no row's error.
        model = FittedSetting(one, params, pool, scaling, clips=setting is None and bool(pool.range_premises))
        name = f"the fitted {one.name} model"
        candidates.append(
            Candidate(form, result, result.spent, model.on_core(x), model, name, premises=assumed)
        )
    return candidates, one
