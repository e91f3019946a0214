"""`bound`: check the request, share out delta, and put a form's terms together."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jalbounds.bounds import repaired
from jalbounds.certify.certificate import Bound
from jalbounds.certify.premises import DESIGNS, premises_of, stated, unproved, verdict
from jalbounds.checks import Flag, as_array, check_choice, check_delta, check_weights, poison, require, widen
from jalbounds.ipm.measures import LossShape, Measure, measure
from jalbounds.models.setting import RADIUS_TOLERANCE, Setting
from jalbounds.numerics import as_float
from jalbounds.pytrees import Params, Scalar
from jalbounds.terms.complexity import COMPLEXITIES, mcdiarmid, pool_complexity
from jalbounds.terms.labelled import check_smoothness, gather, rounding
from jalbounds.transport.distances import underflow

FORMS = ("published", "passive", "repaired")


def bound(
    setting: Setting,
    params: Params,
    x: Any,
    y: Any,
    labelled: Any,
    q: Any = None,
    *,
    key: jax.Array | None = None,
    form: str = "published",
    design: str | None = None,
    delta: Scalar = 0.05,
    label_smoothness: Any = math.inf,
    shift: str | Measure | None = None,
    counts: Any = None,
    complexity: str = "closed-form",
    population: bool = False,
) -> Bound:
    """Bound the mean loss on the pool `x`, for every model of the setting's class at once.

    By default this is the paper's Theorem 2: R̂ + constant·IPM(pool, q) + 2·Rad + 4k·√(2·log(4/δ)/m).

    Args:
        y: one label a row, read only where the mask `labelled` holds.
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
            errs low.
        population: bound the risk on the distribution behind an i.i.d. pool, with part of `delta`.

    >>> from jalbounds.models.catalogue import setting
    >>> x = jnp.linspace(-1, 1, 1000)[:, None]
    >>> labelled = jax.random.permutation(jax.random.key(0), 1000) < 500
    >>> data = (setting("logistic-log"), {"w": jnp.array([0.5])}, x, x[:, 0] > 0, labelled)
    >>> both = bound(*data), bound(*data, form="repaired", design="sampled")
    >>> [(round(float(b.total), 1), b.guarantee) for b in both]
    [(2.1, 'indicative'), (0.7, 'certified')]
    """
    terms_of = _pick_form(form, design, q, shift, counts)
    check_choice("complexity", complexity, COMPLEXITIES)
    valid = setting.check_rows(x)
    given_x, x, delta = x, as_float(x), widen(delta)
    rows, features = x.shape
    valid &= setting.check_labels(y, labelled, rows) & setting.check_params(params, features)
    valid &= check_weights("q", q, rows) & check_delta(delta) & check_smoothness(label_smoothness, rows)
    sample, usable = gather(y, labelled, counts)
    q = None if q is None else as_array(q)
    valid &= usable & check_support(q, as_array(labelled), form, design)

    premises = [stated("the rows and labels lie within the setting's ranges")]
    if not setting.has_constants(features):
        require(not population, "the step to the population needs a class that states its constants")
        premises.append(unproved("the class states no constants, so the model's own stand in for them"))
        complexity = "estimate"
    steps = [] if terms_of is repaired.noise_free else ["sample"] + ["signs"] * (complexity == "monte-carlo")
    steps += ["pool"] * population
    spent = {step: delta / len(steps) for step in steps}
    for_the_class, for_the_model = _constants(setting, params, x, form == "repaired")
    request = repaired.Request(
        setting=setting,
        params=params,
        x=x,
        given_x=given_x,
        sample=sample,
        q=q,
        counted=counts is not None,
        design=design,
        smoothness=label_smoothness,
        measure=None if shift is None else measure(shift),
        complexity=complexity,
        key=key,
        spent=spent,
        for_the_class=for_the_class,
        for_the_model=for_the_model,
    )
    *terms, assumed = terms_of(request)
    risk, moved, rich, lucky = map(as_float, terms)
    k, subject = for_the_class.range, "the model's mean loss on the pool"
    if population:
        rich += pool_complexity(setting, x)
        lucky += mcdiarmid(2 * k / math.sqrt(rows), spent["pool"])
        subject = "the model's mean loss on the population that the pool was drawn from"
        premises.append(
            stated("the pool is i.i.d., and the class and any scaling were fixed without seeing it")
        )
    if form == "repaired":
        # Rounding in the losses, and the share by which norms may exceed their radii. The paper's forms
        # need no allowance: their confidence term is several times what the proof needs.
        lucky += rounding(features) * (k + for_the_model.lipschitz * setting.x_max)
        lucky += jnp.minimum(k, _cast_error(setting, x, for_the_model, label_smoothness))
        lucky += 10 * RADIUS_TOLERANCE * (moved + rich + lucky)
    word = verdict(assumed + premises)
    return poison(Bound(risk, moved, rich, lucky, trivial=k, spent=spent, subject=subject, **word), valid)


def bound_over_radii(
    settings: Sequence[Setting], params: Params, *data: Any, delta: Scalar = 0.05, **options: Any
) -> Bound:
    """The bound for a model whose radius was learned from the labels.

    `settings` differ in their radii, and were fixed beforehand. Each gets δ/len(settings), and the result is
    the least bound among those that hold `params`. The other arguments are those of `bound`.
    """
    require(len(settings) > 0, "settings must hold at least one setting")
    valid, delta = check_delta(delta), widen(delta)
    inside, bounds = [], []
    for setting in settings:
        norms = setting.hypothesis.overshoot(params).values()
        holds = functools.reduce(
            operator.and_,
            (norm <= radius * (1 + RADIUS_TOLERANCE) for norm, radius in norms),
            jnp.array(True),
        )
        stand_in = jax.tree.map(functools.partial(jnp.where, holds), params, setting.project(params))
        inside.append(holds)
        bounds.append(bound(setting, stand_in, *data, delta=delta / len(settings), **options))
    valid &= require(jnp.stack(inside).any(), "the model lies outside the radius of every setting")
    best = jnp.argmin(jnp.where(jnp.stack(inside), jnp.stack([b.total for b in bounds]), jnp.inf))
    premises = [premise for b in bounds for premise in premises_of(b)]
    word = verdict([*premises, stated(f"the {len(settings)} radii were fixed before the labels were seen")])
    result = jax.tree.map(
        lambda *leaves: jnp.stack(leaves)[best], *(dataclasses.replace(b, **word) for b in bounds)
    )
    spent = {step: share * len(settings) for step, share in result.spent.items()}
    return poison(dataclasses.replace(result, spent=spent), valid)


def _pick_form(
    form: str, design: str | None, q: Any, shift: Any, counts: Any
) -> Callable[[repaired.Request], repaired.Terms]:
    check_choice("form", form, FORMS)
    if design is not None:
        check_choice("design", design, DESIGNS)
    require(
        counts is None or design in (None, "sampled"),
        f"counts describe a random draw, not the {design} design",
    )
    if form == "passive":
        require(q is None and shift is None, "the passive form has no shift, so it takes neither q nor shift")
        return repaired.passive
    if form == "published":
        return repaired.published
    if design == "sampled" or counts is not None:
        return repaired.sampled
    return repaired.noise_free if design == "noise-free" else repaired.chosen


def check_support(q: Any, labelled: Any, form: str, design: str | None) -> Flag:
    """`q` could have given the labelled rows, or can weigh them."""
    if q is not None and design == "sampled":
        return require(((q > 0) | ~labelled).all(), "q is 0 on a labelled row, which it cannot have drawn")
    if q is not None and form == "repaired":
        return require(((q > 0) & labelled).any(), "q gives no weight to any labelled row")
    return True


def _cast_error(setting: Setting, x: jax.Array, loss: LossShape, smoothness: Any) -> jax.Array:
    """What a steep λ makes of the rows' own rounding, which can bring two rows closer than they are."""
    smoothness = as_float(smoothness)
    steepest = jnp.where(jnp.isinf(smoothness), 0.0, smoothness).max()
    return loss.label_gap * steepest * (setting.x_max * jnp.finfo(x.dtype).eps + underflow(x))


@functools.partial(jax.jit, static_argnames="fitted")
def _constants(setting: Setting, params: Params, x: jax.Array, fitted: bool) -> tuple[LossShape, LossShape]:
    for_the_class = setting.limits(params, x)[0]
    return for_the_class, setting.limits(params, x, fitted=True)[0] if fitted else for_the_class
