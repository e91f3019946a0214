"""`evaluate`: fit a model to a partly labelled table, and report the best bound that its design allows."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jalbounds.api.bound import bound, check_support
from jalbounds.api.sampled_forms import Candidate, Draws, holdout, learned_prior, predict
from jalbounds.bounds.envelope import envelope_bound
from jalbounds.certify.premises import DESIGNS, design_premise, premises_of, stated, unconfirmable, verdict
from jalbounds.certify.refute import assumes_nothing
from jalbounds.certify.report import Figure, Report, advise, terms_in_units
from jalbounds.checks import check_choice, check_delta, check_weights, require
from jalbounds.inputs.arrays import to_numpy
from jalbounds.inputs.labelled_pool import (
    LabelledPool,
    fit_labelled,
    named_setting,
    read_pool,
    require_own_columns,
    scaled_features,
    stated_range,
)
from jalbounds.inputs.scaling import moderate
from jalbounds.learners.kernel_model import KernelFeatures
from jalbounds.models import losses
from jalbounds.models.setting import Setting
from jalbounds.pytrees import Params
from jalbounds.terms.labelled import check_smoothness, gather, repeats_premises
from jalbounds.transport.blocks import map_rows

_RADII = (0.3, 1.0, 3.0)
_FEWEST_TO_SPLIT = 6
# Rows that a user draws with the same seed, or with one split from it, must not line up with our draws.
_STREAM = 0x6576616C
_REAL_MINUS_ONE = unconfirmable("-1 is a real label, and not a mark for no label (state missing_label)")


def evaluate(
    X: Any,
    y: Any,
    *,
    task: str | None = None,
    setting: str | Setting | None = None,
    design: str | None = None,
    q: Any = None,
    counts: Any = None,
    delta: float = 0.05,
    label_smoothness: Any = math.inf,
    y_max: float | None = None,
    y_range: tuple[float, float] | None = None,
    seed: int = 0,
    missing_label: Any = None,
) -> Report:
    """Fit a model to the labelled rows, and bound its error on all rows of `X`.

    Args:
        y: one entry a row; NaN or None where there is no label.
        setting: a name or a `Setting`, to bound that model's own loss. By default the result is an error
            rate or a mean absolute error, from the best of the forms that apply; they share `delta`.
        design: how the labelled rows were picked: `"sampled"` (at random, and uniformly unless `q` is
            given), `"chosen"` (all before any label was seen), `"noise-free"` or `"adaptive"`. Without it
            the result is `indicative`.
        q, counts: as in the repaired form of `bound`.
        label_smoothness: λ, in units of `y` (or of class probability) for each unit of distance in `X`.
        y_max, y_range: a bound on `|y|`, or the pair (lowest, highest). Either means regression.
            Without them, a regression bound is `conditional` on the range seen.
        delta: the chance that this one call is wrong. To act on the best of `k` calls, with more labels or
            other options, fix `k` first and give each `delta / k`.
        seed: for the random split. Trying another is another call.
        missing_label: one more value that means no label, such as -1; NaN to say that there is none.

    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(1000, 2))
    >>> y = np.where(rng.random(1000) < 0.3, X[:, 0] > 0, np.nan)
    >>> report = evaluate(X, y, design="sampled")
    >>> report.guarantee, report.bound < 0.1
    ('certified', True)
    """
    check_delta(delta)
    if design is not None:
        check_choice("design", design, DESIGNS)
    y_range = stated_range(y_max, y_range)
    pool = read_pool(X, y, task, setting, y_range, missing_label)
    q, counts = (None if values is None else to_numpy(values).astype(float) for values in (q, counts))
    smoothness = to_numpy(label_smoothness).astype(float)
    check_weights("q", q, len(pool.y))
    check_support(q, pool.labelled, "repaired", design)
    check_smoothness(smoothness, len(pool.y))
    if not assumes_nothing(smoothness):
        require_own_columns(X, "label_smoothness")
    sample, _ = gather(pool.y, pool.labelled, counts)
    require(counts is None or design in (None, "sampled"), f"counts do not fit the {design} design")
    rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(_STREAM,)))

    unit, subject = pool.unit, "the error rate" if pool.classes else "the mean absolute error"
    # Guessing a class, or the middle of the range, needs no labels.
    trivial = 1 - 1 / max(len(pool.classes), 2) if pool.classes else 1.0
    if setting is None and design == "sampled" and sample.counts.sum() >= _FEWEST_TO_SPLIT:
        rows = np.repeat(sample.sites, sample.counts.astype(int))
        # The rows come sorted. One shuffle for every draw would bias the split of a sorted table.
        rows = np.random.default_rng([seed, *rows.tolist()]).permutation(rows)
        skewed = q if q is not None and np.ptp(q) > 0 else None
        draws = Draws(rows, distinct=counts is None and skewed is None, q=skewed)
        candidates = _sampled(pool, draws, delta, rng, counted=counts is not None)
    elif setting is None and design == "noise-free" and pool.task == "regression":
        candidates = [_envelope(pool, smoothness, rng)]
    else:
        options = {"design": design, "q": q, "counts": counts}
        candidates, used = _uniform(pool, setting, smoothness, delta, seed, options)
        if setting is not None:
            unit **= 2 if isinstance(used.loss, losses.Squared) else 1
            trivial = float(used.loss.limits(0.0, used.y_max).range)
            subject = f"the mean {used.name} loss"

    best = min((c for c in candidates if c.aside is None), key=lambda c: float(c.bound.total))
    terms = terms_in_units(best.bound, unit)
    require(math.isfinite(sum(terms.values())), "the bound overflows; rescale the features or the labels")
    report = Report(
        bound=sum(terms.values()),
        terms=terms,
        subject=f"{subject} of the fitted model on all {len(pool.y)} rows",
        form=best.form,
        design=design,
        task=pool.task,
        trivial=unit * trivial,
        delta=float(delta),
        spent={
            f"{c.form}: {step}": float(share)
            for c in candidates
            if c.aside is None
            for step, share in c.bound.spent.items()
        },
        rows=len(pool.y),
        labels=int(pool.labelled.sum()),
        advice=(),
        others=tuple(
            Figure(
                c.form,
                c.aside or "another fitted model",
                unit * float(c.bound.total),
                None if c.predictions is None else pool.in_user_units(c.predictions),
            )
            for c in candidates
            if c is not best
        ),
        predictions=pool.in_user_units(best.predictions),
        **verdict([*[_REAL_MINUS_ONE] * pool.suspect, *pool.range_premises, *premises_of(best.bound)]),
    )
    advice = advise(
        report,
        named_setting=setting is not None,
        smooth=not assumes_nothing(smoothness),
        range_read_off=bool(pool.range_premises) and y_range is None,
        commonest=_commonest_class(pool, q, counts) if pool.classes and setting is None else None,
    )
    return dataclasses.replace(report, advice=advice)


def _commonest_class(
    pool: LabelledPool, q: np.ndarray | None, counts: np.ndarray | None
) -> tuple[Any, float]:
    """That class, and the error of always predicting it, as the labelled rows estimate them."""
    weights = np.ones(len(pool.y)) if counts is None else counts
    weights = weights if q is None else weights / np.where(q > 0, q, np.inf)
    shares = np.bincount(pool.y[pool.labelled].astype(int), weights[pool.labelled])
    name = pool.classes[shares.argmax()]
    whole = isinstance(name, float) and name.is_integer()
    return int(name) if whole else name, float(1 - shares.max() / shares.sum())


def _sampled(
    pool: LabelledPool, draws: Draws, delta: float, rng: np.random.Generator, *, counted: bool
) -> list[Candidate]:
    features = KernelFeatures.of(pool.x, rng, unit_length=bool(pool.classes), each_column=pool.own_columns)
    forms = (holdout, learned_prior) if pool.classes else (holdout,)
    word = verdict(
        [
            design_premise("sampled", ["sampled"]),
            stated("the features and the seed were fixed before the labels were seen"),
            *repeats_premises(draws.q, counted=counted),
        ]
    )
    return [
        dataclasses.replace(candidate, bound=dataclasses.replace(candidate.bound, **word))
        for form in forms
        for candidate in form(pool, features, draws, delta / len(forms))
    ]


def _envelope(pool: LabelledPool, smoothness: np.ndarray, rng: np.random.Generator) -> Candidate:
    features = KernelFeatures.of(pool.x, rng, unit_length=False, each_column=pool.own_columns)
    predictions = predict(pool, features, np.flatnonzero(pool.labelled))
    x, power = moderate(pool.x)
    smoothness = smoothness * power.item() / pool.unit
    result = envelope_bound(predictions, x, pool.y, pool.labelled, label_smoothness=smoothness, y_max=1.0)
    return Candidate("envelope", result, predictions)


def _uniform(
    pool: LabelledPool,
    setting: str | Setting | None,
    smoothness: np.ndarray,
    delta: float,
    seed: int,
    options: dict[str, Any],
) -> tuple[list[Candidate], Setting]:
    """The repaired bound over a whole class, at each radius if the class is ours to choose."""
    if isinstance(setting, Setting):
        x, settings = pool.x, {"repaired": setting}
    else:
        x, scale = scaled_features(
            pool.x, keep_geometry=not (pool.own_columns and assumes_nothing(smoothness))
        )
        smoothness = smoothness * scale / pool.unit
        default = "svm-clipped-hinge" if pool.classes else "linear-l1"
        settings = (
            {f"repaired (radius {radius:g})": named_setting(default, pool, x, radius) for radius in _RADII}
            if setting is None
            else {"repaired": named_setting(setting, pool, x)}
        )
    candidates = []
    for form, one in settings.items():
        params = fit_labelled(one, x, pool.y, pool.labelled, seed)
        result = bound(
            one,
            params,
            x,
            pool.y,
            pool.labelled,
            key=jax.random.fold_in(jax.random.key(seed), _STREAM),
            form="repaired",
            delta=delta / len(settings),
            label_smoothness=smoothness,
            **options,
        )
        if pool.classes:
            every = stated(f"the pool has no class but these {len(pool.classes)}")
            result = dataclasses.replace(result, **verdict([*premises_of(result), every]))
        predictions = _predict(one, params, x)
        if setting is None and pool.task == "regression":
            # No label lies outside the range, so this adds to no row's error.
            predictions = predictions.clip(-1.0, 1.0)
        candidates.append(Candidate(form, result, predictions))
    return candidates, one


@jax.jit
def _predict(setting: Setting, params: Params, x: jax.Array) -> jax.Array:
    return map_rows(lambda rows: setting.predict(params, rows), x, x.shape[1])
