"""`bound`: check the input, divide delta, call a theorem, and list its premises."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax

from jalbounds.certify import premises
from jalbounds.certify.certificate import POPULATION, Bound, Certificate, Subject
from jalbounds.certify.premises import Premise
from jalbounds.certify.refute import repeats_premises, shift_premises
from jalbounds.core.bounds import paper, repaired
from jalbounds.core.checks import as_array, check_choice, check_delta, check_weights, checked, require, widen
from jalbounds.core.ipm.measures import Measure, as_measure, checked_smoothness
from jalbounds.core.models.setting import RADIUS_TOLERANCE, Setting, loss_shape
from jalbounds.core.numerics import as_float
from jalbounds.core.pytrees import Array, ArrayLike, Params, Scalar
from jalbounds.core.terms import complexity as rad
from jalbounds.core.terms.labelled import gather

FORMS = ("published", "passive", "repaired")


@checked
def bound(
    setting: Setting,
    params: Params,
    x: ArrayLike,
    y: ArrayLike,
    labelled: ArrayLike,
    q: ArrayLike | None = None,
    *,
    key: jax.Array | None = None,
    form: str = "published",
    design: str | None = None,
    delta: Scalar = 0.05,
    label_smoothness: ArrayLike | float = math.inf,
    shift: str | Measure | None = None,
    counts: ArrayLike | None = None,
    complexity: str = "closed-form",
    population: bool = False,
) -> Bound:
    """Bound the mean loss on the pool `x`, for every model of the setting's class at once.

    By default this is the paper's Theorem 2: R̂ + constant·IPM(pool, q) + 2·Rad + 4k·√(2·log(4/δ)/m).

    Args:
        setting, params: the class and its loss, and one model of it.
        x, y, labelled: the pool, `(n, d)`, and one label a row, read only where the mask holds.
        q: weights on the pool. In the published form, uniform on the labelled rows by default. In the
            repaired form, the distribution drawn from if `design="sampled"` (uniform by default), and
            otherwise the labelled rows' weights.
        key: needed where signs are drawn: for the other complexities, and for a class without constants.
        form: `"published"`, `"passive"` (Theorem 1, with no shift) or `"repaired"`, which is the
            tightest form that the design allows.
        design: how the labelled rows were picked: `"sampled"`, `"chosen"`, `"noise-free"` or
            `"adaptive"`. Without it no bound is more than `indicative`.
        label_smoothness: λ for the repaired shift, one number or one a row. Infinity assumes nothing.
        shift: another measure of shift: `"kantorovich"`, `"total-variation"`, `"kl"`, `"chi-squared"`,
            `"hellinger"`, an `MMD`, or your own `Measure`.
        counts: how often each row was drawn, if the draw was with replacement.
        complexity: `"closed-form"`; `"monte-carlo"`, which spends part of `delta`; or `"estimate"`, which
            tends to be too low.
        population: bound the risk on the distribution behind an i.i.d. pool, with part of `delta`.
    Returns: a `Bound`: the four terms, their `total`, its `guarantee` and its `assumptions`.
    Raises: ValueError for rows, labels or `params` outside the setting, or options that do not go together.

    >>> from jalbounds.core.models.catalogue import setting
    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> labelled = jax.random.permutation(jax.random.key(0), 1000) < 500
    >>> data = (setting("logistic-log"), {"w": jnp.array([0.5])}, x, x[:, 0] > 0, labelled)
    >>> both = bound(*data), bound(*data, form="repaired", design="sampled")
    >>> [(round(float(b.total), 1), b.guarantee) for b in both]
    [(2.1, 'indicative'), (0.7, 'certified')]
    """
    check_choice("form", form, FORMS)
    check_choice("complexity", complexity, premises.COMPLEXITIES)
    require(form != "passive" or (q is None and shift is None), "the passive form has no shift and no q")
    setting.check_rows(x)
    pool, delta = as_float(x), widen(delta)
    setting.check_labels(y, labelled, len(pool))
    setting.check_params(params, pool.shape[1])
    check_delta(delta)
    smooth, seen = checked_smoothness(label_smoothness, len(pool)), gather(y, labelled, counts)
    q = checked_design(design, as_array(labelled), q, counts, weighs=form == "repaired")
    known = setting.has_constants(pool.shape[1])
    require(known or not population, "the step to the population needs a class that states its constants")

    theorem = form if form != "repaired" else _repaired_form(design, counts)
    complexity = complexity if known else "estimate"
    noisy = theorem != "noise-free"
    random = {"sample": noisy, "signs": noisy and complexity == "monte-carlo", "pool": population}
    spent = {step: delta / sum(random.values()) for step in random if random[step]}
    ipm = as_measure(shift) if shift is not None else setting.ipm if form == "published" else smooth
    data, rademacher = (setting, params, pool, seen), _rademacher(complexity, key, spent)
    if theorem == "passive":
        terms = paper.theorem_1(*data, spent["sample"], rademacher)
    elif theorem == "published":
        weights = seen.on_pool(seen.counts, len(pool)) if q is None else q
        terms = paper.theorem_2(*data, weights, spent["sample"], ipm, rademacher)
    elif theorem == "sampled":
        on_sample = None if complexity == "closed-form" else rademacher
        terms = repaired.sampled_bound(*data, q, spent["sample"], ipm, on_sample)
    elif theorem == "chosen":
        nearest = q is None and shift is None and not smooth.assumes_nothing
        v = None if nearest else seen.weights(q)
        terms = repaired.chosen_bound(*data, v, spent["sample"], ipm, rademacher)
    else:
        terms = repaired.noise_free_bound(
            *data, None if q is None and shift is None else seen.weights(q), ipm
        )
    if population:
        terms = repaired.on_population(terms, setting, pool, spent["pool"])
    # The paper's forms need no allowance: their confidence term is several times what the proof needs.
    if form == "repaired":
        terms = repaired.rounded_up(terms, setting, params, pool, smooth.smoothness)

    assumed = _sample_premises(theorem, design, complexity, q, counts)
    if theorem != "passive" and (theorem != "sampled" or q is not None):
        y_max = None if setting.n_classes else setting.y_max
        assumed += shift_premises(ipm, x, seen, y_max, fixed=theorem != "chosen")
    facts = {premises.WITHIN_RANGES: True, premises.NO_CONSTANTS: not known, premises.IID_POOL: population}
    subject = Subject(scope=POPULATION if population else "the pool")
    k = loss_shape(setting, params, pool).range
    return Certificate(terms, (*assumed, *filter(facts.get, facts)), spent, k, subject).as_bound()


def _repaired_form(design: str | None, counts: ArrayLike | None) -> str:
    if design == "sampled" or counts is not None:
        return "sampled"
    return "noise-free" if design == "noise-free" else "chosen"


def _rademacher(complexity: str, key: jax.Array | None, spent: dict[str, Scalar]) -> rad.Complexity:
    if complexity == "closed-form" or "sample" not in spent:
        return rad.jensen_rademacher
    if key is None:
        raise ValueError(f"the {complexity} complexity draws random signs, so it needs a key")
    return rad.sampled_rademacher(key, spent["signs"]) if "signs" in spent else rad.estimated_rademacher(key)


def _sample_premises(
    theorem: str, design: str | None, complexity: str, q: Array | None, counts: ArrayLike | None
) -> list[Premise]:
    covered = ["sampled"] if theorem in FORMS else [theorem]
    if theorem == "published" and q is None:
        # On the labelled rows' own weights, its terms are at least those of these two forms.
        covered += ["chosen", "noise-free"]
    assumed = [] if theorem == "noise-free" else [premises.COMPLEXITIES[complexity]]
    repeats = repeats_premises(q, counted=counts is not None) if design == "sampled" else []
    return [*assumed, premises.of_design(design, *covered), *repeats]


def checked_design(
    design: str | None, labelled: Array, q: ArrayLike | None, counts: ArrayLike | None, *, weighs: bool
) -> Array | None:
    """`q`, if the design could have given these rows. If q `weighs` them, some weight must be positive."""
    premises.of_design(design)
    random = design in (None, "sampled")
    require(counts is None or random, f"counts need a random draw, not the {design} design")
    check_weights("q", q, len(labelled))
    q = None if q is None else as_array(q)
    if q is not None and design == "sampled":
        require(((q > 0) | ~labelled).all(), "q is 0 on a labelled row, which it cannot have drawn")
    elif q is not None and weighs:
        require(((q > 0) & labelled).any(), "q gives no weight to any labelled row")
    return q


@checked
def bound_over_radii(
    settings: Sequence[Setting], params: Params, *data: ArrayLike, delta: Scalar = 0.05, **options: Any
) -> Bound:
    """For a radius learned from the labels: the least `bound`, at δ/len(settings), that covers `params`.

    Args:
        settings: differ in their radii, and were fixed beforehand.
        params, data, delta, options: as in `bound`.
    Returns: that `Bound`, with all of `delta` spent.
    Raises: ValueError as `bound` does, and if no setting holds the model.

    >>> from jalbounds.core.models.catalogue import setting
    >>> radii = [setting("logistic-log", radius=radius) for radius in (1.0, 3.0)]
    >>> round(float(bound_over_radii(radii, {"w": jnp.array([2.0])}, [[1.0]], [1], [True]).trivial), 2)
    3.05
    """
    require(len(settings) > 0, "settings must hold at least one setting")
    check_delta(delta)
    inside, bounds = [], []
    for setting in settings:
        norms = setting.hypothesis.overshoot(params).values()
        inside.append(jnp.array([norm <= radius * (1 + RADIUS_TOLERANCE) for norm, radius in norms]).all())
        stand_in = optax.tree.where(inside[-1], params, setting.project(params))
        bounds.append(bound(setting, stand_in, *data, delta=widen(delta) / len(settings), **options))
    require(jnp.stack(inside).any(), "the model lies outside the radius of every setting")
    best = jnp.argmin(jnp.where(jnp.stack(inside), jnp.stack([b.total for b in bounds]), jnp.inf))
    parts = [(b.plus(), b.spent, b.trivial) for b in bounds]
    terms, spent, trivial = jax.tree.map(lambda *leaves: jnp.stack(leaves)[best], *parts)
    assumed = (*(premise for b in bounds for premise in b.premises), premises.FIXED_RADII(len(settings)))
    spent = {step: share * len(settings) for step, share in spent.items()}
    result = Certificate(terms, assumed, spent, trivial).as_bound()
    return dataclasses.replace(result, subject=bounds[0].subject)
